"""What an agent is told about its task, and the arrays that pass between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
Float32Array = NDArray[np.float32]
Int64Array = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Actions = NDArray[Any]
"""int64 of shape (size,) for a `Discrete` space, and float64 of shape (size, k) for a `Box`."""
Columns = dict[str, NDArray[Any]]
"""A table, as arrays of one length by name."""

TaskKind = Literal["price history", "order book"]
MemoryFamily = Literal["signature", "recurrent", "other", "none"]

NO_ACTION = -1
"""The sentinel for the previous action where there was none, or where the task ignored it."""
UNKNOWN_HORIZON = 100


class Script(NamedTuple):
    """A scripted policy. It sees what a learner sees, so its return is one that a learner can earn."""

    description: str
    act: Callable[[Float64Array, Float64Array], Actions]
    """(observation, notes) -> actions. `notes` has a row per episode, zero at its start, to write in."""
    notes: int = 0
    """How many numbers the policy remembers."""


@dataclass(frozen=True)
class Problem:
    observation_space: Box
    """Flat. Observations arrive as float64 of shape (size, dimension); bounds may be infinite."""
    action_space: Discrete | Box
    horizon: int | None = None
    """The most steps that an episode takes, where known."""
    warmup: int = 0
    """In an episode's first `warmup` steps the action is ignored and the reward is 0."""
    discount: float = 1.0
    """The discount of the return on which the agent is tested."""
    train_steps: int = 0
    """The training budget. Where that is counted in episodes, an upper estimate."""
    scripts: Mapping[str, Script] = field(default_factory=dict)
    device: str = "cpu"
    has_immediate_rewards: bool = False
    """Whether an action affects only its own step's reward, so that every discount has the same optimum."""
    hides_reward: bool = False
    """Whether the reward is a training signal only, so that `batch.previous_reward` is always 0."""

    @property
    def effective_horizon(self) -> int:
        """How many steps a memory should be ready to cover: the horizon, where that is known."""
        return self.horizon or UNKNOWN_HORIZON

    @property
    def observation_size(self) -> int:
        return self.observation_space.shape[0]

    @property
    def action_size(self) -> int:
        """The number of discrete actions, or the dimension of a continuous one."""
        space = self.action_space
        return int(space.n) if isinstance(space, Discrete) else space.shape[0]
