"""What a task measures, judged by the memoryless control's score on the task's twin."""

from collections.abc import Iterable
from typing import NamedTuple

from hdpbench.analysis.cells import TaskResults
from hdpbench.analysis.statistics.intervals import compute_mean
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE
from hdpbench.results.identity import compute_twin_key
from hdpbench.results.run_set import RunSet
from hdpbench.results.schema import CONTROL

MEMORY, LEARNING = "memory", "exploration or learning"


class TwinEvidence(NamedTuple):
    score: float
    """The control's mean score on the twin. Of several settings of the control, the best counts."""

    @property
    def measures(self) -> str:
        return MEMORY if self.score >= SOLVED_SCORE else LEARNING


def collect_twin_evidence(results: RunSet, tasks: Iterable[TaskResults]) -> dict[TaskResults, TwinEvidence]:
    """For each task whose twin the control finished, with valid runs and under the task's own budget.

    A selection of agents or tasks does not hide this evidence.
    """
    source = results.unselected or results
    by_key: dict[str, list[tuple[str | None, float]]] = {}
    for twin in (TaskResults(source, label) for label, entry in source.envs.items() if entry.is_twin):
        for cell in twin.cells.values():
            is_valid = cell.agent.name == CONTROL and not (cell.invalid_reason or cell.missing_count)
            if is_valid and cell.record and (scores := cell.get_values("score")):
                key = compute_twin_key(cell.record.spec.task)
                by_key.setdefault(key, []).append((twin.budget, compute_mean(scores)))
    evidence = {}
    for task in tasks if by_key else ():
        if task.record and not task.entry.is_twin:
            found = by_key.get(compute_twin_key(task.record.spec.task), [])
            if means := [mean for budget, mean in found if task.budget in (None, budget)]:
                evidence[task] = TwinEvidence(max(means))
    return evidence
