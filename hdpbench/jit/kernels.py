"""Numba compilation, with a disk cache that cannot serve stale code."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, overload

import numba

from hdpbench.jit.cache import KernelCache


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](**flags: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **flags: Any) -> Any:
    """`numba.njit`, cached until a change to the function's file or to an hdpbench module that it imports."""
    if function is None:
        return partial(kernel, **flags)
    compiled = numba.njit(**{"error_model": "numpy", **flags})(function)
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):  # no cache directory is writable, so each process compiles
            compiled._cache = KernelCache(function)
    return compiled


def specialize_kernel[Function: Callable[..., Any]](function: Function, *example: Any) -> Function:
    """A kernel's machine code for arguments typed like `example`, without the cost of dispatch.

    Nothing checks later arguments: they must keep the example's dtypes, dimensions and layouts.
    """
    compiled: Any = function
    return function if numba.config.DISABLE_JIT else compiled.compile(tuple(map(numba.typeof, example)))
