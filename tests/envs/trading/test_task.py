import weakref

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from hdpbench import UserError, read_candles
from hdpbench.envs.trading.account import TERMS
from hdpbench.envs.trading.features import FEATURES, LOOKBACK
from hdpbench.envs.trading.history import SHIPPED_FILE
from hdpbench.envs.trading.task import Trading

ALL_SLOTS = np.array([True])


def make_task(phase="train", size=1, **options):
    return Trading(Trading.Options.parse(options), size, phase)


def run_episode(task, policy, seed=0):
    """A row for the reset and for each step. `policy` is a script's name, or the actions after warm-up."""
    task.reset(ALL_SLOTS, np.array([seed]))
    actions = iter([1.0] * task.warmup + list(policy))
    rows = []
    while True:
        info = {name: values[0] for name, values in task.info().items()}
        rows.append(info | {"reward": task.reward[0], "observation": task.observation[0].copy()})
        if task.terminated[0] or task.truncated[0]:
            return pd.DataFrame(rows), {name: values[0] for name, values in task.metrics().items()}
        scripted = isinstance(policy, str) and task.scripts()[policy].act(task.observation, None)
        task.step(scripted if isinstance(policy, str) else np.array([[float(next(actions, 0))]]), ALL_SLOTS)


@pytest.fixture
def make_scenario(prices):
    """A task whose test part is exactly these closes, after constant prices."""

    def make_scenario(closes, opens=None, **options):
        past = [closes[0]] * 100
        total = 100 + len(closes)
        data = prices(past + list(closes), opens and past + list(opens))
        fractions = {"train_share": 50.5 / total, "validation_share": 50 / total}
        return make_task(
            "test",
            accept_jumps=True,
            data=data,
            warmup_steps=0,
            **fractions,
            **{"transaction_cost": 0} | options,
        )

    return make_scenario


@pytest.mark.parametrize(("close", "value", "reward"), [(102, 1.019694, 0.396881), (98, 0.979706, -0.043587)])
def test_worked_purchase(make_scenario, close, value, reward):
    steps, _ = run_episode(make_scenario([100, close, close], transaction_cost=0.0003, reward="shaped"), [1])
    assert (steps.portfolio_value[1], steps.reward[1]) == approx((value, reward), abs=1e-6)


def test_an_order_is_filled_at_the_next_open(make_scenario):
    steps, _ = run_episode(make_scenario([100, 120, 90], opens=[100, 110, 132]), [1, -1])
    assert steps.portfolio_value.tolist() == approx([1, 120 / 110, 1.2])


def test_orders_move_a_fraction_of_the_way_and_targets_all_of_it(make_scenario):
    def get_weights(actions, **options):
        steps, _ = run_episode(make_scenario([100] * 5, transaction_cost=0.01, **options), actions)
        return [observation[-2] for observation in steps.observation[1:]]

    assert get_weights([0.5, 0.5, 0.04, -0.2]) == approx([0.5, 0.75, 0.75, 0.6])
    assert get_weights([0.5, -0.5, -1, 1], shorting=True, max_position=2) == approx([1, -0.5, -2, 2])
    assert get_weights([0.5, 0.5, -0.5, 0], action="target") == approx([0.5, 0.5, 0, 0])
    assert get_weights([0.5, 0.5, -0.5, 0], action="target", shorting=True) == approx([0.5, 0.5, -0.5, 0])


@pytest.mark.parametrize(("closes", "drawdown"), [([1, 0.9, 0.75], 0.25), ([50, 55, 52, 60, 54, 58], 0.1)])
def test_drawdown_counts_from_the_start(make_scenario, closes, drawdown):
    assert run_episode(make_scenario(closes), "baseline")[1]["max_drawdown"] == approx(drawdown)


@pytest.mark.parametrize("policy", ["baseline", "cash"])
def test_constant_returns_have_no_sharpe_ratio(make_scenario, policy):
    _, metrics = run_episode(make_scenario(100 * 1.001 ** np.arange(251)), policy)
    assert np.isnan(metrics["sharpe"])
    assert metrics["return_mean"] == approx(0.001 if policy == "baseline" else 0)


@pytest.mark.parametrize("reward", ["log-return", "shaped"])
@pytest.mark.parametrize(("close", "value"), [(90, 1.1), (110, 0.9), (250, -0.5)])
def test_a_short_position_gains_and_loses(make_scenario, close, value, reward):
    task = make_scenario([100, close, close], shorting=True, reward=reward)
    steps, _ = run_episode(task, [-1])
    assert steps.portfolio_value[1] == approx(value)
    assert np.isfinite(steps.reward).all()
    assert (task.terminated[0], task.truncated[0], len(steps)) == (
        (True, False, 2) if value < 0 else (False, True, 3)
    )
    assert task.observation_space.contains(task.observation[0])


def test_reward_is_not_reported_as_return(make_scenario):
    steps, metrics = run_episode(make_scenario([100, 110, 99], reward="shaped"), "baseline")
    assert steps.reward.sum() == approx(1 + 1 - 0.2)
    assert metrics["total_return"] == approx(-0.01)


def test_repeated_orders_cost_nothing(make_scenario):
    steps, metrics = run_episode(make_scenario([100] * 5, transaction_cost=0.01), [1, 1, -1, -1])
    assert steps.portfolio_value.tolist() == approx([1, 1 / 1.01, 1 / 1.01, 0.99 / 1.01, 0.99 / 1.01])
    assert steps.cash.tolist()[1:3] == steps.units.tolist()[3:] == [0, 0]
    assert metrics["turnover"] == approx(1 / 1.01 + 1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(st.floats(-1, 1), min_size=44, max_size=44), st.booleans())
def test_cash_units_and_metrics_are_consistent(prices, walk, actions, shorting):
    opens = walk * np.random.default_rng(1).uniform(0.99, 1.01, len(walk))
    task = make_task(
        "test", data=prices(walk, opens), transaction_cost=0.01, warmup_steps=0, shorting=shorting
    )
    steps, metrics = run_episode(task, actions)
    amounts = np.diff(steps.units) * opens[-44:]
    assert np.diff(steps.cash) == approx(-amounts - 0.01 * np.abs(amounts), abs=1e-12)
    assert shorting or (steps.cash.min() >= 0 and steps.units.min() >= 0)
    assert steps.reward.sum() == approx(np.log1p(metrics["total_return"]))
    returns = steps.portfolio_value.pct_change().dropna()
    measured = [metrics[f"return_{name}"] for name in ("mean", "sd", "min", "max")]
    assert measured == approx([returns.mean(), returns.std(), returns.min(), returns.max()])
    assert [metrics[term] for term in TERMS] == approx(steps[list(TERMS)].sum().tolist())


@pytest.fixture
def aapl(shared):
    return str(shared / "trading/series/AAPL_1d_2018-2023.csv")


@pytest.mark.parametrize(
    ("rows", "dates", "expected"),
    [
        (slice(None), ["2018-01-02", "2023-12-29"], [3.7278, 0.9783, 0.3852]),
        ("train", ["2018-01-02", "2022-03-11"], [2.7614, 1.1297, 0.3852]),
        ("validation", ["2022-03-14", "2023-02-03"], [0.0304, 0.2725, 0.2982]),
        ("test", ["2023-02-06", "2023-12-29"], [0.2760, 1.5066, 0.1493]),
    ],
)
def test_buy_and_hold_on_aapl_from_close_to_close(aapl, make_scenario, rows, dates, expected):
    if isinstance(rows, str):
        part = make_task(data=aapl).history.parts[rows]
        rows = slice(0 if rows == "train" else part.start, part.stop)
    closes = read_candles(aapl).close.iloc[rows]
    _, metrics = run_episode(make_scenario(closes.tolist()), "baseline")
    assert closes.index[[0, -1]].strftime("%F").tolist() == dates
    assert [metrics[name] for name in ("total_return", "sharpe", "max_drawdown")] == approx(
        expected, abs=5e-5
    )


def test_the_shaped_reward_prefers_cash_to_a_position_that_triples(aapl):
    task = make_task(data=aapl, reward="shaped", shorting=True, warmup_steps=100 - LOOKBACK)
    (cash_steps, _), (hold_steps, metrics) = run_episode(task, "cash"), run_episode(task, "baseline")
    assert len(hold_steps) - 1 - task.warmup == 955
    assert (cash_steps.reward.sum(), cash_steps.hold_penalty.sum()) == approx((-16.2, 16.2), abs=0.05)
    assert (hold_steps.reward.sum(), metrics["total_return"]) == (
        approx(-94.1, abs=0.05),
        approx(2.43, abs=0.005),
    )
    terms = [metrics[name] for name in ("return_reward", "drawdown_penalty", "hold_penalty")]
    assert terms == approx([76.7, 165.7, 5.2], abs=0.05)


@pytest.mark.parametrize(("shorting", "penalty"), [(False, 0), (True, 0.1)])
def test_staying_out_of_a_fall_is_penalised_only_if_shorting_is_on(make_scenario, shorting, penalty):
    steps, _ = run_episode(make_scenario([100, 80, 80], shorting=shorting), "cash")
    assert steps.hold_penalty.tolist() == [0, 0, penalty]


def test_features_against_pandas(prices, walk):
    volume = pd.Series(np.random.default_rng(1).uniform(1, 9, len(walk)))
    history = make_task(data=prices(walk * 1e-9, volume=volume.to_numpy())).history
    close = pd.Series(walk)
    change, macd = close.diff(), close.ewm(span=12).mean() - close.ewm(span=26).mean()
    gain, move = (series.ewm(alpha=1 / 14).mean() for series in (change.clip(lower=0), change.abs()))
    expected = {
        "log_return": np.log(close).diff(),
        "open": -np.log(close).diff(),
        "high": (-np.log(close).diff()).clip(lower=0),
        "low": (-np.log(close).diff()).clip(upper=0),
        "rsi": 2 * gain / move - 1,
        "macd": macd / close,
        "macd_signal": macd.ewm(span=9).mean() / close,
        "true_range": move / close,
        "above_average": close / close.rolling(20).mean() - 1,
        "volatility": np.log(close).diff().rolling(20).std(),
        "volume": np.log(volume / volume.rolling(20).mean()),
    }
    scaled = ((pd.DataFrame(expected)[list(FEATURES)] - history.mean) / history.deviation).clip(-5, 5)
    # The two libraries start their exponential averages differently, and that has faded by row 200.
    assert history.features[200:] == approx(scaled.to_numpy()[200:], abs=1e-3)
    training = history.features[LOOKBACK:210]
    assert (training.mean(0), training.std(0)) == (approx(0, abs=1e-5), approx(1, abs=1e-3))


@pytest.mark.parametrize(("phase", "row"), [("validation", 215), ("validation", 254), ("test", 280)])
def test_later_rows_change_nothing_observed(prices, walk, phase, row):
    actions = np.random.default_rng(0).uniform(-1, 1, 100)
    changed = np.where(np.arange(len(walk)) > row, 10 * walk, walk)
    tasks = [
        make_task(phase, data=prices(close, volume=close), reward="shaped", accept_jumps=True)
        for close in (walk, changed)
    ]
    step_count = row - tasks[0].part.start + tasks[0].warmup + 1
    before, after = (run_episode(task, actions)[0] for task in tasks)
    assert np.array_equal(np.stack(before.observation[:step_count]), np.stack(after.observation[:step_count]))
    assert before.reward[:step_count].equals(after.reward[:step_count])
    assert row == 254 or not np.array_equal(before.observation[step_count], after.observation[step_count])
    for name in ("mean", "deviation"):
        assert np.array_equal(*(getattr(task.history, name) for task in tasks))


def test_later_training_rows_reach_earlier_ones_only_through_the_scaler(prices, walk):
    changed = np.where(np.arange(len(walk)) > 150, 1.1 * walk, walk)
    histories = [make_task(data=prices(close)).history for close in (walk, changed)]
    before, after = ((h.features * h.deviation + h.mean)[LOOKBACK:151] for h in histories)
    assert before == approx(after, abs=1e-6)


def test_warm_up_reads_the_past_and_trades_nothing(prices, walk):
    task = make_task("test", data=prices(walk))
    steps, _ = run_episode(task, [1])
    assert steps.price.tolist() == approx(walk[255 - 62 :].tolist())
    assert not steps.units[:63].any() and not steps.reward[:63].any() and steps.units[63] > 0
    assert task.truncated[0] and not task.terminated[0]


def test_max_timesteps_truncates_training_episodes_from_random_starts(prices, walk):
    options = {"data": prices(walk), "max_timesteps": 10, "warmup_steps": 5}
    task = make_task(**options)
    episodes = [run_episode(task, "cash", seed)[0] for seed in (0, 1, 2, 0)]
    assert {len(steps) for steps in episodes} == {16}
    assert len({steps.time[0] for steps in episodes}) == 3
    assert max(steps.time.max() for steps in episodes) < task.history.time[210]
    assert len(run_episode(make_task("test", **options), "cash")[0]) == 5 + 45


def test_slots_are_independent(prices, walk):
    task = make_task("test", size=2, data=prices(walk), warmup_steps=0)
    task.reset(np.array([True, True]), np.zeros(2, np.int64))
    task.step(np.ones((2, 1)), np.array([False, True]))
    assert (task.info()["units"] > 0).tolist() == [False, True]
    task.reset(np.array([True, False]), np.zeros(2, np.int64))
    assert task.observation[:, -2].tolist() == [0, 1]


@pytest.mark.parametrize(("freq", "bars"), [("B", 252), ("D", 365.25), ("5min", 105_192), ("W", 365.25 / 7)])
def test_bars_per_year(prices, walk, freq, bars):
    assert make_task(data=prices(walk, freq=freq)).history.bars_per_year == approx(bars)


@pytest.mark.parametrize(("ticker", "split"), [(None, "2005-02-28"), ("MSFT", "2003-02-18")])
def test_the_shipped_prices_are_adjusted_for_splits(ticker, split):
    traded = read_candles(SHIPPED_FILE, ticker=ticker or "AAPL").close
    adjusted = pd.Series(make_task(ticker=ticker).history.close, traded.index)
    assert len(traded) == 3270
    assert (traded.pct_change()[split], adjusted.pct_change()[split]) == approx((-0.5, 0), abs=0.04)


def test_start_and_end_select_bars():
    time = make_task(start=pd.Timestamp("2005-01-03").date(), end="2007-01-03").history.time
    assert pd.to_datetime(time[[0, -1]], unit="s").strftime("%F").tolist() == ["2005-01-03", "2006-12-29"]


def test_too_few_rows_are_rejected_with_a_number_that_suffices(prices, walk):
    with pytest.raises(UserError, match="too few rows: 139 bars, where 140 are needed"):
        make_task(data=prices(walk[:139]))
    assert len(make_task(data=prices(walk[:140])).part) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ticker": "APPL"}, "did you mean 'AAPL'"),
        ({"data": "absent.csv"}, "cannot read absent.csv"),
        ({"start": "2020-01-01"}, "0 bars between start and end"),
        ({"start": "yesterday"}, "start = 'yesterday'"),
        ({"train_share": 0.9}, "leave some bars for the test part"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(UserError, match=cause):
        make_task(**options)


def test_gymnasium_accepts_it():
    check_env(gymnasium.make("hdpbench/trading-v0", warmup_steps=0).unwrapped, skip_render_check=True)


def test_a_history_outlives_its_tasks_only_after_a_reset_and_until_the_next_load(prices, walk):
    file = prices(walk)
    task = make_task(data=file)
    unused_history = weakref.ref(task.history)
    task.close()
    assert unused_history() is None

    task = make_task(data=file)
    task.reset(np.ones(1, bool), np.zeros(1, np.int64))
    used_history = weakref.ref(task.history)
    task.close()
    assert make_task(data=file, transaction_cost=0).history is used_history()
    make_task(data=prices(2 * walk))
    assert used_history() is None
