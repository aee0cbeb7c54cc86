"""The interface of an agent: a few methods over arrays. The harness owns the loop."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from hdpbench.core import options as base
from hdpbench.core.problem import Actions, BoolArray, Float64Array, MemoryFamily, Problem


class AgentOptions(base.Options):
    width: int = Field(1, ge=1, le=4096)
    """Parallel environments: the number of training episodes that run at once."""


class QOptions(AgentOptions):
    action_choices: int = Field(3, ge=2, le=1000)
    """Action discretisation: the number of evenly spaced values of a one-dimensional continuous action."""


@dataclass(slots=True)
class Batch:
    """Vectorised episodes. Training and each test have their own, so they share no state."""

    size: int
    training: bool
    """Explore only if set."""
    rng: np.random.Generator
    """The source of all randomness in acting and learning."""
    observation: Float64Array
    first: BoolArray
    """The slots whose observation starts an episode: reset their state."""
    memory: Any = None
    """What `Agent.new_memory` returned."""
    progress: float = 0.0
    """The fraction of the training budget that is used."""
    previous_reward: Float64Array = field(init=False)
    """The reward of the step that led to `observation`, and 0 at an episode's start."""

    checkpointed: ClassVar[tuple[str, ...]] = (
        "rng",
        "observation",
        "first",
        "memory",
        "progress",
        "previous_reward",
    )

    def __post_init__(self) -> None:
        self.previous_reward = np.zeros(self.size)


class Step(NamedTuple):
    """What followed `batch.observation`. No array is reused, so an agent may keep them."""

    action: Actions
    reward: Float64Array
    next_observation: Float64Array
    """For an episode that ended, its last observation, and never the next episode's first."""
    terminated: BoolArray
    """Termination: the next state has the value 0."""
    truncated: BoolArray
    """Truncation: bootstrap from `next_observation`."""


class Agent(ABC):
    """A policy that may learn. The first line of a subclass's docstring is its summary.

    Construction raises `NotApplicableError` for a task that the agent does not support.
    """

    Options: ClassVar[type[AgentOptions]] = AgentOptions
    version: ClassVar[int] = 1
    """Increment it when results change, so that stored runs are not reused."""
    action_kind: ClassVar[Literal["discrete", "continuous", "any"]] = "discrete"
    learns: ClassVar[bool] = True
    """Fixed policies skip training."""
    reports_loss: ClassVar[bool] = False
    """Whether `learn` returns a loss for every update, so that a run without a loss made no update."""
    learner_name: ClassVar[str] = ""
    memory_name: ClassVar[str] = ""
    """With `learner_name`, how tables describe the agent."""
    memory_family: ClassVar[MemoryFamily | None] = None
    """The group in which the leaderboard compares the agent's memory. With None it is in no group."""
    supports_cuda: ClassVar[bool] = True
    """Whether it computes on `problem.device`. If not, it runs on the CPU whatever the command's device."""
    check_steps: ClassVar[int] = 40_000
    """The most steps in which `hdpbench check` expects it to learn a trivial task."""
    capacity_options: ClassVar[tuple[str, ...]] = ()
    """The sizes that `hdpbench tune` adjusts, in order, to give every agent the same `parameter_count`."""

    weights: ClassVar[tuple[str, ...]] = ()
    """The attributes that a trained agent acts with. `core.serialization` stores them with the run."""
    checkpointed: ClassVar[tuple[str, ...] | None] = None
    """The further attributes that training depends on. With None, an interrupted run starts again."""

    def __init__(self, problem: Problem, options: Any, seed: int) -> None:
        self.problem = problem
        self.options = options
        self.seed = seed

    @classmethod  # noqa: B027 (most agents have no limits)
    def validate(cls, problem: Problem, options: Any) -> None:
        """Raise `UserError` for options past a limit on this task. It runs before any work, so be quick."""

    @classmethod  # noqa: B027 (most agents follow no script)
    def validate_script_names(cls, options: Any, script_names: Collection[str]) -> None:
        """Raise `UserError` for options that name a script that no task of the matrix has."""

    @classmethod
    def resolve_options(cls, problem: Problem, options: Any) -> Any:
        """The options that a run on `problem` uses and records, with task-dependent values filled in."""
        return options

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        """Options sampled from an Optuna trial, for `hdpbench tune`."""
        return {}

    def new_memory(self, size: int) -> Any:
        """Storage for the state of `size` running episodes."""
        return None

    @abstractmethod
    def act(self, batch: Batch) -> Actions:
        """Add `batch.observation` to `batch.memory`, and return a new array with an action per slot."""

    def learn(self, batch: Batch, step: Step) -> float | None:
        """Called after every training step. Return the loss if an update was made."""
        return None

    def end_episodes(self, ended: int, successes: int) -> None:  # noqa: B027 (an optional hook)
        """Called after `learn` whenever training episodes have ended."""

    def value(self, batch: Batch) -> Float64Array | None:
        """The return that each slot is expected to earn, as of the latest `act`. It changes nothing."""
        return None

    @property
    def value_discount(self) -> float:
        """The discount of the return that `value` estimates."""
        return float(getattr(self.options, "gamma", None) or self.problem.discount)

    def parameter_count(self) -> int:
        """The number of learned parameters."""
        return 0
