"""A decaying state passes through the subnormal numbers, on which some CPUs are many times as slow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdpbench.jit.noalloc import noalloc_kernel


@noalloc_kernel
def get_flush_threshold(array: NDArray[Any]) -> Any:
    """The smallest number of a real array's dtype whose square is normal: 1.1e-19 for float32."""
    return np.sqrt(np.finfo(array.dtype).tiny)


@noalloc_kernel
def flush_to_zero(value: Any, threshold: Any) -> Any:
    return np.float32(0) if abs(value) < threshold else value
