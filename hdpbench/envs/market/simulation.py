"""The event loop, which runs a market from one wake-up of the learning agent to the next."""

from typing import Any

from numpy.typing import NDArray

from hdpbench.core.problem import BoolArray
from hdpbench.envs.market.engine import event_log, exchange, messages, pool, volume, wakeups
from hdpbench.envs.market.engine.clock import AFTER_HOURS, Time, add_computation_delay, is_before, to_ns
from hdpbench.envs.market.engine.messages import FIRST_REPLY, MARKET_CLOSED, QUOTE, VOLUME, Message
from hdpbench.envs.market.engine.order_sizes import SizeTable
from hdpbench.envs.market.engine.state import (
    AGENT,
    MARKET_MAKER,
    MOMENTUM,
    NOISE,
    VALUE,
    Market,
    Trader,
    get_market,
)
from hdpbench.envs.market.traders import (
    learning_agent,
    market_maker,
    momentum_trader,
    noise_trader,
    value_trader,
)
from hdpbench.jit.records import UInt8Array
from hdpbench.jit.routines import entry_kernel, inline_routine


@entry_kernel
def run_markets(blocks: UInt8Array, slots: BoolArray, size_table: NDArray[Any]) -> bool:
    """Run the markets in `slots` until each waits or ends. False means that a table is too full to go on."""
    for slot in range(len(slots)):
        market = get_market(blocks, slot)
        while slots[slot] and market.running:
            if _needs_growth(market) | (market.log.count > event_log.DRAIN_COUNT):
                return False
            if to_ns(market.now) > market.config.close + AFTER_HOURS:
                market.running, market.ended = False, True
            else:
                _process_next_event(market, size_table[0])
    return True


@entry_kernel
def begin_steps(blocks: UInt8Array, slots: BoolArray) -> None:
    for slot in range(len(slots)):
        if slots[slot]:
            learning_agent.begin_step(get_market(blocks, slot))


@inline_routine
def _needs_growth(market: Market) -> bool:
    """Whether a table is half full. The book has fewer levels than orders."""
    return (
        pool.is_half_full(market.queue.pool)
        | pool.is_half_full(market.book.order_pool)
        | volume.is_half_full(market.volume)
    )


@inline_routine
def _process_next_event(market: Market, sizes: SizeTable) -> None:
    queue = market.queue
    wakeup_time, trader_id = wakeups.peek_earliest(market.wakeups)
    if queue.count == 0 or is_before(wakeup_time, queue.messages[queue.heap[0]].time):
        market.now = wakeup_time
        next_wakeup = _dispatch_wakeup(market, market.traders[trader_id], wakeup_time)
        wakeups.set_wakeup(market.wakeups, trader_id, next_wakeup)
        return

    row = messages.dequeue(queue)
    message = queue.messages[row]
    trader = market.traders[message.trader]
    market.now = message.time
    if message.kind < FIRST_REPLY:
        exchange.handle_request(market, trader, message)
    elif is_before(message.time, trader.busy_until):
        message.time = trader.busy_until
        messages.enqueue(queue, row)
        return
    else:
        _dispatch_message(market, trader, message, sizes)
    pool.release_row(queue.pool, row)


@inline_routine
def _dispatch_wakeup(market: Market, trader: Trader, now: Time) -> Time:
    """Wake a trader, unless it is busy, and return the time of its next wake-up."""
    if is_before(now, trader.busy_until):
        return trader.busy_until
    trader.busy_until = add_computation_delay(now, 1)
    if trader.role == VALUE:
        return value_trader.handle_wakeup(market, trader, now)
    if trader.role == MOMENTUM:
        return momentum_trader.handle_wakeup(market, trader, now)
    if trader.role == NOISE:
        return noise_trader.handle_wakeup(market, trader, now)
    if trader.role == MARKET_MAKER:
        return market_maker.handle_wakeup(market, trader, now)
    if trader.role == AGENT:
        return learning_agent.handle_wakeup(market, now)
    return exchange.handle_wakeup(market)


@inline_routine
def _dispatch_message(market: Market, trader: Trader, message: Message, sizes: SizeTable) -> None:
    kind = message.kind
    trader.busy_until = add_computation_delay(message.time, 1 + message.notifications)
    if kind == MARKET_CLOSED or (message.after_close and kind in (QUOTE, VOLUME)):
        trader.market_closed = True
    if trader.role == AGENT:
        learning_agent.receive_message(market, message)
    elif trader.role == MARKET_MAKER:
        market_maker.receive_message(market, trader, message)
    elif kind != QUOTE:
        return
    elif trader.role == VALUE:
        value_trader.receive_quote(market, trader, message, sizes)
    elif trader.role == MOMENTUM:
        momentum_trader.receive_quote(market, trader, message, sizes)
    else:
        noise_trader.receive_quote(market, trader, message, sizes)
