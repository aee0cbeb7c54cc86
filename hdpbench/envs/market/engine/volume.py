"""The transacted volume in the lookback period, from which the market makers size their ladders."""

from hdpbench.envs.market.engine.book import BUY
from hdpbench.envs.market.engine.clock import ULP, Time, add_duration, is_before
from hdpbench.jit.records import Record, Table
from hdpbench.jit.routines import inline_routine, routine


class Trade(Record):
    time: Time
    bought_before: int
    sold_before: int


class Volume(Record):
    lookback: int
    """The lookback period."""
    bought: int
    """The cumulative quantity traded by incoming buy orders."""
    sold: int
    oldest: int
    count: int
    trades: Table[Trade]
    """A ring buffer of the trades numbered from `oldest` up to `count`. Its length is a power of two."""


@inline_routine
def clear(volume: Volume) -> None:
    volume.bought = volume.sold = volume.oldest = volume.count = 0


@inline_routine
def _get_trade(volume: Volume, index: int) -> Trade:
    return volume.trades[index & (volume.trades.length - 1)]


@inline_routine
def is_half_full(volume: Volume) -> bool:
    return 2 * (volume.count - volume.oldest) > volume.trades.length


@inline_routine
def record_trade(volume: Volume, now: Time, side: int, quantity: int) -> None:
    """Record the quantity that one incoming order traded."""
    if volume.count - volume.oldest == volume.trades.length:
        raise OverflowError("a single event filled the trade ring buffer to its capacity")
    trade = _get_trade(volume, volume.count)
    trade.time = now
    trade.bought_before, trade.sold_before = volume.bought, volume.sold
    volume.count += 1
    volume.bought += quantity * (side == BUY)
    volume.sold += quantity * (side != BUY)
    if is_half_full(volume):
        _evict_before(volume, add_duration(now, -volume.lookback - 2 * ULP))  # with a margin for rounding


@routine
def get_transacted_volume(volume: Volume, now: Time) -> tuple[int, int]:
    """The quantities bought and sold by incoming orders within the lookback period."""
    _evict_before(volume, add_duration(now, -volume.lookback))
    if volume.oldest == volume.count:
        return 0, 0
    oldest = _get_trade(volume, volume.oldest)
    return volume.bought - oldest.bought_before, volume.sold - oldest.sold_before


@routine
def _evict_before(volume: Volume, start: Time) -> None:
    while volume.oldest < volume.count and is_before(_get_trade(volume, volume.oldest).time, start):
        volume.oldest += 1
