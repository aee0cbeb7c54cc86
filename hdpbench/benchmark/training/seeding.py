"""Seed streams. Training, tuning, validation and test episodes never overlap.

An episode seed has 32 bits, as a market seed does, and each stream has its own range of them.
"""

import random
import sys
from enum import IntEnum
from typing import Any

import numpy as np

MAX_SEEDS = 20_000
MAX_TEST_EPISODES = 100_000


class Stream(IntEnum):
    TRAINING = 0
    TUNING_TRAINING = 1
    VALIDATION = 2
    TUNING_TEST = 3
    REFERENCE = 4
    TEST = 8


_RANGE = 2**28


SeedBlock = tuple[int, int, int]
"""(base, offset, span): episode n has the seed `base + (offset + n) % span`."""


def get_seed_block(stream: Stream, seed: int) -> SeedBlock:
    """The episodes of a run seed. They do not depend on the agent, so runs pair by seed."""
    if stream is Stream.TEST:  # the upper half of all seeds, so that no two run seeds share an episode
        return stream * _RANGE + seed * MAX_TEST_EPISODES, 0, MAX_TEST_EPISODES
    golden_step = 165_902_235  # 2²⁸/φ spreads any number of blocks evenly over the range
    return stream * _RANGE, seed * golden_step % _RANGE, _RANGE


def create_generator(stream: Stream, seed: int) -> np.random.Generator:
    """The generator that an agent uses on a stream's episodes."""
    return np.random.default_rng([stream, seed])


def derive_agent_seed(stream: Stream, seed: int) -> int:
    return int(np.random.SeedSequence([stream, seed], spawn_key=[1]).generate_state(1)[0])


class GlobalRandomness:
    """The global generators of Python, NumPy and torch, which plug-ins may use."""

    checkpointed = ("state",)

    @staticmethod
    def seed(seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
            torch.cuda.manual_seed_all(seed)  # torch keeps it until CUDA starts

    @property
    def state(self) -> tuple[Any, ...]:
        torch = sys.modules.get("torch")
        states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()  # noqa: NPY002
        return (*states, torch.cuda.get_rng_state()) if torch and torch.cuda.is_initialized() else states

    @state.setter
    def state(self, state: tuple[Any, ...]) -> None:
        random.setstate(state[0])
        np.random.set_state(state[1])  # noqa: NPY002
        if state[2] is not None:
            sys.modules["torch"].set_rng_state(state[2])
        if len(state) > 3:
            cuda = sys.modules["torch"].cuda
            cuda.init()  # or the run's seed, which torch applies last, would replace the state
            cuda.set_rng_state(state[3])
