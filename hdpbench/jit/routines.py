"""Routines: functions that are compiled as part of the kernel that calls them, to reduce compile time.

Numba optimises and assembles every function separately, again inside each caller, and once per combination
of argument types. A routine has one signature, given by its annotations, and its unoptimised IR is added to
the calling kernel's library, which is optimised once.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from numba import from_dtype, types
from numba.core import compiler
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numpy.typing import NDArray

from hdpbench.jit.kernels import kernel
from hdpbench.jit.records import get_dtype

entry_kernel = kernel(_nrt=False, no_cfunc_wrapper=True)
"""A kernel that Python calls and that calls routines. It cannot allocate, so it counts no references."""


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels and other routines call `function`. Its arrays must be flat and contiguous."""
    return _register(function, always_inline=False)


def inline_routine[Function: Callable[..., Any]](function: Function) -> Function:
    """A routine that is always inlined into its callers."""
    return _register(function, always_inline=True)


def _register[Function: Callable[..., Any]](function: Function, always_inline: bool) -> Function:
    compiled: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return _get_signature(function)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        library = context.active_code_library
        if library not in compiled:
            compiled[library] = _compile_into(library, context, function, always_inline)
        return context.call_internal(builder, compiled[library], signature, arguments)

    infer_global(function, types.Function(Template))
    return function


def _compile_into(library: Any, context: Any, function: Any, always_inline: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", always_inline
    signature = _get_signature(function)
    descriptor = compiler.compile_extra(
        context.typing_context, context, function, signature.args, signature.return_type, flags, {}, library
    ).fndesc
    library.get_function(descriptor.mangled_name).linkage = "linkonce_odr"  # dropped once inlined
    return descriptor


@cache
def _get_signature(function: Any) -> Any:
    annotations = get_type_hints(function, include_extras=True)
    return _get_numba_type(annotations.pop("return"))(*map(_get_numba_type, annotations.values()))


@cache
def _get_numba_type(annotation: Any) -> Any:
    if annotation is type(None):
        return types.none
    if get_origin(annotation) is tuple:
        return types.Tuple([*map(_get_numba_type, get_args(annotation))])
    if get_origin(annotation) is NDArray:
        return from_dtype(get_args(annotation)[0])[::1]
    return from_dtype(get_dtype(annotation))
