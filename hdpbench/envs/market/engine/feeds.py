"""The exchange's outgoing messages: notifications, L2 snapshots and book imbalance events."""

from hdpbench.envs.market.engine import book, messages
from hdpbench.envs.market.engine.book import BUY, SELL
from hdpbench.envs.market.engine.clock import OPEN, SECOND, add_duration, to_ns
from hdpbench.envs.market.engine.messages import IMBALANCE_START, NOTIFICATION, SNAPSHOT, Message
from hdpbench.envs.market.engine.state import SNAPSHOT_DEPTHS, Market, Trader
from hdpbench.jit.routines import inline_routine, routine

SNAPSHOT_INTERVAL = SECOND // 10
IMBALANCE_RATIO = 10
BALANCED = -1
NO_REQUEST = -1


@inline_routine
def reset(market: Market) -> None:
    exchange = market.exchange
    exchange.book_update_time = OPEN
    exchange.published_update_time = exchange.snapshots_sent = 0
    exchange.imbalance_side = BALANCED
    for row in range(exchange.last_messages.length):
        exchange.last_messages[row].request_number = NO_REQUEST


@routine
def send_message(market: Market, trader: Trader, kind: int) -> Message:
    """Send a message to a market maker or the learning agent, and return it for the caller to fill in."""
    last_message = market.exchange.last_messages[trader.id - market.config.first_maker_id]
    last_message.request_number = market.exchange.request_count
    arrival = add_duration(market.now, trader.latency)
    last_message.row = messages.post_message(market.queue, arrival, kind, trader.id)
    return market.queue.messages[last_message.row]


@inline_routine
def send_notification(market: Market, trader: Trader) -> None:
    """Send a message that only costs a computation delay. It is merged into any sent at the same time."""
    last_message = market.exchange.last_messages[trader.id - market.config.first_maker_id]
    if last_message.request_number == market.exchange.request_count:
        market.queue.messages[last_message.row].notifications += 1
    else:
        send_message(market, trader, NOTIFICATION)


@inline_routine
def publish_book_data(market: Market) -> None:
    """Update both subscriptions, as the exchange does after every order and every cancellation."""
    exchange = market.exchange
    # Only cancellations set `book_update_time`, so the learning agent's snapshot is often seconds old.
    if exchange.book_update_time - exchange.published_update_time >= SNAPSHOT_INTERVAL:
        _send_snapshot(market)
    bids, asks = market.book.levels[BUY].quantity, market.book.levels[SELL].quantity
    side = BUY if bids > IMBALANCE_RATIO * asks else SELL if asks > IMBALANCE_RATIO * bids else BALANCED
    if side != exchange.imbalance_side:
        _send_imbalance_events(market, side)


@routine
def _send_snapshot(market: Market) -> None:
    exchange = market.exchange
    snapshot = exchange.snapshots[exchange.snapshots_sent & 1]
    snapshot.time = to_ns(market.now)
    snapshot.bid, snapshot.ask = book.get_best_prices(market.book)
    snapshot.last_trade = exchange.last_trade
    if market.config.snapshots_have_depth:
        for side in range(SELL + 1):
            for index in range(len(SNAPSHOT_DEPTHS)):
                snapshot.depth[side, index] = book.get_depth(market.book, side, SNAPSHOT_DEPTHS[index])
    exchange.snapshots_sent += 1
    exchange.published_update_time = exchange.book_update_time
    message = send_message(market, market.traders[market.config.agent_id], SNAPSHOT)
    message.notifications = 1  # ABIDES follows it with a transacted volume message


@routine
def _send_imbalance_events(market: Market, imbalance_side: int) -> None:
    for maker_id in range(market.config.first_maker_id, market.config.first_momentum_id):
        if market.exchange.imbalance_side != BALANCED:
            send_notification(market, market.traders[maker_id])  # the previous imbalance has ended
        if imbalance_side != BALANCED:
            send_message(market, market.traders[maker_id], IMBALANCE_START)
    market.exchange.imbalance_side = imbalance_side
