"""Paired t tests and Holm's correction. `returns` has shape (agents, seeds), with NaN for missing runs."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from hdpbench.analysis.statistics.intervals import ROUNDING_TOLERANCE, get_binary_scale
from hdpbench.core.problem import Float64Array

POWER = 0.8
MAX_SEEDS = 1000


def compute_effect_sizes(first: Float64Array, others: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Cohen's d of `first` minus each of `others` over the seeds that they share, and the number of those."""
    # Each pair is scaled to at most 1, or the squares of returns beyond 1e154 would overflow.
    magnitudes = np.fmax(np.nanmax(np.abs(others), axis=1, initial=0), np.nanmax(np.abs(first)))
    exponents = -np.frexp(magnitudes)[1]
    differences = np.ldexp(first, exponents[:, None]) - np.ldexp(others, exponents[:, None])
    pair_counts = np.isfinite(differences).sum(axis=1).astype(float)
    tolerance = ROUNDING_TOLERANCE * np.ldexp(np.nanmax(np.abs(first)), exponents)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.nansum(differences, axis=1) / pair_counts
        deviation = np.sqrt(np.nansum((differences - mean[:, None]) ** 2, axis=1) / (pair_counts - 1))
        effect = np.where(np.abs(mean) > tolerance, mean / np.where(deviation > tolerance, deviation, 0), 0)
    return np.where(pair_counts > 1, effect, 0), pair_counts


def compute_p_values(effect: Float64Array, pair_counts: Float64Array) -> Float64Array:
    """The two-sided paired t test, bounded below by `compute_min_p_value`."""
    p = 2 * stdtr(np.maximum(pair_counts - 1, 1), -np.abs(effect) * np.sqrt(pair_counts))
    return np.clip(np.maximum(p, compute_min_p_value(pair_counts)), 0, 1)


def compute_min_p_value(pair_counts: ArrayLike) -> Float64Array:
    """The probability that, of two agents with a solve rate of 1/2, one solves every run and the other none.

    The t test would take such runs for overwhelming evidence, so no p-value may be smaller.
    """
    return 2 * 0.25 ** np.asarray(pair_counts, float)


def adjust_pairwise_holm(p_by_row: Sequence[ArrayLike]) -> Float64Array:
    """Holm-adjusted p-values as a symmetric matrix. `p_by_row[i]` compares agent i with each later agent."""
    agent_count = len(p_by_row)
    adjusted = np.zeros((agent_count, agent_count))
    adjusted[np.triu_indices(agent_count, 1)] = adjust_holm(np.concatenate(p_by_row))
    return adjusted + adjusted.T + np.eye(agent_count)


def rank_on_shared_seeds(returns: Float64Array) -> tuple[list[int], Float64Array]:
    """The row indices, leader first and then by its lead over each, and the returns used to rank them.

    The leader is behind no rival on the seeds that the two share. Unequal seed counts can leave no such
    agent, and then only the seeds that all agents have are kept.
    """
    scaled = returns / get_binary_scale(float(np.nanmax(np.abs(returns))))
    leader = 0
    for row in range(1, len(returns)):
        if np.nansum(scaled[row] - scaled[leader]) > 0:
            leader = row
    differences = scaled[leader] - scaled
    leads = np.nansum(differences, axis=1) / np.maximum(np.isfinite(differences).sum(axis=1), 1)
    shared = np.isfinite(returns).all(axis=0)
    if leads.min() < -ROUNDING_TOLERANCE and shared.any() and not shared.all():
        return rank_on_shared_seeds(np.where(shared, returns, np.nan))
    leads[leader] = -np.inf
    return np.argsort(leads, kind="stable").tolist(), returns


def adjust_holm(p: ArrayLike) -> Float64Array:
    """Holm-adjusted p-values. Rejecting those below α bounds the family-wise error rate by α."""
    p = np.asarray(p, float)
    order = np.argsort(p, kind="stable")
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def compute_required_seeds(effect: float, alpha: float) -> int | None:
    """The seed count that detects `effect` with `POWER`, to two digits. None if it exceeds `MAX_SEEDS`."""
    sufficient = np.flatnonzero(effect >= _compute_detectable_effects(alpha))
    return int(float(f"{sufficient[0] + 2:.2g}")) if len(sufficient) else None


@cache
def _compute_detectable_effects(alpha: float) -> Float64Array:
    """For 2 to `MAX_SEEDS` seeds. NaN where the minimum p-value exceeds `alpha`."""
    seed_counts = np.arange(2, MAX_SEEDS + 1)
    dof = seed_counts - 1
    effects = (stdtrit(dof, 1 - alpha / 2) + stdtrit(dof, POWER)) / np.sqrt(seed_counts)
    return np.where(compute_min_p_value(seed_counts) <= alpha, effects, np.nan)
