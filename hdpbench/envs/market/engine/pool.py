"""A free-list allocator of table rows. The event loop grows the tables long before a pool is exhausted."""

from hdpbench.jit.records import Int32, Record, Table
from hdpbench.jit.routines import inline_routine


class Pool(Record):
    high_water_mark: int
    """Rows from this index on have never been allocated."""
    free_count: int
    stack: Table[Int32]
    """The released rows. Its length is that of the pool's table."""


@inline_routine
def clear(pool: Pool, reserved_rows: int) -> None:
    pool.high_water_mark = reserved_rows
    pool.free_count = 0


@inline_routine
def allocate_row(pool: Pool) -> int:
    if pool.free_count > 0:
        pool.free_count -= 1
        return pool.stack[pool.free_count]
    if pool.high_water_mark == pool.stack.length:
        raise OverflowError("a single event filled a market table to its capacity")
    pool.high_water_mark += 1
    return pool.high_water_mark - 1


@inline_routine
def release_row(pool: Pool, row: int) -> None:
    pool.stack[pool.free_count] = row
    pool.free_count += 1


@inline_routine
def is_half_full(pool: Pool) -> bool:
    return 2 * pool.high_water_mark > pool.stack.length
