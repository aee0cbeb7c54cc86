"""Numbers with as many digits as their uncertainty supports."""

import json
import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

from hdpbench.analysis.statistics.intervals import Estimate, clip_to_finite
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE

_MAX_DIGITS = 7
_FIXED_POINT_EXPONENTS = range(-5, 9)
"""The powers of ten that are written without an exponent."""


def format_mean(estimate: Estimate) -> tuple[str, str]:
    """A mean, and " ± half-width", " [low, high]" if its interval is not symmetric, or nothing."""
    if not (half_width := estimate.half_width):
        return format_number(estimate.value), ""
    if estimate.resolution is not None:
        return _format_asymmetric(estimate)
    value, margin = _format_rounded(half_width, estimate.value, half_width)
    if not margin.strip("0."):  # too small for the digits that the mean is given
        margin = f"{half_width:.0e}"
    return value, f" ± {margin}"


def format_interval(estimate: Estimate) -> tuple[str, str]:
    """A value, and " [low, high]" or nothing, for intervals that are not symmetric."""
    if estimate.half_width is None:
        return format_number(estimate.value), ""
    value, low, high = _format_rounded(_cap_half_width(estimate), estimate.value, *estimate.limits)
    return value, f" [{low}, {high}]"


def format_number(value: float) -> str:
    """Three significant digits, for a value whose uncertainty is unknown."""
    if value == 0:
        return "0.00"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(2 - exponent, 0)}f}" if exponent in _FIXED_POINT_EXPONENTS else f"{value:.2e}"


def format_cost(value: float) -> str:
    if value >= 10 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.{1 if value >= 1 else 2}f}" if value >= 0.01 else "<0.01"


def format_size(size: Any) -> str:
    """A rung's value of the swept option."""
    return size if isinstance(size, str) else json.dumps(size, ensure_ascii=False)


def format_twin_score(score: float) -> str:
    """Two decimals, never rounded up to the threshold that the score misses."""
    shown = score if score >= SOLVED_SCORE else min(score, SOLVED_SCORE - 0.01)
    return f"{shown:z.2f}" if abs(shown) < 10 else format_number(shown)


def format_p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.{3 if p < 0.1 else 2}f}"


def _cap_half_width(estimate: Estimate) -> float:
    """The cap keeps two decimals for a score, however wide its interval is."""
    return min(estimate.half_width or 0, 0.29 * max(1, abs(estimate.value)))


def _format_asymmetric(estimate: Estimate) -> tuple[str, str]:
    """The mean has up to two more digits than its limits, which are rounded outwards to enclose it."""
    half_width = _cap_half_width(estimate)
    resolution = min(max(estimate.resolution or half_width, half_width / 100), half_width)
    [value] = _format_rounded(resolution, estimate.value)
    last = _get_last_digit(half_width, *estimate.limits)
    limits = (
        float(round(Decimal(limit), 2 - last).quantize(Decimal(f"1e{last}"), mode))
        for limit, mode in zip(estimate.limits, (ROUND_FLOOR, ROUND_CEILING), strict=True)
    )
    low, high = _format_rounded(half_width, *map(clip_to_finite, limits))
    return value, f" [{low}, {high}]"


def _get_last_digit(half_width: float, *values: float) -> int:
    """The power of ten of the half-width's first digit, or of its second if the first is a 1 or a 2."""
    exponent = _get_exponent(half_width)
    max_exponent = _get_exponent(max(half_width, *map(abs, values)))
    return max(exponent - (half_width < 3 * 10.0**exponent), max_exponent + 1 - _MAX_DIGITS)


def _format_rounded(half_width: float, *values: float) -> list[str]:
    last = _get_last_digit(half_width, *values)
    if _get_exponent(max(half_width, *map(abs, values))) not in _FIXED_POINT_EXPONENTS:
        return [f"{value:.{max(_get_exponent(value) - last, 0) if value else 0}e}" for value in values]
    return [f"{round(value, -last):z,.{max(-last, 0)}f}" for value in values]


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
