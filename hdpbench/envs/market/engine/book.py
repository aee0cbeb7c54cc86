"""The limit order book, with price-time priority.

Each side is a circular doubly linked list of price levels, from best to worst, with a sentinel row. Each
level is a FIFO queue of orders. Prices are in cents.
"""

from hdpbench.core.problem import Int64Array
from hdpbench.envs.market.engine import pool
from hdpbench.envs.market.engine.pool import Pool
from hdpbench.jit.noalloc import noalloc_kernel
from hdpbench.jit.records import Int32, Record, Table
from hdpbench.jit.routines import inline_routine, routine

BUY, SELL = 0, 1
"""The sides, which are also the indices of their sentinels in `Book.levels`."""
NO_ORDER = 0
"""The null link. Row 0 is a dummy, so that writing through a null link needs no branch."""
NO_PRICE = -1
MAX_PRICE = 10**9
MAX_QUANTITY = 10**9


class Order(Record):
    quantity: Int32
    """The unfilled quantity."""
    id: Int32
    owner: Int32
    level: Int32
    previous: Int32
    next: Int32
    next_open: Int32
    """The next in the owner's list of open orders, for owners that cancel."""


class Level(Record):
    quantity: int
    """The quantity resting at this price. In a sentinel, that of the whole side."""
    price: Int32
    priority: Int32
    """Higher is better, on either side."""
    side: Int32
    better: Int32
    worse: Int32
    oldest: Int32
    newest: Int32


class Book(Record):
    orders: Table[Order]
    levels: Table[Level]
    order_pool: Pool
    level_pool: Pool


@inline_routine
def get_sign(side: int) -> int:
    return 1 - 2 * side


@inline_routine
def clear(book: Book) -> None:
    pool.clear(book.order_pool, NO_ORDER + 1)
    pool.clear(book.level_pool, SELL + 1)
    for side in range(SELL + 1):
        head = book.levels[side]
        head.quantity = 0
        head.price = NO_PRICE
        head.priority = -MAX_PRICE - 1
        head.better = head.worse = side


@inline_routine
def get_best_level(book: Book, side: int) -> Level:
    """The side's best level. If the side is empty, its price is `NO_PRICE` and it crosses no limit."""
    return book.levels[book.levels[side].worse]


@inline_routine
def get_best_prices(book: Book) -> tuple[int, int]:
    return get_best_level(book, BUY).price, get_best_level(book, SELL).price


@inline_routine
def is_marketable(level: Level, side: int, limit: int) -> bool:
    """Whether an incoming order on `side` trades with a level of the other side."""
    return level.priority >= -get_sign(side) * limit


@routine
def get_depth(book: Book, side: int, level_count: int) -> int:
    """The quantity resting at the side's best `level_count` price levels."""
    shares, row = 0, book.levels[side].worse
    while level_count > 0 and row != side:
        shares += book.levels[row].quantity
        row = book.levels[row].worse
        level_count -= 1
    return shares


@noalloc_kernel
def read_levels(book: Book, side: int, price: int, prices: Int64Array, sizes: Int64Array) -> None:
    """Write the side's best levels. Absent ones are empty, a cent apart beyond the last level or `price`."""
    row = book.levels[side].worse
    for index in range(len(prices)):
        if row == side:
            price, sizes[index] = price - get_sign(side), 0
        else:
            level = book.levels[row]
            price, sizes[index], row = level.price, level.quantity, level.worse
        prices[index] = price


@inline_routine
def add_order(book: Book, order_id: int, owner: int, side: int, price: int, quantity: int) -> int:
    """Append an order to its price level, and return its row."""
    level_row = _find_or_insert_level(book, side, price)
    level = book.levels[level_row]
    row = pool.allocate_row(book.order_pool)
    order = book.orders[row]
    order.quantity = quantity
    order.id = order_id
    order.owner = owner
    order.level = level_row
    order.previous = level.newest
    order.next = order.next_open = NO_ORDER
    book.orders[level.newest].next = row
    level.oldest = row if level.quantity == 0 else level.oldest
    level.newest = row
    level.quantity += quantity
    book.levels[side].quantity += quantity
    return row


@inline_routine
def _find_or_insert_level(book: Book, side: int, price: int) -> int:
    levels, priority = book.levels, get_sign(side) * price
    worse = levels[side].worse
    while levels[worse].priority > priority:
        worse = levels[worse].worse
    if levels[worse].priority == priority:
        return worse
    row = pool.allocate_row(book.level_pool)
    level = levels[row]
    level.quantity = 0
    level.price = price
    level.priority = priority
    level.side = side
    level.newest = NO_ORDER
    level.better, level.worse = levels[worse].better, worse
    levels[level.better].worse = levels[worse].better = row
    return row


@inline_routine
def reduce_order(book: Book, order: Order, quantity: int) -> None:
    """Reduce a resting order by `quantity`. At 0 it leaves the book, but its row stays allocated."""
    level = book.levels[order.level]
    order.quantity -= quantity
    level.quantity -= quantity
    book.levels[level.side].quantity -= quantity
    if level.quantity == 0:
        book.levels[level.better].worse = level.worse
        book.levels[level.worse].better = level.better
        pool.release_row(book.level_pool, order.level)
    elif order.quantity == 0:
        book.orders[order.previous].next = order.next
        book.orders[order.next].previous = order.previous
        level.oldest = order.next if order.previous == NO_ORDER else level.oldest
        level.newest = order.previous if order.next == NO_ORDER else level.newest
