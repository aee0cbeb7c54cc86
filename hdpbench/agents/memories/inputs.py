"""The network's inputs at each step."""

from typing import Any, NamedTuple

import numpy as np

from hdpbench.core.problem import Float32Array, Float64Array, Int64Array, Problem
from hdpbench.jit.noalloc import noalloc_kernel


class TimeStep(NamedTuple):
    """The latest step of each running episode."""

    observation: Float64Array
    previous_action: Int64Array
    """The preceding action, or `NO_ACTION`."""
    episode_step: Int64Array
    """The number of steps taken, which is 0 at an episode's start."""


class InputEncoder:
    """The observation, then the previous action one-hot and the elapsed fraction of the horizon."""

    def __init__(self, problem: Problem, options: Any, seed: int) -> None:
        self._action_count = problem.action_size if options.previous_action else 0
        self._time_scale = 1 / problem.effective_horizon
        self._extra_size = self._action_count + options.clock
        self.size = problem.observation_size + self._extra_size

    @classmethod
    def get_max_size(cls, problem: Problem, options: Any) -> int:
        """A quick bound on `size`, or a `UserError` if these options give no inputs on this task."""
        return problem.observation_size + problem.action_size + 1

    def create_history(self, size: int) -> Any:
        """Storage for what the encoder keeps about `size` running episodes."""
        return None

    def advance(self, history: Any, time_step: TimeStep) -> Float32Array:
        """Add a step to `history`, and return a new array with a row per episode."""
        return self.peek(history, time_step)

    def peek(self, history: Any, time_step: TimeStep) -> Float32Array:
        """What `advance` would return. It changes nothing."""
        episode_count, observation_size = time_step.observation.shape
        inputs = np.zeros((episode_count, observation_size + self._extra_size), np.float32)
        _encode_inputs(*time_step, self._action_count, self._time_scale, inputs)
        return inputs


@noalloc_kernel
def _encode_inputs(
    observation: Float64Array,
    previous_action: Int64Array,
    episode_step: Int64Array,
    action_count: int,
    time_scale: float,
    inputs: Float32Array,
) -> None:
    """`inputs` starts as zeros. Its last column is the time feature, if it has a column for that."""
    size = observation.shape[1]
    for row in range(len(inputs)):
        for j in range(size):
            inputs[row, j] = observation[row, j]
        if 0 <= previous_action[row] < action_count:
            inputs[row, size + previous_action[row]] = 1
        if inputs.shape[1] > size + action_count:
            inputs[row, -1] = min(episode_step[row] * time_scale, 1.0)
