"""The learning agent as a trader: its account, its orders, and the features of its book snapshot."""

from hdpbench.envs.market.engine import clock, messages
from hdpbench.envs.market.engine.book import BUY, NO_PRICE, SELL, get_sign
from hdpbench.envs.market.engine.clock import AFTER_HOURS, COMPUTATION_DELAY, OPEN, Time
from hdpbench.envs.market.engine.fundamental import MEAN_VALUE
from hdpbench.envs.market.engine.messages import Message
from hdpbench.envs.market.engine.state import SNAPSHOT_DEPTHS, Account, Market, Snapshot
from hdpbench.envs.market.traders.base import send_request
from hdpbench.jit.routines import inline_routine, routine

BEST_3, BEST_5, BEST_10 = range(len(SNAPSHOT_DEPTHS))
FIRST_ORDER_ID = 10**9 + 1
"""Above every id that the exchange gives to another trader's order."""
_NO_ROW = -1


@inline_routine
def reset(market: Market) -> Time:
    account = market.account
    account.holdings = account.cash_flow = account.fills = account.open_orders = 0
    account.last_order_id = FIRST_ORDER_ID - 1
    for row in range(account.orders.length):
        account.orders[row].quantity = 0
    account.snapshot.time = OPEN
    account.snapshot.bid = account.snapshot.ask = NO_PRICE
    account.snapshot.last_trade = MEAN_VALUE
    account.steps = account.snapshots_received = 0
    _clear_step(account)
    return clock.make_exact(market.config.first_wakeup)


@inline_routine
def handle_wakeup(market: Market, now: Time) -> Time:
    market.running = False
    market.account.clock = clock.to_ns(now)
    return clock.add_duration(now, market.config.step_duration)


@inline_routine
def receive_message(market: Market, message: Message) -> None:
    account = market.account
    if message.kind == messages.MARKET_CLOSED:  # a long sequence of rejections can end after the simulation
        time_left = market.config.close + AFTER_HOURS - clock.to_ns(message.time)
        message.notifications = max(0, min(message.notifications, time_left // COMPUTATION_DELAY + 1))
    market.now = clock.add_computation_delay(message.time, message.notifications)
    account.clock = clock.to_ns(market.now)
    if message.kind == messages.SNAPSHOT:
        account.snapshot = market.exchange.snapshots[account.snapshots_received & 1]
        account.snapshots_received += 1
    elif message.kind == messages.FILL:
        _apply_fill(account, message)
    elif message.kind == messages.CANCELLED:
        account.open_orders -= 1
        row = _find_open_order(account, message.order_id)
        if row != _NO_ROW:
            account.orders[row].quantity = 0


@routine
def _find_open_order(account: Account, order_id: int) -> int:
    for row in range(account.orders.length):
        if account.orders[row].quantity != 0 and account.orders[row].id == order_id:
            return row
    return _NO_ROW


@inline_routine
def _apply_fill(account: Account, fill: Message) -> None:
    shares = get_sign(fill.side) * fill.quantity
    account.holdings += shares
    account.cash_flow -= shares * fill.price
    account.fills += 1
    account.open_orders -= fill.is_final
    account.step_holdings += shares
    account.step_cash_flow -= shares * fill.price
    account.step_volume += fill.quantity
    account.step_notional += fill.quantity * fill.price
    row = _find_open_order(account, fill.order_id)
    if row != _NO_ROW:
        account.orders[row].quantity -= shares


@inline_routine
def begin_step(market: Market) -> None:
    """Call this before sending a step's orders."""
    account = market.account
    account.previous_mid = get_mid(account.snapshot)
    account.arrival_mid = get_arrival_mid(account)
    account.steps += 1
    _clear_step(account)
    market.running = True


@inline_routine
def _clear_step(account: Account) -> None:
    account.order_sign = 0
    account.order_price = NO_PRICE
    account.step_holdings = account.step_cash_flow = account.step_volume = account.step_notional = 0


@routine
def cancel_all(market: Market) -> None:
    if market.account.open_orders > 0:
        agent = market.traders[market.config.agent_id]
        send_request(market, agent, market.now, messages.CANCEL_ALL).quantity = market.account.open_orders


@routine
def cancel_order(market: Market, order_id: int) -> None:
    if _find_open_order(market.account, order_id) != _NO_ROW:
        agent = market.traders[market.config.agent_id]
        send_request(market, agent, market.now, messages.CANCEL_ORDER).order_id = order_id


@inline_routine
def _send_order(market: Market, kind: int, side: int, quantity: int) -> Message:
    order = send_request(market, market.traders[market.config.agent_id], market.now, kind)
    market.account.last_order_id += 1
    order.side, order.quantity, order.order_id = side, quantity, market.account.last_order_id
    market.account.order_sign = get_sign(side)
    return order


@routine
def place_limit_order(market: Market, side: int, price: int, quantity: int) -> None:
    _send_order(market, messages.LIMIT_ORDER, side, quantity).price = market.account.order_price = price
    market.account.open_orders += 1


@routine
def place_tracked_order(market: Market, signed_quantity: int, price: int) -> int:
    """Place a limit order and return its id, or return 0 if `account.orders` is full."""
    for row in range(market.account.orders.length):
        order = market.account.orders[row]
        if order.quantity == 0:
            place_limit_order(market, BUY if signed_quantity > 0 else SELL, price, abs(signed_quantity))
            order.id, order.price, order.quantity = market.account.last_order_id, price, signed_quantity
            return order.id
    return 0


@routine
def place_market_order(market: Market, side: int, quantity: int) -> None:
    _send_order(market, messages.MARKET_ORDER, side, quantity)


@inline_routine
def compute_mid(bid: int, ask: int, last_trade: int) -> float:
    """The mean of the best bid and ask, or the only one present, or else the last trade price."""
    if bid == NO_PRICE and ask == NO_PRICE:
        return float(last_trade)
    if bid == NO_PRICE or ask == NO_PRICE:
        return float(max(bid, ask))
    return (bid + ask) / 2


@inline_routine
def get_mid(snapshot: Snapshot) -> float:
    return compute_mid(snapshot.bid, snapshot.ask, snapshot.last_trade)


@inline_routine
def get_arrival_mid(account: Account) -> float:
    return get_mid(account.snapshot) if account.steps == 0 else account.arrival_mid


@inline_routine
def get_mid_change(account: Account) -> float:
    """The change of the mid price in this step."""
    return 0.0 if account.steps == 0 else get_mid(account.snapshot) - account.previous_mid


@inline_routine
def get_inventory(account: Account) -> int:
    return account.starting_inventory + account.holdings


@inline_routine
def get_cash(account: Account) -> int:
    return account.starting_cash + account.cash_flow


@inline_routine
def get_spread(snapshot: Snapshot) -> int:
    return 0 if snapshot.bid == NO_PRICE or snapshot.ask == NO_PRICE else snapshot.ask - snapshot.bid


@inline_routine
def get_imbalance(snapshot: Snapshot, depth_index: int) -> float:
    """The bids' fraction of the quantity at the `BEST_3`, `BEST_5` or `BEST_10` levels of both sides."""
    if snapshot.bid == NO_PRICE and snapshot.ask == NO_PRICE:
        return 0.5
    bids, asks = snapshot.depth[BUY, depth_index], snapshot.depth[SELL, depth_index]
    return bids / (bids + asks)
