"""Decide whether prices still contain a stated split, and whether it lies before a bar or within it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hdpbench.core.errors import UserError
from hdpbench.core.problem import Float64Array
from hdpbench.prices.candles import ParsedFile
from hdpbench.prices.reading.times import DAY, find_first_index, parse_time
from hdpbench.prices.returns import (
    DECISIVE_LOG_ODDS,
    MIN_SPLIT,
    can_split_within_bar,
    compute_log_bodies,
    compute_log_gaps,
    estimate_deviation,
    has_multiday_bars,
)

_WINDOW = 60
_MIN_DEVIATION = 0.001


@dataclass(frozen=True)
class Hypothesis:
    log_ratio: float
    """Of the split that the prices contain, or 0 if they contain none."""
    is_within_bar: bool
    log_probability: float
    """Up to a constant that is the same for all hypotheses about one bar."""
    is_plausible: bool
    """Whether the move that remains is ordinary, or small relative to the split."""


class SplitLocator:
    """Compares hypotheses by the gap and body that remain after the adjustment factor's log `steps`."""

    def __init__(self, parsed: ParsedFile, steps: Float64Array) -> None:
        self.parsed = parsed
        self.moves = np.array([compute_log_gaps(parsed.bars) + steps, compute_log_bodies(parsed.bars)])
        self.within_bar_prior = 1.0 if can_split_within_bar(parsed.bars) else 0.01

    def locate_stated(self, index: int, log_ratio: float) -> Hypothesis:
        """Raise `UserError` unless the prices show whether the vendor applied the split."""
        # Some vendors state old shares per new share.
        hypotheses = self._rank_hypotheses(index, log_ratio, {0: 1, 1: 1, -1: 0.1})
        best = hypotheses[0]
        if _is_decisive(hypotheses) or (self.parsed.has_yfinance_layout and not best.log_ratio):
            return best
        time, ratio = self.parsed.format_time(index), f"{np.exp(log_ratio):.10g}"
        raise UserError(
            f"{self.parsed.locate_bar(index)} states a split of {ratio}, and its prices do not show whether "
            f'the vendor applied it; set splits = {{ "{time}" = {ratio} }} to apply it, '
            f'or splits = {{ "{time}" = 1 }} if the prices are already adjusted'
        )

    def locate_declared(self, index: int, log_ratio: float) -> Hypothesis:
        """A split of the option `splits` is applied, unless the prices prove that it already was."""
        hypotheses = self._rank_hypotheses(index, log_ratio, {0: 1, 1: 1})
        if abs(log_ratio) >= MIN_SPLIT and _is_decisive(hypotheses):
            return hypotheses[0]
        return next((hypothesis for hypothesis in hypotheses if hypothesis.log_ratio), hypotheses[0])

    def is_step_within_bar(self, index: int, step: float) -> bool:
        """Whether the factor's `step` belongs to the bar's body instead of its gap."""
        gap, body = self.moves[:, index]
        scores = self._score_moves(index, np.array([[gap, body], [gap - step, body + step]]))
        return bool(scores[1] + np.log(self.within_bar_prior) > scores[0])

    def _rank_hypotheses(self, index: int, log_ratio: float, priors: dict[int, float]) -> list[Hypothesis]:
        """Most probable first. `priors` is keyed by the sign of the split in the prices, with 0 for none."""
        tolerance = np.maximum(3 * self._estimate_deviations(index), abs(log_ratio) / 8)
        hypotheses = []
        for sign, prior in priors.items():
            for is_within_bar in (False, True) if sign else (False,):
                shift = sign * log_ratio * np.array([not is_within_bar, is_within_bar])
                residuals = self.moves[:, index] + shift
                if index == 0:  # the first bar has no gap
                    residuals[0] = 0
                weight = prior * (self.within_bar_prior if is_within_bar else 1)
                score = float(self._score_moves(index, residuals) + np.log(weight))
                is_ordinary = np.abs(residuals) <= tolerance
                is_plausible = bool(is_ordinary[int(is_within_bar)] if sign else is_ordinary.all())
                applied = sign * log_ratio if index or is_within_bar else 0.0
                hypotheses.append(Hypothesis(applied, is_within_bar, score, is_plausible))
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis.log_probability)

    def _score_moves(self, index: int, moves: Float64Array) -> Float64Array:
        """The log density of (gap, body) pairs. Student's t with 4 degrees of freedom has heavy tails."""
        return -2.5 * np.log1p((moves / self._estimate_deviations(index)) ** 2 / 4).sum(-1)

    def _estimate_deviations(self, index: int) -> Float64Array:
        start = max(index - _WINDOW, 0)
        neighbours = np.delete(self.moves[:, start : index + _WINDOW], index - start, axis=1)
        return np.maximum([estimate_deviation(moves) for moves in neighbours], _MIN_DEVIATION)


def find_split_index(parsed: ParsedFile, time: str, log_ratio: float) -> int | None:
    """The index of the bar of a split that is declared at `time`, or None if it is outside the bars."""
    bars, times = parsed.bars, pd.DatetimeIndex(parsed.bars.index)
    index, micros = find_first_index(times, time), times.to_numpy("int64")
    is_bar_date = index < len(bars) and micros[index] - parse_time(time) < DAY
    if is_bar_date or not has_multiday_bars(bars):
        return index if is_bar_date or 0 < index < len(bars) else None
    # Vendors date a weekly or monthly bar by its first day or by its last, so either neighbour can hold it.
    period = np.median(np.diff(micros))
    if not micros[0] - period < parse_time(time) < micros[-1] + period:
        return None
    indices = [i for i in (index - 1, index) if 0 <= i < len(bars)]
    returns = compute_log_gaps(bars) + compute_log_bodies(bars)
    tolerance = min(3 * estimate_deviation(returns), abs(log_ratio) / 3)
    matches = [i for i in indices if abs(returns[i] + log_ratio) <= tolerance]
    if len(matches) == 1 and abs(returns[matches[0]]) > 4 * estimate_deviation(returns):
        return matches[0]
    candidates = " or ".join(f"row {parsed.rows[i]} ({parsed.format_time(i)})" for i in indices)
    raise UserError(
        f"{parsed.file}: the prices do not show whether the split of {time} is in {candidates}; "
        "in splits, use the date of the bar that contains it"
    )


def _is_decisive(hypotheses: list[Hypothesis]) -> bool:
    """Whether the first of the ranked `hypotheses` is plausible, and far ahead of any other ratio."""
    best = hypotheses[0]
    return best.is_plausible and all(
        best.log_probability - other.log_probability >= DECISIVE_LOG_ODDS
        for other in hypotheses
        if other.log_ratio != best.log_ratio
    )
