"""Policies that do not learn."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box

from hdpbench.agents.base import Agent, AgentOptions, Batch
from hdpbench.core.errors import NotApplicableError, UserError, format_unknown_name
from hdpbench.core.problem import Actions, Float64Array, Problem

STANDARD_SCRIPT_NAMES = ("baseline", "optimal")
"""Valid in any matrix: on a task without such a script, the agent is not applicable."""


class FixedPolicy(Agent):
    action_kind = "any"
    learns = False
    supports_cuda = False


class Random(FixedPolicy):
    """Uniformly random actions."""

    memory_name = "none"

    def act(self, batch: Batch) -> Actions:
        space = self.problem.action_space
        if not isinstance(space, Box):
            return batch.rng.integers(space.n, size=batch.size)
        if not space.is_bounded():
            raise NotApplicableError("there is no uniform choice among unbounded actions")
        return batch.rng.uniform(space.low, space.high, (batch.size, *space.shape))


class BaselineOptions(AgentOptions):
    policy: str = "baseline"
    """Which of the task's scripted policies to follow."""


class Baseline(FixedPolicy):
    """The task's own scripted reference: liquidation, TWAP, buy-and-hold, or the best memoryless policy."""

    Options: ClassVar[type[AgentOptions]] = BaselineOptions
    memory_name = "scripted"

    def __init__(self, problem: Problem, options: BaselineOptions, seed: int) -> None:
        super().__init__(problem, options, seed)
        if options.policy not in problem.scripts:
            raise NotApplicableError(f"the task has no scripted {options.policy!r} policy")
        self.script = problem.scripts[options.policy]

    @classmethod
    def validate_script_names(cls, options: Any, script_names: Collection[str]) -> None:
        valid_names = {*script_names, *STANDARD_SCRIPT_NAMES}
        if isinstance(options, BaselineOptions) and options.policy not in valid_names:
            raise UserError(format_unknown_name("policy", options.policy, valid_names))

    def new_memory(self, size: int) -> Float64Array:
        return np.zeros((size, self.script.notes))

    def act(self, batch: Batch) -> Actions:
        batch.memory[batch.first] = 0
        return self.script.act(batch.observation, batch.memory)


class Optimal(Baseline):
    """The task's optimal policy, where it is known."""

    Options = AgentOptions

    def __init__(self, problem: Problem, options: AgentOptions, seed: int) -> None:
        super().__init__(problem, BaselineOptions(policy="optimal"), seed)
