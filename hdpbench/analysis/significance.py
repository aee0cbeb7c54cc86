"""Which agent, if any, is significantly the best on each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from hdpbench.analysis.cells import Cell, TaskResults
from hdpbench.analysis.statistics import hypothesis_tests
from hdpbench.analysis.statistics.bootstrap import StratifiedBootstrap
from hdpbench.analysis.statistics.equity_curves import EquityComparison, compare_equity_curves
from hdpbench.analysis.statistics.hypothesis_tests import compute_effect_sizes, compute_p_values
from hdpbench.analysis.statistics.intervals import ALPHA, Estimate, compute_t_interval
from hdpbench.analysis.statistics.solve_rates import widen_difference
from hdpbench.core.problem import Float64Array
from hdpbench.results.schema import ORACLE


class Difference(NamedTuple):
    """The leader's return minus a rival's, paired by seed. The field names are keys of the JSON format."""

    rival: str
    lead: Estimate
    effect_size: float | None
    improvement: float | None
    """The leader's probability of improvement. Like `effect_size`, it is None on a price history."""
    p: float
    p_holm: float
    """Adjusted over all pairs of agents on the task."""


def rank_cells(cells: Sequence[Cell]) -> tuple[list[Cell], Float64Array, list[int]]:
    """The cells from the leader down, their returns (NaN if missing), and the seed of each column."""
    by_seed = [cell.get_values_by_seed(cell.task.ranking_metric) for cell in cells]
    seeds = sorted({seed for values in by_seed for seed in values})
    returns = np.array([[values.get(seed, np.nan) for seed in seeds] for values in by_seed])
    order, returns = hypothesis_tests.rank_on_shared_seeds(returns)
    return [cells[index] for index in order], returns[order], seeds


class PairedComparison:
    """Paired tests of one task's leader, the agent with the highest mean return, against each rival."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells, self._returns, self._seeds = rank_cells(cells)
        self.leader, *self.rivals = self._cells
        self._effects, self._pair_counts = compute_effect_sizes(self._returns[0], self._returns[1:])
        self._p = self._compute_p_values(0)
        p_if_ahead = np.where(self._effects > 0, self._p, 1)
        self._weakest_row = int(p_if_ahead.argmax()) + 1
        self.p = float(p_if_ahead.max())
        """An intersection-union test: the best agent beats every rival, so the largest p-value decides."""

    @property
    def is_testable(self) -> bool:
        return bool(self._pair_counts.min() > 1)

    @property
    def is_at_min_p_value(self) -> bool:
        """Whether no lead, however large, could have a smaller p-value at this seed count."""
        return bool(self.p <= hypothesis_tests.compute_min_p_value(self._pair_counts.min()))

    @property
    def min_effect_size(self) -> float:
        return float(self._effects.min())

    @property
    def tied_rival(self) -> Cell | None:
        """A rival that had the leader's return on every shared seed."""
        rows = (np.flatnonzero(self._effects == 0) + 1).tolist()
        return next((self._cells[row] for row in rows if self._estimate_paired_lead(row).is_degenerate), None)

    @property
    def leads(self) -> list[tuple[Cell, Estimate]]:
        """The lead over the runner-up, and then the least significant lead if that is over another rival."""
        return [(self._cells[row], self._estimate_lead(row)) for row in sorted({1, self._weakest_row})]

    @cached_property
    def differences(self) -> list[Difference]:
        p_by_row = [self._p, *map(self._compute_p_values, range(1, len(self._cells)))]
        p_holm = hypothesis_tests.adjust_pairwise_holm(p_by_row)[0].tolist()
        return [
            Difference(cell.agent.label, self._estimate_lead(row), *self._compute_effect(row), p, p_holm[row])
            for row, (cell, p) in enumerate(zip(self.rivals, self._p.tolist(), strict=True), 1)
            if self._pair_counts[row - 1] > 1
        ]

    def _compute_p_values(self, row: int) -> Float64Array:
        """Of the agent in `row` against each later one."""
        return compute_p_values(*compute_effect_sizes(self._returns[row], self._returns[row + 1 :]))

    def _compute_effect(self, row: int) -> tuple[float | None, float | None]:
        leader, rival = (StratifiedBootstrap([r], count=0) for r in self._get_paired_returns(row).tolist())
        return float(self._effects[row - 1]), leader.estimate_improvement(rival).value

    def _estimate_lead(self, row: int) -> Estimate:
        lead, cells = self._estimate_paired_lead(row), (self.leader, self._cells[row])
        if not any(cell.is_solve_or_fail for cell in cells):
            return lead
        seeds = self._get_shared_seeds(0, row)
        return widen_difference(lead, *(cell.estimate_on_seeds("return", seeds) for cell in cells))

    def _estimate_paired_lead(self, row: int) -> Estimate:
        leader, rival = self._get_paired_returns(row) / 2  # halved against overflow
        return compute_t_interval((leader - rival).tolist(), scale=2)

    def _get_paired_returns(self, row: int) -> Float64Array:
        pair = self._returns[[0, row]]
        return pair[:, np.isfinite(pair).all(axis=0)]

    def _get_shared_seeds(self, first: int, second: int) -> list[int]:
        return list(compress(self._seeds, np.isfinite(self._returns[[first, second]]).all(axis=0)))


class PriceHistoryComparison(PairedComparison):
    """The seeds share one test period, so the tests include the noise of its bars."""

    def _compute_p_values(self, row: int) -> Float64Array:
        return np.array([self._compare_rows(row, other).p for other in range(row + 1, len(self._cells))])

    def _compute_effect(self, row: int) -> tuple[float | None, float | None]:
        return None, None  # both would measure only the variance over seeds

    def _estimate_lead(self, row: int) -> Estimate:
        return self._compare_rows(0, row).lead

    def _compare_rows(self, first: int, second: int) -> EquityComparison:
        seeds = self._get_shared_seeds(first, second)
        curves = ([self._cells[row].equity_curves[seed] for seed in seeds] for row in (first, second))
        return compare_equity_curves(*curves)


def compare_cells(cells: Sequence[Cell]) -> PairedComparison:
    """`cells` must have passed `find_blocking_reason`."""
    return PriceHistoryComparison(cells) if cells[0].task.is_price_history else PairedComparison(cells)


def find_blocking_reason(cells: Sequence[Cell]) -> str:
    """Why these applicable cells of one task cannot be compared, or ""."""
    if any(cell.missing_count for cell in cells):
        return "its runs are incomplete"
    if reason := next((cell.invalid_reason for cell in cells if cell.invalid_reason), ""):
        return reason
    if len(cells) < 2:
        return "there are no two agents to compare"
    for cell in cells:
        if cell.task.is_price_history and len(cell.equity_curves) < cell.seed_count:
            return (
                f"{cell.agent.label} has runs with no stored total_return, or no per-bar time and "
                "portfolio_value, which a test on one price history needs"
            )
    return ""


@dataclass(frozen=True)
class Verdict:
    paired: PairedComparison | None
    blocking_reason: str = ""
    """Why no winner can be named, whatever the differences."""
    p: float | None = None
    """The p-value of `paired`, adjusted over the table's tasks."""
    seeds_needed: int | None = None
    """For a lead that is not significant, the sample size that would detect its observed effect size."""

    @property
    def winner(self) -> str | None:
        is_significant = self.p is not None and self.p <= ALPHA
        return self.paired.leader.agent.label if self.paired and is_significant else None


def compute_significance(tasks: Sequence[TaskResults]) -> dict[TaskResults, Verdict]:
    """A verdict per task, with a family-wise error rate of at most α over all `tasks`."""
    verdicts = {task: _compute_unadjusted_verdict(task) for task in tasks}
    # A blocked task stays in the correction at p = 1, so that it makes no other task's win easier.
    p_values = {
        task: verdict.paired.p if verdict.paired and not verdict.blocking_reason else 1
        for task, verdict in verdicts.items()
        if len(_get_competitors(task)) > 1
    }
    for task, p in zip(p_values, hypothesis_tests.adjust_holm(list(p_values.values())).tolist(), strict=True):
        if (paired := verdicts[task].paired) and not verdicts[task].blocking_reason:
            needs_seeds = p > ALPHA and not task.is_price_history  # more seeds do not lengthen a history
            effect, alpha = paired.min_effect_size, ALPHA / len(p_values)
            needed = hypothesis_tests.compute_required_seeds(effect, alpha) if needs_seeds else None
            verdicts[task] = Verdict(paired, p=p, seeds_needed=needed)
    return verdicts


def withhold_verdict(task: TaskResults) -> Verdict:
    """For a twin, or for a rung, which keeps its paired differences. Neither counts in the correction."""
    if task.entry.is_twin:
        return Verdict(None, "a twin is not ranked")
    return Verdict(_compute_unadjusted_verdict(task).paired, "a rung is judged as part of its skill")


def _get_competitors(task: TaskResults) -> list[Cell]:
    return [cell for cell in task.cells.values() if cell.is_applicable and cell.agent.name != ORACLE]


def _compute_unadjusted_verdict(task: TaskResults) -> Verdict:
    cells = _get_competitors(task)
    if reason := find_blocking_reason(cells):
        return Verdict(None, reason)
    paired = compare_cells(cells)
    if paired.leader.failure_count:
        return Verdict(paired, f"{paired.leader.agent.label} leads, but has diverged runs")
    if paired.is_testable:
        return Verdict(paired)
    labels = [cell.agent.label for cell in cells if cell.seed_count == 1]
    subject = f"{labels[0]} has one seed, which" if len(labels) == 1 else "one seed"
    return Verdict(paired, f"{subject} allows no test")
