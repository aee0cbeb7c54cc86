"""Sequences of unequal lengths, stored end to end, and their conversion to the padded batches of a memory."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from hdpbench.agents.base import Step
from hdpbench.agents.common.sequence_buffers import RolloutBuffer, Sequences
from hdpbench.core.problem import BoolArray, Float32Array, Int64Array
from hdpbench.jit.noalloc import noalloc_kernel

_MAX_PADDING_RATIO, _FREE_PADDING_ROWS = 2, 256
"""Within these, one call of a memory costs less than several."""


class PackedSequences(Sequences):
    """The table is (rows, 1, columns). A final row cuts every return, so the sequences read as one."""

    def __init__(self, table: Float32Array, states: Float32Array, row_counts: Int64Array) -> None:
        super().__init__(table, states)
        self.row_counts = row_counts
        """Of each sequence, its final row included."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*((part.table, part.states, part.row_counts) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


class PackedRolloutBuffer(RolloutBuffer):
    """Each slot's next `step_count` steps, as one sequence for each episode that they touch.

    It stores inputs as they were standardised for acting, so an unroll reproduces the actor's outputs.
    """

    checkpointed = (*RolloutBuffer.checkpointed, "is_final", "steps", "is_full")

    def __init__(
        self,
        width: int,
        step_count: int,
        input_size: int,
        state_size: int,
        standardise: Callable[[Float32Array], Float32Array],
    ) -> None:
        super().__init__(width, 2 * step_count, input_size, state_size)  # each step may end an episode
        self.step_count, self.standardise = step_count, standardise
        self.is_final = np.zeros(self.table.shape[:2], np.bool_)
        self.steps = 0
        self.is_full = False
        """Whether the rollout ends with the latest step. Setting it ends the rollout with the next."""

    def append(self, inputs: Float32Array, actions: Int64Array, is_random: BoolArray, step: Step) -> None:
        super().append(self.standardise(inputs), actions, is_random, step)
        self.steps += 1
        self.is_full |= self.steps == self.step_count

    def find_complete_slots(self, ended: BoolArray) -> Int64Array:
        return self.slots if self.is_full else ended.nonzero()[0]

    def write_final_rows(self, next_inputs: Float32Array) -> None:
        super().write_final_rows(self.standardise(next_inputs))

    def start_sequences(self, slots: Int64Array, states: Float32Array, ended: BoolArray) -> None:
        if self.is_full:
            super().start_sequences(slots, states, ended)
            self.is_final[:], self.steps, self.is_full = False, 0, False
        else:
            self.is_final[slots, self.lengths[slots]] = True
            self.lengths[slots] += 1

    def get_packed_sequences(self, slot: int) -> PackedSequences:
        """A view of the slot's rows."""
        row_count = self.lengths[slot] + 1
        row_counts = np.diff(self.is_final[slot].nonzero()[0] + 1, prepend=0, append=row_count)
        states = np.zeros((len(row_counts), self.states.shape[1]), self.states.dtype)
        states[0] = self.states[slot]
        return PackedSequences(self.table[slot, :row_count, None], states, row_counts)


class PaddedGroup:
    """Some of the packed sequences, as a (time, batch, columns) array."""

    def __init__(self, indices: Int64Array | slice, starts: Int64Array, row_counts: Int64Array) -> None:
        self.indices, self.starts, self.row_counts = indices, starts[indices], row_counts[indices]
        self.shape = max(self.row_counts.tolist()), len(self.row_counts)

    def pad_with_zeros(self, packed: Float32Array) -> Float32Array:
        padded = np.zeros((*self.shape, packed.shape[1]), np.float32)
        _copy_rows(packed, padded, self.starts, self.row_counts, True)
        return padded

    def pad_with_last_rows(self, packed: Float32Array) -> Float32Array:
        """A memory need not be finite on an input of zeros."""
        offsets = np.minimum(np.arange(self.shape[0])[:, None], self.row_counts - 1)
        return packed.take(self.starts + offsets, axis=0)

    def pack(self, padded: Float32Array, packed: Float32Array) -> None:
        _copy_rows(packed, np.ascontiguousarray(padded), self.starts, self.row_counts, False)

    def list_rows(self) -> tuple[Int64Array, Int64Array, Int64Array]:
        """The time, the batch index and the packed index of each row that is not padding."""
        times, columns = (np.arange(self.shape[0])[:, None] < self.row_counts).nonzero()
        return times, columns, self.starts[columns] + times


def group_sequences(row_counts: Int64Array) -> list[PaddedGroup]:
    """Groups of similar length, so that padding at most doubles the rows."""
    ends = row_counts.cumsum()
    whole = PaddedGroup(slice(None), starts := ends - row_counts, row_counts)
    if whole.shape[0] * whole.shape[1] <= _MAX_PADDING_RATIO * ends[-1] + _FREE_PADDING_ROWS:
        return [whole]
    octaves = np.log2(whole.shape[0] / row_counts).astype(np.int64)
    return [PaddedGroup((octaves == each).nonzero()[0], starts, row_counts) for each in np.unique(octaves)]


@noalloc_kernel
def _copy_rows(
    packed: Float32Array, padded: Float32Array, starts: Int64Array, row_counts: Int64Array, to_padded: bool
) -> None:
    for sequence in range(len(starts)):
        for t in range(row_counts[sequence]):
            packed_row, padded_row = packed[starts[sequence] + t], padded[t, sequence]
            source, target = (packed_row, padded_row) if to_padded else (padded_row, packed_row)
            for j in range(len(target)):
                target[j] = source[j]
