"""Reading result directories as one set of runs, where they can be compared."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from hdpbench.core.errors import UserError
from hdpbench.results.identity import (
    TableIdentity,
    describe_difference,
    describe_row_difference,
    is_same_column,
    is_same_row,
)
from hdpbench.results.run_set import Run, RunSet
from hdpbench.results.task_entries import merge_entries

_PREFERENCE = ("ok", "diverged", "not applicable", "failed", "damaged", "missing")
"""Where two directories hold one run, the copy whose status comes first is kept."""


def merge_run_sets(run_sets: Sequence[RunSet]) -> RunSet:
    """Merge in a canonical order, largest first, so that the order of the arguments has no effect."""

    def get_sort_key(run_set: RunSet) -> tuple[object, ...]:
        runs = [run for runs in run_set.cells.values() for run in runs]
        return -len(runs), run_set.manifests[0].model_dump_json(), [run.store.directory for run in runs[:1]]

    return reduce(merge_pair, sorted(run_sets, key=get_sort_key) if len(run_sets) > 1 else run_sets)


def merge_pair(known: RunSet, new: RunSet) -> RunSet:
    """Add `new` to `known`, under the labels of `known` where both have the same task or agent."""
    locations = f"in {new.origin}", f"in {known.origin}"
    known_identity, new_identity = known.compute_identity(), new.compute_identity()
    for env, column in new_identity.columns.items():
        if difference := describe_difference(column, known_identity.columns.get(env, {}), *locations):
            raise UserError(
                f"{new.origin} ran {env!r} under another protocol: {difference}; "
                "such runs cannot share a table"
            )
    new = new.relabel(match_task_labels(new_identity, known_identity), {})

    rows = new.compute_identity().rows
    for agent in (agent for agent in rows if agent in known.agents):
        if difference := describe_row_difference(rows[agent], known_identity.rows[agent], *locations):
            raise UserError(
                f"{new.origin} gives the label {agent!r} to another agent: {difference}; "
                "set another label in one matrix and run it again, which reuses its runs"
            )
    new = new.relabel({}, match_labels(rows, known_identity.rows, is_same_row))

    cells = {
        labels: _merge_cell(known.cells.get(labels, ()), new.cells.get(labels, ()))
        for labels in {**known.cells, **new.cells}
    }
    return RunSet(
        f"{known.origin} + {new.origin}",
        known.manifests + new.manifests,
        known.agents | {label: entry for label, entry in new.agents.items() if label not in known.agents},
        merge_entries(known.envs, new.envs, *locations),
        cells,
    )


def match_labels[Value](
    new: Mapping[str, Value], known: Mapping[str, Value], is_same: Callable[[Value, Value], bool]
) -> dict[str, str]:
    """Map labels that only `new` has to labels that only `known` has, where the match is one to one."""
    candidates = [label for label in known if label not in new]
    matches = {
        label: [candidate for candidate in candidates if is_same(value, known[candidate])]
        for label, value in new.items()
        if label not in known
    }
    matched = [candidate for found in matches.values() for candidate in found]
    return {label: found[0] for label, found in matches.items() if len(found) == 1 == matched.count(found[0])}


def match_task_labels(new: TableIdentity, known: TableIdentity) -> dict[str, str]:
    """Two skills can have the same task as a rung. Each then keeps its own label."""
    new_columns, known_columns = (
        {
            label: column | ({"the skill": rung.skill} if (rung := table.envs[label].rung) else {})
            for label, column in table.columns.items()
        }
        for table in (new, known)
    )
    return match_labels(new_columns, known_columns, is_same_column)


def _merge_cell(known: Sequence[Run], new: Sequence[Run]) -> list[Run]:
    by_seed: dict[int, Run] = {}
    for run in sorted([*known, *new], key=lambda run: (run.seed, _PREFERENCE.index(run.status))):
        by_seed.setdefault(run.seed, run)
    return list(by_seed.values())
