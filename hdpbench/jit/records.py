"""Nested records with variable-length tables, for compiled code.

A block of bytes holds a record, followed by the rows of its tables. A kernel therefore passes one pointer
and counts no references. A table's length is not part of its type, so resizing causes no recompilation.
Tables are addressed by relative offsets, so a block can be copied.
"""

import operator
from functools import cache
from typing import Annotated, Any, ClassVar, get_args, get_origin, get_type_hints

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin
from numpy.typing import NDArray

Int32 = Annotated[int, np.int32]
UInt8Array = NDArray[np.uint8]


class Record:
    """A subclass's annotations are its fields: numbers, records, tables, or `Annotated[type, dtype]`."""


class Table[Row]:
    """An array stored elsewhere in the block. Kernels index it without bounds checks, and read `length`."""

    length: int

    def __getitem__(self, index: int) -> Row:
        raise TypeError("only compiled code can index a table")

    def __setitem__(self, index: int, value: Row) -> None:
        raise TypeError("only compiled code can index a table")


def get_dtype(annotation: Any) -> np.dtype[Any]:
    """The memory layout of a record, or of a field."""
    if get_origin(annotation) is Annotated:
        return np.dtype(get_args(annotation)[1])
    if get_origin(annotation) is Table:
        return _make_table_dtype(get_dtype(get_args(annotation)[0]))
    if issubclass(annotation, Record):
        fields = get_type_hints(annotation, include_extras=True)
        return np.dtype([(name, get_dtype(field)) for name, field in fields.items()], align=True)
    return np.dtype(annotation)


@cache
def _make_table_dtype(row: np.dtype[Any]) -> np.dtype[Any]:
    """The zero-length field `rows` carries the row type."""
    table = np.dtype([("offset", np.int64), ("length", np.int64), ("rows", row, (0,))], align=True)
    # By default, Numba compiles `table[0]` as the record's first field.
    lower_builtin("static_getitem", from_dtype(table), types.IntegerLiteral)(_get_row)
    lower_builtin("static_setitem", from_dtype(table), types.IntegerLiteral, types.Number)(_set_row)
    return table


def link_tables(tables: NDArray[Any], rows: NDArray[Any]) -> None:
    """Point each of `tables` at its slice along the last axis of `rows`, a view of the same block."""
    tables["offset"] = _get_addresses(rows[..., :1]).sum(axis=-1) - _get_addresses(tables)
    tables["length"] = rows.shape[-1]


def _get_addresses(view: NDArray[Any]) -> NDArray[np.int64]:
    return view.ctypes.data + np.tensordot(view.strides, np.indices(view.shape), axes=1)


def make_record_getter(record: type[Record]) -> Any:
    """Return the intrinsic `(blocks, index) -> record`, for the record at the start of `blocks[index]`."""
    record_type = from_dtype(get_dtype(record))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blocks = context.make_array(signature.args[0])(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(blocks.strides, 0))
        return builder.bitcast(builder.gep(blocks.data, [offset]), context.get_value_type(record_type))

    return intrinsic(lambda _, blocks, index: (record_type(blocks, types.int64), codegen))


def _get_row_type(table: Any) -> Any:
    is_table = isinstance(table, types.Record) and "rows" in table.fields
    return table.typeof("rows").dtype if is_table else None


def _get_row_pointer(context: Any, builder: Any, table_type: Any, table: Any, index: Any) -> Any:
    offset = builder.load(builder.bitcast(table, cgutils.intp_t.as_pointer()))
    offset.set_metadata("invariant.load", builder.module.add_metadata([]))  # no kernel moves a table
    first = builder.gep(builder.bitcast(table, cgutils.voidptr_t), [offset])
    row = context.get_data_type(_get_row_type(table_type))
    row_index = cgutils.intp_t(index) if isinstance(index, int) else index
    return builder.gep(builder.bitcast(first, row.as_pointer()), [row_index])


@infer_global(operator.getitem)
class _GetRowTemplate(AbstractTemplate):
    # Naming a target puts this before Numba's rule for `record[0]`, whichever was registered first.
    metadata: ClassVar = {"target": "cpu"}

    def generic(self, arguments: Any, _: Any) -> Any:
        row = _get_row_type(arguments[0])
        return None if row is None else row(arguments[0], types.int64)


@infer_global(operator.setitem)
class _SetRowTemplate(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        row = _get_row_type(arguments[0])
        return types.none(arguments[0], types.int64, row) if isinstance(row, types.Number) else None


@lower_builtin(operator.getitem, types.Record, types.int64)
def _get_row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _get_row_pointer(context, builder, signature.args[0], *arguments)
    return context.unpack_value(builder, signature.return_type, pointer)


@lower_builtin(operator.setitem, types.Record, types.int64, types.Number)
def _set_row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table_type, _, value_type = signature.args
    value = context.cast(builder, arguments[2], value_type, _get_row_type(table_type))
    builder.store(value, _get_row_pointer(context, builder, table_type, *arguments[:2]))
    return context.get_dummy_value()
