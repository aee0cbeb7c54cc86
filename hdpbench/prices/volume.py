"""Decide whether the vendor already adjusted the volume for the splits that are in the prices."""

import numpy as np
import pandas as pd

from hdpbench.core.errors import UserError
from hdpbench.core.problem import Float64Array
from hdpbench.prices.candles import ParsedFile
from hdpbench.prices.returns import DECISIVE_LOG_ODDS

_WINDOW = 60
_MIN_BAR_COUNT = 5
_MIN_STANDARD_ERROR = 0.01
# After a large split, traded volume can rise by much less than the ratio: AAPL's rose by a quarter in 2000.
_LARGE_SPLIT = np.log(1.9)
_LARGE_SPLIT_AMBIGUOUS_LOG_ODDS = np.log(5)


def select_volume_splits(parsed: ParsedFile, splits: Float64Array) -> Float64Array:
    """Of the log ratios `splits`, those that the volume contains. Raise `UserError` if that is ambiguous."""
    indices = np.flatnonzero(splits)
    if not len(indices):
        return splits
    # No window crosses another split.
    segments = [np.log(part[part > 0]) for part in np.split(parsed.bars["volume"].to_numpy(), indices)]
    drift = _measure_drift(segments)
    log_odds = [
        _compute_log_odds(before[-_WINDOW:], after[:_WINDOW], splits[index], drift)
        for index, before, after in zip(indices, segments, segments[1:], strict=False)
    ]
    selected = splits.copy()
    for index, own_log_odds in zip(indices.tolist(), log_odds, strict=True):
        # A vendor treats all splits alike, so the others count where this one is not decisive.
        evidence = own_log_odds if abs(own_log_odds) >= DECISIVE_LOG_ODDS else sum(log_odds)
        if evidence >= DECISIVE_LOG_ODDS:
            selected[index] = 0
        elif evidence > (_LARGE_SPLIT_AMBIGUOUS_LOG_ODDS if abs(splits[index]) >= _LARGE_SPLIT else 0):
            raise UserError(
                f"{parsed.locate_bar(index)} has a split of {np.exp(splits[index]):.4g}, and the volume's "
                "level does not show whether the vendor adjusted it; set adjust_volume = true if the volume "
                "is as traded, or adjust_volume = false if it is already adjusted"
            )
    return selected


def _measure_drift(segments: list[Float64Array]) -> float:
    """The root mean square difference of adjacent windows' means, where no split separates them."""
    shifts = pd.concat([pd.Series(part).rolling(_WINDOW).mean().diff(_WINDOW) for part in segments])
    return float(np.nan_to_num(np.sqrt((shifts**2).mean())))


def _compute_log_odds(before: Float64Array, after: Float64Array, split: float, drift: float) -> float:
    """The log likelihood ratio of no shift in the mean log volume, against a shift of `split`."""
    if min(len(before), len(after)) < _MIN_BAR_COUNT:
        return 0.0
    residuals = np.concatenate([before - before.mean(), after - after.mean()])
    variance = residuals.var(ddof=2)
    # Real volume is autocorrelated, so the standard error of independent bars is too small.
    correlation = np.clip((residuals[1:] * residuals[:-1]).mean() / variance, 0, 0.9) if variance else 0
    variance *= (1 / len(before) + 1 / len(after)) * (1 + correlation) / (1 - correlation)
    standard_error = max(np.sqrt(variance), drift, _MIN_STANDARD_ERROR)
    shift = after.mean() - before.mean()
    return float(((shift - split) ** 2 - shift**2) / (2 * standard_error**2))
