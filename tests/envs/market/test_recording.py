"""`simulate_market`, against real ABIDES and against an order-by-order replay of its own output."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.abides_standalone import ABIDES_PYTHON, run_abides

import hdpbench

TOTALS = json.loads((Path(__file__).parent / "traces/standalone.json").read_text())


def list_levels(row, side, count):
    levels = ([row[f"{side}_price_{n}"], row[f"{side}_size_{n}"]] for n in range(1, count + 1))
    return [level for level in levels if level[1]]


def read_lobster(recording, directory):
    return [pd.read_csv(file, header=None, dtype=str) for file in recording.to_lobster(directory)]


@pytest.mark.parametrize("expected", TOTALS, ids=lambda totals: totals["seed"])
def test_totals_and_the_final_book_are_abidess(expected, tmp_path):
    recording = hdpbench.simulate_market(expected["seed"])
    trades, last_row = recording.trades, recording.book.iloc[-1]
    assert expected == {
        "seed": expected["seed"],
        "trade_count": len(trades),
        "volume": trades.quantity.sum(),
        "limit_order_count": (read_lobster(recording, tmp_path)[0][1] == "1").sum(),
        "last_trade": trades.price.iloc[-1],
        "final_bids": list_levels(last_row, "bid", 3),
        "final_asks": list_levels(last_row, "ask", 3),
    }


@pytest.mark.slow
@pytest.mark.skipif(not ABIDES_PYTHON, reason="HDPBENCH_ABIDES_PYTHON is not set")
@pytest.mark.parametrize("seed", [*range(9), 2**32 - 1])
def test_every_trade_and_every_book_is_abidess(seed, tmp_path):
    expected, recording = run_abides(seed, "10:00:00", tmp_path), hdpbench.simulate_market(seed)
    trades = recording.trades[["time", "quantity", "maker_trader", "taker_trader"]]
    assert trades.to_numpy().tolist() == expected["trades"] and len(trades) > 500
    rows = recording.book.to_dict("records")
    assert [[r["time"], list_levels(r, "bid", 10), list_levels(r, "ask", 10)] for r in rows] == expected[
        "book"
    ]


@settings(max_examples=6)
@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.integers(-(10**6), 10**6))
def test_matching_the_orders_by_price_and_time_gives_the_trades_and_the_book(seed, levels, quantity):
    recording = hdpbench.simulate_market(
        seed, levels=levels, mkt_close="09:38:00", market_orders={"9:35:00": quantity}
    )
    resting, trades = {}, []
    for order in recording.orders.itertuples():
        if order.type == "cancel":
            assert resting.pop(order.order_id) == [order.side, order.price, order.quantity]
            continue
        left = order.quantity
        for maker_id, maker in sorted(resting.items(), key=lambda item: order.side * item[1][1]):
            if left and maker[0] != order.side and not order.side * (order.price - maker[1]) < 0:
                size = min(left, maker[2])
                left, maker[2] = left - size, maker[2] - size
                trades.append([order.time, maker[1], size, order.side, order.order_id, maker_id])
        resting = {order_id: maker for order_id, maker in resting.items() if maker[2]}
        if left and order.type == "limit":
            resting[order.order_id] = [order.side, order.price, left]
    columns = ["time", "price", "quantity", "side", "taker_order_id", "maker_order_id"]
    assert recording.trades[columns].to_numpy().tolist() == trades
    for name, sign in (("bid", 1), ("ask", -1)):
        sizes = Counter()
        for side, price, size in resting.values():
            sizes[price] += size * (side == sign)
        expected = sorted(map(list, (+sizes).items()), reverse=sign == 1)[:levels]
        assert list_levels(recording.book.iloc[-1], name, levels) == expected


def test_a_whole_day_has_every_event_though_the_log_is_drained_and_the_tables_grow():
    recording = hdpbench.simulate_market(
        3, levels=1, mkt_close="16:00:00", num_value_agents=2000, lambda_a=5e-13
    )
    submitted = recording.orders.query("type == 'limit'").order_id
    assert submitted.tolist() == list(range(1, len(submitted) + 1)) and len(submitted) > 30_000
    assert not (recording.book.bid_price_1 >= recording.book.ask_price_1).any()


def test_added_orders_change_the_market_only_from_their_time_on():
    time = int(9.75 * 3600e9)
    orders = {"09:50:00": -30, "09:45:00": 800}
    plain, impacted = (hdpbench.simulate_market(5, market_orders=each).trades for each in (None, orders))
    pd.testing.assert_frame_equal(plain.query("time < @time"), impacted.query("time < @time"))
    own = impacted.query("taker_role == 'agent'")
    assert own.groupby("side").quantity.sum().to_dict() == {1: 800, -1: 30}
    assert time < own.time.min() < time + 13e6 and "agent" not in set(plain.taker_role)


def test_lobster_files_have_its_columns_units_and_placeholders(tmp_path):
    recording = hdpbench.simulate_market(11, levels=2, mkt_close="09:40:00")
    messages, levels = read_lobster(recording, tmp_path / "new")
    book, trades = recording.book, recording.trades
    assert messages[0].str.replace(".", "").astype(int).tolist() == book.time.tolist()
    executions = messages[messages[1] == "4"].iloc[:, 2:].astype(int).to_numpy()
    expected = [trades.maker_order_id, trades.quantity, 100 * trades.price, -trades.side]
    np.testing.assert_array_equal(executions.T, expected)
    for index, (name, level) in enumerate([("ask", 1), ("bid", 1), ("ask", 2), ("bid", 2)]):
        prices = (100 * book[f"{name}_price_{level}"]).fillna(9999999999 if name == "ask" else -9999999999)
        np.testing.assert_array_equal(levels[2 * index].astype(int), prices)
        np.testing.assert_array_equal(levels[2 * index + 1].astype(int), book[f"{name}_size_{level}"])

    files = recording.to_lobster(tmp_path / "new")
    assert files[0].name == "ABM_2021-02-05_34200000_34800000_message_2.csv"
    with pytest.raises(hdpbench.UserError, match="holds another recording"):
        hdpbench.simulate_market(12, levels=2, mkt_close="09:40:00").to_lobster(tmp_path / "new")
    with pytest.raises(hdpbench.UserError, match="cannot write to"):
        recording.to_lobster(files[0])


def test_a_market_without_traders_gives_empty_frames(tmp_path):
    options = dict.fromkeys(["num_noise_agents", "num_value_agents", "num_momentum_agents"], 0)
    recording = hdpbench.simulate_market(0, **options)
    assert len(recording.trades) == len(recording.orders) == len(recording.book) == 0
    assert [file.read_text() for file in recording.to_lobster(tmp_path)] == ["", ""]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": -1}, "seed = -1"),
        ({"levels": 0}, "levels = 0"),
        ({"mkt_clos": "10:00:00"}, "did you mean 'mkt_close'"),
        ({"timestep_duration": "1s"}, "takes no steps"),
        ({"market_orders": {"10:00:00": 5}}, "not before mkt_close"),
        ({"market_orders": {"9:40:00": 5, "09:40:00": 5}}, "occurs twice"),
        ({"market_orders": {"soon": 5}}, "market_orders = 'soon'"),
    ],
)
def test_invalid_arguments_name_the_cause(arguments, message):
    with pytest.raises(hdpbench.UserError, match=message):
        hdpbench.simulate_market(**{"seed": 0} | arguments)


@pytest.mark.slow
def test_a_trained_agents_episode_is_recorded_as_it_was_tested(tmp_path):
    matrix = {"agents": ["baseline"], "envs": ["execution", "tiger"], "seeds": 1, "test_episodes": 2}
    results = hdpbench.run(matrix, tmp_path, workers=1, quiet=True)
    episode = results.episodes.query("env == 'execution'").iloc[1]
    trades = hdpbench.load_agent(results, "baseline", "execution").record_market(episode.episode_seed).trades
    own = trades.query("maker_role == 'agent' or taker_role == 'agent'")
    assert (len(own), 700 - own.quantity.sum()) == (episode.fills, episode.terminal_inventory)
    with pytest.raises(hdpbench.UserError, match="no market task"):
        hdpbench.load_agent(results, "baseline", "tiger").record_market(0)
