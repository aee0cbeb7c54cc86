"""Single precision, in which the networks compute."""

from hdpbench.jit.kernels import kernel

vectorized_kernel = kernel(fastmath={"contract", "reassoc", "nsz", "arcp"})
"""A kernel that may reorder sums, but not assume that numbers are finite: divergence must be detected."""
