"""The clock, the order book and the two queues, each against a naive model."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdpbench.envs.market.batch import INITIAL_CAPACITY, MarketBatch
from hdpbench.envs.market.engine import book, clock, messages, pool, wakeups
from hdpbench.envs.market.engine.book import BUY, NO_PRICE, SELL
from hdpbench.envs.market.engine.options import MarketOptions
from hdpbench.envs.market.engine.state import get_market

BLOCKS = MarketBatch(MarketOptions(), 1).blocks
MIDNIGHT = 1_612_483_200 * 10**9
CLEAR, ADD, REDUCE = range(3)


@given(
    time=st.integers(clock.OPEN, clock.END_OF_DAY), delay=st.integers(0, 10**7), gap=st.integers(-700, 700)
)
def test_rounded_times_match_float64_epoch_nanoseconds(time, delay, gap):
    as_double, rounded = float(MIDNIGHT + time), clock.make_rounded(time)
    assert clock.to_ns(rounded) == int(as_double) - MIDNIGHT
    assert clock.to_ns(clock.add_duration(rounded, delay)) == int(as_double + delay) - MIDNIGHT
    assert clock.is_before(rounded, clock.make_exact(time + gap)) == (
        as_double < float(MIDNIGHT + time + gap)
    )
    assert clock.is_before(clock.make_exact(time), clock.make_exact(time + gap)) == (gap > 0)


@numba.njit
def edit_book(blocks, edit, row, side, price, quantity):
    """Returns the order's row, and the side's best price, first order, depth at 3 prices and total."""
    order_book = get_market(blocks, 0).book
    if edit == CLEAR:
        book.clear(order_book)
    elif edit == ADD:
        row = book.add_order(order_book, 0, 1, side, price, quantity)
    else:
        book.reduce_order(order_book, order_book.orders[row], quantity)
        if order_book.orders[row].quantity == 0:
            pool.release_row(order_book.order_pool, row)
    best = book.get_best_level(order_book, side)
    return row, best.price, best.oldest, book.get_depth(order_book, side, 3), order_book.levels[side].quantity


@given(st.integers(0, 2**32))
def test_the_book_keeps_price_and_time_priority(seed):
    rng, resting = np.random.default_rng(seed), {BUY: [], SELL: []}
    edit_book(BLOCKS, CLEAR, 0, BUY, 0, 0)
    for side, price, quantity, choice in rng.integers([0, 0, 1, 0], [2, 7, 4, 1000], (200, 4)).tolist():
        orders = resting[side]  # [price, row, quantity], oldest first
        if orders and choice % 5 < 3:
            order = orders[choice // 5 % len(orders)]
            quantity = min(quantity, order[2])
            _, *actual = edit_book(BLOCKS, REDUCE, order[1], side, 0, quantity)
            order[2] -= quantity
            orders[:] = [order for order in orders if order[2]]
        else:
            row, *actual = edit_book(BLOCKS, ADD, 0, side, price, quantity)
            orders.append([price, row, quantity])
        prices = sorted({order[0] for order in orders}, reverse=side == BUY)
        assert actual[0] == (prices[0] if orders else NO_PRICE)
        assert not orders or actual[1] == next(row for price, row, _ in orders if price == prices[0])
        assert actual[2] == sum(quantity for price, _, quantity in orders if price in prices[:3])
        assert actual[3] == sum(quantity for *_, quantity in orders)


def test_a_full_table_raises_overflow_error():
    edit_book(BLOCKS, CLEAR, 0, BUY, 0, 0)
    for _ in range(INITIAL_CAPACITY - 1):
        edit_book(BLOCKS, ADD, 0, BUY, 100, 1)
    with pytest.raises(OverflowError, match="filled"):
        edit_book(BLOCKS, ADD, 0, BUY, 100, 1)


@numba.njit
def drain_queues(blocks, events, delivered, woken):
    market = get_market(blocks, 0)
    messages.clear(market.queue)
    wakeups.clear(market.wakeups)
    for index in range(len(events)):
        time, kind, trader = events[index, 0], events[index, 1], events[index, 2]
        market.queue.messages[messages.post_message(market.queue, time, kind, trader)].quantity = index
        wakeups.set_wakeup(market.wakeups, trader, time)
    for index in range(len(delivered)):
        delivered[index] = market.queue.messages[messages.dequeue(market.queue)].quantity
    for index in range(len(woken)):
        woken[index] = wakeups.peek_earliest(market.wakeups)[1]
        wakeups.set_wakeup(market.wakeups, woken[index], wakeups.NO_WAKEUP)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 2, 4, 10**6, 10**14]),
            st.sampled_from([messages.LIMIT_ORDER, messages.QUOTE]),
            st.sampled_from([1, 2, 500, 1023, 1024, 1117]),
        ),
        min_size=1,
    )
)
def test_events_are_ordered_by_time_sender_recipient_and_sequence_number(events):
    def get_sort_key(index):
        time, kind, trader = events[index]
        return (time, 0, trader, index) if kind == messages.QUOTE else (time, trader, 0, index)

    wakeup_times = {trader: time for time, _, trader in events}
    delivered, woken = np.empty(len(events), np.int64), np.empty(len(wakeup_times), np.int64)
    drain_queues(BLOCKS, np.array(events), delivered, woken)
    assert delivered.tolist() == sorted(range(len(events)), key=get_sort_key)
    assert woken.tolist() == sorted(wakeup_times, key=lambda trader: (wakeup_times[trader], trader))
