"""The observed features of the market. Each is causal, and invariant to the scale of prices."""

from collections.abc import Iterator

import numpy as np
import talib

from hdpbench.core.problem import Float64Array

FEATURES = (
    *("log_return", "open", "high", "low", "rsi", "macd", "macd_signal"),
    *("true_range", "above_average", "volatility", "volume"),
)
LOOKBACK = 33
"""The bars that the slowest indicator, MACD's signal line, needs before its first value."""
TREND_BARS = 5


def compute_features(
    open_: Float64Array, high: Float64Array, low: Float64Array, close: Float64Array, volume: Float64Array
) -> Iterator[Float64Array]:
    """The columns named by `FEATURES`, one at a time. Their first `LOOKBACK` rows may be undefined."""
    # TA-Lib treats numbers below a fixed threshold as zero, so prices are in millionths of the first.
    open_, high, low, close = (price * (1e6 / close[0]) for price in (open_, high, low, close))
    yield _compute_log_returns(close)
    for price in (open_, high, low):
        yield np.log(price / close)
    yield talib.RSI(close, 14) / 50 - 1
    for line in talib.MACD(close, 12, 26, 9)[:2]:
        yield line / close
    yield talib.ATR(high, low, close, 14) / close
    yield close / talib.SMA(close, 20) - 1
    yield _compute_volatility(close)
    volume = np.nan_to_num(volume)
    average = talib.SMA(volume, 20)
    yield np.log(np.divide(volume, average, out=np.ones_like(volume), where=(volume > 0) & (average > 0)))


def compute_strong_trend(close: Float64Array) -> Float64Array:
    """The return over `TREND_BARS` bars where it exceeds their volatility, and 0 elsewhere."""
    momentum = talib.ROCP(close, TREND_BARS)
    return np.where(np.abs(momentum) > np.sqrt(TREND_BARS) * _compute_volatility(close), momentum, 0)


def _compute_log_returns(close: Float64Array) -> Float64Array:
    return np.diff(np.log(close), prepend=np.nan)


def _compute_volatility(close: Float64Array, window: int = 20) -> Float64Array:
    """The sample standard deviation of log returns. TA-Lib gives the population's, of large numbers."""
    return talib.STDDEV(1e4 * _compute_log_returns(close), window) * (1e-4 * np.sqrt(window / (window - 1)))
