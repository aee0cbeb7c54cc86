"""The built-in backend."""

import numpy as np

from hdpbench.agents.signature.backends.backend import Backend
from hdpbench.core.problem import Float64Array
from hdpbench.jit.c_calls import call_chen_step
from hdpbench.jit.chen_step import SIMD_WIDTH, get_chen_step
from hdpbench.jit.noalloc import noalloc_kernel

_SEGMENTS_PER_PASS = 2
"""More would reduce memory traffic, but spill registers."""
_MIN_INTERLEAVED_LENGTH = 16
"""The path length from which transposing paths into SIMD lanes is faster."""


class Native(Backend):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__(channels, depth)
        self.step = get_chen_step(channels, depth).address

    def compute_signatures(self, paths: Float64Array) -> Float64Array:
        if 1 in (self.channels, self.depth):  # the signature depends only on the endpoints
            paths = paths.take([0, -1], axis=1)
        result = np.zeros((len(paths), self.terms))
        batched = len(paths) // SIMD_WIDTH * SIMD_WIDTH if paths.shape[1] >= _MIN_INTERLEAVED_LENGTH else 0
        if batched:
            step = get_chen_step(self.channels, self.depth, SIMD_WIDTH, _SEGMENTS_PER_PASS).address
            points = _allocate_vectors(paths[0].size + _SEGMENTS_PER_PASS * self.channels)
            terms = _allocate_vectors(self.terms)
            _extend_interleaved(step, paths[:batched], points, terms, result)
        if batched < len(paths):
            self.extend(result[batched:], paths[batched:])
        return result

    def extend(self, signatures: Float64Array, paths: Float64Array) -> None:
        extend_signatures(self.step, signatures, paths)

    def compute_prefixes(self, paths: Float64Array) -> Float64Array:
        result = np.empty((len(paths), paths.shape[1] - 1, self.terms))
        _write_prefixes(self.step, np.zeros(self.terms), paths, result)
        return result


@noalloc_kernel
def extend_signatures(step: int, signatures: Float64Array, paths: Float64Array) -> None:
    for row in range(len(paths)):
        for segment in range(paths.shape[1] - 1):
            call_chen_step(step, signatures[row], signatures[row], paths[row, segment])


@noalloc_kernel
def _extend_interleaved(
    step: int, paths: Float64Array, points: Float64Array, terms: Float64Array, result: Float64Array
) -> None:
    length, channels = paths.shape[1:]
    for first in range(0, len(paths), SIMD_WIDTH):
        for point in range(length + _SEGMENTS_PER_PASS):  # the last point is repeated, to fill the last pass
            source = min(point, length - 1)
            for channel in range(channels):
                for lane in range(SIMD_WIDTH):
                    points[point * channels + channel, lane] = paths[first + lane, source, channel]
        terms[:] = 0
        for segment in range(0, length - 1, _SEGMENTS_PER_PASS):
            call_chen_step(step, terms, terms, points[segment * channels])
        for lane in range(SIMD_WIDTH):
            for term in range(len(terms)):
                result[first + lane, term] = terms[term, lane]


@noalloc_kernel
def _write_prefixes(step: int, initial: Float64Array, paths: Float64Array, result: Float64Array) -> None:
    for row in range(len(paths)):
        previous = initial
        for segment in range(paths.shape[1] - 1):
            call_chen_step(step, previous, result[row, segment], paths[row, segment])
            previous = result[row, segment]


def _allocate_vectors(count: int) -> Float64Array:
    """Allocate `count` SIMD vectors, aligned so that none straddles a cache line."""
    buffer = np.empty((count + 1) * SIMD_WIDTH)
    start = -(buffer.ctypes.data // buffer.itemsize) % SIMD_WIDTH
    return buffer[start : start + count * SIMD_WIDTH].reshape(count, SIMD_WIDTH)
