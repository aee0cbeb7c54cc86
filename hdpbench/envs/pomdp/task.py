"""The task on a `.POMDP` file.

Observation: the last observation, one-hot. The format has none before the first action, so that is all zeros.
Twin: also the belief, and with a finite horizon the fraction of it that has passed.
Actions: the file's, in its order.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, References, Task
from hdpbench.envs.pomdp.bounds import select_vectors
from hdpbench.envs.pomdp.loading import load_model
from hdpbench.envs.pomdp.memoryless import MemorylessPolicy, find_memoryless_policy
from hdpbench.envs.pomdp.model import Model, find_leaking_rewards
from hdpbench.envs.pomdp.options import PomdpOptions
from hdpbench.envs.pomdp.simulation import (
    EPISODE_DTYPE,
    Simulator,
    reset_episodes,
    step_episodes,
    update_beliefs,
)
from hdpbench.envs.pomdp.solver import Solution, solve_model
from hdpbench.envs.pomdp.value_iteration import FIRST_STEP
from hdpbench.envs.seed_series import ArithmeticSeries, SeedSeries
from hdpbench.jit.kernels import specialize_kernel
from hdpbench.jit.pickling import KernelPickleMixin

MAX_CLOSED_GAP = 0.01
"""The bounds count as closed if their gap is at most this fraction of the score's range."""
_OPERATIONS_PER_BUDGET_UNIT = 1e9
_FLOOR_NOTE = "a deterministic policy that sees only the latest observation"

type BatchKernel = Callable[[BoolArray, Int64Array], None]


@cache
def _get_memoryless_policy(model: Model, budget: float) -> MemorylessPolicy:
    return find_memoryless_policy(model, budget * _OPERATIONS_PER_BUDGET_UNIT)


@cache
def _get_solution(model: Model, budget: float) -> Solution:
    return solve_model(model, _get_memoryless_policy(model, budget), budget * _OPERATIONS_PER_BUDGET_UNIT)


@cache
def _get_leaking_rewards(model: Model) -> BoolArray:
    return find_leaking_rewards(model.outcomes)


class Pomdp(Task, KernelPickleMixin):
    """Any POMDP in Cassandra's file format, scored against a solver's certified bounds."""

    Options = PomdpOptions
    options: PomdpOptions
    has_goal = False

    def __init__(self, options: PomdpOptions, size: int = 1, phase: Phase = "train") -> None:
        self.model = load_model(options)
        self.horizon, self.discount = self.model.episode_length, self.model.discount
        self._shows_time = options.observe_state and options.horizon is not None
        super().__init__(options, size, phase)
        self.episodes = np.zeros(size, EPISODE_DTYPE)

    def spaces(self) -> tuple[Box, Discrete]:
        outcomes = self.model.outcomes
        twin_size = self.options.observe_state * outcomes.state_count + self._shows_time
        shape = (outcomes.observation_count + twin_size,)
        return Box(0.0, 1.0, shape, np.float64), Discrete(self.model.action_count)

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        self._reset_kernel(slots, seeds)

    def step(self, actions: Actions, slots: BoolArray) -> None:
        self._step_kernel(slots, actions)

    def make_seed_series(self) -> SeedSeries:
        return ArithmeticSeries(self.size)

    def get_memoryless_policy(self) -> MemorylessPolicy:
        """The policy of `baseline`. The first call in a process searches for it."""
        return _get_memoryless_policy(self.model, self.options.solver_budget)

    def get_solution(self) -> Solution:
        """The bounds, and the policy of `optimal`. The first call in a process runs the solver."""
        return _get_solution(self.model, self.options.solver_budget)

    def scripts(self) -> dict[str, Script]:
        """Nothing is solved until a script acts."""
        note_count = 2 + len(self.model.start)
        return {
            "optimal": Script("the solver's policy on the exact belief", self._act_on_belief, note_count),
            "baseline": Script("the best deterministic memoryless policy found", self._act_on_observation),
        }

    def references(self) -> References | None:
        memoryless, (lower, upper) = self.get_memoryless_policy(), self.get_solution().episode_return
        floor = memoryless.episode_return
        if (lead := lower - floor) <= 100 * self.model.tolerance:
            return None
        caveats = []
        if upper - lower > MAX_CLOSED_GAP * lead:
            caveats.append(f"the solver only bounds the optimum between {lower:.4g} and {upper:.4g}")
        if not memoryless.is_exact:
            caveats.append("the memoryless baseline comes from a local search")
        if self.options.reward == "sampled" and _get_leaking_rewards(self.model).any():
            caveats.append("rewards may reveal the state, so an agent that sees them can exceed 1")
        if caveats:
            return References("baseline", "optimal", _FLOOR_NOTE, "; ".join(caveats))
        return References(floor, lower, _FLOOR_NOTE)

    def _decode_observation(self, observation: Float64Array) -> Int64Array:
        one_hot = observation[:, : self.model.outcomes.observation_count]
        return np.where(one_hot.any(axis=1), one_hot.argmax(axis=1), FIRST_STEP)

    def _act_on_observation(self, observation: Float64Array, notes: Float64Array) -> Actions:
        return self.get_memoryless_policy().actions[self._decode_observation(observation)]

    def _act_on_belief(self, observation: Float64Array, notes: Float64Array) -> Actions:
        """`notes` holds the step count, the previous action and the belief."""
        policy = self.get_solution().policy
        steps, actions = notes[:, :2].T.astype(np.int64, order="C")
        beliefs = np.where(steps[:, None] == 0, self.model.start, notes[:, 2:])
        update_beliefs(self.model.outcomes, beliefs, actions, self._decode_observation(observation))
        stages = np.minimum(steps, len(policy) - 1)
        for stage in np.unique(stages):
            vectors, rows = policy[stage], stages == stage
            actions[rows] = vectors.actions[select_vectors(vectors.table, vectors.count, beliefs[rows])[1]]
        notes[:, 0], notes[:, 1], notes[:, 2:] = steps + 1, actions, beliefs
        return actions

    @cached_property
    def _simulator(self) -> Simulator:
        model, options = self.model, self.options
        is_averaged = _get_leaking_rewards(model) & (options.reward == "non-leaking")
        flags = options.observe_state, self._shows_time
        return Simulator(model.outcomes, model.start, is_averaged, model.episode_length, *flags)

    @cached_property
    def _beliefs(self) -> Float64Array:
        is_tracked = self.options.observe_state or self._simulator.is_reward_averaged.any()
        return np.zeros((self.size, len(self.model.start) if is_tracked else 0))

    @cached_property
    def _reset_kernel(self) -> BatchKernel:
        return self._bind_arrays(reset_episodes)

    @cached_property
    def _step_kernel(self) -> BatchKernel:
        return self._bind_arrays(step_episodes)

    def _bind_arrays(self, batch_kernel: Any) -> BatchKernel:
        """Compile `batch_kernel`, and bind every argument but the last two: slots, and seeds or actions."""
        is_finished = self.terminated if self.model.horizon else self.truncated
        arguments = self._simulator, self.episodes, self._beliefs, self.observation, self.reward, is_finished
        example_arguments = np.zeros(self.size, np.bool_), np.zeros(self.size, np.int64)
        return partial(specialize_kernel(batch_kernel, *arguments, *example_arguments), *arguments)
