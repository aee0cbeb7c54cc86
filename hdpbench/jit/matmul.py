"""A float32 matrix product that kernels can call. On small matrices BLAS spends most of its time in set-up.

A tile of the result stays in registers, as vectors that LLVM maps to the host's SIMD instructions. The code
is generated on import, in milliseconds, and kernels link to it by name, so it adds nothing to their compile
time. A row's result does not depend on the other rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from hdpbench.core.problem import Float32Array
from hdpbench.jit.machine_code import compile_module

_TILE_ROWS, _TILE_COLUMNS = 6, 16
"""A tile takes 12 of AVX2's 16 registers."""
_PANEL_ROWS = 256
"""A panel is a tile's columns of the right factor. With this many rows it fits in the L1 cache."""
_MAX_UNPACKED_ROWS = 4 * _TILE_ROWS
"""For a left factor with no more rows, a contiguous copy of a panel costs more than it saves."""

_SYMBOL = "hdpbench_matmul"
_FLOAT, _INDEX, _LANE = ir.FloatType(), ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, _TILE_COLUMNS)
_FUNCTION = ir.FunctionType(ir.VoidType(), [_INDEX] * 3 + [_FLOAT.as_pointer(), _INDEX, _INDEX] * 4)
"""The rows, the columns and the inner size, then the data and the two strides of each array."""


def matmul(left: Float32Array, right: Float32Array, addend: Float32Array | None, out: Float32Array) -> None:
    """`out[:] = left @ right + addend`, where `addend` is None, a row, or a matrix, which may be `out`.

    The factors may have any strides. The rows of `addend` and `out` must be contiguous. In a kernel, nothing
    checks that, or the shapes.
    """
    np.add(left @ right, 0 if addend is None else addend, out=out)


@type_callable(matmul)
def _infer_type(_: Any) -> Any:
    def infer(left: Any, right: Any, addend: Any, out: Any) -> Any:
        arrays = (left, right, out) if addend == types.none else (left, right, addend, out)
        return types.none if all(array.dtype == types.float32 for array in arrays) else None

    return infer


@lower_builtin(matmul, types.Array, types.Array, types.Any, types.Array)
def _lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    shapes, operands = [], []
    for array_type, value in zip(signature.args, arguments, strict=True):
        if array_type == types.none:
            data, strides = cgutils.alloca_once_value(builder, _VECTOR(None)), []
        else:
            array = context.make_array(array_type)(context, builder, value)
            data, strides = array.data, cgutils.unpack_tuple(builder, array.strides)
            shapes.append(cgutils.unpack_tuple(builder, array.shape))
        strides = [builder.sdiv(stride, _INDEX(4)) for stride in strides]
        operands += [builder.bitcast(data, _FLOAT.as_pointer()), *[_INDEX(0), _INDEX(0), *strides][-2:]]
    function = cgutils.get_or_insert_function(builder.module, _FUNCTION, _SYMBOL)
    builder.call(function, [*shapes[-1], shapes[0][1], *operands])
    return context.get_dummy_value()


class _Generator:
    """A matrix is a tuple of its data and its two strides."""

    def __init__(self) -> None:
        self.module = ir.Module()
        function = ir.Function(self.module, _FUNCTION, _SYMBOL)
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        row_count, column_count, inner_size = function.args[:3]
        left, right, addend, out = (function.args[start : start + 3] for start in range(3, 15, 3))
        buffer = builder.bitcast(builder.alloca(_VECTOR, _PANEL_ROWS), _FLOAT.as_pointer())
        is_empty = builder.icmp_signed("==", inner_size, _INDEX(0))  # the addend must still be copied
        with self._loop(builder.select(is_empty, _INDEX(1), inner_size), _PANEL_ROWS) as (inner, depth):
            depth = builder.select(is_empty, _INDEX(0), depth)
            partial_sum = self._select(builder.icmp_signed("==", inner, _INDEX(0)), addend, out)
            with self._loop(column_count, _TILE_COLUMNS) as (column, width):
                panel = self._pack(self._slice(right, inner, column), depth, width, row_count, buffer)
                with self._loop(row_count, _TILE_ROWS) as (row, height):
                    rows = [builder.add(row, index) for index in self._clamp_range(_TILE_ROWS, height)]
                    tile = self._multiply([self._slice(left, index, inner) for index in rows], panel, depth)
                    sources = [self._slice(partial_sum, index, column)[0] for index in rows]
                    self._store(tile, sources, [self._slice(out, index, column)[0] for index in rows], width)
        builder.ret_void()

    def _pack(self, panel: Any, depth: Any, width: Any, row_count: Any, buffer: Any) -> Any:
        """The panel with a whole vector in each row: itself, or a copy in `buffer`."""
        builder, packed = self._builder, (buffer, _INDEX(_TILE_COLUMNS), _INDEX(1))
        is_contiguous = builder.icmp_signed("==", panel[2], _INDEX(1))
        is_full = builder.icmp_signed("==", width, _INDEX(_TILE_COLUMNS))
        is_small = builder.icmp_signed("<=", row_count, _INDEX(_MAX_UNPACKED_ROWS))
        is_in_place = builder.and_(is_contiguous, builder.and_(is_full, is_small))
        with builder.if_then(builder.and_(is_contiguous, builder.not_(is_in_place))):
            for mask in self._branch_on_width(width):
                with self._loop(depth, 1) as (row, _):
                    vector = self._load(self._slice(panel, row, _INDEX(0))[0], mask)
                    builder.store(vector, self._get_row(packed, row), align=4)
        with builder.if_then(builder.not_(is_contiguous)):
            columns = self._clamp_range(_TILE_COLUMNS, width)
            with self._loop(depth, 1) as (row, _):
                vector = _VECTOR(None)
                for lane, column in enumerate(columns):
                    value = builder.load(self._slice(panel, row, column)[0])
                    vector = builder.insert_element(vector, value, _LANE(lane))
                builder.store(vector, self._get_row(packed, row), align=4)
        return self._select(is_in_place, panel, packed)

    def _multiply(self, rows: list[Any], panel: Any, depth: Any) -> list[Any]:
        builder, flags = self._builder, ("contract",)
        sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
        with self._loop(depth, 1) as (inner, _):
            vector = builder.load(self._get_row(panel, inner), align=4)
            for row, total in zip(rows, sums, strict=True):
                factor = self._broadcast(builder.load(self._slice(row, _INDEX(0), inner)[0]))
                product = builder.fmul(factor, vector, flags=flags)
                builder.store(builder.fadd(builder.load(total), product, flags=flags), total)
        return [builder.load(total) for total in sums]

    def _store(self, tile: list[Any], sources: list[Any], targets: list[Any], width: Any) -> None:
        """Write `tile` plus `sources` to `targets`. Rows may repeat, so all loads precede the stores."""
        for mask in self._branch_on_width(width):
            addends = [self._load(source, mask) for source in sources]
            for vector, addend, target in zip(tile, addends, targets, strict=True):
                self._call("store", ir.VoidType(), self._builder.fadd(vector, addend), target, _LANE(4), mask)

    def _branch_on_width(self, width: Any) -> Iterator[Any]:
        """Yields the mask of `width` lanes in two branches. The full one gets plain loads and stores."""
        builder, lanes = self._builder, ir.VectorType(_LANE, _TILE_COLUMNS)(list(range(_TILE_COLUMNS)))
        with builder.if_else(builder.icmp_signed("==", width, _INDEX(_TILE_COLUMNS))) as branches:
            for branch, count in zip(branches, (_INDEX(_TILE_COLUMNS), width), strict=True):
                with branch:
                    yield builder.icmp_signed("<", lanes, self._broadcast(builder.trunc(count, _LANE)))

    def _load(self, pointer: Any, mask: Any) -> Any:
        return self._call("load", _VECTOR, pointer, _LANE(4), mask, _VECTOR(None))

    def _call(self, operation: str, return_type: Any, *arguments: Any) -> Any:
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        name = f"llvm.masked.{operation}.v{_TILE_COLUMNS}f32.p0"
        return self._builder.call(cgutils.get_or_insert_function(self.module, function_type, name), arguments)

    @contextmanager
    def _loop(self, stop: Any, step: int) -> Iterator[tuple[Any, Any]]:
        """Yields each block's start and size."""
        with cgutils.for_range_slice(self._builder, _INDEX(0), stop, _INDEX(step)) as (start, _):
            yield start, self._minimum(self._builder.sub(stop, start), _INDEX(step))

    def _clamp_range(self, count: int, size: Any) -> list[Any]:
        """`range(count)` within `size`: a partial block repeats its last index, and needs no other code."""
        return [self._minimum(_INDEX(index), self._builder.sub(size, _INDEX(1))) for index in range(count)]

    def _minimum(self, first: Any, second: Any) -> Any:
        return self._builder.select(self._builder.icmp_signed("<", first, second), first, second)

    def _select(self, condition: Any, first: Any, second: Any) -> list[Any]:
        return [self._builder.select(condition, *pair) for pair in zip(first, second, strict=True)]

    def _slice(self, matrix: Any, row: Any, column: Any) -> tuple[Any, ...]:
        """`matrix[row:, column:]`."""
        builder, (data, *strides) = self._builder, matrix
        data = builder.gep(data, [builder.mul(row, strides[0])])
        return builder.gep(data, [builder.mul(column, strides[1])]), *strides

    def _get_row(self, matrix: Any, row: Any) -> Any:
        return self._builder.bitcast(self._slice(matrix, row, _INDEX(0))[0], _VECTOR.as_pointer())

    def _broadcast(self, value: Any) -> Any:
        zeros = ir.VectorType(value.type, _TILE_COLUMNS)(None)
        vector = self._builder.insert_element(zeros, value, _LANE(0))
        return self._builder.shuffle_vector(vector, zeros, ir.VectorType(_LANE, _TILE_COLUMNS)(None))


_engine = compile_module(_Generator().module, optimize=True)
binding.add_symbol(_SYMBOL, _engine.get_function_address(_SYMBOL))
