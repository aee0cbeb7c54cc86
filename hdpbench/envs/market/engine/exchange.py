"""The exchange agent, which handles the traders' requests.

ABIDES confirms every order and trade to its owner. Here only the market makers and the learning agent get
confirmations, since the others ignore them and are idle when they arrive.
"""

from hdpbench.core.errors import UserError
from hdpbench.envs.market.engine import book, event_log, feeds, messages, pool, volume, wakeups
from hdpbench.envs.market.engine.book import BUY, MAX_PRICE, MAX_QUANTITY, NO_ORDER, SELL, Order
from hdpbench.envs.market.engine.clock import Time, add_computation_delay, add_duration, make_exact, to_ns
from hdpbench.envs.market.engine.fundamental import MEAN_VALUE
from hdpbench.envs.market.engine.messages import Message
from hdpbench.envs.market.engine.state import (
    AGENT,
    EXCHANGE_ID,
    MARKET_MAKER,
    MOMENTUM,
    NOISE,
    Market,
    Trader,
)
from hdpbench.jit.routines import inline_routine, routine


@inline_routine
def reset(market: Market) -> None:
    book.clear(market.book)
    volume.clear(market.volume)
    feeds.reset(market)
    market.exchange.request_count = market.log.count = 0
    market.exchange.last_trade = MEAN_VALUE
    checksums = market.exchange.checksums
    checksums.n_orders = checksums.order_time_sum = checksums.n_cancelled = checksums.cancel_time_sum = 0
    checksums.n_trades = checksums.traded_qty = checksums.traded_value = 0
    market.traders[EXCHANGE_ID].busy_until = 0
    wakeups.set_wakeup(market.wakeups, EXCHANGE_ID, make_exact(market.config.close))


@inline_routine
def handle_wakeup(market: Market) -> Time:
    """Send the closing price. No trader reads it, but it advances the learning agent's clock."""
    _send_reply(market, market.traders[market.config.agent_id], messages.NOTIFICATION, 0)
    return wakeups.NO_WAKEUP


@inline_routine
def handle_request(market: Market, trader: Trader, request: Message) -> None:
    market.exchange.request_count += 1
    kind, after_close = request.kind, to_ns(market.now) > market.config.close
    if kind in (messages.QUERY_SPREAD, messages.CANCEL_AND_QUERY):
        cancels = kind == messages.CANCEL_AND_QUERY and not after_close
        cancelled = _cancel_all(market, trader) if cancels else 0
        quote = _send_reply(market, trader, messages.QUOTE, cancelled)
        quote.bid, quote.ask = book.get_best_prices(market.book)
        quote.after_close = after_close
    elif kind == messages.QUERY_VOLUME:
        reply = feeds.send_message(market, trader, messages.VOLUME)
        reply.bought, reply.sold = volume.get_transacted_volume(market.volume, market.now)
        reply.after_close = after_close
    elif after_close:
        # ABIDES rejects each cancellation with a separate message.
        reply = _send_reply(market, trader, messages.MARKET_CLOSED, 0)
        reply.notifications = request.quantity - 1 if kind == messages.CANCEL_ALL else 0
    elif kind == messages.LIMIT_ORDER:
        _handle_limit_order(market, trader, request.side, request.price, request.quantity, request.order_id)
    elif kind == messages.LADDER:
        _handle_ladder(market, trader, request)
    elif kind == messages.CANCEL_ALL:
        _cancel_all(market, trader)
    elif kind == messages.CANCEL_ORDER:
        _cancel_by_id(market, trader, request.order_id)
    else:
        _handle_market_order(market, trader, request.side, request.quantity, request.order_id)


@inline_routine
def _send_reply(market: Market, trader: Trader, kind: int, confirmations: int) -> Message:
    """Send a reply, delayed by the trader's computation delay for the confirmations that precede it."""
    arrival = add_computation_delay(add_duration(market.now, trader.latency), confirmations)
    return market.queue.messages[messages.post_message(market.queue, arrival, kind, trader.id)]


@inline_routine
def _get_role(market: Market, trader_id: int) -> int:
    """Computed from `trader_id`, since a resting order's `Trader` record is seldom in the CPU cache."""
    config = market.config
    role = NOISE + (trader_id >= config.first_value_id) + (trader_id >= config.first_maker_id)
    return role + (trader_id >= config.first_momentum_id) + (trader_id >= config.agent_id)


@inline_routine
def _never_cancels(role: int) -> bool:
    return role in (NOISE, MOMENTUM)


@inline_routine
def _count_order(market: Market) -> None:
    market.exchange.checksums.n_orders += 1
    market.exchange.checksums.order_time_sum += to_ns(market.now)


@inline_routine
def _record(market: Market, kind: int, order_id: int, trader: int, side: int, price: int, size: int) -> None:
    event_log.record_event(market.log, to_ns(market.now), kind, order_id, trader, side, price, size)


@inline_routine
def _record_resting(market: Market, kind: int, order: Order, quantity: int) -> None:
    if market.log.is_enabled:
        level = market.book.levels[order.level]
        _record(market, kind, order.id, order.owner, level.side, level.price, quantity)


@routine
def _handle_limit_order(
    market: Market, trader: Trader, side: int, price: int, quantity: int, agent_order_id: int
) -> None:
    if price > MAX_PRICE or quantity > MAX_QUANTITY:
        raise UserError("the market diverged: an order's price or quantity exceeds 1e9; lower mm_pov")
    _count_order(market)
    order_id = agent_order_id if trader.role == AGENT else market.exchange.checksums.n_orders
    if price >= 0:
        _record(market, event_log.LIMIT_RECEIVED, order_id, trader.id, side, price, quantity)
        traded, notional = _match_order(market, trader, order_id, side, price, quantity, True)
        if traded > 0:
            market.exchange.last_trade = round(notional / traded)
        if traded < quantity:
            _enter_order(market, trader, order_id, side, price, quantity - traded)
    feeds.publish_book_data(market)


@routine
def _handle_market_order(market: Market, trader: Trader, side: int, quantity: int, order_id: int) -> None:
    """The unfilled quantity is discarded and, as in ABIDES, the last trade price is not updated."""
    _count_order(market)
    _record(market, event_log.MARKET_RECEIVED, order_id, trader.id, side, 0, quantity)
    _match_order(market, trader, order_id, side, MAX_PRICE if side == BUY else 0, quantity, False)
    feeds.publish_book_data(market)


@inline_routine
def _handle_ladder(market: Market, trader: Trader, ladder: Message) -> None:
    for tick in range(market.config.mm_num_ticks - 1, -1, -1):
        _handle_limit_order(market, trader, BUY, ladder.bid - tick * ladder.spacing, ladder.quantity, 0)
    for tick in range(market.config.mm_num_ticks):
        _handle_limit_order(market, trader, SELL, ladder.ask + tick * ladder.spacing, ladder.quantity, 0)


@inline_routine
def _match_order(
    market: Market, taker: Trader, order_id: int, side: int, limit: int, order_quantity: int, is_limit: bool
) -> tuple[int, int]:
    """Match an incoming order against the book, and return the traded quantity and its notional value."""
    traded = notional = 0
    while traded < order_quantity:
        level = book.get_best_level(market.book, 1 - side)
        if not book.is_marketable(level, side, limit):
            break
        row, price = level.oldest, level.price
        resting = market.book.orders[row]
        quantity = min(order_quantity - traded, resting.quantity)
        _record_resting(market, event_log.EXECUTED, resting, quantity)
        book.reduce_order(market.book, resting, quantity)
        traded += quantity
        notional += quantity * price
        market.exchange.checksums.n_trades += 1
        _confirm_fill(market, resting.owner, resting.id, 1 - side, price, quantity, resting.quantity == 0)
        _confirm_fill(
            market, taker.id, order_id, side, price, quantity, is_limit and traded == order_quantity
        )
        if resting.quantity == 0 and _never_cancels(_get_role(market, resting.owner)):
            pool.release_row(market.book.order_pool, row)
    if traded > 0:
        volume.record_trade(market.volume, market.now, side, traded)
        market.exchange.checksums.traded_qty += traded
        market.exchange.checksums.traded_value += notional
    return traded, notional


@inline_routine
def _confirm_fill(
    market: Market, owner: int, order_id: int, side: int, price: int, quantity: int, is_final: bool
) -> None:
    role = _get_role(market, owner)
    if role == MARKET_MAKER:
        feeds.send_notification(market, market.traders[owner])
    elif role == AGENT:
        fill = feeds.send_message(market, market.traders[owner], messages.FILL)
        fill.side, fill.price, fill.quantity, fill.is_final = side, price, quantity, is_final
        fill.order_id = order_id


@inline_routine
def _enter_order(market: Market, trader: Trader, order_id: int, side: int, price: int, quantity: int) -> None:
    _record(market, event_log.ENTERED, order_id, trader.id, side, price, quantity)
    row = book.add_order(market.book, order_id, trader.id, side, price, quantity)
    if _never_cancels(trader.role):
        return
    _append_open_order(market, trader, row)
    if trader.role in (MARKET_MAKER, AGENT):
        feeds.send_notification(market, trader)  # ABIDES's OrderAcceptedMsg


@inline_routine
def _append_open_order(market: Market, trader: Trader, row: int) -> None:
    market.book.orders[trader.newest_order].next_open = row
    trader.oldest_order = row if trader.newest_order == NO_ORDER else trader.oldest_order
    trader.newest_order = row


@routine
def _cancel_all(market: Market, trader: Trader) -> int:
    """Cancel the trader's orders, oldest first, and return how many were still resting."""
    cancelled, row = 0, trader.oldest_order
    trader.oldest_order = trader.newest_order = NO_ORDER
    while row != NO_ORDER:
        order = market.book.orders[row]
        if order.quantity > 0:
            _cancel_order(market, trader, order)
            cancelled += 1
        pool.release_row(market.book.order_pool, row)
        row = order.next_open
    return cancelled


@routine
def _cancel_by_id(market: Market, trader: Trader, order_id: int) -> None:
    """The trader's list is rebuilt from the orders that still rest."""
    row = trader.oldest_order
    trader.oldest_order = trader.newest_order = NO_ORDER
    while row != NO_ORDER:
        order = market.book.orders[row]
        next_row, order.next_open = order.next_open, NO_ORDER
        if order.quantity > 0 and order.id == order_id:
            _cancel_order(market, trader, order)
        if order.quantity > 0:
            _append_open_order(market, trader, row)
        else:
            pool.release_row(market.book.order_pool, row)
        row = next_row


@inline_routine
def _cancel_order(market: Market, trader: Trader, order: Order) -> None:
    _record_resting(market, event_log.CANCELLED, order, order.quantity)
    book.reduce_order(market.book, order, order.quantity)
    if trader.role == MARKET_MAKER:
        feeds.send_notification(market, trader)
    elif trader.role == AGENT:
        feeds.send_message(market, trader, messages.CANCELLED).order_id = order.id
    market.exchange.book_update_time = to_ns(market.now)
    feeds.publish_book_data(market)
    market.exchange.checksums.n_cancelled += 1
    market.exchange.checksums.cancel_time_sum += to_ns(market.now)
