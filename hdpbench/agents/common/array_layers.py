"""Layers over float32 arrays with a row per step, from which a `FusedModule` builds its two passes.

A layer takes its inputs and parameters, and returns its outputs and its backward pass.
"""

from collections.abc import Callable

import numpy as np

from hdpbench.core.problem import Float32Array
from hdpbench.jit.matmul import matmul
from hdpbench.jit.noalloc import noalloc_kernel

LAYER_NORM_EPSILON = np.float32(1e-5)

LayerBackward = Callable[[Float32Array], tuple[Float32Array, ...]]
"""Maps the gradient of the outputs to that of the inputs, then that of each parameter."""
LayerResult = tuple[Float32Array, LayerBackward]


class Tape:
    """Records a chain of layers, for reverse-mode differentiation."""

    def __init__(self) -> None:
        self._records: list[tuple[LayerBackward, tuple[Float32Array, ...]]] = []

    def apply(
        self, layer: Callable[..., LayerResult], x: Float32Array, *parameters: Float32Array
    ) -> Float32Array:
        outputs, backward = layer(x, *parameters)
        self._records.append((backward, parameters))
        return outputs

    def backward(self, d: Float32Array, gradients: dict[int, Float32Array]) -> Float32Array:
        """The gradient of the chain's inputs. That of each parameter goes into `gradients`, under its id."""
        for backward, parameters in reversed(self._records):
            d, *d_parameters = backward(d)
            gradients.update(zip(map(id, parameters), d_parameters, strict=True))
        return d


def linear(x: Float32Array, weights: Float32Array, bias: Float32Array) -> LayerResult:
    def backward(d: Float32Array) -> tuple[Float32Array, ...]:
        gradients = np.empty_like(x), np.empty_like(weights), np.empty_like(bias)
        apply_linear_backward(d, x, weights, *gradients)
        return gradients

    outputs = np.empty((len(x), len(bias)), np.float32)
    _apply_linear(x, weights, bias, outputs)
    return outputs, backward


def relu(x: Float32Array) -> LayerResult:
    return np.maximum(x, 0), lambda d: (d * (x > 0),)


def layer_norm(x: Float32Array, scale: Float32Array, bias: Float32Array) -> LayerResult:
    def backward(d: Float32Array) -> tuple[Float32Array, ...]:
        d_unit = d * scale
        d_x = d_unit - d_unit.mean(1, keepdims=True) - unit * (d_unit * unit).mean(1, keepdims=True)
        return d_x / deviation, (d * unit).sum(0), d.sum(0)

    centered = x - x.mean(1, keepdims=True)
    deviation = np.sqrt(np.square(centered).mean(1, keepdims=True) + LAYER_NORM_EPSILON)
    unit = centered / deviation
    return unit * scale + bias, backward


@noalloc_kernel
def _apply_linear(x: Float32Array, weights: Float32Array, bias: Float32Array, outputs: Float32Array) -> None:
    matmul(x, weights.T, bias, outputs)


@noalloc_kernel
def compute_linear_gradients(
    d_outputs: Float32Array, x: Float32Array, d_weights: Float32Array, d_bias: Float32Array
) -> None:
    """Write the gradients of the parameters of `outputs = x @ weights.T + bias`."""
    matmul(d_outputs.T, x, None, d_weights)
    for j in range(len(d_bias)):
        d_bias[j] = 0
    for row in range(len(d_outputs)):
        for j in range(len(d_bias)):
            d_bias[j] += d_outputs[row, j]


@noalloc_kernel
def apply_linear_backward(
    d_outputs: Float32Array,
    x: Float32Array,
    weights: Float32Array,
    d_x: Float32Array,
    d_weights: Float32Array,
    d_bias: Float32Array,
) -> None:
    """`d_x` may have only the leading columns of `x`."""
    compute_linear_gradients(d_outputs, x, d_weights, d_bias)
    matmul(d_outputs, weights[:, : d_x.shape[1]], None, d_x)
