"""Prioritised replay of overlapping traces, each with a burn-in prefix and a stored recurrent state."""

import math
from typing import NamedTuple

import numpy as np

from hdpbench.agents.common.packed_sequences import PackedSequences
from hdpbench.agents.common.sequence_buffers import RolloutBuffer, SequenceReplayBuffer
from hdpbench.core.problem import BoolArray, Float32Array, Float64Array, Int64Array

_NO_SEQUENCE = -1
_PREVIOUS, _NEXT = range(2)


class BurnIn(NamedTuple):
    """The rows that precede some traces, as (time, batch, columns)."""

    indices: Int64Array
    table: Float32Array


class Traces(NamedTuple):
    sequences: PackedSequences
    """Where a trace has a burn-in, its state is the one stored before that."""
    burn_ins: list[BurnIn]
    ids: Int64Array
    """Empty for traces that are not stored."""
    priorities: Float64Array


def sample_open_traces(rollout: RolloutBuffer, row_count: int, rng: np.random.Generator) -> Traces | None:
    """Incomplete sequences, sampled uniformly, or None if none of those has an action."""
    slots = rng.integers(len(rollout.slots), size=math.ceil(row_count / (rollout.lengths.mean() + 1)))
    row_counts = rollout.lengths[slots] + 1
    table = rollout.table[slots][np.arange(rollout.table.shape[1]) < row_counts[:, None]]
    sequences = PackedSequences(table[:, None], rollout.states[slots], row_counts)
    return Traces(sequences, [], slots[:0], np.ones(len(slots))) if sequences.transition_count else None


class PrioritizedTraceBuffer(SequenceReplayBuffer):
    """Each step is stored once. A trace starts at every stored sequence, and follows the episode from there.

    A sequence's id is the number of sequences added before it.
    """

    checkpointed = (*SequenceReplayBuffer.checkpointed, "links", "priorities", "open_ids")

    def __init__(self, capacity: int, rollout: RolloutBuffer, trace_span: int, burn_in_span: int) -> None:
        """The spans are counted in sequences."""
        # Every slot's latest trace and its burn-in must fit, beside the sequences that follow.
        super().__init__(max(capacity, rollout.table[..., 0].size * (trace_span + burn_in_span + 1)), rollout)
        self.trace_span, self.burn_in_span = trace_span, burn_in_span
        self.links = np.full((len(self.index), 2), _NO_SEQUENCE)
        """The ids of the previous and the next sequence of the same episode."""
        self.priorities = np.zeros(len(self.index))
        """Sampling is in proportion to these. They are 0 for traces that are not complete yet."""
        self.open_ids = np.full(len(rollout.slots), _NO_SEQUENCE)
        """The latest sequence of each slot's running episode."""

    def add_linked(self, rollout: RolloutBuffer, slots: Int64Array, ended: BoolArray) -> None:
        """A trace that this completes gets the largest priority, so that it is soon replayed."""
        size, max_priority = len(self.index), self._get_priorities().max(initial=0) or 1.0
        ids, previous = self.added_count + np.arange(len(slots)), self.open_ids[slots]
        self.add(rollout, slots)
        is_continued = previous >= self.oldest_index
        self.links[previous[is_continued] % size, _NEXT] = ids[is_continued]
        self.links[ids % size, _PREVIOUS], self.links[ids % size, _NEXT] = previous, _NO_SEQUENCE
        self.open_ids[slots], self.priorities[ids % size] = np.where(ended[slots], _NO_SEQUENCE, ids), 0
        starts = self._follow_links(ids, _PREVIOUS, self.trace_span - 1)
        starts[~ended[slots], :-1] = _NO_SEQUENCE
        self.priorities[starts[starts != _NO_SEQUENCE] % size] = max_priority

    def sample_traces(self, row_count: int, rng: np.random.Generator) -> Traces | None:
        """Traces that fill `row_count` rows, or None if none has a priority."""
        totals, size = self._get_priorities().cumsum(), len(self.index)
        if not totals[-1:].any():
            return None
        draws = totals[-1] * rng.random(math.ceil(row_count / self.mean_row_count))
        ids = self.oldest_index + totals.searchsorted(draws, side="right")
        chains = self._follow_links(ids, _NEXT, self.trace_span - 1)
        lengths = self.index[chains % size, 1] * (chains != _NO_SEQUENCE)
        lengths[np.arange(len(ids)), np.count_nonzero(lengths, axis=1) - 1] += 1  # the final row
        count = lengths.sum(axis=1).cumsum().searchsorted(row_count) + 1
        ids, chains, lengths = ids[:count], chains[:count], lengths[:count]

        prefixes = self._follow_links(ids, _PREVIOUS, self.burn_in_span)
        spans, burn_ins = np.count_nonzero(prefixes != _NO_SEQUENCE, axis=1) - 1, []
        for span in set(spans.tolist()) - {0}:
            earlier = prefixes[indices := (spans == span).nonzero()[0], span:0:-1]
            table = self._gather_rows(earlier, self.index[earlier % size, 1])
            burn_ins.append(BurnIn(indices, table.reshape(len(indices), -1, table.shape[1]).swapaxes(0, 1)))
        states = self.states[self.index[prefixes[np.arange(len(ids)), spans] % size, 2]]
        sequences = PackedSequences(self._gather_rows(chains, lengths)[:, None], states, lengths.sum(axis=1))
        return Traces(sequences, burn_ins, ids, self.priorities[ids % size])

    def update_priorities(self, ids: Int64Array, priorities: Float64Array) -> None:
        self.priorities[ids % len(self.index)] = priorities

    def _get_priorities(self) -> Float64Array:
        """Of the stored sequences, oldest first."""
        start = self.oldest_index % len(self.index)
        return self.priorities.take(np.arange(start, start + len(self)), mode="wrap")

    def _follow_links(self, ids: Int64Array, direction: int, count: int) -> Int64Array:
        """A row per id: itself, then `count` neighbours, with `_NO_SEQUENCE` past the stored ones."""
        chains = np.full((len(ids), count + 1), _NO_SEQUENCE)
        chains[:, 0] = ids
        for column in range(count):
            linked = self.links[chains[:, column] % len(self.index), direction]
            is_stored = (chains[:, column] != _NO_SEQUENCE) & (linked >= self.oldest_index)
            chains[is_stored, column + 1] = linked[is_stored]
        return chains

    def _gather_rows(self, ids: Int64Array, lengths: Int64Array) -> Float32Array:
        """The first `lengths` rows of each sequence, end to end."""
        starts, lengths = self.index[ids.ravel() % len(self.index), 0] % self.capacity, lengths.ravel()
        offsets = (starts + lengths - lengths.cumsum()).repeat(lengths)
        return self.table.take(offsets + np.arange(len(offsets)), axis=0)
