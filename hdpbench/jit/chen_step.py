"""SIMD code for Signatory's fused multiply-exponentiate, which extends a signature by one linear segment.

With z the segment's increment, Chen's identity in Horner's form gives the new term of the word abc as

    S(abc) + (S(ab) + (S(a) + z[a] / 3) z[b] / 2) z[c].

Words with the same prefix share the partial sums. So the code traverses the tree of words depth first, eight
words at a time, and keeps one partial sum per deeper level in registers: each term is read and written once.
The shuffles depend on the channel count, which is why the code is generated. That takes milliseconds, and
the Numba kernels that call it by its address are compiled once for all shapes.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

from hdpbench.jit.machine_code import compile_module

LANES = 8
SIMD_WIDTH = 8 if binding.get_host_cpu_features().get("avx512f") else 4
"""The number of paths that fill one SIMD register. With more, the partial sums would spill."""
MAX_UNROLLED_VECTORS = 128
"""Larger trees loop over their first letters, so that the code stays small."""

_DOUBLE, _INDEX, _LANE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_FUSED = ("contract",)
PartialSums = list[list[Any]]
"""For each segment, a vector for each deeper level."""


class ChenStep:
    """`void step(double *source, double *target, double *points)`. Source and target may be the same.

    With `paths` = `SIMD_WIDTH`, every scalar becomes a vector with a lane per path, which needs no shuffles.
    Several `segments` share one pass over the terms. A word is identified by the index of its term, and the
    empty word by -1.
    """

    def __init__(self, channels: int, depth: int, paths: int, segments: int) -> None:
        self.channels, self.depth, self.paths, self.segments = channels, depth, paths, segments
        self._words_per_vector = LANES if paths == 1 else 1
        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_DOUBLE.as_pointer()] * 3), "step")
        self._source, self._target, self._points = function.args
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._increment_cache: dict[tuple[int, ...], list[Any]] = {}
        self._loop_over_words(0, _INDEX(-1), [[_make_vector(_DOUBLE, [1.0] * paths)] * depth] * segments)
        self._builder.ret_void()

        self._engine = compile_module(module)
        self.address: int = self._engine.get_function_address("step")

    def _loop_over_words(self, length: int, word: Any, sums: PartialSums) -> None:
        """Extend all words with the prefix `word`, which has `length` letters."""
        if self.channels ** (self.depth - length) <= MAX_UNROLLED_VECTORS * self._words_per_vector:
            self._unroll_words(length, word, sums)
            return
        with cgutils.for_range(self._builder, _INDEX(self.channels)) as loop:
            child = self._get_child_index(word, loop.index)
            deeper = self._extend(child, sums, self._load_increments(loop.index, 1))
            self._loop_over_words(length + 1, child, deeper)

    def _unroll_words(self, length: int, first_word: Any, sums: PartialSums) -> None:
        """Extend all words whose prefix is one of a vector's consecutive words, from `first_word` on."""
        if length == self.depth:
            return
        channels, per_vector = self.channels, self._words_per_vector
        descendants = range(sums[0][0].type.count // self.paths * channels)
        for offset in descendants[::per_vector]:
            children = descendants[offset : offset + per_vector]
            parents = [child // channels for child in children]
            first_child = self._get_child_index(first_word, _INDEX(offset))
            inherited = [[self._shuffle(vector, parents) for vector in vectors] for vectors in sums]
            increments = self._gather_increments(tuple(child % channels for child in children))
            self._unroll_words(length + 1, first_child, self._extend(first_child, inherited, increments))

    def _get_child_index(self, word: Any, letter: Any) -> Any:
        first_child = self._builder.mul(self._builder.add(word, _INDEX(1)), _INDEX(self.channels))
        return self._builder.add(first_child, letter)

    def _extend(self, index: Any, sums: PartialSums, increments: list[Any]) -> PartialSums:
        """Write the new terms from `index` on, and return their partial sums for the deeper levels."""
        builder, count = self._builder, increments[0].type.count
        term, deeper = self._load(self._source, index, count), []
        for segment_sums, increment in zip(sums, increments, strict=True):
            results = []
            for divisor, partial in enumerate(segment_sums, 1):
                scaled = builder.fmul(increment, _make_vector(_DOUBLE, [1 / divisor] * count))
                results.append(builder.fadd(term, builder.fmul(partial, scaled, flags=_FUSED), flags=_FUSED))
            term = results[0]
            deeper.append(results[1:])
        builder.store(term, self._get_pointer(self._target, index, count), align=8)
        return deeper

    def _gather_increments(self, letters: tuple[int, ...]) -> list[Any]:
        """The increments in the channels `letters`. They are cached, since a store might alias the points."""
        if letters not in self._increment_cache:
            low, high = min(letters), max(letters)
            spans = self._load_increments(_INDEX(low), high - low + 1)
            self._increment_cache[letters] = [self._shuffle(s, [n - low for n in letters]) for s in spans]
        return self._increment_cache[letters]

    def _load_increments(self, channel: Any, channel_count: int) -> list[Any]:
        """Each segment's increments in `channel_count` consecutive channels."""
        builder, count = self._builder, channel_count * self.paths
        indices = (builder.add(channel, _INDEX(i * self.channels)) for i in range(self.segments + 1))
        points = [self._load(self._points, index, count) for index in indices]
        return [builder.fsub(end, start) for start, end in pairwise(points)]

    def _shuffle(self, vector: Any, words: Sequence[int]) -> Any:
        lanes = [word * self.paths + path for word in words for path in range(self.paths)]
        return self._builder.shuffle_vector(vector, vector, _make_vector(_LANE, lanes))

    def _load(self, array: Any, index: Any, count: int) -> Any:
        return self._builder.load(self._get_pointer(array, index, count), align=8)

    def _get_pointer(self, array: Any, index: Any, count: int) -> Any:
        pointer = self._builder.gep(array, [self._builder.mul(index, _INDEX(self.paths))])
        return self._builder.bitcast(pointer, ir.VectorType(_DOUBLE, count).as_pointer())


@cache
def get_chen_step(channels: int, depth: int, paths: int = 1, segments: int = 1) -> ChenStep:
    """The cache keeps the code alive, so its address is valid until the process exits."""
    return ChenStep(channels, depth, paths, segments)


def _make_vector(element_type: Any, values: Sequence[float]) -> Any:
    return ir.Constant(ir.VectorType(element_type, len(values)), list(values))
