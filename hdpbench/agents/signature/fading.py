"""Signatures that forget: those of the path whose increment of age n is multiplied by exp(−n A).

One step applies exp(−A) to every axis of the signature, and then extends it by Chen's identity.

Fading memory (Abi Jaber and Sotnikov 2025): A is a rate, so level k shrinks by exp(−k rate).
Exponentially weighted: A is a damped rotation, which acts on two copies of each channel.
"""

import numpy as np
from numpy.typing import NDArray

from hdpbench.agents.signature.backends.backend import Backend
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.agents.signature.words import count_terms
from hdpbench.core.problem import BoolArray, Float64Array, Problem
from hdpbench.jit.noalloc import noalloc_kernel

_MAX_SLOW_MODES = 3
_RING_DECAY = 1.25
"""n evenly spaced frequencies confuse ages that differ by 2n, over which this leaves a weight of 0.08."""
_FLUSH_BELOW = 1e-100
"""A term would otherwise decay into subnormal numbers, which are slow on many CPUs."""


class SignatureBank:
    """A signature of one path for each rate, side by side in `columns`. A complex rate also rotates."""

    def __init__(self, backend: Backend, rates: NDArray[np.inexact], start: int) -> None:
        self.backend, self.count, self.rotates = backend, len(rates), np.iscomplexobj(rates)
        self.multipliers = np.exp(-rates.astype(np.complex128))
        self.columns = slice(start, start + self.count * backend.terms)

    def extend(self, rows: Float64Array, paths: Float64Array, is_advancing: BoolArray) -> None:
        """Take one step in the slots of `is_advancing`. The other slots' paths must be constant."""
        backend = self.backend
        signatures = rows[:, self.columns].copy().reshape(len(rows), self.count, backend.terms)
        _fade(signatures, is_advancing, self.multipliers, self.rotates, backend.channels, backend.depth)
        backend.extend(signatures.reshape(-1, backend.terms), paths.repeat(self.count, axis=0))
        rows[:, self.columns] = signatures.reshape(len(rows), -1)


def count_mode_terms(problem: Problem, options: SignatureOptions) -> int:
    """The terms of one exponentially weighted signature."""
    return count_terms(2 * problem.observation_size, options.oscillation_depth)


def count_modes(problem: Problem, options: SignatureOptions) -> int:
    """As many as `oscillation_terms` allows, up to those that resolve every step of the horizon."""
    if not options.oscillation_terms:
        return 0
    max_count = (problem.effective_horizon + 1) // 2 + _MAX_SLOW_MODES
    return min(max(options.oscillation_terms // count_mode_terms(problem, options), 1), max_count)


def compute_mode_rates(count: int, horizon: int) -> NDArray[np.complex128]:
    """A few slow modes keep the whole episode, and n others resolve each of the last 2n steps."""
    slow_count = min(_MAX_SLOW_MODES, (count + 1) // 2)
    ring_count = count - slow_count
    slow = np.geomspace(0.25 / horizon, 0.5 / max(ring_count, 1), slow_count + 1)[:-1] * (1 + 1j)
    ring = (_RING_DECAY + 1j * np.pi * (np.arange(ring_count) + 0.5)) / max(ring_count, 1)
    return np.concatenate([slow, ring])


def create_mode_paths(observation: Float64Array, is_advancing: BoolArray) -> Float64Array:
    """One segment of the observations' running sum, whose second copy of each channel stays constant."""
    size, channels = observation.shape
    paths = np.zeros((size, 2, 2 * channels))
    np.copyto(paths[:, 1, :channels], observation, where=is_advancing[:, None])
    return paths


@noalloc_kernel
def _fade(
    signatures: Float64Array,
    is_advancing: BoolArray,
    multipliers: NDArray[np.complex128],
    rotates: bool,
    channels: int,
    depth: int,
) -> None:
    for slot in range(len(signatures)):
        for block in range(len(multipliers) if is_advancing[slot] else 0):
            terms, multiplier = signatures[slot, block], multipliers[block]
            start, size, factor = 0, channels, multiplier.real
            for _ in range(depth):
                level = terms[start : start + size]
                if rotates:
                    _rotate_axes(level, channels, multiplier.real, multiplier.imag)
                scale = 1.0 if rotates else factor
                for index in range(size):
                    level[index] = 0.0 if abs(level[index]) < _FLUSH_BELOW else level[index] * scale
                start, size, factor = start + size, size * channels, factor * multiplier.real


@noalloc_kernel
def _rotate_axes(level: Float64Array, channels: int, real: float, imaginary: float) -> None:
    """Along each axis, the two halves of the channels are a complex vector, which is multiplied."""
    span = len(level)
    while span > 1:
        half = span // 2
        for start in range(0, len(level), span):
            for index in range(start, start + half):
                x, y = level[index], level[index + half]
                level[index], level[index + half] = real * x - imaginary * y, imaginary * x + real * y
        span //= channels
