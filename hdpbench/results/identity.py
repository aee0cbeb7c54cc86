"""The one definition of "the same agent" and "the same task", for resuming, merging and the reference.

An identity maps the description of each property to its value. Two identities agree unless a property that
both have differs: a fixed policy has no budget, for example, and so goes with any.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hdpbench.results.schema import (
    FIXED,
    TWIN_OPTION,
    AgentEntry,
    ComponentSpec,
    Protocol,
    RunSpec,
    TaskEntry,
    hash_json,
)

Identity = dict[str, Any]


@dataclass
class RowIdentity:
    """An agent's options may differ from task to task, but its code may not."""

    entry: AgentEntry
    code: Identity = field(default_factory=dict)
    cells: dict[str, Identity] = field(default_factory=dict)
    """The options and the device, by task label."""


@dataclass
class TableIdentity:
    """The identity of each row and each column, by label."""

    rows: dict[str, RowIdentity]
    columns: dict[str, Identity]
    envs: Mapping[str, TaskEntry]

    @classmethod
    def create(cls, agents: Mapping[str, AgentEntry], envs: Mapping[str, TaskEntry]) -> TableIdentity:
        rows = {label: RowIdentity(entry, {"the name": entry.name}) for label, entry in agents.items()}
        return cls(rows, {label: {"the task's name": entry.name} for label, entry in envs.items()}, envs)

    def add(self, env: str, agent: str, spec: RunSpec) -> None:
        row = self.rows[agent]
        row.code |= get_code_identity(spec.agent, "the")
        row.cells[env] = _get_options_identity(spec.agent, "the") | {"the device": spec.device}
        self.columns[env] |= get_column_identity(spec, row.entry, self.envs[env])


def get_code_identity(part: ComponentSpec, owner: str) -> Identity:
    files = {f"file {path}": digest[:12] for path, digest in part.dependencies.items()}
    properties = {"name": part.name, "version": part.version, "code": part.source and part.source[:12]}
    return {f"{owner} {name}": value for name, value in (properties | files).items()}


def get_column_identity(spec: RunSpec, agent: AgentEntry, task: TaskEntry) -> Identity:
    """What all the runs of one task must agree on."""
    identity = get_task_identity(spec.task)
    identity |= spec.protocol.model_dump(exclude={"steps", "episodes", "eval_every", "eval_episodes"})
    if agent.learner != FIXED:
        identity["the budget"] = format_budget(spec.protocol)
        if task.selects_weights:
            identity |= spec.protocol.model_dump(include={"eval_every", "eval_episodes"})
    return identity


def get_task_identity(task: ComponentSpec) -> Identity:
    return get_code_identity(task, "the task's") | _get_options_identity(task, "the task's")


def compute_twin_key(task: ComponentSpec) -> str:
    """A task and its twin have the same. An external environment has the option among its `kwargs`."""

    def drop_twin_option(options: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in options.items() if name != TWIN_OPTION}

    options = drop_twin_option(task.get_explicit_options())
    if isinstance(options.get("kwargs"), dict):
        options["kwargs"] = drop_twin_option(options["kwargs"])
    return hash_json(task.get_key_fields() | {"options": options})


def format_budget(protocol: Protocol) -> str:
    return f"{protocol.episodes:,} episodes" if protocol.episodes else f"{protocol.steps or 0:,} steps"


def describe_difference(
    new: Identity, known: Identity, new_at: str = "there", known_at: str = "before"
) -> str:
    """How two identities differ, or "" if they agree."""
    differing = [name for name in new if name in known and new[name] != known[name]]
    values = [
        f"{name} is {new[name]} {new_at} and {known[name]} {known_at}"
        for name in differing
        if not isinstance(new[name], frozenset)
    ]
    return ", and ".join(
        values or [f"{name} differ in {', '.join(sorted(new[name] ^ known[name]))}" for name in differing]
    )


def describe_row_difference(new: RowIdentity, known: RowIdentity, *locations: str) -> str:
    """How two agents differ, or "" if they are the same. Both rows must use the same task labels."""
    if difference := describe_difference(new.code, known.code, *locations):
        return difference
    shared_envs = [env for env in new.cells if env in known.cells]
    for env in shared_envs:
        if difference := describe_difference(new.cells[env], known.cells[env], *locations):
            return f"on {env!r}, {difference}"
    if shared_envs or new.entry.overrides is None or known.entry.overrides is None:
        return ""
    names = sorted(new.entry.overrides | known.entry.overrides)
    new_options, known_options = (
        {f"the option {name}": overrides.get(name, "its default") for name in names}
        for overrides in (new.entry.overrides, known.entry.overrides)
    )
    return describe_difference(new_options, known_options, *locations)


def is_same_column(one: Identity, other: Identity) -> bool:
    """Whether two labels stand for one task. A column that has no stored run matches nothing."""
    has_runs = all("tuning" in column for column in (one, other))
    return (
        has_runs and one.get("the budget") == other.get("the budget") and not describe_difference(one, other)
    )


def is_same_row(one: RowIdentity, other: RowIdentity) -> bool:
    """Whether two labels stand for one agent: every setting of either occurs on a task that they share."""
    shared = [one.cells[env] for env in one.cells if env in other.cells]
    settings = [*one.cells.values(), *other.cells.values()]
    return (
        bool(shared)
        and not describe_row_difference(one, other)
        and all(any(not describe_difference(cell, match) for match in shared) for cell in settings)
    )


def _get_options_identity(part: ComponentSpec, owner: str) -> Identity:
    """The set of names tells a later option at another value from a run that lacks the option."""
    values = {f"{owner} option {name}": value for name, value in part.options.items()}
    return values | {f"{owner} options": frozenset(part.get_explicit_options())}
