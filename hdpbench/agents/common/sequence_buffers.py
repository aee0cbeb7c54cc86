"""Buffers of sequences: consecutive steps of one episode, with the recurrent state stored at their start.

A sequence has a row per step: the inputs, then the four columns below. A final row holds the inputs that
followed, with `NO_ACTION`.
"""

import math

import numpy as np

from hdpbench.agents.base import Step
from hdpbench.core.problem import NO_ACTION, BoolArray, Float32Array, Float64Array, Int64Array
from hdpbench.jit.noalloc import noalloc_kernel

ACTION, REWARD, TERMINATED, IS_RANDOM = -4, -3, -2, -1
EXTRA_COLUMNS = 4
_ZERO_STATE = -1


class Sequences:
    def __init__(self, table: Float32Array, states: Float32Array) -> None:
        self.table, self.states = table, states
        """The table is (time, batch, columns). Shorter sequences are padded with their final row."""
        self.actions, self.rewards = table[..., ACTION], table[..., REWARD]
        self.terminated, self.is_random = table[..., TERMINATED], table[..., IS_RANDOM]
        self.transition_count = int(np.count_nonzero(self.actions != NO_ACTION))

    def get_rewards_and_discounts(self, gamma: float) -> tuple[Float64Array, Float64Array]:
        return self.rewards.astype(np.float64), np.where(self.terminated, 0.0, gamma)


class RolloutBuffer:
    """The open sequence of each training slot."""

    checkpointed: tuple[str, ...] = ("table", "lengths", "states")

    def __init__(self, width: int, max_length: int, input_size: int, state_size: int) -> None:
        self.max_length = max_length
        self.table = np.zeros((width, max_length + 1, input_size + EXTRA_COLUMNS), np.float32)
        self.lengths = np.zeros(width, np.int64)
        self.states = np.zeros((width, state_size), np.float32)
        self.slots = np.arange(width)

    def append(self, inputs: Float32Array, actions: Int64Array, is_random: BoolArray, step: Step) -> None:
        is_random = np.asarray(is_random)
        _append_rows(self.table, self.lengths, inputs, actions, step.reward, step.terminated, is_random)

    def find_complete_slots(self, ended: BoolArray) -> Int64Array:
        """The slots whose sequence ends with the latest step."""
        return (ended | (self.lengths == self.max_length)).nonzero()[0]

    def write_final_rows(self, next_inputs: Float32Array) -> None:
        """Where a sequence continues, the next step overwrites its final row."""
        self.table[self.slots, self.lengths, :ACTION] = next_inputs
        self.table[self.slots, self.lengths, ACTION:] = NO_ACTION, 0, False, False

    def start_sequences(self, slots: Int64Array, states: Float32Array, ended: BoolArray) -> None:
        """Start new sequences in `slots`, from the current recurrent state unless the episode has ended."""
        self.lengths[slots] = 0
        if np.iscomplexobj(states):
            self.states = self.states.astype(states.dtype, copy=False)
        self.states[slots] = states[slots]
        self.states[ended] = 0

    def get_sequences(self, slots: Int64Array, only_last_action: bool = False) -> Sequences:
        """A copy of these slots' sequences. With `only_last_action`, earlier steps only rebuild the state."""
        lengths = self.lengths[slots]
        rows = np.minimum(np.arange(lengths.max() + 1)[:, None], lengths)
        table = self.table[slots, rows]
        if only_last_action:
            table[rows < lengths - 1, ACTION] = NO_ACTION
        return Sequences(table, self.states[slots])

    def sample(self, row_count: int, rng: np.random.Generator) -> Sequences:
        """As `SequenceReplayBuffer.sample`, until the first sequence is complete: all have one length."""
        count = math.ceil(row_count / (self.lengths[0] + 1))
        return self.get_sequences(rng.integers(len(self.slots), size=count))


@noalloc_kernel
def _append_rows(
    table: Float32Array,
    lengths: Int64Array,
    inputs: Float32Array,
    actions: Int64Array,
    rewards: Float64Array,
    terminated: BoolArray,
    is_random: BoolArray,
) -> None:
    if inputs.shape != (len(table), table.shape[2] - EXTRA_COLUMNS) or len(is_random) != len(table):
        raise ValueError("append: inputs must have shape (width, input_size), and is_random shape (width,)")
    for slot in range(len(table)):
        if lengths[slot] >= table.shape[1]:
            raise IndexError("append: a sequence is longer than max_length; call start_sequences first")
        row = table[slot, lengths[slot]]
        for j in range(inputs.shape[1]):
            row[j] = inputs[slot, j]
        row[ACTION], row[REWARD] = actions[slot], rewards[slot]
        row[TERMINATED], row[IS_RANDOM] = terminated[slot], is_random[slot]
        lengths[slot] += 1


class SequenceReplayBuffer:
    """The complete sequences that fit in the latest `capacity` rows."""

    checkpointed: tuple[str, ...] = (
        "table",
        "index",
        "states",
        "written_row_count",
        "oldest_index",
        "added_count",
        "state_count",
    )

    def __init__(self, capacity: int, rollout: RolloutBuffer) -> None:
        width, max_rows, columns = rollout.table.shape
        self.capacity = capacity = max(capacity, width * max_rows)
        # A sequence may extend past the ring's end. Nothing else is written there until it has expired.
        self.table = np.zeros((capacity + max_rows, columns), np.float32)
        self.index = np.zeros((capacity // 2 + 1, 3), np.int64)
        """For each sequence: the rows written before it, its length, and its index in `states`."""
        # Only a sequence that follows a full one has a state to store. The last row stays zero for the rest.
        self.states = np.zeros((capacity // max_rows + width + 2, rollout.states.shape[1]), np.float32)
        self.written_row_count = self.oldest_index = self.added_count = self.state_count = 0

    def __len__(self) -> int:
        return self.added_count - self.oldest_index

    @property
    def mean_row_count(self) -> float:
        return (self.written_row_count - self.index[self.oldest_index % len(self.index), 0]) / len(self)

    def add(self, rollout: RolloutBuffer, slots: Int64Array) -> None:
        self.states = self.states.astype(rollout.states.dtype, copy=False)  # a state may be complex
        index, lengths = self.index, rollout.lengths[slots].tolist()
        is_stateful = np.count_nonzero(rollout.states[slots], axis=1).tolist()
        for slot, length, has_state in zip(slots.tolist(), lengths, is_stateful, strict=True):
            start, state_index = self.written_row_count % self.capacity, _ZERO_STATE
            self.table[start : start + length + 1] = rollout.table[slot, : length + 1]
            if has_state:
                state_index = self.state_count % (len(self.states) - 1)
                self.states[state_index] = rollout.states[slot]
                self.state_count += 1
            index[self.added_count % len(index)] = self.written_row_count, length, state_index
            self.added_count += 1
            self.written_row_count += length + 1
            while index[self.oldest_index % len(index), 0] < self.written_row_count - self.capacity:
                self.oldest_index += 1

    def sample(self, row_count: int, rng: np.random.Generator) -> Sequences:
        """Sequences sampled uniformly, until they fill `row_count` rows with their padding."""
        if not len(self):
            raise ValueError("cannot sample from an empty replay buffer: no sequence is complete yet")
        count = int(row_count / self.mean_row_count) + 1
        sampled = self.index[rng.integers(self.oldest_index, self.added_count, count) % len(self.index)]
        padded_rows = (np.maximum.accumulate(sampled[:, 1]) + 1) * np.arange(1, count + 1)
        starts, lengths, state_indices = sampled[: padded_rows.searchsorted(row_count) + 1].T
        rows = starts % self.capacity + np.minimum(np.arange(lengths.max() + 1)[:, None], lengths)
        return Sequences(self.table.take(rows, axis=0), self.states[state_indices])
