"""ABIDES's order size model for noise, value and momentum traders: an odd lot, or about 100 to 1000 shares.

For each order, ABIDES seeds a new stream with one of a million seeds, and draws its first normal variate.
The effect of that variate on the size is tabulated here, once per process.
"""

import math
from functools import cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from hdpbench.envs.market.engine import streams
from hdpbench.envs.market.engine.streams import RandomStream, TwisterState
from hdpbench.jit.records import Record, UInt8Array, get_dtype, link_tables, make_record_getter
from hdpbench.jit.routines import entry_kernel, inline_routine

SEED_COUNT = 1_000_000
SEED_BATCH_SIZE = 1600
GROUP_SIZE = 64
ROUND_LOT = 100
LOT_THRESHOLDS = (
    *(0.19999999999999996, 0.8999999999999999, 0.96, 0.964, 0.9969),
    *(0.9979, 0.9985, 0.9989, 0.9994, 0.9996999999999999),
)
"""The cumulative probabilities of an odd lot, then of 1 to 9 round lots."""


class SizeTable(Record):
    odd_lot: Annotated[NDArray[np.int16], (np.int16, SEED_COUNT)]
    error: Annotated[NDArray[np.int8], (np.int8, SEED_COUNT)]
    """The deviation from a round lot in shares, which is nonzero for one seed in a thousand."""
    group_has_error: Annotated[NDArray[np.int8], (np.int8, SEED_COUNT // GROUP_SIZE)]
    """Fits in the CPU cache, and so saves most orders a cache miss on `error`."""


_get_stream = make_record_getter(RandomStream)


@inline_routine
def draw_order_size(stream: RandomStream, table: SizeTable) -> int:
    """A number of shares, which may be 0."""
    seed = streams.draw_integer(stream, SEED_COUNT)
    quantile = streams.draw_uniform(stream)
    if quantile < LOT_THRESHOLDS[0]:
        return table.odd_lot[seed]
    lots = 0
    for threshold in LOT_THRESHOLDS:
        lots += threshold <= quantile
    return ROUND_LOT * lots + (table.error[seed] if table.group_has_error[seed // GROUP_SIZE] else 0)


@cache
def get_size_table() -> NDArray[Any]:
    """An array with one element, the `SizeTable`."""
    scratch = np.zeros(1, [("stream", get_dtype(RandomStream)), ("state", get_dtype(TwisterState), (1,))])
    link_tables(scratch["stream"]["state"], scratch["state"])
    table = np.zeros(1, get_dtype(SizeTable))
    _fill_size_table(table, scratch.view(np.uint8)[None], np.empty(SEED_BATCH_SIZE, np.uint32))
    return table


@entry_kernel
def _fill_size_table(tables: NDArray[Any], scratch: UInt8Array, offset_words: streams.Words) -> None:
    table, stream = tables[0], _get_stream(scratch, 0)
    for first_seed in range(0, SEED_COUNT, SEED_BATCH_SIZE):
        for lane in range(SEED_BATCH_SIZE):
            offset_words[lane] = first_seed + lane
        streams.compute_offset_words(offset_words)
        for seed in range(first_seed, first_seed + SEED_BATCH_SIZE):
            streams.seed_lazily(stream, seed, offset_words[seed - first_seed])
            variate = streams.draw_normal(stream)
            table.odd_lot[seed] = round(math.exp(2.9 + 1.2 * variate))
            table.error[seed] = round(0.15 * variate)
            table.group_has_error[seed // GROUP_SIZE] |= table.error[seed] != 0
