"""A sparse array defined by assignments with wildcards, in which the last assignment to a cell wins."""

import math
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float64Array, Int64Array

WILDCARD = -1
MAX_NONZERO_COUNT = 4_000_000


class _PatternGroup(NamedTuple):
    """The assignments that have wildcards on the same axes."""

    is_fixed: BoolArray
    """By axis."""
    keys: Int64Array
    """Sorted flat indices, with 0 on the wildcard axes."""
    assignments: Int64Array
    """The index of the last assignment to each key."""


class EntryTable:
    """Memory is proportional to the assignments, so a wildcard over a large array costs nothing."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.name, self.shape = name, shape
        self._strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
        # The first assignment is the default of 0, so every cell has one.
        self._patterns = array("q", [WILDCARD] * len(shape))
        self._values, self._lines = array("d", [0.0]), array("q", [0])

    def assign_value(self, prefix: Sequence[int], value: float, line: int) -> None:
        """Set every cell whose leading indices match `prefix`."""
        self._patterns.extend([*prefix, *[WILDCARD] * (len(self.shape) - len(prefix))])
        self._values.append(value)
        self._lines.append(line)

    def assign_block(
        self, prefix: Sequence[int], indices: Sequence[Int64Array], values: Float64Array, lines: Int64Array
    ) -> None:
        """Set the cells at `indices` of the axes after `prefix`. The block's other cells keep their value."""
        self._check_count(len(self._values) + len(values))
        self._patterns.frombytes(np.column_stack(np.broadcast_arrays(*prefix, *indices)).tobytes())
        self._values.frombytes(values.tobytes())
        self._lines.frombytes(lines.tobytes())

    def look_up(self, indices: Sequence[Int64Array]) -> tuple[Float64Array, Int64Array]:
        """The value of each cell, and the line that assigned it, or 0 if none did."""
        last = np.zeros(len(indices[0]), np.int64)
        for is_fixed, keys, assignments in self._iterate_groups():
            query = sum(map(np.multiply, indices, self._strides * is_fixed, strict=True))
            position = np.minimum(np.searchsorted(keys, query), len(keys) - 1)
            last = np.maximum(last, np.where(keys[position] == query, assignments[position], 0))
        return np.array(self._values)[last], np.array(self._lines)[last]

    def list_nonzero_cells(self) -> tuple[Int64Array, Float64Array]:
        """The sorted flat indices of the nonzero cells, and their values."""
        candidates, count = [np.zeros(0, np.int64)], 0
        for is_fixed, keys, assignments in self._iterate_groups():
            cells = keys[np.array(self._values)[assignments] != 0]
            count += len(cells) * math.prod(np.array(self.shape)[~is_fixed].tolist())
            self._check_count(count)
            for axis in np.flatnonzero(~is_fixed):
                cells = np.add.outer(cells, np.arange(self.shape[axis]) * self._strides[axis]).ravel()
            candidates.append(cells)
        cells = np.unique(np.concatenate(candidates))
        values, _ = self.look_up(np.unravel_index(cells, self.shape))
        return cells[values != 0], values[values != 0]

    def _iterate_groups(self) -> Iterator[_PatternGroup]:
        patterns = np.array(self._patterns).reshape(-1, len(self.shape))
        masks = (patterns != WILDCARD) @ (1 << np.arange(len(self.shape)))
        for mask in np.unique(masks):
            newest_first = np.flatnonzero(masks == mask)[::-1]
            keys, first = np.unique(np.maximum(patterns[newest_first], 0) @ self._strides, return_index=True)
            yield _PatternGroup(patterns[newest_first[0]] != WILDCARD, keys, newest_first[first])

    def _check_count(self, count: int) -> None:
        if count > MAX_NONZERO_COUNT:
            raise UserError(
                f"the {self.name} entries exceed the limit of {MAX_NONZERO_COUNT:,} nonzero cells"
            )
