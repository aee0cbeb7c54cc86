"""Adam (Kingma and Ba 2015) over flat NumPy arrays. It imports no torch, and kernels can call it."""

import numpy as np

from hdpbench.core.problem import Float32Array, Float64Array
from hdpbench.jit.noalloc import noalloc_kernel

BETAS, EPSILON = (0.9, 0.999), 1e-8


@noalloc_kernel
def adam_step(
    gradient: Float32Array | Float64Array,
    moments: Float32Array | Float64Array,
    learning_rate: float,
    step: int,
    betas: tuple[float, float],
    flush_below: float,
    epsilon: float,
) -> None:
    """Update the two rows of `moments`, and replace `gradient` by the change to subtract. `step` starts at 1.

    Moments under `flush_below` become 0, before they decay into denormals, which are slow on many CPUs.
    """
    real = moments.dtype.type
    mean_rate, square_rate, threshold = real(1 - betas[0]), real(1 - betas[1]), real(flush_below)
    step_size = np.float32(learning_rate / (1 - (1 - np.float64(mean_rate)) ** float(step)))
    correction = np.float32((1 - (1 - np.float64(square_rate)) ** float(step)) ** -0.5)
    means, squares = moments[0], moments[1]
    for i in range(len(gradient)):
        mean = means[i] + mean_rate * (gradient[i] - means[i])
        square = squares[i] + square_rate * (gradient[i] * gradient[i] - squares[i])
        means[i] = mean = real(0) if abs(mean) < threshold else mean
        squares[i] = square = real(0) if square < threshold else square
        # The root and the quotient are most of the cost, so they are computed in single precision.
        denominator = correction * np.sqrt(np.float32(square)) + np.float32(epsilon)
        gradient[i] = step_size * np.float32(mean) / denominator
