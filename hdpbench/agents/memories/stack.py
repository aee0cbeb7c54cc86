"""Memories with nothing to learn: the latest inputs, or only the current one."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from hdpbench.agents.memories.base import Memory
from hdpbench.core import options as base
from hdpbench.core.problem import MemoryFamily, Problem
from hdpbench.core.schedules import Schedule

_FIXED_MEMORY_DEFAULTS = {"context": 16}
"""No gradient flows back in time, so short sequences suffice."""


class FixedMemoryOptions(base.Options):
    shortcut: Literal[False] = False
    """No skip connection: the memory's output already holds the current input."""


class StackOptions(FixedMemoryOptions):
    frames: int = Field(64, ge=1, le=4096)
    """Frame stack size: the number of latest inputs that the head receives, the current one included."""


class Stack(Memory):
    """Deep Q-learning on a stack of the latest frames."""

    label = "frame stack"
    Options = StackOptions
    capacity_options = ("head", "frames")
    learner_defaults: ClassVar[dict[str, Any]] = {
        **_FIXED_MEMORY_DEFAULTS,
        # As tuning found them for this memory.
        "impatience": 5.0,
        "lam": 0.75,
        "gap": 0.8,
        "learning_rate": Schedule(start=0.0067, decay="linear", per="budget", over=1),
        "epsilon": Schedule(start=1, floor=0.067, decay="linear", per="budget", over=0.4),
    }

    def __init__(self, input_size: int, options: StackOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size = options.frames * input_size
        self.state_size = self.get_max_state_size(input_size, options, problem)

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {"frames": trial.suggest_categorical("frames", [4, 8, 16, 32, 64])}

    @classmethod
    def get_max_state_size(cls, input_size: int, options: StackOptions, problem: Problem) -> int:
        return (options.frames - 1) * input_size

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        history = torch.cat([state, inputs.transpose(0, 1).flatten(1)], dim=1)
        stacks = history.unfold(1, self.output_size, self.input_size).transpose(0, 1)
        return stacks, stacks[-1, :, self.input_size :]


class NoMemoryOptions(FixedMemoryOptions):
    previous_action: Literal[False] = False
    """Never an input: an agent could store a bit in its action."""
    previous_reward: bool = False
    """Whether the previous reward is an input. It is off under every learner, since it is a memory too."""
    clock: Literal[False] = False
    """Never an input: counting steps is a form of memory."""


class NoMemory(Memory):
    """Deep Q-learning with no memory: the control that shows whether a task needs one."""

    label = "none"
    family: ClassVar[MemoryFamily] = "none"
    Options: ClassVar[type[base.Options]] = NoMemoryOptions
    learner_defaults: ClassVar[dict[str, Any]] = _FIXED_MEMORY_DEFAULTS

    def __init__(self, input_size: int, options: NoMemoryOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size, self.state_size = input_size, 0

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return inputs, state
