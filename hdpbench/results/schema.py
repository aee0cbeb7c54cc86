"""The schema of what is stored about a run and about a matrix."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from hdpbench.core.problem import MemoryFamily, TaskKind

FORMAT_VERSION = 2

Status = Literal["ok", "failed", "diverged", "not applicable"]

FIXED = "fixed"
"""The learner of a policy that is not trained."""
ORACLE = "optimal"
"""This policy marks the ceiling, and so does not compete."""
TWIN_OPTION = "observe_state"
"""The task option that makes a twin: the same task with its state observed."""
CONTROL = "mlp-q"
"""The memoryless learner whose score on a twin shows whether the task measures memory."""
PLUGIN_SUFFIX = " (plug-in)"
"""Ends the label and the name, in a manifest, of a plug-in that has a built-in's name."""
OVERALL = "overall"
"""The name of the mean over all skills."""

FRAMES = ("episodes", "curves", "training", "steps")
"""A finished run's Parquet files. Columns marked * exist where the task or the agent provides them.

episodes: per test episode: episode, episode_seed, return, length, success, value*, realised_value, metrics*
curves:   per greedy evaluation during training: steps, episodes, seconds, return, value*, realised_value,
          metrics*
training: means over consecutive training episodes: steps, episodes, return, length, success, loss*, value*,
          realised_value, metrics*
steps:    the first test episodes step by step, from the reset at step 0: episode, step, action (action_0...
          if continuous), reward, observation_0..., info*

`value` is the agent's estimate at the first step whose action counts, and `realised_value` the return that
followed, under the agent's own discount.
"""


RunKey = Annotated[str, Field(pattern="^[0-9a-f]+$")]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True)


class ComponentSpec(Model):
    """An agent or a task, with all that its behaviour depends on."""

    name: str
    version: int
    options: dict[str, Any]
    """Every option, defaults included. A data file stands as the SHA-256 of its content."""
    source: str | None = None
    """The SHA-256 of the code of a plug-in or of an external environment."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """For captions: the options that differ from the defaults, with a data file as its name."""
    implicit_options: list[str] = Field(default_factory=list)
    """The options that were added after format 1 and hold their first default. Identity ignores them."""
    dependencies: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each source file that a run executed beyond `source`, by relative path."""
    revision: str | None = None
    """Separates the keys of runs in one directory whose `dependencies` differ."""

    def get_explicit_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name not in self.implicit_options}

    def get_key_fields(self) -> dict[str, Any]:
        fields = {"name": self.name, "version": self.version, "source": self.source}
        revision = {"revision": self.revision} if self.revision else {}
        return fields | revision | {"options": self.get_explicit_options()}


class Protocol(Model):
    """The training budget, in steps or in episodes, and how the run is measured."""

    steps: int | None = None
    episodes: int | None = None
    eval_every: int
    """In the budget's unit. 0 means no learning curve."""
    eval_episodes: int
    test_episodes: int
    tuning: bool = False
    """Whether the run draws on the tuning streams alone."""

    def get_key_fields(self) -> dict[str, Any]:
        """A field that is added later enters only when it differs from its default."""
        format_1_defaults = {"steps": None, "episodes": None, "tuning": False}
        return format_1_defaults | self.model_dump(mode="json", exclude_defaults=True)


def compute_run_key(spec: dict[str, Any]) -> str:
    """The key of a new run, from the other fields of its `RunSpec`."""
    fields = {name: spec[name].get_key_fields() for name in ("agent", "task", "protocol")}
    return hash_json(fields | {"seed": spec["seed"], "device": spec["device"]})


def hash_json(fields: Any) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:24]


class RunSpec(Model):
    """All that a run's result depends on."""

    agent: ComponentSpec
    task: ComponentSpec
    protocol: Protocol
    seed: int
    device: str = "cpu"
    key: RunKey = Field(default_factory=compute_run_key)
    """Computed once, when the run is planned, and stored."""


class Scale(Model):
    """The returns that score 0 and 1."""

    floor: float
    ceiling: float
    policies: tuple[str, str] | None = None
    """The reference policies that earn them. None means exact returns, unless `is_user_supplied`."""
    note: str = ""
    caveat: str = ""
    is_user_supplied: bool = False

    def score(self, value: float) -> float:
        score = (value - self.floor) / (self.ceiling - self.floor)
        return 0.0 if abs(score) < 1e-12 else score  # a policy that earns the floor misses it by rounding


class RunRecord(Model):
    format: int = FORMAT_VERSION
    spec: RunSpec
    status: Status
    cause: str = ""
    """Why the status is not "ok"."""
    test_return: float | None = None
    random_return: float | None = None
    """For a diverged run, the random policy's return on its test episodes, at which it counts."""
    random_metrics: dict[str, float | None] = Field(default_factory=dict)
    """With `random_return`, that policy's `metrics`. Its `steps` frame is stored as `random_steps`."""
    never_updated: bool = False
    """Whether a learner used a training budget without making an update."""
    curve_return: float | None = None
    """The area under the learning curve, divided by its length."""
    late_gain: float | None = None
    """The learning curve's mean over its last fifth, less its mean over the fifth before."""
    scale: Scale | None = None
    metrics: dict[str, float | None] = Field(default_factory=dict)
    """Means over the test episodes of their other columns. None where undefined."""
    train_steps: int = 0
    train_episodes: int = 0
    parameters: int = 0
    seconds: float = 0.0
    """CPU time of training and of the final test."""
    provenance: dict[str, str] = Field(default_factory=dict)
    """Library versions and hardware."""
    checksums: dict[str, int] = Field(default_factory=dict)
    """The CRC-32 of each of the run's other files."""


class AgentEntry(Model):
    label: str
    name: str
    learner: str = ""
    memory: str = ""
    memory_family: MemoryFamily | None = None
    overrides: dict[str, Any] | None = None
    """The entry's non-default options, without those set per task. Format 1 has None."""


class Rung(Model):
    """A task's position on a skill's ladder."""

    skill: str
    option: str
    size: Any
    """This task's value of `option`."""
    sizes: list[Any]
    """The whole ladder, lowest rung first, even where a command ran only part of it."""


class TaskEntry(Model):
    label: str
    name: str
    remark: str = ""
    difficulty: str | None = None
    """The option that makes the task harder."""
    kind: TaskKind | None = None
    has_goal: bool | None = None
    """Whether `success` is defined. None if the task does not declare it."""
    selects_weights: bool = False
    """Whether the evaluations choose the weights that are tested."""
    rung: Rung | None = None
    """A twin has the rung of its task."""
    is_twin: bool = False
    is_control: bool = False
    scale: Scale | None = None
    """The matrix's `score_floor` and `score_ceiling`. They are applied when results are read."""


class CellEntry(Model):
    agent: str
    env: str
    """Labels. They are no part of a run's key, so renaming reruns nothing."""
    keys: list[RunKey]
    """The run of each seed, from 0."""


class Manifest(Model):
    """A directory's table: its rows, its columns and the runs of each cell."""

    format: int = FORMAT_VERSION
    name: str
    command: str
    """What reproduces the results, with one command per line."""
    agents: list[AgentEntry]
    envs: list[TaskEntry]
    cells: list[CellEntry]
