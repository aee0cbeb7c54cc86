"""The exchange's record of every order, trade and cancellation. It is written only if it is enabled."""

from hdpbench.jit.records import Int32, Record, Table
from hdpbench.jit.routines import inline_routine, routine

# The kinds of event. The first three change the book, and are LOBSTER's message types.
ENTERED = 1  # the part of a limit order that rests in the book
CANCELLED = 3
EXECUTED = 4  # of a resting order, against the latest order received
LIMIT_RECEIVED = 8
MARKET_RECEIVED = 9

DRAIN_COUNT = 4096
"""The event loop returns to Python once a log holds more events."""


class Event(Record):
    time: int
    kind: Int32
    order_id: Int32
    trader: Int32
    side: Int32
    price: Int32
    quantity: Int32


class EventLog(Record):
    is_enabled: bool
    count: int
    events: Table[Event]


@inline_routine
def record_event(
    log: EventLog, time: int, kind: int, order_id: int, trader: int, side: int, price: int, quantity: int
) -> None:
    if log.is_enabled:
        _append_event(log, time, kind, order_id, trader, side, price, quantity)


@routine
def _append_event(
    log: EventLog, time: int, kind: int, order_id: int, trader: int, side: int, price: int, quantity: int
) -> None:
    if log.count == log.events.length:
        raise OverflowError("a single event filled the event log to its capacity")
    event = log.events[log.count]
    event.time, event.kind, event.order_id, event.trader = time, kind, order_id, trader
    event.side, event.price, event.quantity = side, price, quantity
    log.count += 1
