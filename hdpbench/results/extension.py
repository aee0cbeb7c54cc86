"""Extends a directory's table with the matrix of a new command."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hdpbench.results.identity import (
    TableIdentity,
    describe_difference,
    describe_row_difference,
    get_column_identity,
    is_same_row,
)
from hdpbench.results.merge import match_labels, match_task_labels
from hdpbench.results.run_set import RunSet
from hdpbench.results.schema import AgentEntry, CellEntry, Manifest, RunSpec, TaskEntry
from hdpbench.results.task_entries import combine_entries


class Extension(NamedTuple):
    manifest: Manifest
    superseded: dict[tuple[str, str], int]
    """How many stored runs of each (env, agent) leave the table, since a label now has other settings."""


def extend_manifest(
    stored: RunSet, planned: Manifest, specs: Mapping[tuple[str, str], RunSpec], is_subset: bool = True
) -> Extension:
    """`specs` has a run of each planned (env, agent). Stored cells stay unless the plan contradicts them.

    A cell that has only failed runs stays after a subset of a matrix, and leaves once the matrix drops it.
    """
    identity = TableIdentity.create({a.label: a for a in planned.agents}, {e.label: e for e in planned.envs})
    for (env, agent), spec in specs.items():
        identity.add(env, agent, spec)

    keys = {(cell.env, cell.agent): cell.keys for cell in planned.cells}
    kept = _keep_compatible_cells(stored, identity)
    added_envs, added_agents = set(), set()
    for (env, agent), runs in kept.cells.items():
        if not is_subset and all(run.status in ("failed", "missing") for run in runs):
            continue
        stored_keys = [run.key for run in runs]
        while stored_keys and runs[len(stored_keys) - 1].status == "missing":
            stored_keys.pop()  # seeds that an interrupted command never finished
        planned_keys = keys.get((env, agent), [])
        if len(stored_keys) > len(planned_keys) and stored_keys[: len(planned_keys)] == planned_keys:
            keys[env, agent] = stored_keys
            added_envs.add(env)
            added_agents.add(agent)

    # Only a whole run of the same matrix removes a task's skill or score scale.
    is_same_matrix = not is_subset and planned.name == stored.manifests[0].name
    compatible_envs = {env for env, _ in kept.cells}
    inherited = {
        label: entry
        for label, entry in kept.envs.items()
        if label in compatible_envs and not (is_same_matrix and label in identity.envs)
    }
    envs = combine_entries(identity.envs, inherited)

    commands = stored.manifests[0].command.splitlines() if added_envs else []
    manifest = Manifest(
        name=planned.name,
        command="\n".join(
            [*(command for command in commands if command != planned.command), planned.command]
        ),
        agents=_order_entries(kept.agents, added_agents, planned.agents),
        envs=[envs[entry.label] for entry in _order_entries(kept.envs, added_envs, planned.envs)],
        cells=[CellEntry(env=env, agent=agent, keys=cell_keys) for (env, agent), cell_keys in keys.items()],
    )
    listed = {key for cell_keys in keys.values() for key in cell_keys}
    counts = {
        labels: sum(run.key not in listed and run.status in ("ok", "diverged") for run in runs)
        for labels, runs in stored.cells.items()
    }
    return Extension(manifest, {labels: count for labels, count in counts.items() if count})


def _keep_compatible_cells(stored: RunSet, planned: TableIdentity) -> RunSet:
    """The cells that can stand beside the plan, under its labels where it has renamed a task or an agent."""
    stored = stored.relabel(match_task_labels(stored.compute_identity(), planned), {})
    cells = {
        (env, agent): runs
        for (env, agent), runs in stored.cells.items()
        if (spec := next((run.record.spec for run in runs if run.record), None))
        and not describe_difference(
            get_column_identity(spec, stored.agents[agent], stored.envs[env]), planned.columns.get(env, {})
        )
    }
    stored = replace(stored, cells=cells)
    rows = stored.compute_identity().rows
    changed = {
        a for a, row in rows.items() if a in planned.rows and describe_row_difference(row, planned.rows[a])
    }
    stored = replace(
        stored, cells={labels: runs for labels, runs in cells.items() if labels[1] not in changed}
    )
    return stored.relabel({}, match_labels(rows, planned.rows, is_same_row))


def _order_entries[Entry: (AgentEntry, TaskEntry)](
    stored: Mapping[str, Entry], kept_labels: set[str], planned: Sequence[Entry]
) -> list[Entry]:
    """The plan's own order if it names every label, and otherwise the stored order with new labels last."""
    entries = {entry.label: entry for entry in planned}
    if kept_labels <= entries.keys():
        return list(planned)
    earlier = {label: entry for label, entry in stored.items() if label in kept_labels or label in entries}
    return list((earlier | entries).values())
