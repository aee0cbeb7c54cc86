"""The public `MarketTask`, and the two tasks that are built on it, against recordings of their markets."""

import runpy

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import hdpbench
from hdpbench.envs.market.recording.frames import MarketRecording
from hdpbench.envs.registry import TASKS

SLOT = np.ones(1, np.bool_)


class Scripted(hdpbench.MarketTask):
    """Each step calls `script` with the market."""

    is_recorded = True

    def spaces(self):
        return Box(-1, 1, (1,)), Discrete(2)

    def send_orders(self, actions):
        self.script(self.market)

    def observe(self):
        return self.market.time_left[:, None]

    def compute_reward(self):
        return 0


def start_task(task_class, seed=0, **options):
    task = task_class(task_class.Options.parse(options))
    task.is_recorded = True
    task.reset(SLOT, np.array([seed]))
    return task


def take_step(task, script):
    task.script = script
    task.step(np.zeros(1, np.int64), SLOT)


def run_episode(task, policy):
    notes, total = np.zeros((1, 1)), 0.0
    while not task.terminated[0]:
        task.step(np.asarray(policy(task.observation, notes)), SLOT)
        total += task.reward[0]
    return total


def get_fills(task, before=np.inf):
    """The agent's (order id, signed quantity, price), from the exchange's record."""
    trades = MarketRecording(task.markets, 1).trades.query("time < @before")
    return [
        (row[f"{role}_order_id"], sign * row["side"] * row["quantity"], row["price"])
        for role, sign in (("taker", 1), ("maker", -1))
        for row in trades[trades[f"{role}_role"] == "agent"].to_dict("records")
    ]


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1))
def test_the_agents_view_is_that_of_the_exchanges_record_under_random_orders(seed):
    task, rng, placed = start_task(Scripted, seed, mkt_close="09:42:00"), np.random.default_rng(seed), {}

    def trade_at_random(market):
        market.cancel_order(rng.choice([0, *placed]))
        market.cancel_all(rng.random() < 0.05)
        quantity, price = rng.integers(-60, 60), market.mid[0] + rng.uniform(-6, 6)
        if order_id := market.place_limit_order(quantity, price)[0]:
            placed[order_id] = quantity, np.floor(price) if quantity > 0 else np.ceil(price)
        market.place_market_order(rng.integers(-20, 20) * (rng.random() < 0.2))

    for _ in range(30):
        take_step(task, trade_at_random)
    market, recording = task.market, MarketRecording(task.markets, 10)
    latency = task.markets.view_blocks()["traders"]["latency"][0, -1]
    fills = get_fills(task, market.time[0] - latency)
    assert (market.inventory[0], market.cash[0]) == (
        sum(q for _, q, _ in fills),
        -sum(q * p for _, q, p in fills),
    )
    cancelled = set(recording.orders.query("type == 'cancel' and role == 'agent'").order_id)
    left = {
        i: (quantity - sum(q for j, q, _ in fills if j == i), price)
        for i, (quantity, price) in placed.items()
    }
    expected = {i: order for i, order in left.items() if order[0] and i not in cancelled}
    rows = zip(market.order_ids[0], market.order_quantities[0], market.order_prices[0], strict=True)
    assert {i: (quantity, price) for i, quantity, price in rows if i} == expected
    book = recording.book.iloc[-1]
    for side in ("bid", "ask"):
        prices, sizes = getattr(market, f"{side}_prices")[0], getattr(market, f"{side}_sizes")[0]
        np.testing.assert_array_equal(sizes, book.filter(like=f"{side}_size"))
        np.testing.assert_array_equal(np.where(sizes, prices, np.nan), book.filter(like=f"{side}_price"))


def test_a_single_cancellation_leaves_the_other_orders_resting():
    task, ids = start_task(Scripted), []
    take_step(task, lambda m: ids.extend(m.place_limit_order(5, price)[0] for price in (100, 200, 300)))
    take_step(task, lambda market: market.cancel_order(ids[1]))
    assert [i for i in task.market.order_ids[0] if i] == [ids[0], ids[2]]
    assert np.count_nonzero(task.market.previous.order_ids) == 3
    take_step(task, lambda market: market.cancel_all())
    cancellations = MarketRecording(task.markets, 1).orders.query("type == 'cancel' and role == 'agent'")
    assert cancellations.price.tolist() == [200, 100, 300] and not task.market.order_ids.any()


def test_the_unfilled_rest_of_a_market_order_is_dropped_and_an_empty_side_has_finite_prices():
    task = start_task(Scripted, timestep_duration="30ms")
    offered = task.market.ask_sizes.sum()
    take_step(task, lambda market: market.place_market_order(10**8))
    market = task.market
    assert offered <= market.inventory[0] < 10**6 and not market.order_ids.any()
    assert (np.diff(market.ask_prices) > 0).all() and np.isfinite(market.mid).all()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda m: m.place_limit_order(1.5, 100), "quantity = 1.5: expected a whole number"),
        (lambda m: m.place_limit_order(1, np.nan), "price = nan"),
        (lambda m: m.place_market_order([1, 2]), r"quantity must be one number, or an array of shape \(1,\)"),
        (lambda m: [m.place_limit_order(1, 1) for _ in range(33)], "already has 32 open orders"),
        (lambda m: [m.place_market_order(1) for _ in range(1001)], "over 1,000 orders"),
    ],
)
def test_an_invalid_order_names_the_cause(script, message):
    with pytest.raises(hdpbench.UserError, match=message):
        take_step(start_task(Scripted), script)


def test_misuse_of_the_interface_names_the_cause():
    with pytest.raises(hdpbench.UserError, match="only in send_orders"):
        start_task(Scripted).market.place_market_order(1)
    with pytest.raises(AttributeError, match=r"no 'bid'; its fields are .* bid_prices"):
        _ = start_task(Scripted).market.bid
    with pytest.raises(
        hdpbench.UserError, match=r"Flat.observe returned float64 of shape \(1,\); .* \(1, 1\)"
    ):
        start_task(type("Flat", (Scripted,), {"observe": lambda self: self.market.mid}))


def test_the_example_is_short_public_and_passes_every_check(examples):
    file = examples / "market_task.py"
    assert len(file.read_text().splitlines()) < 40 and "from hdpbench" not in file.read_text()
    results = hdpbench.check(runpy.run_path(str(file))["PatientBuyer"])
    assert [result.verdict for result in results] == ["ok"] * 4 + ["skip"]


@pytest.mark.parametrize("direction", ["BUY", "SELL"])
@pytest.mark.parametrize("script", ["filter", "never", "always"])
def test_a_timing_return_is_twaps_cost_in_its_own_market_less_the_agents(script, direction):
    twap, own = (
        start_task(TASKS["execution-timing"], 7, direction=direction, parent_order_size=895) for _ in "12"
    )
    policies = {"never": lambda *_: [0], "always": lambda *_: [1], "filter": own.scripts()["filter"].act}
    returns = run_episode(twap, twap.scripts()["baseline"].act), run_episode(own, policies[script])
    twap_cost, own_cost = (sum(q * p for _, q, p in get_fills(task)) for task in (twap, own))
    assert [sum(q for _, q, _ in get_fills(task)) for task in (twap, own)] == [own.target_inventory] * 2
    assert returns == pytest.approx((0, (twap_cost - own_cost) / 895)) and returns[1] != 0


@pytest.mark.parametrize("options", [{"timestep_duration": "5ms"}, {"parent_order_size": 90_000}])
def test_timing_refuses_steps_that_overtake_fills_and_orders_that_exhaust_the_book(options):
    with pytest.raises(hdpbench.UserError, match=next(iter(options))):
        start_task(TASKS["execution-timing"], **options)


def test_a_subclass_keeps_its_horizon_and_needs_the_markets_options():
    assert start_task(type("Short", (Scripted,), {"horizon": 20})).horizon == 20
    with pytest.raises(hdpbench.UserError, match=r"subclass of hdpbench\.MarketTask\.Options"):
        start_task(type("Plain", (Scripted,), {"Options": hdpbench.Options}))


def test_twap_trades_at_even_intervals():
    task = start_task(TASKS["execution-timing"])
    run_episode(task, task.scripts()["baseline"].act)
    orders = MarketRecording(task.markets, 1).orders.query("role == 'agent'")
    assert orders.quantity.tolist() == [10] * 90 and set(orders.time.diff().dropna().round(-6)) == {20e9}


def test_a_market_making_return_is_the_profit_less_the_penalty():
    tasks = [start_task(TASKS["market-making"], 3, inventory_penalty=penalty) for penalty in (0, 0.5)]
    positions = []

    def quote(observation, notes):
        positions.append(5 * observation[0, 1])
        return tasks[0].scripts()["baseline"].act(observation, notes)

    profit = run_episode(tasks[0], quote)
    fills, market = get_fills(tasks[0]), tasks[0].market
    assert profit == pytest.approx(sum(q * (market.mid[0] - p) for _, q, p in fills) / 10) and len(fills) > 10
    penalty = 0.5 * np.square([*positions, market.inventory[0] / 10]).sum()
    assert run_episode(tasks[1], quote) == pytest.approx(profit - penalty)
