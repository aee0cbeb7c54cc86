"""The interface of a task: a vectorised environment, which steps a batch of episodes in one call."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from hdpbench.core import options as base
from hdpbench.core.problem import Actions, BoolArray, Columns, Float64Array, Int64Array, Script, TaskKind
from hdpbench.envs.seed_series import GeneratedSeries, SeedSeries, generate_random_seeds

Phase = Literal["train", "validation", "test"]


class References(NamedTuple):
    """The returns that score 0 and 1: exact numbers, or names of policies ("random", or a script)."""

    floor: float | str
    ceiling: float | str
    note: str = ""
    """The class of policies for which the floor holds."""
    caveat: str = ""
    """Where an end is a policy, why it is not exact at this setting. Every table with the score prints it."""


class Task(ABC):
    """`size` independent episodes, one per slot. The first line of a subclass's docstring is its summary.

    `reset` and `step` write into `observation`, `reward`, `terminated`, `truncated` and `success`, in place,
    for the slots in the mask `slots` only; `reset` zeroes all but the observation. An episode depends only
    on the options, the phase, its seed and its actions. Construction validates the options against any data,
    and is cheap: it compiles nothing.
    """

    Options: ClassVar[type[base.Options]] = base.Options
    version: ClassVar[int] = 1
    """Increment it when results change, so that stored runs are not reused."""
    remark: ClassVar[str] = ""
    """A caveat that tables print, such as that the task favours signatures."""
    default_remark: ClassVar[str] = ""
    """As `remark`, for a statement that holds only at the default options."""
    task_kind: ClassVar[TaskKind | None] = None
    """Selects the statistics and figures for recorded prices, or for the simulated market."""
    has_goal: ClassVar[bool | None] = None
    """Whether episodes can end in `success`. With None, it is reported if any run has a success."""
    is_control: ClassVar[bool] = False
    """Whether it needs no memory and its score is uninformative. Tables then show the gap to `baseline`."""
    difficulty: ClassVar[str | None] = None
    """The option that makes the task harder."""
    selection_metric: ClassVar[str | None] = None
    """If set, the model that is tested is the one with the highest validation mean of this metric."""

    horizon: int | None = None
    """The maximum episode length, where known."""
    warmup: int = 0
    """In an episode's first `warmup` steps the action is ignored and the reward is 0."""
    discount: float = 1.0
    """The discount of `test_return`."""
    has_immediate_rewards: bool = False
    """Whether an action affects only its own step's reward. Learners then default to a short discount."""
    hides_reward: bool = False
    """Whether the reward is a training signal only, so that an agent's previous reward is always 0."""
    test_episodes: int = 1000
    reference_episodes: int | None = None
    """The episodes on which a reference policy's return is measured. By default `test_episodes`."""
    test_width: int = 256
    """The number of parallel environments in a test."""
    replayable: bool = True
    """Whether replaying an episode's actions restores it, exactly and quickly. Checkpoints rely on that."""

    def __init__(self, options: Any, size: int = 1, phase: Phase = "train") -> None:
        self.options = options
        self.size = size
        self.phase = phase
        self.observation_space, self.action_space = self.spaces()
        self.observation: Float64Array = np.zeros((size, self.observation_space.shape[0]))
        self.reward: Float64Array = np.zeros(size)
        self.terminated: BoolArray = np.zeros(size, np.bool_)
        """The episode reached a terminal state, so learners do not bootstrap."""
        self.truncated: BoolArray = np.zeros(size, np.bool_)
        """The episode hit a time limit, so learners bootstrap."""
        self.success: BoolArray = np.zeros(size, np.bool_)
        """Whether the episode that just ended reached its goal, for tasks that have one."""

    @abstractmethod
    def spaces(self) -> tuple[Box, Discrete | Box]:
        """The flat observation space and the action space of one episode."""

    @abstractmethod
    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        """Start an episode in each slot in the mask, from its seed in [0, 2³²)."""

    @abstractmethod
    def step(self, actions: Actions, slots: BoolArray) -> None:
        """Step the slots in the mask. Callers pass valid actions, C-contiguous and of the right dtype."""

    def scripts(self) -> dict[str, Script]:
        """Scripted policies by name: "baseline", "optimal" where known, and any others."""
        return {}

    def references(self) -> References | None:
        """The floor and ceiling of the normalised score, or None where the task shows returns only."""
        return None

    def get_fitted_options(self) -> dict[str, Any]:
        """JSON options that fix what was fitted on training data. A trained agent's task gets them again."""
        return {}

    @classmethod
    def migrate_options(cls, options: dict[str, Any], version: int) -> dict[str, Any]:
        """Options that reproduce the behaviour of an earlier `version` under its stored `options`."""
        return options

    def info(self) -> Columns:
        """Values that describe each slot's current state, in new arrays, for Gymnasium and for figures."""
        return {}

    def get_single_info(self) -> dict[str, Any]:
        """The `info` of a task with one slot, as Python numbers, with None for NaN."""
        if not (info := self.info()):
            return {}
        return {name: value if (value := values.item(0)) == value else None for name, values in info.items()}

    def metrics(self) -> Columns:
        """Values to record for each slot's episode, read on its last step."""
        return {}

    def compute_run_metrics(self, test_return: float) -> dict[str, float]:
        """Values to record for a run, which follow from its mean test return."""
        return {}

    def close(self) -> None:  # noqa: B027 (few tasks hold anything)
        """Release processes and files."""

    def make_seed_series(self) -> SeedSeries:
        """The series that maps Gymnasium's `reset(seed=...)` to the seeds of the following episodes."""
        return GeneratedSeries(self.size, generate_random_seeds)
