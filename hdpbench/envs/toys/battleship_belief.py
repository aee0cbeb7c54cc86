"""Where the ships of `battleship` can lie, given the shots so far."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.jit.kernels import kernel

MISS, UNKNOWN, HIT = -1, 0, 1


@kernel(inline="always")
def count_placements(side: int, length: int) -> int:
    return 2 * side * (side - length + 1)


@kernel
def decode_placement(side: int, length: int, placement: int) -> tuple[int, int]:
    """The first cell and the stride of a ship. Cells are numbered row by row."""
    line, offset = placement // 2 % side, placement // 2 // side
    return (offset * side + line, side) if placement % 2 else (line * side + offset, 1)


@kernel
def write_hit_probabilities(
    side: int, lengths: Int64Array, board: NDArray[Any], output: Float64Array
) -> None:
    """Add to `output`, for each `UNKNOWN` cell of `board`, the probability that a ship covers it.

    It counts the fleets that avoid every miss and cover every hit once. That is the exact posterior for one
    ship. With more it is an approximation, since it also counts fleets that overlap on an unknown cell.
    """
    hit_bits, all_hits = np.zeros(side * side, np.int64), 0
    for cell in range(side * side):
        if board[cell] == HIT:
            hit_bits[cell] = all_hits + 1
            all_hits += hit_bits[cell]

    # A ship's placements are grouped by the hits that they cover, so the search is over few groups.
    shape = len(lengths), count_placements(side, 1)
    groups, masks, sizes = np.empty(shape, np.int64), np.empty(shape, np.int64), np.zeros(shape)
    group_counts = np.zeros(len(lengths), np.int64)
    for ship, length in enumerate(lengths):
        for placement in range(count_placements(side, length)):
            first, stride = decode_placement(side, length, placement)
            mask, is_possible = 0, True
            for index in range(length):
                mask |= hit_bits[first + index * stride]
                is_possible &= board[first + index * stride] != MISS
            groups[ship, placement] = -1
            if is_possible:
                group = 0
                while group < group_counts[ship] and masks[ship, group] != mask:
                    group += 1
                group_counts[ship] = max(group_counts[ship], group + 1)
                groups[ship, placement], masks[ship, group] = group, mask
                sizes[ship, group] += 1

    fleet_counts = np.zeros(shape)
    total = count_fleets(lengths, masks, sizes, group_counts, all_hits, fleet_counts)
    for ship, length in enumerate(lengths):
        for placement in range(count_placements(side, length)):
            group = groups[ship, placement]
            if group >= 0 and fleet_counts[ship, group] > 0:
                first, stride = decode_placement(side, length, placement)
                probability = fleet_counts[ship, group] / (sizes[ship, group] * total)
                for cell in range(first, first + length * stride, stride):
                    if board[cell] == UNKNOWN:
                        output[cell] = min(output[cell] + probability, 1.0)


@kernel
def count_fleets(
    lengths: Int64Array,
    masks: Int64Array,
    sizes: Float64Array,
    group_counts: Int64Array,
    all_hits: int,
    fleet_counts: Float64Array,
) -> float:
    """Count the exact covers of `all_hits` by depth-first search: in total, and by ship and group."""
    chosen, uncovered = np.zeros(len(lengths), np.int64), np.zeros(len(lengths), np.int64)
    ship, total, capacity = 0, 0.0, lengths.sum() - lengths[0]  # the cells of the ships after `ship`
    chosen[0], uncovered[0] = -1, all_hits
    while ship >= 0:
        chosen[ship] += 1
        if chosen[ship] == group_counts[ship]:
            capacity += lengths[ship]
            ship -= 1
            continue
        mask = masks[ship, chosen[ship]]
        if mask & ~uncovered[ship] or count_bits(uncovered[ship] ^ mask) > capacity:
            continue
        if ship + 1 < len(lengths):
            ship += 1
            chosen[ship], uncovered[ship] = -1, uncovered[ship - 1] ^ mask
            capacity -= lengths[ship]
            continue
        fleet_count = 1.0
        for index in range(len(lengths)):
            fleet_count *= sizes[index, chosen[index]]
        for index in range(len(lengths)):
            fleet_counts[index, chosen[index]] += fleet_count
        total += fleet_count
    return total


@kernel
def count_bits(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count


@cache
def compute_sweep_order(side: int, lengths: tuple[int, ...]) -> Int64Array:
    """An order of all cells whose last ones are likely to be empty, so that a sweep terminates early.

    It is built from the end. Each cell is the one that keeps the most fleets clear of the cells after it.
    """
    coverage = [np.zeros((count_placements(side, length), side * side), np.bool_) for length in lengths]
    for length, covers in zip(lengths, coverage, strict=True):
        for placement, row in enumerate(covers):
            first, stride = decode_placement(side, length, placement)
            row[first : first + length * stride : stride] = True
    order: list[int] = []
    for _ in range(side * side):
        clear_counts = np.prod([(~covers).sum(axis=0) for covers in coverage], axis=0)
        clear_counts[order] = -1
        order.append(int(clear_counts.argmax()))
        coverage = [covers[~covers[:, order[-1]]] for covers in coverage]
    return np.array(order[::-1])
