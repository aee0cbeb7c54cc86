"""The level-2 book after each event, replayed from the event log."""

import numpy as np

from hdpbench.core.problem import Int64Array
from hdpbench.envs.market.engine.book import BUY, SELL
from hdpbench.jit.kernels import kernel

PRICE, SIZE = range(2)


@kernel
def replay_book(sides: Int64Array, prices: Int64Array, changes: Int64Array, level_count: int) -> Int64Array:
    """(events, levels, side, `PRICE` or `SIZE`), best level first. An absent level has zeros."""
    history = np.zeros((len(sides), level_count, SELL + 1, 2), np.int64)
    # Each side's levels are sorted from worst to best, since most changes are near the best.
    levels, counts = np.empty((SELL + 1, len(sides) + 1, 2), np.int64), np.zeros(SELL + 1, np.int64)
    for event in range(len(sides)):
        side, price, count = sides[event], prices[event], counts[sides[event]]
        own, sign, index = levels[side], 1 if side == BUY else -1, count
        while index and sign * own[index - 1, PRICE] >= sign * price:
            index -= 1
        if index == count or own[index, PRICE] != price:
            for moved in range(count, index, -1):
                own[moved, PRICE], own[moved, SIZE] = own[moved - 1, PRICE], own[moved - 1, SIZE]
            own[index, PRICE], own[index, SIZE] = price, 0
            counts[side] += 1
        own[index, SIZE] += changes[event]
        if not own[index, SIZE]:
            counts[side] -= 1
            for moved in range(index, counts[side]):
                own[moved, PRICE], own[moved, SIZE] = own[moved + 1, PRICE], own[moved + 1, SIZE]
        for each in range(SELL + 1):
            for level in range(min(level_count, counts[each])):
                for column in range(2):
                    history[event, level, each, column] = levels[each, counts[each] - 1 - level, column]
    return history
