"""Placing a user's runs among the reference runs of the same tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hdpbench.core.errors import UserError
from hdpbench.results.identity import (
    compute_twin_key,
    describe_difference,
    describe_row_difference,
    get_task_identity,
)
from hdpbench.results.merge import merge_pair
from hdpbench.results.run_set import RunSet, read_run_set
from hdpbench.results.schema import TWIN_OPTION, ComponentSpec, Manifest, TaskEntry
from hdpbench.results.store import Store

_LOCATIONS = "here", "in the reference"


def add_reference(own: RunSet, store: Store) -> RunSet:
    """Tasks are matched by what they are, and keep the user's labels. Others get no reference runs."""
    manifest = store.read_manifest()
    names = {entry.name for entry in own.envs.values()}
    candidates = {entry.label for entry in manifest.envs if entry.name in names}
    first_runs = [c.model_copy(update={"keys": c.keys[:1]}) for c in manifest.cells if c.env in candidates]
    sample = read_run_set(store, manifest.model_copy(update={"cells": first_runs}))
    matches = _match_tasks(own, sample)
    if not matches:
        tasks = ", ".join(dict.fromkeys(entry.name for entry in manifest.envs))
        raise UserError(f"no finished run is on a task of the reference, which has {tasks}")

    selected = _select_tasks(manifest, _select_entries(own, sample, matches))
    reference = replace(read_run_set(store, selected), origin="the reference")
    own_rows, rows = own.compute_identity().rows, reference.compute_identity().rows
    conflicts = {a for a, row in rows.items() if a in own_rows and describe_row_difference(own_rows[a], row)}
    # An unfinished cell has no record to compare, and must not be filled with another agent's runs.
    conflicts |= {
        agent
        for (env, agent), runs in own.cells.items()
        if not runs[0].record and reference.cells.get((env, agent), runs)[0].key != runs[0].key
    }
    return merge_pair(own, reference.relabel({}, {agent: f"{agent} (reference)" for agent in conflicts}))


def _match_tasks(own: RunSet, reference: RunSet) -> dict[str, str]:
    """For each of the user's tasks that the reference has, its label there."""
    matches, reference_columns = {}, reference.compute_identity().columns
    tasks = _get_task_specs(reference)
    finished = {env for (env, _), runs in own.cells.items() if any(run.record for run in runs)}
    for env, column in own.compute_identity().columns.items():
        candidates = [label for label, task in tasks.items() if task.name == own.envs[env].name]
        if not candidates or env not in finished:
            continue
        same = (
            label for label in candidates if not describe_difference(column, get_task_identity(tasks[label]))
        )
        is_optional = own.envs[env].rung or own.envs[env].is_twin  # a ladder may go beyond the reference's
        if (match := next(same, None if is_optional else candidates[0])) is None:
            continue
        matches[env] = match
        if difference := describe_difference(column, reference_columns[match], *_LOCATIONS):
            raise UserError(
                f"{env!r} was run under another protocol than the reference's: {difference}. "
                f"Run it as `hdpbench run reference --envs {match.split()[0]} --agents ...`, "
                "without --steps, or leave it out with --envs"
            )
    return matches


def _get_task_specs(results: RunSet) -> dict[str, ComponentSpec]:
    return {env: runs[0].record.spec.task for (env, _), runs in results.cells.items() if runs[0].record}


def _select_entries(
    own: RunSet, reference: RunSet, matches: Mapping[str, str]
) -> list[tuple[str, TaskEntry]]:
    """The matched tasks and their twins: each one's label in the reference, and its entry under the user's.

    The user's own skills and score scales take precedence.
    """
    keys = {label: compute_twin_key(task) for label, task in _get_task_specs(reference).items()}
    twins = {key: label for label, key in keys.items() if reference.envs[label].is_twin}
    used_skills = {entry.rung.skill for entry in own.envs.values() if entry.rung}
    selected = []
    for env, match in matches.items():
        entry, own_entry = reference.envs[match], own.envs[env]
        is_duplicate = list(matches.values()).count(match) > 1
        rung = entry.rung if entry.rung and entry.rung.skill not in used_skills and not is_duplicate else None
        fields = {"rung": own_entry.rung or rung, "scale": own_entry.scale or entry.scale}
        selected.append((match, entry.model_copy(update=fields | {"label": env})))
        twin, twin_label = twins.get(keys[match]), f"{env} {TWIN_OPTION}=true"
        if twin and twin not in matches.values() and twin_label not in own.envs:
            selected.append((twin, reference.envs[twin].model_copy(update=fields | {"label": twin_label})))
    return selected


def _select_tasks(manifest: Manifest, selected: Sequence[tuple[str, TaskEntry]]) -> Manifest:
    cells = [
        cell.model_copy(update={"env": entry.label})
        for match, entry in selected
        for cell in manifest.cells
        if cell.env == match
    ]
    envs = [entry for _, entry in selected]
    agents = [entry for entry in manifest.agents if any(cell.agent == entry.label for cell in cells)]
    return manifest.model_copy(update={"agents": agents, "envs": envs, "cells": cells})
