"""Intervals for runs that either solve a task or fail.

A small sample often has one outcome only, and its variance then says nothing about the other.
"""

import math
from collections.abc import Sequence
from itertools import compress

from hdpbench.analysis.statistics.intervals import (
    Estimate,
    clip_to_finite,
    compute_binomial_interval,
    compute_mean,
    compute_t_interval,
)

SOLVED_SCORE = 0.9
"""The score from which a run has solved its task."""
FAILED_SCORE = 0.1
"""The score up to which a run has failed it."""


def is_solve_or_fail(scores: Sequence[float]) -> bool:
    """Whether each of several scores is near 1, or near or below 0."""
    return len(scores) > 1 and all(s <= FAILED_SCORE or SOLVED_SCORE <= s <= 2 - SOLVED_SCORE for s in scores)


def estimate_mixture_mean(
    values: Sequence[float], solved: Sequence[bool], floor: float, ceiling: float
) -> Estimate:
    """The mean, with the solve rate's exact interval mapped onto the means of the two outcomes.

    `floor` and `ceiling` stand for an unobserved outcome. The t interval covers the noise within one.
    """
    mean, rate = compute_t_interval(values), compute_binomial_interval(sum(solved), len(solved))
    if rate.low is None or rate.high is None:
        return mean
    failure = compute_mean([value for value, flag in zip(values, solved, strict=True) if not flag] or [floor])
    success = compute_mean(list(compress(values, solved)) or [ceiling])
    limits = [clip_to_finite((1 - limit) * failure + limit * success) for limit in (rate.low, rate.high)]
    if len(set(solved)) == 1:
        limits += mean.limits
    return Estimate(mean.value, mean.run_count, min(limits), max(limits), resolution=mean.half_width or 0)


def widen_difference(paired: Estimate, first: Estimate, second: Estimate) -> Estimate:
    """Extend the interval of `first` minus `second` to Newcombe's, which combines their own intervals."""
    below = math.hypot(first.value - first.limits[0], second.limits[1] - second.value)
    above = math.hypot(first.limits[1] - first.value, second.value - second.limits[0])
    low = clip_to_finite(min(paired.value - below, paired.limits[0]))
    high = clip_to_finite(max(paired.value + above, paired.limits[1]))
    return Estimate(paired.value, paired.run_count, low, high, resolution=paired.half_width or 0)
