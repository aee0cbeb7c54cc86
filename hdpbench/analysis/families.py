"""Comparisons of memory families: on which tasks an agent of one family beats all those of another."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from hdpbench.analysis.cells import Cell, TaskResults
from hdpbench.analysis.significance import compare_cells, find_blocking_reason, rank_cells
from hdpbench.analysis.statistics.hypothesis_tests import adjust_holm
from hdpbench.analysis.statistics.intervals import ALPHA, compute_mean
from hdpbench.core.problem import MemoryFamily

MIN_LEAD = 0.02
"""In score. A smaller lead may be statistically significant, but not practically."""
LARGE_LEAD = 0.1


class FamilyComparison(NamedTuple):
    """On one task, the best candidate that won, or else the best candidate, and the best rival."""

    candidate: Cell
    rival: Cell
    won: bool
    matched_candidate: Cell | None
    """If `candidate` and `rival` differ in their learner too, the best candidate with the rival's learner."""

    @property
    def is_inconclusive(self) -> bool:
        """Not won, but with a lead too large to be read as a tie."""
        return not self.won and (_compute_lead(self.candidate, self.rival) or 0) >= LARGE_LEAD


def compare_families(
    tasks: Iterable[TaskResults], families: Collection[MemoryFamily], rival_families: Collection[MemoryFamily]
) -> dict[str, FamilyComparison]:
    """By task label, where both groups are valid. The family-wise error rate is at most α."""
    groups = [
        (rank_cells(cells)[0], rank_cells(rivals)[0])
        for task in tasks
        if (cells := _select_cells(task, families)) and (rivals := _select_cells(task, rival_families))
        if all(cell.seed_count > 1 for cell in cells + rivals) and not find_blocking_reason(cells + rivals)
    ]
    p_by_task = [[len(cells) * _compute_p_value(cell, rivals) for cell in cells] for cells, rivals in groups]
    adjusted = adjust_holm(list(map(min, p_by_task)))
    comparisons = {}
    for (cells, rivals), p_values, adjusted_p in zip(groups, p_by_task, adjusted, strict=True):
        won, threshold = bool(adjusted_p <= ALPHA), max(min(p_values), ALPHA / len(groups))
        best = next(cell for cell, p in zip(cells, p_values, strict=True) if p <= threshold or not won)
        learner = rivals[0].agent.learner
        matched = (cell for cell in cells if cell.agent.learner == learner != best.agent.learner)
        comparisons[best.task.label] = FamilyComparison(best, rivals[0], won, next(matched, None))
    return comparisons


def _select_cells(task: TaskResults, families: Collection[MemoryFamily]) -> list[Cell]:
    return [cell for cell in task.cells.values() if cell.is_applicable and _get_family(cell) in families]


def _get_family(cell: Cell) -> MemoryFamily | None:
    if not cell.is_fixed:
        return cell.agent.memory_family
    # A baseline that is one of the two reference policies of the scale may have a memory.
    return "none" if cell.is_baseline and (cell.task.has_exact_scale or not cell.task.scale) else None


def _compute_lead(cell: Cell, rival: Cell) -> float | None:
    """In score, on shared seeds. A price history is ranked by total return, and so has none."""
    first, second = cell.get_values_by_seed("score"), rival.get_values_by_seed("score")
    if cell.task.is_price_history or not (seeds := first.keys() & second.keys()):
        return None
    return compute_mean([first[seed] for seed in seeds]) - compute_mean([second[seed] for seed in seeds])


def _compute_p_value(cell: Cell, rivals: list[Cell]) -> float:
    paired = compare_cells([cell, *rivals])
    has_min_lead = (lead := _compute_lead(cell, paired.rivals[0])) is None or lead >= MIN_LEAD
    return paired.p if paired.leader is cell and has_min_lead and not cell.failure_count else 1
