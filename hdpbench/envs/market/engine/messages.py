"""The messages in flight between the traders and the exchange, in their order of delivery."""

from hdpbench.envs.market.engine import pool
from hdpbench.envs.market.engine.clock import ULP, Time, get_elapsed
from hdpbench.envs.market.engine.pool import Pool
from hdpbench.jit.records import Int32, Record, Table
from hdpbench.jit.routines import inline_routine, routine

# Requests, from a trader to the exchange.
QUERY_SPREAD = 0
CANCEL_AND_QUERY = 1  # a value trader's cancellations and spread query, which are always sent together
LIMIT_ORDER = 2  # side, price, quantity, order_id
MARKET_ORDER = 3  # side, quantity, order_id
LADDER = 4  # bid and ask (the innermost prices), spacing, quantity
CANCEL_ALL = 5  # quantity (the number of orders that the trader believes it has)
QUERY_VOLUME = 6
CANCEL_ORDER = 7  # order_id

# Replies, from the exchange to a trader.
QUOTE = 8  # bid, ask, after_close
VOLUME = 9  # bought, sold, after_close
FILL = 10  # side, price, quantity, is_final, order_id
CANCELLED = 11  # order_id
MARKET_CLOSED = 12
SNAPSHOT = 13
IMBALANCE_START = 14
NOTIFICATION = 15  # any message whose only effect is the recipient's computation delay

FIRST_REPLY = QUOTE
TRADER_BITS = 16
SEQUENCE_BITS = 44


class Message(Record):
    """The comment on each kind above lists the fields that it uses."""

    time: Time
    tie_breaker: int
    """Breaks ties in time: by sender, then recipient, then order of creation."""
    kind: Int32
    trader: Int32
    notifications: Int32
    """The number of notifications merged into this message, which are handled directly after it."""
    side: Int32
    price: int
    quantity: int
    bid: int
    ask: int
    spacing: int
    bought: int
    sold: int
    after_close: bool
    """Whether the request arrived after the close."""
    is_final: bool
    """Whether the order is completely filled."""
    order_id: Int32
    """Set by the learning agent only. The exchange numbers the other traders' orders."""


class MessageQueue(Record):
    count: int
    sequence_number: int
    heap: Table[Int32]
    """Rows of `messages`, as a binary heap."""
    messages: Table[Message]
    pool: Pool


@inline_routine
def clear(queue: MessageQueue) -> None:
    queue.count = queue.sequence_number = 0
    pool.clear(queue.pool, 0)


@inline_routine
def post_message(queue: MessageQueue, time: Time, kind: int, trader: int) -> int:
    """Send a message to or from `trader`, and return its row for the caller to fill in."""
    row = pool.allocate_row(queue.pool)
    message = queue.messages[row]
    message.time = time
    endpoints = (kind < FIRST_REPLY) << TRADER_BITS | trader
    message.tie_breaker = endpoints << SEQUENCE_BITS | queue.sequence_number
    message.kind = kind
    message.trader = trader
    message.notifications = 0
    queue.sequence_number += 1
    enqueue(queue, row)
    return row


@inline_routine
def enqueue(queue: MessageQueue, row: int) -> None:
    if queue.count == 0:  # the common case, since round trips seldom overlap
        queue.heap[0] = row
    else:
        _sift_up(queue, row, queue.count)
    queue.count += 1


@inline_routine
def dequeue(queue: MessageQueue) -> int:
    """The row of the first message, which the caller must release or enqueue again."""
    row = queue.heap[0]
    queue.count -= 1
    if queue.count > 0:
        _sift_down(queue, queue.heap[queue.count])
    return row


@inline_routine
def _has_priority(first: Message, second: Message) -> bool:
    if abs(second.time - first.time) > 4 * ULP:
        return first.time < second.time
    difference = get_elapsed(first.time, second.time)
    return difference > 0 or (difference == 0 and first.tie_breaker < second.tie_breaker)


@routine
def _sift_up(queue: MessageQueue, row: int, hole: int) -> None:
    heap, messages = queue.heap, queue.messages
    while hole > 0:
        parent = (hole - 1) >> 1
        if not _has_priority(messages[row], messages[heap[parent]]):
            break
        heap[hole] = heap[parent]
        hole = parent
    heap[hole] = row


@routine
def _sift_down(queue: MessageQueue, row: int) -> None:
    heap, messages = queue.heap, queue.messages
    hole, child = 0, 1
    while child < queue.count:
        if child + 1 < queue.count:
            child += _has_priority(messages[heap[child + 1]], messages[heap[child]])
        if not _has_priority(messages[heap[child]], messages[row]):
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = row
