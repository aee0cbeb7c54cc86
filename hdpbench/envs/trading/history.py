"""A preprocessed price history: adjusted, partitioned in time, and with standardised features."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdpbench.core.errors import UserError
from hdpbench.core.problem import Float64Array
from hdpbench.core.source_files import hash_files
from hdpbench.envs.base import Phase
from hdpbench.envs.trading.features import FEATURES, LOOKBACK, compute_features, compute_strong_trend
from hdpbench.envs.trading.options import TradingOptions
from hdpbench.prices.adjustment import adjust_bars
from hdpbench.prices.candles import parse_candle_file, release_memory
from hdpbench.prices.jumps import check_jumps
from hdpbench.prices.reading.headers import PRICES

SHIPPED_FILE = Path(__file__).with_name("data") / "stocks.csv.gz"
CLIP = 5.0
"""The bound on the absolute value of an observation."""
MIN_BARS = 3
"""A part needs two returns for a Sharpe ratio."""

_DAY_SECONDS = 86_400
_ACCOUNT_OPTIONS = {"transaction_cost", "max_position", "shorting", "action", "reward", "max_timesteps"}


@dataclass(frozen=True, eq=False)
class History:
    time: Float64Array
    """Seconds since 1970. A time without a zone counts as UTC."""
    open: Float64Array
    close: Float64Array
    trend: Float64Array
    features: NDArray[np.float32]
    mean: Float64Array
    deviation: Float64Array
    """With `mean`, the scaler. Both come from the option `scaler`, or from the training rows alone."""
    parts: dict[Phase, range]
    bars_per_year: float


_live_histories: WeakValueDictionary[tuple[str, str], History] = WeakValueDictionary()


def resolve_data(options: TradingOptions) -> tuple[Path, TradingOptions]:
    """The file of candles, and the options with the shipped file's default ticker and volume basis."""
    file = Path(options.data).expanduser() if options.data else SHIPPED_FILE
    if file == SHIPPED_FILE and options.ticker is None:
        options = options.model_copy(update={"ticker": "AAPL"})
    if file == SHIPPED_FILE and options.adjust_volume is None:  # its volume is as traded, in any period
        options = options.model_copy(update={"adjust_volume": True})
    return file, options


def load_history(options: TradingOptions) -> History:
    """Tasks on the same data share one copy. It is freed with the last of them, unless it is cached."""
    file, options = resolve_data(options)
    try:
        digest = hash_files([file])
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    key = (digest, options.model_dump_json(exclude=_ACCOUNT_OPTIONS))
    if (history := _live_histories.get(key)) is None:
        cache_history.cache_clear()
        history = _live_histories[key] = _build_history(file, options)
        release_memory()
    return history


@lru_cache(maxsize=1)
def cache_history(history: History) -> None:
    """Hold the history for this process's next run, until another is loaded."""


def _build_history(file: Path, options: TradingOptions) -> History:
    parsed = parse_candle_file(file, options)
    bars = adjust_bars(parsed, options).bars
    check_jumps(parsed, bars, options)
    del parsed
    parts = _partition_rows(len(bars), options)
    if not _has_enough_bars(len(bars), options):
        period = " between start and end" if options.start or options.end else ""
        raise UserError(
            f"{file} has too few rows: {len(bars)} bars{period}, where {_compute_min_bars(options)} are "
            f"needed: {LOOKBACK} for indicators, {options.warmup_steps} warmup_steps and {MIN_BARS} per part"
        )

    open_, high, low, close, volume = (bars[name].to_numpy(copy=True) for name in (*PRICES, "volume"))
    time = pd.DatetimeIndex(bars.index).as_unit("us").to_numpy("int64") / 1e6
    del bars
    trend = compute_strong_trend(close)
    bars_per_year = options.bars_per_year or measure_bars_per_year(time)
    scaled = np.zeros((len(time), len(FEATURES)), np.float32)
    mean, std = np.zeros((2, len(FEATURES)))
    for index, column in enumerate(compute_features(open_, high, low, close, volume)):
        if options.scaler:
            mean[index], std[index] = options.scaler["mean"][index], options.scaler["deviation"][index]
        else:
            training = column[LOOKBACK : parts["train"].stop]
            mean[index], std[index] = training.mean(), training.std()
        if std[index] > 1e-12:  # a feature that is constant in training stays 0
            scaled[LOOKBACK:, index] = np.clip((column[LOOKBACK:] - mean[index]) / std[index], -CLIP, CLIP)

    return History(time, open_, close, trend, scaled, mean, std, parts, bars_per_year)


def measure_bars_per_year(time: Float64Array) -> float:
    is_daily = 0.8 * _DAY_SECONDS < np.median(np.diff(time)) < 1.2 * _DAY_SECONDS
    measured = float((len(time) - 1) * 365.25 * _DAY_SECONDS / (time[-1] - time[0]))
    return 252.0 if is_daily and measured < 290 else measured  # a six-day week has over 300


def _partition_rows(bar_count: int, options: TradingOptions) -> dict[Phase, range]:
    """The rows in which each phase trades. Warm-up reads the rows just before."""
    validation, test = (
        int(round(fraction * bar_count, 6))  # 0.7 × 170 falls just short of 119
        for fraction in (options.train_share, options.train_share + options.validation_share)
    )
    return {
        "train": range(LOOKBACK + options.warmup_steps, validation),
        "validation": range(validation, test),
        "test": range(test, bar_count),
    }


def _has_enough_bars(bar_count: int, options: TradingOptions) -> bool:
    return all(len(part) >= MIN_BARS for part in _partition_rows(bar_count, options).values())


def _compute_min_bars(options: TradingOptions) -> int:
    min_fraction = min(options.validation_share, 1 - options.train_share - options.validation_share)
    for_training = (LOOKBACK + options.warmup_steps + MIN_BARS) / options.train_share
    return int(np.ceil(round(max(for_training, MIN_BARS / min_fraction), 6)))
