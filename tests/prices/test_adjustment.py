"""Splits, adjusted columns, jumps, the stored scaler, and the migration from version 1."""

import json
from itertools import count
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx
from typer.testing import CliRunner

from hdpbench import UserError, read_candles
from hdpbench.cli.candles import app
from hdpbench.envs.trading.history import SHIPPED_FILE
from hdpbench.envs.trading.task import Trading
from hdpbench.prices.adjustment import adjust_bars
from hdpbench.prices.candles import parse_candle_file
from hdpbench.prices.jumps import check_jumps

DATA = Path(__file__).with_name("data")
PRICES = ["Open", "High", "Low", "Close"]
BARS = pd.read_csv(DATA / "bars-150.csv", dtype={"Volume": float})
SPLIT_INDEX = 100
SPLIT_DATE = BARS.Date[SPLIT_INDEX]


def make_task(phase="train", **options):
    return Trading(Trading.Options.parse(options), 1, phase)


@pytest.fixture
def write_csv(tmp_path):
    indices = count()

    def write_csv(frame, header=True):
        file = tmp_path / f"bars-{next(indices)}.csv"
        frame.to_csv(file, index=False, header=header)
        return str(file)

    return write_csv


def make_unadjusted(ratio, index=SPLIT_INDEX):
    """BARS as traded, with `ratio` new shares per old share from row `index`."""
    factor = np.where(BARS.index < index, ratio, 1)
    return BARS.assign(**{name: BARS[name] * factor for name in PRICES}, Volume=BARS.Volume / factor)


def make_event_column(value, default, index=SPLIT_INDEX):
    return [value if row == index else default for row in BARS.index]


def assert_matches_adjusted_bars(data, **options):
    actual = make_task(data=data, **options).history
    expected = make_task(data=str(DATA / "bars-150.csv")).history
    np.testing.assert_allclose(actual.close / actual.close[-1], expected.close / expected.close[-1])
    np.testing.assert_allclose(actual.features, expected.features, atol=1e-4)


def run_show(file, *arguments):
    return CliRunner().invoke(app, ["show", str(file), *arguments], catch_exceptions=False).stdout


def make_random_bars(seed=0, deviation=0.015, frequency="B", gap_deviation=0.003):
    """150 adjusted bars of a random walk, whose log volume has a standard deviation of 0.35."""
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(rng.normal(0, deviation, 150).cumsum())
    open_ = np.r_[100, close[:-1]] * np.exp(rng.normal(0, gap_deviation, 150))
    return pd.DataFrame(
        {
            "Date": pd.date_range("2000-01-03", periods=150, freq=frequency).strftime("%F"),
            "Open": open_,
            "High": np.maximum(open_, close) * 1.005,
            "Low": np.minimum(open_, close) * 0.995,
            "Close": close,
            "Volume": 1e6 * np.exp(rng.normal(0, 0.35, 150)),
        }
    )


def scale_prices(frame, ratio, index=SPLIT_INDEX, is_within_bar=False):
    """`frame` with the prices before row `index` multiplied by `ratio`, and optionally that row's open."""
    frame = frame.copy()
    frame.loc[: index - 1, PRICES] *= ratio
    if is_within_bar:
        frame.loc[index, ["Open", "High" if ratio > 1 else "Low"]] *= ratio
    return frame


def assert_bars_equal(data, expected, names=PRICES, **options):
    options = Trading.Options.parse(options)
    parsed = parse_candle_file(Path(data), options)
    bars = adjust_bars(parsed, options).bars
    check_jumps(parsed, bars, options)
    np.testing.assert_allclose(bars[[name.lower() for name in names]], expected[names])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20, deadline=None)
@given(
    st.sampled_from([5 / 4, 4 / 3, 1.5, 2, 3, 4, 7, 20]), st.booleans(), st.integers(1, 149), st.booleans()
)
def test_any_split_is_applied_or_rejected(write_csv, ratio, is_reverse, index, is_within_bar):
    ratio = 1 / ratio if is_reverse else ratio
    expected = make_random_bars(deviation=0.005, gap_deviation=0 if is_within_bar else 0.003)
    frame, day = scale_prices(expected, ratio, index, is_within_bar), expected.Date[index]
    with pytest.raises(UserError, match=rf"row {index + 2} \({day}\).*splits = .*accept_jumps"):
        make_task(data=write_csv(frame))
    assert_bars_equal(write_csv(frame), expected, splits={day: ratio}, adjust_volume=False)
    for columns in ({"Splits": make_event_column(ratio, 0, index)}, {"AdjClose": expected.Close}):
        assert_bars_equal(write_csv(frame.assign(**columns)), expected, adjust_volume=False)


@pytest.mark.parametrize(("frequency", "deviation", "ratio"), [("MS", 0.12, 2), ("W-MON", 0.04, 1.25)])
@pytest.mark.parametrize("is_adjusted", [False, True])
def test_stated_split_in_a_multiday_bar_is_correct_or_rejected(
    write_csv, frequency, deviation, ratio, is_adjusted
):
    rejection_count = 0
    for seed in range(12):
        expected = make_random_bars(seed, deviation, frequency)
        frame = expected if is_adjusted else scale_prices(expected, ratio, is_within_bar=True)
        data, day = write_csv(frame.assign(Splits=make_event_column(ratio, 0))), frame.Date[SPLIT_INDEX]
        try:
            assert_bars_equal(data, expected, adjust_volume=False)
        except UserError as error:
            assert f"row 102 ({day}) states a split" in str(error) and f'"{day}" = 1 }}' in str(error)
            rejection_count += 1
        assert_bars_equal(data, expected, adjust_volume=False, splits={day: 1 if is_adjusted else ratio})
    assert rejection_count < 8


@pytest.mark.parametrize("day_offset", [-3, 3])
def test_declared_date_finds_its_weekly_bar(write_csv, day_offset):
    expected = make_random_bars(frequency="W-MON")
    day = (pd.Timestamp(expected.Date[SPLIT_INDEX]) + pd.Timedelta(days=day_offset)).date()
    data = write_csv(scale_prices(expected, 2, is_within_bar=True))
    assert_bars_equal(data, expected, splits={day: 2})
    with pytest.raises(UserError, match=r"is in row 10\d .* or row 10\d .*use the date of the bar"):
        make_task(data=write_csv(expected), splits={day: 1.02})


def test_stated_split_on_a_day_with_a_real_gap_is_rejected(write_csv):
    expected = scale_prices(make_random_bars(), 1 / 0.94)
    data = write_csv(expected.assign(Splits=make_event_column(1.1, 0)))
    with pytest.raises(UserError, match=r"row 102 .*do not show whether the vendor applied it"):
        make_task(data=data)
    assert_bars_equal(data, expected, splits={expected.Date[SPLIT_INDEX]: 1})


def test_yfinance_layout_loads_unchanged(write_csv):
    expected = make_random_bars(deviation=0.04, frequency="W-MON")
    columns = {"Dividends": make_event_column(0.5, 0, 50), "Stock Splits": make_event_column(1.05, 0)}
    assert_bars_equal(write_csv(expected.assign(**columns)), expected, [*PRICES, "Volume"])


@pytest.mark.parametrize("is_adjusted", [False, True])
def test_noisy_volume_is_adjusted_exactly_once(write_csv, is_adjusted):
    for seed in range(10):
        expected = make_random_bars(seed)
        frame = scale_prices(expected, 2).assign(AdjClose=expected.Close)
        frame.loc[: SPLIT_INDEX - 1, "Volume"] /= 1 if is_adjusted else 2
        assert_bars_equal(write_csv(frame), expected, ["Volume"])


def test_ambiguous_volume_is_rejected(write_csv):
    expected = make_random_bars().assign(Volume=np.tile([1e6, 4e6], 75))
    data = write_csv(scale_prices(expected, 1.25).assign(AdjClose=expected.Close))
    with pytest.raises(UserError, match=r"row 102 .*adjust_volume = true.*adjust_volume = false"):
        make_task(data=data)
    assert_bars_equal(data, expected, ["Volume"], adjust_volume=False)


@pytest.mark.parametrize("index", [0, 149])
@pytest.mark.parametrize("factor", [1.3, 1.72])
def test_bad_close_in_the_first_or_last_bar_is_rejected(write_csv, index, factor):
    frame = make_random_bars()
    frame.loc[index, ["Close", "High"]] *= factor
    with pytest.raises(UserError, match=rf"row {index + 2} .*one-bar spike"):
        make_task(data=write_csv(frame))


@pytest.mark.parametrize("move", [1.03, 1.08, 0.92])
def test_unstated_split_with_a_volume_surge_is_rejected(write_csv, move):
    frame = scale_prices(make_random_bars(), 2 / move)
    frame.loc[SPLIT_INDEX, "Volume"] *= 30
    with pytest.raises(UserError, match=r"row 102 .*split-sized gap"):
        make_task(data=write_csv(frame))


def test_adjusted_close_shows_that_a_small_gap_is_real(write_csv):
    expected = scale_prices(make_random_bars(), 1.25)
    assert_bars_equal(write_csv(expected.assign(AdjClose=expected.Close)), expected)


@pytest.mark.parametrize("header", ["Dividends", "divCash", "ex-dividend"])
def test_dividends_without_an_adjusted_close_need_an_option(write_csv, header):
    expected = make_random_bars()
    frame = scale_prices(expected, 1 / 0.98)
    frame[header] = make_event_column(0.02 * frame.Close[SPLIT_INDEX - 1], 0)
    data = write_csv(frame)
    with pytest.raises(UserError, match=rf'row 102 .*dividend = "{header}".*dividend = false'):
        make_task(data=data)
    assert_bars_equal(data, expected, [*PRICES, "Volume"], columns={"dividend": header})
    assert_bars_equal(data, frame, columns={"dividend": False})
    assert load_migrated_history(data=data).close == approx(frame.Close.to_numpy())
    for columns in ({"AdjClose": expected.Close}, {"adj_factor": expected.Close / frame.Close}):
        assert_bars_equal(write_csv(frame.assign(**columns)), expected)


def test_dividend_above_the_price_is_rejected(write_csv):
    with pytest.raises(UserError, match=r"row 102: Dividend '500' is not between 0 and the previous close"):
        make_task(data=write_csv(BARS.assign(Dividend=make_event_column(500, 0))))


def test_read_candles_needs_a_path():
    with pytest.raises(UserError, match=r"file must be the path .* not NoneType"):
        read_candles(None)


@pytest.mark.parametrize(
    "columns",
    [
        {"Stock Splits": make_event_column(4, 0), "Adj Close": make_unadjusted(4).Close},
        {"Stock Splits": make_event_column(4, 0), "Adj Close": BARS.Close},
        {"split": make_event_column("4:1", "")},
        {"split_coefficient": make_event_column("4-for-1", "1")},
        {"splitFactor": make_event_column(4, 1)},
        {"AdjustmentFactor": make_event_column(0.25, 1)},
        {"AdjustmentClose": BARS.Close, "AdjustmentOpen": BARS.Open},
        {"adj_factor": np.where(BARS.index < SPLIT_INDEX, 1.5, 6)},
        {"ADJFACTOR": np.where(BARS.index < SPLIT_INDEX, 0.25, 1)},
        {"cfacpr": np.where(BARS.index < SPLIT_INDEX, 4, 1)},
    ],
    ids=",".join,
)
def test_adjustment_columns_are_applied_once(write_csv, columns):
    assert_matches_adjusted_bars(write_csv(make_unadjusted(4).assign(**columns)[::-1]))


def test_stated_split_is_not_applied_to_adjusted_prices(write_csv):
    data = write_csv(BARS.assign(Splits=make_event_column(4, 0)))
    assert_matches_adjusted_bars(data)
    assert_matches_adjusted_bars(data, splits={SPLIT_DATE: 4})
    assert "the split stated in row 102 needs no adjustment" in run_show(data)


def test_split_column_of_labels_is_unused(write_csv):
    assert "unused:     split\n" in run_show(write_csv(BARS.assign(split="train")))


@pytest.mark.parametrize("ratio", [4, 0.1])
@pytest.mark.parametrize("order", [["Adjusted", "Volume"], ["Volume", "Adjusted"]])
def test_adjusted_close_without_headers(write_csv, ratio, order):
    frame = make_unadjusted(ratio).assign(Adjusted=BARS.Close)[["Date", *PRICES, *order]]
    assert_matches_adjusted_bars(write_csv(frame, header=False))


@pytest.mark.parametrize(
    ("header", "values", "role"),
    [
        ("adjusted", 1, "adjusted"),
        ("adjusted", True, "adjusted"),
        ("Adj Close", BARS.Close[::-1].to_numpy(), "adjusted"),
        ("adj_factor", np.where(BARS.index < SPLIT_INDEX, 0.25, 1), "factor"),
    ],
)
def test_inconsistent_adjustment_column_is_rejected_and_can_be_ignored(write_csv, header, values, role):
    data = write_csv(BARS.assign(**{header: values}))
    with pytest.raises(UserError, match=rf"row \d+: {header} .*columns = \{{ {role} = false \}}"):
        make_task(data=data)
    assert_matches_adjusted_bars(data, columns={role: False})


def test_negative_adjusted_close_before_start_is_ignored(write_csv):
    old_bar = BARS[:1].assign(Date="2001-03-05", AdjClose=-0.4)
    data = write_csv(pd.concat([old_bar, BARS.assign(AdjClose=BARS.Close)]))
    assert_matches_adjusted_bars(data, start="2018-01-01")
    with pytest.raises(UserError, match=r"row 2: AdjClose '-0\.4' is not a positive number"):
        make_task(data=data)
    assert "unused:     Adj Close" in run_show(DATA / "negative-adjusted.csv", "--columns", "adjusted=false")


def test_volume_is_adjusted_for_a_split():
    for name in ("split-volume.csv", "bars-140.csv"):
        history = make_task(data=str(DATA / name)).history
        assert history.features[130, 10] == approx(-1.095, abs=5e-4)  # 2018-07-03


def test_volume_is_not_adjusted_for_dividends_or_twice(write_csv):
    frame = make_unadjusted(1.1).assign(AdjClose=BARS.Close, Volume=BARS.Volume)
    assert_matches_adjusted_bars(write_csv(frame))
    data = write_csv(make_unadjusted(7).assign(AdjClose=BARS.Close, Volume=BARS.Volume))
    assert_matches_adjusted_bars(data)
    assert make_task(data=data, adjust_volume=True).history.features[SPLIT_INDEX, 10] < -3


def test_unadjusted_aapl_needs_its_splits_but_not_its_real_fall(write_csv):
    frame = pd.read_csv(SHIPPED_FILE).query("Ticker == 'AAPL' and Date < '2005-09'")
    data, splits = write_csv(frame.drop(columns="Adj Close")), {"2000-06-21": 2, "2005-02-28": 2}
    with pytest.raises(UserError, match=r'row 80 .* splits = \{ "2000-06-21" = 2 \}.*2 such rows'):
        make_task(data=data)
    declared = make_task(data=data, splits=splits).history
    np.testing.assert_allclose(declared.features, make_task(end="2005-09-01").history.features, atol=1e-4)
    assert np.diff(np.log(declared.close)).min() == approx(np.log(25.75 / 53.5))


@pytest.mark.parametrize("ticker", ["AAPL", "FB", "GOOG", "IBM", "MSFT"])
def test_shipped_tickers_load_by_default(ticker):
    assert np.isfinite(make_task(ticker=ticker).history.features).all()


def test_real_series_load_by_default(shared):
    files = list(shared.glob("trading/series/*.csv"))
    assert len(files) == 6
    for file in files:
        assert np.isfinite(make_task(data=str(file)).history.features).all()


@pytest.mark.parametrize(
    ("names", "factor"),
    [(PRICES, 10), (PRICES, 0.01), (PRICES, 1.3), (["Close"], 0.5), (["High"], 100), (["Low"], 0.1)],
)
def test_one_bar_spike_is_rejected_and_can_be_accepted(write_csv, names, factor):
    frame = BARS.copy()
    frame.loc[SPLIT_INDEX, names] *= factor
    data = write_csv(frame)
    with pytest.raises(UserError, match=rf'row 102 .*one-bar spike.*accept_jumps = \["{SPLIT_DATE}"\]'):
        make_task(data=data)
    assert make_task(data=data, accept_jumps=[SPLIT_DATE]).history.close == approx(frame.Close.to_numpy())


def test_accepting_one_gap_leaves_the_others_rejected(write_csv):
    frame = make_unadjusted(2)
    frame.loc[:49, PRICES] *= 3
    with pytest.raises(UserError, match="row 102"):
        make_task(data=write_csv(frame), accept_jumps=[BARS.Date[50]])
    assert make_task(data=write_csv(frame), accept_jumps=True).history.close == approx(frame.Close.to_numpy())


def test_split_within_a_weekly_bar_is_rejected(prices, walk):
    with pytest.raises(UserError, match=r"row 102 .*within the bar"):
        make_task(data=prices(np.where(np.arange(len(walk)) < 100, 2 * walk, walk), freq="W"))


@pytest.mark.parametrize(
    "as_text", [str, lambda time: time.tz_convert("UTC"), lambda time: time.value // 10**9]
)
def test_start_and_end_use_local_dates(write_csv, as_text):
    times = pd.DatetimeIndex(BARS.Date).tz_localize("Europe/Berlin")
    data = write_csv(BARS.assign(Date=times.map(as_text)))
    history = make_task(data=data, start=BARS.Date[4], end=BARS.Date[148]).history
    assert pd.to_datetime(history.time, unit="s").strftime("%F").tolist() == BARS.Date[4:148].tolist()


def test_show_states_the_adjustment_and_unused_columns(write_csv):
    assert "adjusted for a split of 4 in row 3" in run_show(DATA / "missed-split.csv")
    data = write_csv(make_unadjusted(4).assign(Sentiment=0.5))
    output = run_show(data)
    assert "adjustment: none" in output and "unused:     Sentiment" in output and "split-sized gap" in output
    assert "rejected" not in run_show(data, "--splits", f"{SPLIT_DATE}=4")
    assert "rejected" not in run_show(data, "--accept-jumps", SPLIT_DATE)


def collect_observations(name, **options):
    """The test phase's observations, by time, of an agent that stays in cash."""
    env = gymnasium.make("hdpbench/trading-v0", phase="test", data=str(DATA / name), **options)
    observation, info = env.reset(seed=0)
    observations, is_truncated = {info["time"]: observation.tolist()}, False
    while not is_truncated:
        observation, _, _, is_truncated, info = env.step(np.zeros(1))
        observations[info["time"]] = observation.tolist()
    return observations


def test_fitted_scaler_gives_identical_observations_on_a_newer_file():
    fitted = json.loads(json.dumps(make_task(data=str(DATA / "bars-140.csv")).get_fitted_options()))
    trained, newer = collect_observations("bars-140.csv"), collect_observations("bars-150.csv", **fitted)
    common_times = trained.keys() & newer.keys()
    assert len(common_times) > 60 and all(newer[time] == trained[time] for time in common_times)
    time = pd.Timestamp("2018-07-16").timestamp()
    assert (newer[time][0], collect_observations("bars-150.csv")[time][0]) == approx(
        (-1.219, -1.063), abs=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scaler": {"mean": [0] * 11}}, "must each have 11 numbers"),
        ({"scaler": {"mean": [0] * 11, "deviation": [-1] * 11}}, "must not be negative"),
        ({"splits": {"yesterday": 2}}, "splits = 'yesterday'"),
        ({"splits": {"2005-02-28": 0}}, "greater than 0"),
        ({"accept_jumps": ["yesterday"]}, "accept_jumps = .*yesterday.*isoformat"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(UserError, match=message):
        make_task(**options)


def load_migrated_history(**options):
    return make_task(**json.loads(json.dumps(Trading.migrate_options(options, 1)))).history


def test_migration_keeps_the_unadjusted_volume():
    history = load_migrated_history(data=str(DATA / "split-volume.csv"))
    assert history.features[130, 10] == approx(4.478, abs=5e-4)
    assert history.close == approx(BARS.Close[:140].to_numpy())
    assert Trading.migrate_options({"ticker": "IBM"}, Trading.version) == {"ticker": "IBM"}


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        ({}, True),
        ({"Stock Splits": make_event_column(4, 0)}, True),
        ({"AdjustmentClose": BARS.Close}, True),
        ({"adj_factor": np.where(BARS.index < SPLIT_INDEX, 1, 4)}, True),
        ({"AdjClose": BARS.Close}, False),
    ],
)
def test_migration_keeps_the_unadjusted_prices(write_csv, columns, header):
    frame = make_unadjusted(4).assign(**columns)
    assert load_migrated_history(data=write_csv(frame, header)).close == approx(frame.Close.to_numpy())


def test_migration_scales_the_prices_of_a_split_bar_alike(write_csv):
    expected = make_random_bars(frequency="W-MON")
    frame = scale_prices(expected, 4, is_within_bar=True).assign(AdjClose=expected.Close)
    history = load_migrated_history(data=write_csv(frame))
    assert history.open[SPLIT_INDEX] == approx(4 * expected.Open[SPLIT_INDEX])


def test_migration_keeps_utc_dates_and_an_unchecked_adjusted_close(write_csv):
    data = write_csv(BARS.assign(Date=BARS.Date + " 00:00+01:00", adjusted=1))
    history = load_migrated_history(data=data, start="2018-01-03")
    assert pd.Timestamp(history.time[0], unit="s") == pd.Timestamp("2018-01-03 23:00")
    assert history.close == approx(1)
