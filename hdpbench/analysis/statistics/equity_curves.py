"""A paired test between two agents' equity curves on one price history.

All seeds trade the same bars, so the variance over seeds omits the noise of the history. The variance of
a lead is the sum of two terms: that over seeds, and that of the per-bar return differences.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from hdpbench.analysis.statistics.hypothesis_tests import compute_min_p_value
from hdpbench.analysis.statistics.intervals import (
    ROUNDING_TOLERANCE,
    Estimate,
    clip_to_finite,
    compute_mean,
    compute_t_quantile,
)
from hdpbench.core.problem import Float64Array

MIN_EQUITY = 0.01
"""Keeps the logarithm defined where a short position loses more than the account holds."""
MIN_BAR_COUNT = 4
"""Two blocks of two bars."""


class EquityCurve(NamedTuple):
    """One run's portfolio value over the test period, normalised to start at 1."""

    total_return: float
    times: Float64Array
    gains: Float64Array
    """The change of value in the bar at each of `times`."""


class EquityComparison(NamedTuple):
    lead: Estimate
    """In total return."""
    p: float
    """Two-sided."""


def compare_equity_curves(first: Sequence[EquityCurve], second: Sequence[EquityCurve]) -> EquityComparison:
    """Test the log ratio of the mean final values of `first` and `second`, which are paired by seed."""
    seed_count = len(first)
    returns = [[curve.total_return for curve in group] for group in (first, second)]
    lead = clip_to_finite(compute_mean(returns[0]) - compute_mean(returns[1]))
    values = [max(1 + compute_mean(group), MIN_EQUITY) for group in returns]

    times = np.unique(np.concatenate([curve.times for curve in (*first, *second)]))
    growth, rival_growth = (_compute_growth_factors(group, times) for group in (first, second))
    differences = np.log(growth) - np.log(rival_growth)
    # Bars of warm-up or of equal positions carry no information.
    differences = differences[np.abs(differences) > ROUNDING_TOLERANCE]
    if seed_count < 2 or len(differences) < MIN_BAR_COUNT:
        return EquityComparison(Estimate(lead, seed_count), 1.0)

    history_variance, block_count = _estimate_sum_variance(differences)
    relative = (1 + np.array(returns)) / np.array(values)[:, None]
    seed_variance = float(np.var(relative[0] - relative[1], ddof=1)) / seed_count
    variance = max(history_variance + seed_variance, ROUNDING_TOLERANCE**2)
    weights = history_variance**2 / (block_count - 1) + seed_variance**2 / (seed_count - 1)
    dof = max(1, round(variance**2 / weights)) if weights else 1  # Welch-Satterthwaite

    # On martingale prices volatility alone lowers the log return, so a lead must hold in simple returns too.
    log_ratio = math.log(values[0]) - math.log(values[1])
    volatility_drag = float(np.sum(growth - rival_growth) - differences.sum())
    low, high = sorted((log_ratio, log_ratio + volatility_drag))
    standard_error = math.sqrt(variance)
    p = 2 * float(stdtr(dof, -max(low, -high, 0) / standard_error))
    half_width = compute_t_quantile(dof) * standard_error
    with np.errstate(over="ignore"):
        limits = lead + values[0] * np.expm1(np.array([low - half_width, high + half_width]) - log_ratio)
    estimate = Estimate(lead, seed_count, clip_to_finite(limits[0]), clip_to_finite(limits[1]), resolution=0)
    return EquityComparison(estimate, max(p, float(compute_min_p_value(seed_count))))


def _compute_growth_factors(curves: Sequence[EquityCurve], times: Float64Array) -> Float64Array:
    """Per bar, for the mean of `curves`. One whose episode has terminated keeps its last value."""
    gains = np.zeros(len(times))
    for curve in curves:
        np.add.at(gains, times.searchsorted(curve.times), curve.gains / len(curves))
    values = np.maximum(np.cumsum(np.append(1.0, gains)), MIN_EQUITY)
    return values[1:] / values[:-1]


def _estimate_sum_variance(differences: Float64Array) -> tuple[float, int]:
    """The variance of the sum by batch means over √n blocks, and the number of blocks.

    Blocks allow for autocorrelation. The variance of independent bars is a lower bound, since a policy that
    takes its profit early has block sums that understate the variance.
    """
    bar_count = len(differences)
    block_count = math.isqrt(bar_count)
    starts = np.arange(block_count) * bar_count // block_count
    block_sums = np.add.reduceat(differences - differences.mean(), starts)
    variances = block_count * block_sums.var(ddof=1), bar_count * differences.var(ddof=1)
    return float(max(variances)), block_count
