"""Calls from kernels to C functions by address. A ctypes argument would be unboxed at every call."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def call_chen_step(_: Any, address: Any, source: Any, target: Any, points: Any) -> Any:
    """Run a `ChenStep` on the data of three contiguous float64 arrays."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[1:], arguments[1:], strict=True)
        data = [context.make_array(array_type)(context, builder, value).data for array_type, value in arrays]
        function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in data])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), data)

    return types.void(types.intp, source, target, points), codegen


@intrinsic
def call_uniform(_: Any, address: Any, state: Any) -> Any:
    """Draw from [0, 1) through the C interface of a NumPy bit generator."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = ir.FunctionType(ir.DoubleType(), [arguments[1].type])
        return builder.call(builder.inttoptr(arguments[0], function.as_pointer()), [arguments[1]])

    return types.float64(types.intp, types.intp), codegen
