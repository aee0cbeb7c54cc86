"""Statistics of log returns that identify splits and adjusted prices."""

import numpy as np
import pandas as pd

from hdpbench.core.problem import Float64Array

MIN_SPLIT = float(np.log(1.15))
"""The smallest log step of an adjustment factor that counts as a split instead of a dividend."""
DECISIVE_LOG_ODDS = float(np.log(100))
"""The evidence that decides whether a vendor applied a split."""


def has_multiday_bars(bars: pd.DataFrame) -> bool:
    return len(bars) > 2 and bool(bars.index.to_series().diff().median() > pd.Timedelta(days=4))


def compute_log_gaps(bars: pd.DataFrame) -> Float64Array:
    """ln(open / previous close), and 0 for the first bar."""
    open_, close = bars["open"].to_numpy(), bars["close"].to_numpy()
    return np.log(open_ / np.append(open_[0], close[:-1]))


def compute_log_bodies(bars: pd.DataFrame) -> Float64Array:
    """ln(close / open)."""
    return np.log(bars["close"].to_numpy() / bars["open"].to_numpy())


def estimate_deviation(returns: Float64Array) -> float:
    """The standard deviation from the median absolute value, which ignores jumps."""
    return 1.4826 * float(np.median(np.abs(returns))) if len(returns) else 0.0


def can_split_within_bar(bars: pd.DataFrame) -> bool:
    """Whether bars span several days, or open at the previous close."""
    return has_multiday_bars(bars) or estimate_deviation(compute_log_gaps(bars)) < 1e-6


def compute_tracking_error(values: Float64Array, prices: Float64Array) -> float:
    """The median difference of the two series' log returns, relative to the median log return of `prices`.

    It is near 0 for an adjusted close, and 1 for a constant. It is NaN if `prices` has no ordinary return.
    """
    with np.errstate(all="ignore"):
        returns = np.abs(np.diff(np.log(prices)))
        errors = np.nan_to_num(np.abs(np.diff(np.log(values / prices))), nan=np.inf)
    is_ordinary = (returns > 0) & (returns < MIN_SPLIT)
    if not is_ordinary.any():
        return np.nan
    return float(np.median(errors[is_ordinary]) / np.median(returns[is_ordinary]))
