"""Properties of the market tasks that the recorded traces do not cover."""

import copy
import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdpbench.core.errors import UserError
from hdpbench.envs.market import batch
from hdpbench.envs.market.engine.options import parse_duration
from hdpbench.envs.registry import TASKS

TASK_NAMES = ["execution", "execution-blind", "abides-execution", "abides-daily-investor"]
SHORT_SESSION = {"mkt_close": "09:45:00", "timestep_duration": "10s"}
SELL, WAIT = 1, 2


def make_task(name, size=1, **options):
    return TASKS[name](TASKS[name].Options.parse(options), size)


def run_episodes(task, seeds, policy="random"):
    """Whole episodes, as arrays of shape (steps + 1, size, ...). A random policy depends only on the seed."""
    running, trajectory = np.ones(task.size, np.bool_), []
    script = task.scripts().get(policy)
    notes = np.zeros((task.size, script.notes if script else 0))
    random_actions = np.stack(
        [np.random.default_rng(seed).integers(3, size=task.horizon) for seed in seeds], axis=1
    )
    task.reset(running, np.array(seeds))
    while True:
        outputs = {"observation": task.observation.copy(), "reward": task.reward * running}
        trajectory.append(outputs | task.info())
        running &= ~task.terminated
        if not running.any():
            return {name: np.array([row[name] for row in trajectory]) for name in trajectory[0]}
        if script:
            actions = script.act(task.observation, notes)
        else:
            actions = (
                random_actions[len(trajectory) - 1] if policy == "random" else np.full(task.size, policy)
            )
        task.step(actions, running)


def get_checksums(task):
    return task.markets.view_blocks()["market"]["exchange"]["checksums"].tolist()


def assert_inside_space(task, trajectory):
    observed, space = trajectory["observation"], task.observation_space
    assert np.isfinite(observed).all() and np.isfinite(trajectory["reward"]).all()
    assert (observed.astype(space.dtype) == observed).all()
    assert ((space.low <= observed) & (observed <= space.high)).all()


@pytest.mark.parametrize("name", TASK_NAMES)
def test_nothing_leaks_between_episodes_or_slots(name):
    single = run_episodes(make_task(name, **SHORT_SESSION), [7])
    task = make_task(name, 3, **SHORT_SESSION)
    run_episodes(task, [1, 2, 3], 0)
    task.reset(np.ones(3, np.bool_), np.array([4, 5, 6]))
    task.step(np.ones(3, np.int64), np.ones(3, np.bool_))  # abandoned with orders resting
    batched = run_episodes(task, [8, 7, 9])
    for key, values in single.items():
        np.testing.assert_array_equal(batched[key][: len(values), 1], values[:, 0], key)


def randomize_fields(record, rng):
    """Fill every field except the options and the table offsets with large random numbers."""
    fixed = {"config", "starting_cash", "lookback", "volatility", "mean_megashock_interval", "id", "role"}
    fixed.add("is_enabled")
    for name in set(record.dtype.names or ()) - fixed - {"offset", "length", "rows"}:
        randomize_fields(record[name], rng)
    if not record.dtype.names:
        unit = np.iinfo(record.dtype).max // 128 if record.dtype.kind in "iu" else 1e9
        record[...] = unit * rng.integers(1, 100, record.shape)


@pytest.mark.parametrize("name", TASK_NAMES)
@pytest.mark.parametrize("first_interval", ["0s", "5min"])
def test_reset_overwrites_every_field(name, first_interval):
    options = {"mkt_close": "10:10:00", "first_interval": first_interval}  # momentum traders start late
    fresh, reused, rng = (
        make_task(name, 2, **options),
        make_task(name, 2, **options),
        np.random.default_rng(0),
    )
    for state in reused.markets.view_blocks(), reused.observation, reused.reward, reused.terminated:
        randomize_fields(state, rng)
    np.testing.assert_equal(run_episodes(reused, [1, 2]), run_episodes(fresh, [1, 2]))
    np.testing.assert_equal(
        (reused.metrics(), get_checksums(reused)), (fresh.metrics(), get_checksums(fresh))
    )


def test_masked_slots_are_unchanged():
    task, first = make_task("execution", 2), np.array([True, False])
    task.reset(np.ones(2, np.bool_), np.array([1, 2]))
    before = task.markets.blocks[1].copy(), task.observation[1].copy()
    task.step(np.ones(2, np.int64), first)
    task.reset(first, np.array([3, 4]))
    np.testing.assert_equal((task.markets.blocks[1], task.observation[1]), before)


def test_tables_grow_without_changing_the_market(monkeypatch):
    large_task = make_task("execution", 4)
    expected = run_episodes(large_task, range(4))
    monkeypatch.setattr(batch, "INITIAL_CAPACITY", 64)
    small_task = make_task("execution", 4)
    np.testing.assert_equal(run_episodes(small_task, range(4)), expected)
    assert get_checksums(small_task) == get_checksums(large_task)
    assert small_task.markets.capacity >= 512


def test_growth_preserves_the_trade_ring_buffer(monkeypatch):
    options = {"mkt_close": "09:50:00", "num_noise_agents": 0, "num_value_agents": 10, "lambda_a": 1e-9}
    large_task = make_task("execution", 4, mm_wake_up_freq="20s", **options)
    run_episodes(large_task, range(4))
    monkeypatch.setattr(batch, "INITIAL_CAPACITY", 64)
    small_task = make_task("execution", 4, mm_wake_up_freq="20s", **options)
    run_episodes(small_task, range(4))
    assert get_checksums(small_task) == get_checksums(large_task)
    assert small_task.markets.capacity > 64


def test_growth_has_a_limit(monkeypatch):
    monkeypatch.setattr(batch, "INITIAL_CAPACITY", 64)
    monkeypatch.setattr(batch, "MAX_CAPACITY", 128)
    with pytest.raises(UserError, match="diverged"):
        run_episodes(make_task("execution"), [0])


def test_a_batch_is_reusable_after_failed_growth(monkeypatch):
    task = make_task("execution", num_noise_agents=50_000, num_value_agents=3000, **SHORT_SESSION)
    expected = run_episodes(copy.deepcopy(task), [0])
    with monkeypatch.context() as patch, pytest.raises(UserError, match="order rates"):
        patch.setattr(batch, "MAX_BYTES", task.markets.blocks.size)
        run_episodes(task, [0])
    np.testing.assert_equal(run_episodes(task, [0]), expected)


def test_diverging_market_maker_volume_raises():
    task = make_task("execution", 8, mm_pov=1, mm_level_spacing=0, mm_price_skew=1000)
    with pytest.raises(UserError, match="diverged"):
        run_episodes(task, range(8))


def test_an_oversized_batch_is_rejected_before_allocation():
    with pytest.raises(UserError, match=r"lower the batch size$"):
        _ = make_task("execution", 100_000).markets


def test_a_deep_copy_continues_independently():
    task, one, sell = make_task("execution"), np.ones(1, np.bool_), np.array([SELL])
    task.reset(one, np.array([3]))
    clone = copy.deepcopy(task)
    for instance in task, clone:
        for _ in range(50):
            instance.step(sell, one)
    np.testing.assert_equal(clone.info(), task.info())
    assert get_checksums(clone) == get_checksums(task)


@pytest.mark.parametrize("name", TASK_NAMES)
@pytest.mark.parametrize(
    "options",
    [
        {"num_market_makers": 0},
        {"num_value_agents": 0},
        {"num_noise_agents": 0, "num_value_agents": 0, "num_momentum_agents": 0, "num_market_makers": 0},
        {"first_interval": "0s"},
    ],
)
def test_thin_markets_give_finite_observations(name, options):
    task = make_task(name, 4, **SHORT_SESSION, **options)
    assert_inside_space(task, run_episodes(task, range(4)))


@settings(max_examples=20)
@given(
    name=st.sampled_from(TASK_NAMES[:2]),
    step=st.sampled_from(["1ms", "7ms", "300ms", "1s", "13s", "2h"]),
    seed=st.integers(0, 2**32 - 1),
    action=st.integers(0, 1),
)
def test_observations_stay_inside_the_space_at_any_step_duration(name, step, seed, action):
    close = "09:35:01" if step.endswith("ms") else "09:37:00"
    sizes = {"order_fixed_size": 1, "max_inventory": 1, "starting_inventory": 0, "warmup_steps": 0}
    task = make_task(name, mkt_close=close, timestep_duration=step, **sizes)
    assert_inside_space(task, run_episodes(task, [seed], action))


@pytest.mark.parametrize(
    "change",
    [
        {"num_noise_agents": 999},
        {"num_value_agents": 101},
        {"num_momentum_agents": 13},
        {"num_market_makers": 3},
        {"lambda_a": 6e-12},
        {"fund_vol": 1e-4},
        {"megashock_lambda_a": 1e-11},
        {"mm_pov": 0.05},
        {"mm_num_ticks": 9},
        {"mm_wake_up_freq": "30s"},
        {"mm_min_order_size": 100},
        {"mm_price_skew": 20},
        {"mm_level_spacing": 1},
        {"mm_spread_alpha": 0.2},
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_market_option_changes_the_market(change):
    default, changed = (
        make_task("execution", **SHORT_SESSION),
        make_task("execution", **SHORT_SESSION, **change),
    )
    run_episodes(default, [0]), run_episodes(changed, [0])
    assert get_checksums(default) != get_checksums(changed)


def test_warm_up_steps_are_unrewarded_waits():
    with_warmup = run_episodes(make_task("execution", warmup_steps=30), [0], SELL)
    waiting = run_episodes(make_task("execution", warmup_steps=0), [0], WAIT)
    np.testing.assert_array_equal(with_warmup["best_bid"][:31], waiting["best_bid"][:31])
    assert np.isnan(with_warmup["order_side"][:31]).all() and with_warmup["order_side"][31] == -1
    assert not with_warmup["reward"][:31].any() and waiting["reward"][:31].any()


def test_a_random_inventory_depends_on_the_seed_and_does_not_change_the_market():
    options = {"starting_inventory": "random", "max_inventory": 120, **SHORT_SESSION}
    task, fixed = make_task("execution", 40, **options), make_task("execution", 40, **SHORT_SESSION)
    start = run_episodes(task, range(40), WAIT)["inventory"][0]
    assert set(start) == {-100, -50, 0, 50, 100}
    assert run_episodes(make_task("execution", **options), [9], WAIT)["inventory"][0] == start[9]
    run_episodes(fixed, range(40), WAIT)
    assert get_checksums(task) == get_checksums(fixed)


def test_the_baseline_closes_long_and_short_positions():
    trajectory = run_episodes(make_task("execution", 16, starting_inventory="random"), range(16), "baseline")
    assert trajectory["inventory"][0].min() < -500 and trajectory["inventory"][0].max() > 500
    assert np.abs(trajectory["inventory"][-1]).max() <= 100


def test_market_features_match_abides_gym():
    clock = {"first_interval": "5min", **SHORT_SESSION}
    actual = run_episodes(make_task("execution", market_features=True, **clock), [5], WAIT)["observation"][
        :, 0
    ]
    expected = run_episodes(make_task("abides-daily-investor", **clock), [5], 1)["observation"][:, 0]
    np.testing.assert_allclose(actual[:, 2:] * [100, 100, 1], expected[:, [-1, 2, 1]], rtol=1e-6)
    assert actual[:, 2].any()


@pytest.mark.parametrize("policy", ["random", "baseline"])
def test_the_blind_task_differs_only_in_observing_fills(policy):
    visible, blind = (run_episodes(make_task(name, 4), range(4), policy) for name in TASK_NAMES[:2])
    np.testing.assert_array_equal(blind["reward"], visible["reward"])
    np.testing.assert_array_equal(blind["observation"][..., 0], visible["observation"][..., 0])
    np.testing.assert_allclose(700 + 50 * blind["observation"][..., 1].cumsum(axis=0), visible["inventory"])


def test_info_and_metrics_agree_with_the_account():
    task = make_task("execution")
    trajectory = {name: values[:, 0] for name, values in run_episodes(task, [2469851322], "baseline").items()}
    metrics = {name: values[0] for name, values in task.metrics().items()}
    assert (metrics["cash"], metrics["terminal_inventory"]) == (69115485, 10)  # as recorded from ABIDES

    filled, ordered = trajectory["fill_quantity"] != 0, ~np.isnan(trajectory["order_side"])
    np.testing.assert_array_equal(np.diff(trajectory["inventory"]), trajectory["fill_quantity"][1:])
    np.testing.assert_array_equal(np.isnan(trajectory["fill_price"]), ~filled)
    proceeds = -(trajectory["fill_quantity"] * trajectory["fill_price"])[filled].sum()
    assert proceeds == pytest.approx(69115485 - 100_000)
    assert (trajectory["order_side"][ordered] == -1).all() and np.isnan(
        trajectory["order_price"][~ordered]
    ).all()
    np.testing.assert_array_equal(
        trajectory["order_price"][ordered], np.roll(trajectory["best_ask"], 1)[ordered]
    )
    mid = (trajectory["best_bid"] + trajectory["best_ask"]) / 2
    assert metrics["shortfall"] == pytest.approx(700 * mid[0] - proceeds - 10 * mid[-1])
    assert filled.sum() <= metrics["fills"] <= 690


@pytest.mark.parametrize("direction", ["BUY", "SELL"])
def test_twap_follows_its_schedule_and_its_return_is_its_shortfall(direction):
    options = {"first_interval": "5min", "timestep_duration": "30s", "order_fixed_size": 100}
    task = make_task("abides-execution", direction=direction, **options)
    trajectory = run_episodes(task, [0], "baseline")
    assert np.abs(trajectory["inventory"][:, 0]).tolist() == [100 * ((step + 1) // 2) for step in range(20)]
    assert trajectory["reward"].sum() == pytest.approx(-task.metrics()["shortfall"][0] / 1000)


def test_buy_and_hold_buys_once():
    trajectory = run_episodes(make_task("abides-daily-investor", **SHORT_SESSION), [0], "baseline")
    assert trajectory["inventory"][1:, 0].tolist() == [10] * 61


@pytest.mark.parametrize("name", TASK_NAMES[:3])
def test_the_reference_returns_differ_significantly(name):
    task = make_task(name, 64)
    floor, ceiling = (
        run_episodes(task, range(64), policy)["reward"].sum(axis=0) for policy in task.references()[:2]
    )
    gap = ceiling - floor
    assert gap.mean() > 5 * gap.std() / 8


def test_there_is_no_score_without_a_gap():
    assert make_task("abides-daily-investor").references() is None
    assert make_task("abides-execution", order_fixed_size=300).references() is None


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        ("60S", 60e9),
        ("0.1s", 1e8),
        ("10 ms", 1e7),
        ("5min", 3e11),
        ("9:30:00", 342e11),
        ("00:00:00.25", 25e7),
    ],
)
def test_durations_are_parsed_as_in_abides(text, nanoseconds):
    assert parse_duration(text) == nanoseconds


def test_an_unquoted_toml_time_is_a_time():
    assert make_task("execution", mkt_close=datetime.time(10, 5)).options == make_task("execution").options


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("execution", {"terminal_reward_multiplier": -1}, "terminal_reward_multiplier"),
        ("execution", {"starting_inventory": 725}, "not a multiple"),
        ("execution", {"starting_inventory": -1050}, "exceeds max_inventory"),
        ("execution", {"starting_inventory": "randon"}, "did you mean 'random'"),
        ("execution", {"starting_inventory": 2.5}, "expected an integer"),
        ("execution", {"order_fixed_size": 2000}, "exceeds max_inventory"),
        ("execution", {"warmup_steps": 180}, "leaves no step"),
        ("execution", {"observation_interval": "1min"}, "warmup_steps"),
        ("execution", {"mkt_close": "16:00:01"}, "between"),
        ("execution", {"mkt_close": "10:00:00.5"}, "whole second"),
        ("execution", {"mkt_close": "09:35:00"}, "does not end before"),
        ("execution", {"timestep_duration": "10"}, "expected a duration such as"),
        ("execution", {"timestep_duration": 10}, "expected a duration such as"),
        ("execution", {"timestep_duration": "0s"}, "between"),
        ("execution", {"num_noise_agents": 10**9}, "num_noise_agents"),
        ("execution", {"fund_vol": float("nan")}, "fund_vol"),
        ("execution-blind", {"starting_inventory": "random"}, "starting_inventory"),
        ("abides-execution", {"direction": "sell"}, "did you mean 'SELL'"),
        ("abides-daily-investor", {"num_value_agents": 10_000, "lambda_a": 1e-9}, "the limit is"),
    ],
)
def test_invalid_options_are_rejected_with_their_cause(name, options, cause):
    with pytest.raises(UserError, match=cause):
        make_task(name, **options)
