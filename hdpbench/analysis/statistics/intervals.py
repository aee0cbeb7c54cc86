"""Confidence intervals for a mean and a proportion, with overflow-safe arithmetic."""

import math
import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from scipy.special import betaincinv, stdtrit

ALPHA = 0.05
ROUNDING_TOLERANCE = 1e-12
"""Values this close, relative to their size, differ only by floating-point error."""


class Estimate(NamedTuple):
    """A value from `run_count` runs, with its 95% interval where the runs support one."""

    value: float
    run_count: int
    low: float | None = None
    high: float | None = None
    resolution: float | None = None
    """Set if the interval is not symmetric: the half-width that decides the digits of `value`, or 0."""

    @property
    def limits(self) -> tuple[float, float]:
        """The interval, or `value` twice where there is none."""
        return (self.value, self.value) if self.low is None or self.high is None else (self.low, self.high)

    @property
    def half_width(self) -> float | None:
        return None if self.low is None or self.high is None else self.high / 2 - self.low / 2

    @property
    def is_degenerate(self) -> bool:
        """Whether several runs have zero sample variance, which does not prove a zero true variance."""
        return self.run_count > 1 and self.low is None


@cache
def compute_t_quantile(dof: int) -> float:
    return float(stdtrit(dof, 1 - ALPHA / 2))


def clip_to_finite(value: float) -> float:
    """A limit or a difference that overflows saturates at the largest float."""
    return float(max(-sys.float_info.max, min(value, sys.float_info.max)))


def get_binary_scale(magnitude: float) -> float:
    """A power of two near `magnitude`. Dividing by it is exact, and keeps sums and squares in range."""
    return math.ldexp(1, math.frexp(magnitude)[1] - 1)


def compute_mean(values: Sequence[float]) -> float:
    scale = get_binary_scale(max(map(abs, values)))
    return math.fsum(value / scale for value in values) / len(values) * scale


def compute_t_interval(values: Sequence[float], scale: float = 1) -> Estimate:
    """The mean of `values` times `scale`, with Student's t interval unless all values are equal."""
    run_count, low, high = len(values), min(values), max(values)
    if math.isclose(low, high, rel_tol=ROUNDING_TOLERANCE):
        return Estimate(clip_to_finite(values[0] * scale), run_count)
    unit = get_binary_scale(max(-low, high))
    scaled = [value / unit for value in values]
    mean = math.fsum(scaled) / run_count
    standard_error = math.hypot(*(value - mean for value in scaled)) / math.sqrt(run_count * (run_count - 1))
    half_width = compute_t_quantile(run_count - 1) * standard_error
    mean, low, high = (clip_to_finite(x * unit * scale) for x in (mean, mean - half_width, mean + half_width))
    return Estimate(mean, run_count, low, high)


def compute_binomial_interval(successes: int, run_count: int) -> Estimate:
    """The success rate, with the exact Clopper-Pearson interval unless there is one run."""
    if run_count == 1:
        return Estimate(float(successes), 1)
    failures = run_count - successes
    low = betaincinv(successes, failures + 1, ALPHA / 2) if successes else 0
    high = betaincinv(successes + 1, failures, 1 - ALPHA / 2) if failures else 1
    return Estimate(successes / run_count, run_count, float(low), float(high))
