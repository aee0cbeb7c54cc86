"""Kernel arguments that are unboxed once, instead of at every call.

Unboxing an array costs about as much as extending a signature, and a learner's step needs twenty arrays.
"""

from typing import Any, Self

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from hdpbench.jit.noalloc import noalloc_kernel


class StructPointer(int):
    """The address of a tuple whose arrays are shared, not copied.

    Only a `noalloc_kernel` may call `load_struct` on it: any other would release unowned references.
    """

    def __new__(cls, struct: tuple[Any, ...]) -> Self:
        numba_type, context = _StructPointerType(numba.typeof(struct)), cpu_target.target_context
        buffer = np.empty(context.get_abi_sizeof(context.get_value_type(numba_type.struct_type)), np.uint8)
        _store_struct(struct, buffer.ctypes.data)
        pointer = super().__new__(cls, buffer.ctypes.data)
        vars(pointer).update(numba_type=numba_type, references=(struct, buffer))
        return pointer


class _StructPointerType(types.Type):
    def __init__(self, struct_type: Any) -> None:
        self.struct_type = struct_type
        super().__init__(f"StructPointer[{struct_type}]")


register_model(_StructPointerType)(models.OpaqueModel)
typeof_impl.register(StructPointer)(lambda pointer, _: pointer.numba_type)


@unbox(_StructPointerType)
def _unbox(_: Any, pointer: Any, unbox_context: Any) -> Any:
    return NativeValue(unbox_context.pyapi.long_as_voidptr(pointer))


@intrinsic
def load_struct(_: Any, pointer: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type = context.get_value_type(pointer.struct_type)
        return builder.load(builder.bitcast(arguments[0], llvm_type.as_pointer()))

    return pointer.struct_type(pointer), codegen


@intrinsic
def _store_at(_: Any, struct: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[0], builder.inttoptr(arguments[1], arguments[0].type.as_pointer()))

    return types.void(struct, types.intp), codegen


@noalloc_kernel
def _store_struct(struct: Any, address: int) -> None:
    _store_at(struct, address)
