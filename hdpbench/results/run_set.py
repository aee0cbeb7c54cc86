"""A table's runs as plain data, read from a store."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.text import split_names
from hdpbench.results.documents import DamagedError
from hdpbench.results.identity import TableIdentity
from hdpbench.results.schema import PLUGIN_SUFFIX, AgentEntry, Manifest, RunRecord, TaskEntry
from hdpbench.results.store import Store

if TYPE_CHECKING:
    from pandas import DataFrame

Names = str | Sequence[str] | None
"""A list, or one comma-separated string. None means the default."""

_LABELS = ("env", "agent", "seed")
_OUTCOME = ("status", "cause", "test_return", "counted_return", "score", "curve_return", "late_gain")
_FLAGS = ("never_updated",)
_COST = ("train_steps", "train_episodes", "parameters", "seconds")


@dataclass(frozen=True, slots=True)
class Run:
    """A run that a manifest lists. It has no record if its status is "missing" or "damaged"."""

    env: str
    agent: str
    seed: int
    key: str
    status: str
    cause: str
    store: Store
    record: RunRecord | None

    @property
    def counted_return(self) -> float | None:
        """The test return, or for a diverged run the random policy's. A failed run is no evidence."""
        if self.record is None or self.status == "failed":
            return None
        return self.record.test_return if self.status == "ok" else self.record.random_return

    @property
    def score(self) -> float | None:
        if self.record is None or self.record.scale is None or (value := self.counted_return) is None:
            return None
        return self.record.scale.score(value)


@dataclass(eq=False, repr=False)
class RunSet:
    """Agents and tasks by label, and their runs. Each DataFrame starts with `env`, `agent` and `seed`."""

    origin: str
    """What messages call it."""
    manifests: list[Manifest] = field(default_factory=list)
    agents: dict[str, AgentEntry] = field(default_factory=dict)
    envs: dict[str, TaskEntry] = field(default_factory=dict)
    cells: Mapping[tuple[str, str], Sequence[Run]] = field(default_factory=dict)
    """The runs of each (env, agent), by seed."""
    unselected: RunSet | None = None
    """The run set from which this one was selected."""

    def __post_init__(self) -> None:
        labels = ((env, agent) for env in self.envs for agent in self.agents)
        self.cells = {key: self.cells[key] for key in labels if self.cells.get(key)}

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(manifest.name for manifest in self.manifests))

    @property
    def all_runs(self) -> list[Run]:
        return [run for runs in self.cells.values() for run in runs]

    @property
    def complete(self) -> bool:
        """Whether no run is missing or damaged."""
        return all(run.record for run in self.all_runs)

    @cached_property
    def runs(self) -> DataFrame:
        """A row per run. A diverged one is scored at `counted_return`, and a failed one has no score."""
        import pandas as pd

        rows = [_create_row(run) for run in self.all_runs]
        columns = dict.fromkeys(
            [*_LABELS, *_OUTCOME, *_COST, *_FLAGS, *(name for row in rows for name in row)]
        )
        frame = pd.DataFrame(rows, columns=list(columns))
        measured = [name for name in columns if name not in (*_LABELS, *_COST, *_FLAGS, "status", "cause")]
        frame = frame.astype(dict.fromkeys(measured, float))
        if any(entry.rung or entry.is_twin for entry in self.envs.values()):
            entries = [self.envs[env] for env in frame["env"]]
            frame["skill"] = [entry.rung and entry.rung.skill for entry in entries]
            frame["is_twin"] = [entry.is_twin for entry in entries]
        return frame

    @cached_property
    def episodes(self) -> DataFrame:
        """A row per test episode."""
        return self._read_frame("episodes")

    @cached_property
    def curves(self) -> DataFrame:
        """A row per greedy evaluation during training."""
        return self._read_frame("curves")

    @cached_property
    def training(self) -> DataFrame:
        """Means over consecutive training episodes."""
        return self._read_frame("training")

    @cached_property
    def steps(self) -> DataFrame:
        """The first test episodes of each run, step by step."""
        return self._read_frame("steps")

    @cached_property
    def schedules(self) -> DataFrame:
        """The value of each decaying option, such as ε, at the start and at each row of `training`."""
        from hdpbench.results.schedules import compute_schedule_values

        specs = {(run.env, run.agent, run.seed): run.record.spec for run in self.all_runs if run.record}
        return compute_schedule_values(self.training, specs)

    def record(self, agent: str, env: str, seed: int = 0) -> tuple[Store, RunRecord]:
        """One run's record, and the store that holds its files."""
        agent, env = _find_label("agent", agent, self.agents), _find_label("task", env, self.envs)
        for run in self.cells.get((env, agent), ()):
            if run.seed == seed and run.record:
                return run.store, run.record
        raise UserError(f"no run of {agent!r} on {env!r} with seed {seed} is stored")

    def select(self, agents: Names = None, envs: Names = None) -> Self:
        """These agents and tasks alone, in the order given. A name or a skill selects all of its labels."""
        if agents is None and envs is None:
            return self
        selected_agents = {
            label: self.agents[label] for label in _select_labels("agent", agents, self.agents)
        }
        selected_envs = {label: self.envs[label] for label in _select_labels("task", envs, self.envs)}
        return replace(self, agents=selected_agents, envs=selected_envs, unselected=self.unselected or self)

    def compute_identity(self) -> TableIdentity:
        identity = TableIdentity.create(self.agents, self.envs)
        for (env, agent), runs in self.cells.items():
            specs = [run.record.spec for run in runs if run.record]
            # A cell's runs differ only in their seed and in the files that they happened to execute.
            for spec in specs[:1] + [s for s in specs[1:] if s.agent.dependencies or s.task.dependencies]:
                identity.add(env, agent, spec)
        return identity

    def relabel(self, envs: Mapping[str, str], agents: Mapping[str, str]) -> RunSet:
        """A copy in which the given labels are replaced, one to one."""
        if not (envs or agents):
            return self
        env_labels = {label: envs.get(label, label) for label in self.envs}
        agent_labels = {label: agents.get(label, label) for label in self.agents}
        return replace(
            self,
            agents={
                new: self.agents[old].model_copy(update={"label": new}) for old, new in agent_labels.items()
            },
            envs={new: self.envs[old].model_copy(update={"label": new}) for old, new in env_labels.items()},
            cells={
                (env_labels[env], agent_labels[agent]): [
                    replace(run, env=env_labels[env], agent=agent_labels[agent]) for run in runs
                ]
                for (env, agent), runs in self.cells.items()
            },
        )

    def _read_frame(self, name: str) -> DataFrame:
        import numpy as np
        import pandas as pd
        import pyarrow

        tables, labels = [], []
        for run in self.all_runs:
            try:
                table = run.store.read_frame(run.record, name) if run.record else None
            except DamagedError as error:
                warnings.warn(str(error), stacklevel=4)
                continue
            if table is not None:
                if "success" in table.column_names and self.envs[run.env].has_goal is False:
                    index = table.column_names.index("success")
                    table = table.set_column(index, "success", pyarrow.nulls(len(table), pyarrow.float64()))
                tables.append(table)
                labels.append((run.env, run.agent, run.seed))
        owners = pd.DataFrame(labels, columns=list(_LABELS))
        if not tables:
            return owners
        owners = owners.take(np.repeat(owners.index, [len(table) for table in tables]))
        measured = pyarrow.concat_tables(tables, promote_options="permissive").to_pandas()
        return pd.concat([owners.reset_index(drop=True), measured], axis="columns")


def read_run_set(store: Store, manifest: Manifest) -> RunSet:
    executed: dict[tuple[str, str, str], str] = {}
    cells = {
        (cell.env, cell.agent): [
            _check_dependencies(_read_run(store, cell.env, cell.agent, seed, key), executed)
            for seed, key in enumerate(cell.keys)
        ]
        for cell in manifest.cells
    }
    agents = {entry.label: entry for entry in manifest.agents}
    return RunSet(
        store.display_name, [manifest], agents, {entry.label: entry for entry in manifest.envs}, cells
    )


def resolve_goals(run_set: RunSet) -> RunSet:
    """Empty `success` on tasks without a goal. An undeclared goal exists if any run reached it."""
    reached = {
        env
        for (env, _), runs in run_set.cells.items()
        if any(run.record and run.record.metrics.get("success") for run in runs)
    }
    envs = {
        label: entry.model_copy(update={"has_goal": bool(entry.has_goal) or label in reached})
        for label, entry in run_set.envs.items()
    }
    cells = {
        (env, agent): [_set_success(run, bool(envs[env].has_goal)) for run in runs]
        for (env, agent), runs in run_set.cells.items()
    }
    return replace(run_set, envs=envs, cells=cells)


def apply_user_scales(run_set: RunSet) -> RunSet:
    """Give each record the score scale of its task's entry, where the matrix supplied one."""

    def apply_scale(run: Run) -> Run:
        scale = run_set.envs[run.env].scale
        return (
            replace(run, record=run.record.model_copy(update={"scale": scale}))
            if scale and run.record
            else run
        )

    return replace(run_set, cells={key: list(map(apply_scale, runs)) for key, runs in run_set.cells.items()})


def _set_success(run: Run, has_goal: bool) -> Run:
    if has_goal or run.record is None or "success" not in run.record.metrics:
        return run
    metrics = run.record.metrics | {"success": None}
    return replace(run, record=run.record.model_copy(update={"metrics": metrics}))


def _read_run(store: Store, env: str, agent: str, seed: int, key: str) -> Run:
    try:
        record = store.read_record(key)
    except DamagedError as error:
        return Run(env, agent, seed, key, "damaged", str(error), store, None)
    if record is None:
        return Run(env, agent, seed, key, "missing", "it has not finished", store, None)
    return Run(env, agent, record.spec.seed, key, record.status, record.cause, store, record)


def _check_dependencies(run: Run, executed: dict[tuple[str, str, str], str]) -> Run:
    """A dynamically imported file can be edited while a command runs. Two versions never share a label."""
    if run.record:
        spec = run.record.spec
        for kind, label, part in (("agent", run.agent, spec.agent), ("task", run.env, spec.task)):
            for path, digest in part.dependencies.items():
                if executed.setdefault((kind, label, path), digest) != digest:
                    cause = f"{path} was edited while the matrix ran; run the matrix again"
                    return replace(run, status="damaged", cause=cause, record=None)
    return run


def _find_label(kind: str, label: str, entries: Mapping[str, AgentEntry | TaskEntry]) -> str:
    """A plug-in's suffix may be left out, unless the built-in has a row too."""
    for candidate in (label, f"{label}{PLUGIN_SUFFIX}"):
        if candidate in entries:
            return candidate
    raise UserError(format_unknown_name(kind, label, entries))


def _select_labels(kind: str, requested: Names, entries: Mapping[str, AgentEntry | TaskEntry]) -> list[str]:
    if requested is None:
        return list(entries)
    if not isinstance(requested, Iterable):
        raise UserError(f"{requested!r} is neither a name nor a list of {kind} names")
    labels = []
    for name in split_names(requested, entries):
        matches = [name] if name in entries else [e.label for e in entries.values() if _matches_name(name, e)]
        if not matches:
            raise UserError(format_unknown_name(kind, name, entries))
        labels += matches
    if not labels:
        raise UserError(f"choose at least one {kind}")
    return labels


def _matches_name(name: str, entry: AgentEntry | TaskEntry) -> bool:
    """Whether it is the entry's name or skill, or its label without the swept values."""
    if isinstance(entry, TaskEntry) and entry.rung and entry.rung.skill == name:
        return True
    names = entry.name, entry.name.removesuffix(PLUGIN_SUFFIX), entry.label.removesuffix(PLUGIN_SUFFIX)
    return name in names or bool(re.match(rf"{re.escape(name)} \w+=", entry.label))


def _create_row(run: Run) -> dict[str, Any]:
    row = {name: getattr(run, name) for name in (*_LABELS, "status", "cause", "counted_return", "score")}
    if run.record is None:
        return row
    stored = {
        name: getattr(run.record, name)
        for name in ("test_return", "curve_return", "late_gain", *_COST, *_FLAGS)
    }
    return run.record.metrics | stored | row
