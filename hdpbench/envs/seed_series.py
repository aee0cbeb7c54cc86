"""The series of episode seeds that follows Gymnasium's `reset(seed=...)`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from hdpbench.core.problem import BoolArray, Int64Array


class SeedSeries(ABC):
    """A series of seeds in [0, 2³²) for each slot."""

    def __init__(self) -> None:
        self.root_seeds: dict[int, int] = {}
        """The seed from which each started slot's series derives."""

    @abstractmethod
    def start(self, slot: int, seed: int) -> None: ...

    @abstractmethod
    def draw(self, slot: int) -> int: ...

    @abstractmethod
    def draw_batch(self, slots: BoolArray) -> Int64Array:
        """The next seeds of the slots in the mask. The other entries are unspecified."""


class ArithmeticSeries(SeedSeries):
    """Arithmetic progressions modulo 2³², for episodes that cost less than a random draw."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._next, self._stride = np.zeros(size, np.uint32), np.zeros(size, np.uint32)

    def start(self, slot: int, seed: int) -> None:
        first, stride = np.random.SeedSequence(seed).generate_state(2).tolist()
        self.root_seeds[slot], self._next[slot], self._stride[slot] = seed, first, stride | 1

    def draw(self, slot: int) -> int:
        seed = self._next.item(slot)
        self._next[slot] = (seed + self._stride.item(slot)) % 2**32
        return seed

    def draw_batch(self, slots: BoolArray) -> Int64Array:
        seeds = self._next.astype(np.int64)
        self._next += self._stride * slots
        return seeds


class GeneratedSeries(SeedSeries):
    """A generator for each slot. Generators cannot be copied, so a copy recreates and advances them."""

    def __init__(self, size: int, generate: Callable[[int], Iterator[int]]) -> None:
        super().__init__()
        self._generate = generate
        self._draw_counts = [0] * size
        self._series: dict[int, Iterator[int]] = {}

    def start(self, slot: int, seed: int) -> None:
        self.root_seeds[slot], self._draw_counts[slot], self._series[slot] = seed, 0, self._generate(seed)

    def draw(self, slot: int) -> int:
        self._draw_counts[slot] += 1
        return next(self._series[slot])

    def draw_batch(self, slots: BoolArray) -> Int64Array:
        seeds = np.zeros(len(slots), np.int64)
        seeds[slots] = [self.draw(slot) for slot in np.flatnonzero(slots).tolist()]
        return seeds

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_series": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._series = {
            slot: islice(self._generate(seed), self._draw_counts[slot], None)
            for slot, seed in self.root_seeds.items()
        }


def generate_random_seeds(seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.integers(2**32, size=64).tolist()
