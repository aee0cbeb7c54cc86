"""Replay buffers with a ring per slot, so that an episode's steps are consecutive and each is stored once."""

from typing import NamedTuple, Self

import numpy as np

from hdpbench.agents.base import Step
from hdpbench.core.problem import Actions, BoolArray, Float32Array, Float64Array, Int64Array
from hdpbench.jit.noalloc import copy, noalloc_kernel

CONTINUED, TERMINAL, NO_TRANSITION = range(3)
"""The kinds of row. `NO_TRANSITION` is a state with no action: an episode's last, or one in the warm-up."""


class RingBuffer(NamedTuple):
    """Arrays begin with (slots, rows). A row holds a state and the transition from it."""

    states: Float32Array
    actions: Float64Array
    rewards: Float64Array
    kinds: Int64Array
    written: Int64Array
    """The number of rows that each slot has ever had."""

    @classmethod
    def create(cls, slots: int, rows: int, state_size: int, action_size: int = 1) -> Self:
        states = np.zeros((slots, rows, state_size), np.float32)
        actions, rewards = np.zeros((slots, rows, action_size)), np.zeros((slots, rows))
        return cls(states, actions, rewards, np.zeros((slots, rows), np.int64), np.zeros(slots, np.int64))


@noalloc_kernel
def append_rows(
    ring: RingBuffer,
    mask: BoolArray,
    states: Float64Array,
    actions: Actions,
    rewards: Float64Array,
    kinds: Int64Array,
) -> None:
    for slot in range(len(mask)):
        if mask[slot]:
            row = ring.written[slot] % ring.kinds.shape[1]
            copy(states[slot], ring.states[slot, row])
            copy(actions[slot], ring.actions[slot, row])
            ring.rewards[slot, row], ring.kinds[slot, row] = rewards[slot], kinds[slot]
            ring.written[slot] += 1


class Transitions(NamedTuple):
    windows: Float32Array
    """(size, window + 1, observation): a state is all but the last row, and the next all but the first."""
    action: Float32Array
    reward: Float32Array
    not_terminated: Float32Array


class WindowReplayBuffer:
    """Stores observations, and samples transitions between windows of them, zero-padded before an episode."""

    checkpointed = ("ring", "episode_steps")

    def __init__(self, slots: int, rows: int, window: int, observation_size: int, action_size: int) -> None:
        self.window = window
        self.rows = rows + window + 2  # the oldest transition needs its past, and the newest its next state
        self.ring = RingBuffer.create(slots, self.rows, observation_size, action_size)
        self.episode_steps = np.zeros((slots, self.rows), np.int32)
        """The number of earlier rows of the same episode."""

    def add(
        self, observation: Float64Array, episode_step: Int64Array, step: Step, is_valid: BoolArray
    ) -> None:
        ring, all_slots, final_kinds = (
            self.ring,
            np.ones_like(is_valid),
            np.full(len(episode_step), NO_TRANSITION),
        )
        self.episode_steps[all_slots, ring.written % self.rows] = episode_step
        kinds = np.where(is_valid, np.where(step.terminated, TERMINAL, CONTINUED), NO_TRANSITION)
        append_rows(ring, all_slots, observation, step.action, step.reward, kinds)
        append_rows(ring, all_slots, step.next_observation, step.action, step.reward, final_kinds)
        ring.written[:] -= ~(step.terminated | step.truncated)  # the episode's next step overwrites that row

    def sample(self, size: int, rng: np.random.Generator) -> Transitions:
        """Uniformly among the valid transitions, of which the latest `add` must have stored one."""
        ring, written = self.ring, self.ring.written
        ends = np.cumsum(np.where(written < self.rows, written, self.rows - self.window))
        slots = rows = np.empty(0, np.int64)
        while len(slots) < size:
            draws = rng.integers(ends[-1], size=2 * size)
            slot = np.searchsorted(ends, draws, side="right")
            row = (written[slot] - (ends[slot] - draws)) % self.rows
            is_valid = ring.kinds[slot, row] != NO_TRANSITION
            slots, rows = np.append(slots, slot[is_valid])[:size], np.append(rows, row[is_valid])[:size]
        offsets = np.arange(1 - self.window, 2)
        indices = slots[:, None] * self.rows + (rows[:, None] + offsets) % self.rows
        windows = ring.states.reshape(ring.kinds.size, -1).take(indices, axis=0)
        windows[offsets < -self.episode_steps[slots, rows, None]] = 0
        columns = ring.actions[slots, rows], ring.rewards[slots, rows], ring.kinds[slots, rows] != TERMINAL
        return Transitions(windows, *(column.astype(np.float32) for column in columns))
