"""Adjust prices and volume by a file's adjusted close, adjustment factors, splits and dividends."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float64Array
from hdpbench.prices.candles import ParsedFile, report_read_errors, suggest_ignoring
from hdpbench.prices.options import AdjustOptions
from hdpbench.prices.reading.headers import PRICES
from hdpbench.prices.reading.numbers import parse_numbers
from hdpbench.prices.reading.text_column import TextColumn
from hdpbench.prices.returns import MIN_SPLIT, compute_tracking_error
from hdpbench.prices.splits import SplitLocator, find_split_index
from hdpbench.prices.volume import select_volume_splits

_MAX_TRACKING_ERROR = 0.5
_RATIO = r"(?i)^([\d.,]+)(?:[- ]*(?::|/|for)[- ]*([\d.,]+))$"


@dataclass(frozen=True)
class Adjustment:
    bars: pd.DataFrame
    description: str


def adjust_bars(parsed: ParsedFile, options: AdjustOptions) -> Adjustment:
    """Apply the adjusted close or else the factor, then the splits and dividends that remain."""
    bars = parsed.bars
    factor, source, stated = _parse_columns(parsed, options)
    notes = [f"prices follow {source}"] if source else []
    steps = _compute_log_steps(factor)
    factor_splits, splits, within_bar_splits = _select_splits(parsed, stated, steps, options)
    all_splits = factor_splits + splits
    if options.adjust_volume is None:
        volume_splits = select_volume_splits(parsed, all_splits)
    else:
        volume_splits = all_splits * options.adjust_volume
    for index in np.flatnonzero(all_splits).tolist():
        target = "prices and volume" if volume_splits[index] else "prices"
        ratio = np.exp(all_splits[index])
        notes.append(f"{target} adjusted for a split of {ratio:.4g} in row {parsed.rows[index]}")
    for index in np.flatnonzero((stated != 0) & (all_splits == 0)).tolist():
        notes.append(f"the split stated in row {parsed.rows[index]} needs no adjustment")
    dividends = _select_dividends(parsed, steps - factor_splits, all_splits, options)
    if dividends.any():
        notes.append(f"prices adjusted for the dividends in {parsed.adjustment_columns['dividend'].name}")
    if not notes:
        return Adjustment(bars, "none")
    factor = factor / _accumulate_ratios(splits + dividends)
    prices = {name: price * factor for name, price in _rescale_split_bars(bars, within_bar_splits).items()}
    volume = bars["volume"].to_numpy() * _accumulate_ratios(volume_splits)
    return Adjustment(bars.assign(**prices, volume=volume), "; ".join(notes))


def _compute_log_steps(values: Float64Array) -> Float64Array:
    return np.diff(np.log(values), prepend=np.log(values[0]))


def _parse_columns(parsed: ParsedFile, options: AdjustOptions) -> tuple[Float64Array, str, Float64Array]:
    """Each bar's price multiplier, the name of its column if there is one, and each bar's log split ratio."""
    close = parsed.bars["close"].to_numpy()
    factor, source, stated = np.ones(len(close)), "", np.zeros(len(close))
    for role, cells in parsed.adjustment_columns.items():
        if role == "dividend":
            continue
        with report_read_errors(parsed.file), suggest_ignoring(role):
            values = (parse_numbers if role == "adjusted" else _parse_ratios)(cells, parsed.decimal)
            if role != "adjusted" and not _is_cumulative(values):
                np.log(values, out=stated, where=values > 0)
            elif not source:
                cells.reject(~(values > 0), "is not a positive number")
                factor = values / close if role == "adjusted" else _orient_factor(values, close)
                source = cells.name
                if role not in options.columns:
                    _check_returns(cells, factor, close)
    return factor, source, stated


def _parse_ratios(cells: TextColumn, decimal: str) -> Float64Array:
    """Numbers, or ratios such as 4:1, 4/1 and 4-for-1. An empty cell gives NaN."""
    texts = (pc.replace_substring_regex(cells.text, _RATIO, group) for group in (r"\1", r"\2"))
    numerator, denominator = (parse_numbers(replace(cells, text=text), decimal) for text in texts)
    cells.reject(numerator < 0, "is a negative ratio")
    return np.divide(
        numerator, denominator, out=numerator.copy(), where=cells.match(_RATIO) & (denominator > 0)
    )


def _is_cumulative(ratios: Float64Array) -> bool:
    """A cumulative factor persists between events. A split ratio is 0, 1 or empty between them."""
    is_set: BoolArray = (ratios > 0) & (ratios != 1)
    return bool((is_set[1:] & is_set[:-1]).any())


def _orient_factor(factor: Float64Array, close: Float64Array) -> Float64Array:
    """Vendors publish multipliers or divisors. A multiplier cancels splits, and rises at dividends."""
    steps = _compute_log_steps(factor)
    is_split = np.abs(steps) >= MIN_SPLIT
    direction = -(steps * _compute_log_steps(close))[is_split].sum() if is_split.any() else steps.sum()
    return factor if direction >= 0 else 1 / factor


def _check_returns(cells: TextColumn, multiplier: Float64Array, close: Float64Array) -> None:
    adjusted = multiplier * close
    if compute_tracking_error(adjusted, close) > _MAX_TRACKING_ERROR:
        raise UserError(f"{cells.locate(0)} starts a column whose adjusted returns do not follow the close's")
    returns, adjusted_returns = (np.abs(_compute_log_steps(p)) for p in (close, adjusted))
    cells.reject(adjusted_returns - returns >= MIN_SPLIT, "gives a jump that the close does not have")


def _select_splits(
    parsed: ParsedFile, stated: Float64Array, steps: Float64Array, options: AdjustOptions
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Log ratios per bar: the splits in the factor's `steps`, the other splits, and those within a bar."""
    splits, within_bar_splits = np.zeros((2, len(steps)))
    ratios, declared_indices = stated.copy(), set()
    for time, ratio in options.splits.items():
        if (index := find_split_index(parsed, time, np.log(ratio))) is not None:
            ratios[index] = np.log(ratio)
            declared_indices.add(index)
    is_in_factor = np.abs(steps - ratios) < np.abs(ratios) / 2
    # The factor's other steps are dividends, which leave the number of shares unchanged.
    factor_splits = np.where(is_in_factor | (np.abs(steps) >= MIN_SPLIT), steps, 0)
    if not (ratios.any() or factor_splits.any()):
        return factor_splits, splits, within_bar_splits
    locator = SplitLocator(parsed, steps)
    # Version 1 scaled a bar's four prices alike, and its migration sets both options.
    if not (options.accept_jumps is True and options.columns.get("split") is False):
        for index in np.flatnonzero(factor_splits).tolist():
            within_bar_splits[index] = steps[index] * locator.is_step_within_bar(index, steps[index])
    for index in np.flatnonzero((ratios != 0) & ~is_in_factor).tolist():
        if index in declared_indices:
            hypothesis = locator.locate_declared(index, ratios[index])
        elif not factor_splits[index]:
            hypothesis = locator.locate_stated(index, ratios[index])
        else:
            continue
        splits[index] = hypothesis.log_ratio
        within_bar_splits[index] += hypothesis.log_ratio * hypothesis.is_within_bar
    return factor_splits, splits, within_bar_splits


def _rescale_split_bars(bars: pd.DataFrame, splits: Float64Array) -> dict[str, Float64Array]:
    """The prices, with each bar that contains one of the log ratios `splits` in its close's units."""
    open_, high, low, close = (bars[name].to_numpy() for name in PRICES)
    if splits.any():
        ratios, is_split = np.exp(splits), splits != 0
        open_ = open_ / ratios
        # The high precedes a split, and the low precedes a reverse split.
        high = np.where(is_split, np.max([high / np.maximum(ratios, 1), open_, close], axis=0), high)
        low = np.where(is_split, np.min([low / np.minimum(ratios, 1), open_, close], axis=0), low)
    return dict(zip(PRICES, (open_, high, low, close), strict=True))


def _select_dividends(
    parsed: ParsedFile, steps: Float64Array, splits: Float64Array, options: AdjustOptions
) -> Float64Array:
    """The log ratio of each dividend to apply. `steps` are the factor's log steps, without its splits."""
    cells, no_dividends = parsed.adjustment_columns.get("dividend"), np.zeros(len(steps))
    is_named = "dividend" in options.columns
    is_adjusted = "adjusted" in parsed.adjustment_columns or (
        parsed.has_yfinance_layout and "adjusted" not in options.columns
    )
    if cells is None or (is_adjusted and not is_named):
        return no_dividends
    with report_read_errors(parsed.file), suggest_ignoring("dividend"):
        amounts = np.nan_to_num(parse_numbers(cells, parsed.decimal))
        previous_close = np.append(np.inf, parsed.bars["close"].to_numpy()[:-1]) / np.exp(splits)
        cells.reject((amounts < 0) | (amounts >= previous_close), "is not between 0 and the previous close")
    dividends = -np.log1p(-amounts / previous_close)
    if steps[dividends > 0].sum() >= dividends.sum() / 2:  # there are none, or the factor includes them
        return no_dividends
    if not is_named:
        # A typical dividend is smaller than the noise of a gap, so the prices cannot decide this.
        raise UserError(
            f"{parsed.locate_bar(int(np.flatnonzero(dividends)[0]))} states a dividend, and no adjusted "
            f'close shows whether the prices include it; set columns = {{ dividend = "{cells.name}" }} to '
            "apply the dividends, or columns = { dividend = false } if the prices are already adjusted"
        )
    return dividends


def _accumulate_ratios(log_ratios: Float64Array) -> Float64Array:
    """For each bar, the product of the ratios of all later bars."""
    return np.exp(np.append(np.cumsum(log_ratios[:0:-1])[::-1], 0))
