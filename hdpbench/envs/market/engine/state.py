"""The state of one market. Money is in cents, and durations are in nanoseconds."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from hdpbench.envs.market.engine.book import Book
from hdpbench.envs.market.engine.clock import Time
from hdpbench.envs.market.engine.event_log import EventLog
from hdpbench.envs.market.engine.fundamental import Fundamental
from hdpbench.envs.market.engine.messages import MessageQueue
from hdpbench.envs.market.engine.streams import RandomStream
from hdpbench.envs.market.engine.volume import Volume
from hdpbench.envs.market.engine.wakeups import Wakeups
from hdpbench.jit.records import Int32, Record, Table, make_record_getter

# The participants' roles, in the order of their ids.
EXCHANGE, NOISE, VALUE, MARKET_MAKER, MOMENTUM, AGENT = range(6)
EXCHANGE_ID = 0

MOMENTUM_HISTORY = 64
SNAPSHOT_DEPTHS = (3, 5, 10)


class MarketConfig(Record):
    close: int
    first_wakeup: int
    """The learning agent's, since midnight."""
    step_duration: int
    snapshots_have_depth: bool
    is_standalone: bool
    """Whether the draws are those of ABIDES alone, and not of ABIDES-Gym."""
    first_value_id: int
    first_maker_id: int
    first_momentum_id: int
    agent_id: int
    value_interval: float
    """The mean time between a value trader's wake-ups."""
    maker_interval: float
    mm_pov: float
    mm_num_ticks: int
    mm_min_order_size: int
    mm_price_skew: float
    mm_level_spacing: float
    mm_spread_alpha: float


class Trader(Record):
    """The state that is common to all roles."""

    id: Int32
    role: Int32
    latency: Int32
    market_closed: bool
    busy_until: Time
    oldest_order: Int32
    """The head of the list of orders that its next cancellation removes."""
    newest_order: Int32
    stream: RandomStream


class LastMessage(Record):
    """The exchange's latest message to a trader whose timing depends on every notification."""

    request_number: int
    """The sequence number of the request that caused it."""
    row: int


class ValueTraderState(Record):
    estimate: float
    estimate_time: Time
    awaiting_quote: bool
    stopped: bool


class MarketMakerState(Record):
    mid: int
    """`NO_PRICE` until it has seen a two-sided quote."""
    spread: float
    bought: int
    sold: int
    has_any_volume: bool
    has_quote: bool
    has_volume: bool


class MomentumTraderState(Record):
    quote_count: int
    quote_sum: int
    """The sum of bid + ask over all quotes received."""
    quote_sums: Annotated[NDArray[np.int64], (np.int64, MOMENTUM_HISTORY)]
    """A ring buffer of `quote_sum` after each quote."""


class Snapshot(Record):
    """The L2 market data that the learning agent receives."""

    time: int
    bid: int
    ask: int
    last_trade: int
    depth: Annotated[NDArray[np.int64], (np.int64, (2, len(SNAPSHOT_DEPTHS)))]
    """For each side, the quantity at its best 3, 5 and 10 price levels."""


class OpenOrder(Record):
    id: int
    price: int
    quantity: int
    """Unfilled, and negative for a sale. At 0 the row is free."""


class Account(Record):
    """The learning agent's state."""

    clock: int
    """The time of its latest event, since midnight."""
    steps: int
    """The number of actions taken."""
    starting_inventory: int
    starting_cash: int
    holdings: int
    """Shares bought minus shares sold."""
    cash_flow: int
    fills: int
    open_orders: int
    last_order_id: int
    orders: Table[OpenOrder]
    """Its open limit orders, as of the messages that it has received. Compiled tasks track none."""
    snapshots_received: int
    snapshot: Snapshot
    arrival_mid: float
    """The mid price at its first wake-up."""
    previous_mid: float
    """The mid price at its latest action."""
    order_sign: int
    """Of this step's order: 1 for a buy, −1 for a sale, 0 if there is none."""
    order_price: int
    step_holdings: int
    """The change in `holdings` from this step's fills."""
    step_cash_flow: int
    step_volume: int
    """The unsigned quantity of this step's fills."""
    step_notional: int


class Checksums(Record):
    """Totals over the whole market, which detect a deviation from ABIDES of a single nanosecond."""

    n_orders: int
    order_time_sum: int
    n_cancelled: int
    cancel_time_sum: int
    n_trades: int
    traded_qty: int
    traded_value: int


class Exchange(Record):
    request_count: int
    last_trade: int
    book_update_time: int
    """The time of the latest cancellation."""
    published_update_time: int
    """`book_update_time` at the latest snapshot."""
    imbalance_side: int
    """The side with over ten times the other's quantity, or `BALANCED`."""
    snapshots_sent: int
    snapshots: Table[Snapshot]
    """The latest two, since no more can be in flight."""
    last_messages: Table[LastMessage]
    """Indexed by trader id minus `first_maker_id`."""
    checksums: Checksums


class Market(Record):
    config: MarketConfig
    running: bool
    """False while the simulation waits for the learning agent's action."""
    ended: bool
    now: Time
    """The time of the latest event."""
    queue: MessageQueue
    wakeups: Wakeups
    book: Book
    volume: Volume
    exchange: Exchange
    log: EventLog
    fundamental: Fundamental
    traders: Table[Trader]
    value_traders: Table[ValueTraderState]
    market_makers: Table[MarketMakerState]
    momentum_traders: Table[MomentumTraderState]
    account: Account
    master_stream: RandomStream
    latency_stream: RandomStream


get_market = make_record_getter(Market)
