"""Detect price jumps that look like an unstated split or a bad tick."""

import numpy as np
import pandas as pd

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float64Array
from hdpbench.prices.candles import ParsedFile
from hdpbench.prices.options import AdjustOptions
from hdpbench.prices.reading.headers import PRICES
from hdpbench.prices.reading.times import find_first_index
from hdpbench.prices.returns import (
    can_split_within_bar,
    compute_log_bodies,
    compute_log_gaps,
    estimate_deviation,
)

# Thresholds are absolute log returns.
_LARGE_JUMP = np.log(1.8)
_MEDIUM_GAP = np.log(1.4)
_CLOSE_SPIKE = np.log(1.25)
_MAX_REAL_JUMP = np.log(3)
_SMALL_SPLITS = np.log([5 / 4, 4 / 3])
_COMMON_SPLITS = np.log([3 / 2, 2, 5 / 2, 3])
_RATIO_TOLERANCE = 0.025

# AAPL's real fall of 2000-09-29 is 0.052 from 2:1.
_REAL_RATIO_TOLERANCE = 0.045
_MIN_VOLUME_SURGE = 5
_MIN_RANGE_SURGE = 2
_SURGE_WINDOW = 20


def check_jumps(parsed: ParsedFile, bars: pd.DataFrame, options: AdjustOptions) -> None:
    """Raise `UserError` for the first gap or spike in the adjusted `bars` that is not in `accept_jumps`."""
    if options.accept_jumps is True or len(bars) < 2:
        return
    times = pd.DatetimeIndex(bars.index)
    # A vendor that adjusts for splits is trusted where a move is as small as an earnings gap.
    is_adjusted = parsed.has_yfinance_layout or bool({"adjusted", "factor"} & {*parsed.adjustment_columns})
    spikes = _find_spikes(bars)
    gaps = _find_split_sized(compute_log_gaps(bars), not is_adjusted)
    bodies = _find_split_sized(compute_log_bodies(bars), not is_adjusted and can_split_within_bar(bars))
    # The bar after a spike only returns to the previous level.
    for index in np.flatnonzero(spikes[:-1]).tolist():
        if spikes[index]:
            spikes[index + 1] = gaps[index + 1] = bodies[index + 1] = 0
    jumps = np.where(spikes != 0, spikes, np.where(gaps != 0, gaps, bodies))
    accepted_times = options.accept_jumps or []
    accepted = {find_first_index(times, time) for time in accepted_times}
    indices = [
        index
        for index in np.flatnonzero(jumps).tolist()
        if index not in accepted
        and times[index].date().isoformat() not in accepted_times
        and not _is_real_move(bars, index, jumps[index], bodies[index])
    ]
    if not indices:
        return
    index = indices[0]
    time = parsed.format_time(index)
    change = f"{np.expm1(jumps[index]):+.1%}"
    ratio = _estimate_ratio(jumps[index])
    declaration = f'declare the new shares per old share, as in splits = {{ "{time}" = {ratio:.6g} }}'
    if spikes[index]:
        cause = f"a one-bar spike of {change}; correct or delete the row"
        if index == len(bars) - 1:  # no later bar shows whether the move reverts
            cause += f", or {declaration}"
    else:
        move = f"gap of {change}" if gaps[index] else f"move of {change} within the bar"
        cause = f"a split-sized {move} that no split explains; {declaration}"
    total = f" ({len(indices)} such rows; accept_jumps = true accepts all)" if len(indices) > 1 else ""
    raise UserError(
        f'{parsed.locate_bar(index)} has {cause}, or set accept_jumps = ["{time}"] if the move is real{total}'
    )


def _find_split_sized(moves: Float64Array, include_small_splits: bool) -> Float64Array:
    """Each of the log `moves` that has the size of a split, and 0 elsewhere."""
    sizes = np.abs(moves)
    is_split_sized = sizes >= _MEDIUM_GAP
    if include_small_splits:
        for ratio in _SMALL_SPLITS:
            is_split_sized |= np.abs(sizes - ratio) < _RATIO_TOLERANCE
    return np.where((sizes >= _LARGE_JUMP) | (is_split_sized & _is_outlier(moves, moves, 6)), moves, 0)


def _find_spikes(bars: pd.DataFrame) -> Float64Array:
    """The log distance of each outlying price from the range of the adjacent closes, and 0 elsewhere."""
    close = np.log(bars["close"].to_numpy())
    previous = np.append(np.log(bars["open"].iloc[0]), close[:-1])
    following = np.append(close[1:], np.log(bars["open"].iloc[-1]))
    lower, upper = np.minimum(previous, following), np.maximum(previous, following)
    spikes, returns = np.zeros(len(bars)), np.diff(close)
    for name in PRICES:
        price = np.log(bars[name].to_numpy())
        excess = price - price.clip(lower, upper)
        threshold = _CLOSE_SPIKE if name == "close" else _LARGE_JUMP
        spikes = np.where((np.abs(excess) >= threshold) & _is_outlier(excess, returns, 10), excess, spikes)
    return spikes


def _is_outlier(values: Float64Array, sample: Float64Array, deviation_count: float) -> BoolArray:
    return np.abs(values) > deviation_count * estimate_deviation(sample)


def _is_real_move(bars: pd.DataFrame, index: int, jump: float, body_jump: float) -> bool:
    """A real move multiplies the shares and the value traded, and widens the bar. A split does not."""
    if (
        index == 0
        or abs(jump) > _MAX_REAL_JUMP
        or np.abs(abs(jump) - _COMMON_SPLITS).min() < _REAL_RATIO_TOLERANCE
    ):
        return False
    window, volume = slice(max(index - _SURGE_WINDOW, 0), index), bars["volume"].to_numpy()
    if not volume[index] * min(np.exp(jump), 1) >= _MIN_VOLUME_SURGE * np.median(volume[window]) > 0:
        return False
    ranges = np.log(bars["high"] / bars["low"]).to_numpy()
    usual_range = min(np.median(ranges[window]), np.median(ranges))
    return bool(ranges[index] - abs(body_jump) >= _MIN_RANGE_SURGE * usual_range)


def _estimate_ratio(gap: float) -> float:
    """The usual split ratio that is nearest to the log gap."""
    ratios = np.append(np.exp([*_SMALL_SPLITS, *_COMMON_SPLITS]), max(round(np.exp(abs(gap))), 2))
    ratio = float(ratios[np.abs(np.log(ratios) - abs(gap)).argmin()])
    return ratio if gap < 0 else 1 / ratio
