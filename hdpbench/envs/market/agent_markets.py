"""A batch of markets as the learning agent has them in NumPy: what it sees, and the orders that it sends."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.envs.market.batch import MarketBatch
from hdpbench.envs.market.engine import book
from hdpbench.envs.market.engine.book import BUY, MAX_PRICE, MAX_QUANTITY, SELL
from hdpbench.envs.market.engine.state import Market, get_market
from hdpbench.envs.market.traders import learning_agent
from hdpbench.jit.records import Record, UInt8Array, get_dtype
from hdpbench.jit.routines import entry_kernel

BOOK_LEVELS = 10
MAX_OPEN_ORDERS = 32
MAX_REQUESTS_PER_STEP = 1000
NO_ORDER_ID = 0

_Levels = Annotated[Int64Array, (np.int64, BOOK_LEVELS)]
_Orders = Annotated[Int64Array, (np.int64, MAX_OPEN_ORDERS)]


class _StateRow(Record):
    """docs/market-tasks.md describes the fields."""

    step: int
    time: int
    time_left: float
    mid: float
    last_trade: int
    inventory: int
    cash: int
    value: float
    bid_prices: _Levels
    bid_sizes: _Levels
    ask_prices: _Levels
    ask_sizes: _Levels
    order_ids: _Orders
    order_prices: _Orders
    order_quantities: _Orders
    has_ended: bool


class MarketState:
    """An attribute for each field of `_StateRow`, with a row per slot. The arrays are updated in place."""

    def __init__(self, size: int) -> None:
        self.rows = np.zeros(size, get_dtype(_StateRow))
        self._create_views()

    def _create_views(self) -> None:
        for name in self.rows.dtype.names or ():
            setattr(self, name, view := self.rows[name])
            view.flags.writeable = False

    def __getattr__(self, name: str) -> NDArray[Any]:
        raise AttributeError(
            f"a market has no {name!r}; its fields are {', '.join(_StateRow.__annotations__)}"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._create_views()  # a copy's views must be of its own rows


class AgentMarkets(MarketState):
    """Each argument is one number, or one per slot. Orders go between `begin_step` and `end_step`."""

    def __init__(self, batch: MarketBatch) -> None:
        super().__init__(size := len(batch.blocks))
        self.batch, self.previous = batch, MarketState(size)
        self._slots: BoolArray | None = None
        self._request_count = 0

    def reset(self, slots: BoolArray, seeds: Int64Array, inventories: Int64Array) -> None:
        self.batch.reset(slots, seeds, inventories)
        for _ in range(2):  # so that `previous` equals the first state
            _read_states(self.batch.blocks, slots, self.rows, self.previous.rows)

    def begin_step(self, slots: BoolArray) -> None:
        self.batch.begin_step(slots)
        self._slots, self._request_count = slots, 0

    def end_step(self, slots: BoolArray) -> None:
        self._slots = None
        self.batch.run(slots)
        _read_states(self.batch.blocks, slots, self.rows, self.previous.rows)

    def place_limit_order(self, quantity: ArrayLike, price: ArrayLike) -> Int64Array:
        """Buy `quantity` shares, or sell if it is negative. Returns each order's id, or 0 where none is sent.

        A price between two cents is rounded so that its limit holds: down to buy, and up to sell.
        """
        quantities, ids = (
            self._to_integers("quantity", quantity, MAX_QUANTITY),
            np.zeros(len(self.rows), np.int64),
        )
        prices = np.where(quantities, self._broadcast("price", price), 0)
        if not (is_valid := (prices >= 0) & (prices <= MAX_PRICE)).all():
            raise UserError(f"price = {prices[~is_valid][0]}: expected cents from 0 to {MAX_PRICE:,}")
        cents = np.where(quantities > 0, np.floor(prices), np.ceil(prices)).astype(np.int64)
        if not _send_limit_orders(self.batch.blocks, quantities, cents, ids):
            raise UserError(f"the agent already has {MAX_OPEN_ORDERS} open orders, the limit; cancel some")
        return ids

    def place_market_order(self, quantity: ArrayLike) -> None:
        """Buy `quantity` shares, or sell if it is negative. What the book cannot fill is dropped."""
        send_market_orders(self.batch.blocks, self._to_integers("quantity", quantity, MAX_QUANTITY))

    def cancel_order(self, order_id: ArrayLike) -> None:
        """An id that is 0, or of an order that is no longer open, is ignored."""
        _cancel_orders(self.batch.blocks, self._to_integers("order_id", order_id, 2**31))

    def cancel_all(self, where: ArrayLike = True) -> None:
        """Cancel every open order, in the slots of the mask `where`."""
        _cancel_all(self.batch.blocks, self._to_integers("where", where, 1))

    def _broadcast(self, name: str, values: ArrayLike) -> Float64Array:
        array = np.empty(len(self.rows))
        try:
            array[:] = values
        except TypeError, ValueError:
            raise UserError(f"{name} must be one number, or an array of shape {array.shape}") from None
        return array

    def _to_integers(self, name: str, values: ArrayLike, limit: int) -> Int64Array:
        """A request's argument, which is 0 in the slots that are not being stepped."""
        if self._slots is None:
            raise UserError("orders can be sent or cancelled only in send_orders")
        self._request_count += 1
        if self._request_count > MAX_REQUESTS_PER_STEP:
            raise UserError(f"a step sent over {MAX_REQUESTS_PER_STEP:,} orders and cancellations, the limit")
        array = np.where(self._slots, self._broadcast(name, values), 0)
        if not (is_valid := (abs(array) <= limit) & (array == np.rint(array))).all():
            raise UserError(f"{name} = {array[~is_valid][0]}: expected a whole number within ±{limit:,}")
        return array.astype(np.int64)


@entry_kernel
def _read_states(blocks: UInt8Array, slots: BoolArray, rows: NDArray[Any], previous: NDArray[Any]) -> None:
    for slot in range(len(slots)):
        if not slots[slot]:
            continue
        previous[slot] = rows[slot]
        market: Market = get_market(blocks, slot)
        row, account, config = rows[slot], market.account, market.config
        row.step, row.time, row.has_ended = account.steps, account.clock, market.ended
        row.time_left = max(config.close - account.clock, 0) / (config.close - config.first_wakeup)
        row.last_trade = market.exchange.last_trade
        bid, ask = book.get_best_prices(market.book)
        row.mid = learning_agent.compute_mid(bid, ask, row.last_trade)
        row.inventory, row.cash = learning_agent.get_inventory(account), learning_agent.get_cash(account)
        row.value = row.cash + row.inventory * row.mid
        book.read_levels(market.book, BUY, int(row.mid), row.bid_prices, row.bid_sizes)
        book.read_levels(market.book, SELL, int(row.mid), row.ask_prices, row.ask_sizes)
        for index in range(min(account.orders.length, MAX_OPEN_ORDERS)):
            order = account.orders[index]
            is_open = order.quantity != 0
            row.order_ids[index], row.order_prices[index] = is_open * order.id, is_open * order.price
            row.order_quantities[index] = order.quantity


@entry_kernel
def _send_limit_orders(
    blocks: UInt8Array, quantities: Int64Array, prices: Int64Array, ids: Int64Array
) -> bool:
    """Returns False if some market's table of open orders is full."""
    for slot in range(len(quantities)):
        if quantities[slot]:
            ids[slot] = learning_agent.place_tracked_order(
                get_market(blocks, slot), quantities[slot], prices[slot]
            )
            if ids[slot] == NO_ORDER_ID:
                return False
    return True


@entry_kernel
def send_market_orders(blocks: UInt8Array, quantities: Int64Array) -> None:
    for slot in range(len(quantities)):
        if quantities[slot]:
            side = BUY if quantities[slot] > 0 else SELL
            learning_agent.place_market_order(get_market(blocks, slot), side, abs(quantities[slot]))


@entry_kernel
def _cancel_orders(blocks: UInt8Array, ids: Int64Array) -> None:
    for slot in range(len(ids)):
        learning_agent.cancel_order(get_market(blocks, slot), ids[slot])


@entry_kernel
def _cancel_all(blocks: UInt8Array, mask: Int64Array) -> None:
    for slot in range(len(mask)):
        if mask[slot]:
            learning_agent.cancel_all(get_market(blocks, slot))
