"""Kernels without reference counting, and allocation-free replacements for NumPy functions."""

from hdpbench.core.problem import Float64Array
from hdpbench.jit.kernels import kernel

_FLAGS = {"_nrt": False, "no_cfunc_wrapper": True, "fastmath": {"contract", "reassoc", "nsz"}}

noalloc_kernel = kernel(**_FLAGS)
"""A kernel that cannot allocate, so its arrays need no reference counts. Reductions may be vectorised."""


@noalloc_kernel
def copy(source: Float64Array, target: Float64Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@noalloc_kernel
def dot(left: Float64Array, right: Float64Array) -> float:
    """The dot product over the first `len(right)` elements."""
    total = 0.0
    for index in range(len(right)):
        total += left[index] * right[index]
    return total
