"""The layers that map a memory's output to Q-values, or to a learner's other outputs."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hdpbench.agents.common.array_layers import LAYER_NORM_EPSILON, apply_linear_backward
from hdpbench.agents.common.fused import Arrays, FusedModule, Gradients
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Float32Array
from hdpbench.jit.matmul import matmul
from hdpbench.jit.noalloc import noalloc_kernel

_ZERO, _ONE = np.float32(0), np.float32(1)
_ADVANTAGE_GAIN = np.float32(3)
"""Gives the differences between actions more of the hidden layers' gradient than the value has."""


class Head(FusedModule):
    """(features, inputs) -> (outputs,), with a row per step. Hidden layers are linear, layer norm, ReLU."""

    def __init__(self, sizes: tuple[int, ...], skip_size: int, layer_norm: bool, duelling: bool) -> None:
        """`sizes` runs from the features to the outputs. `skip_size` is that of the inputs, or 0 for none."""
        super().__init__()
        self.feature_size, *hidden_sizes, output_size = sizes
        self.output_size, self.skip_size, self.layer_norm, self.duelling = (
            output_size,
            skip_size,
            layer_norm,
            duelling,
        )
        widths = self.feature_size + skip_size, *hidden_sizes, output_size + duelling
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))

    def scale_outputs(self, factor: float, start: int = 0) -> None:
        """Scale the readout's units from the index `start` on."""
        parameters: Any = self.arrays if self.tensors[0].is_cpu else [p.detach() for p in self.tensors]
        for parameter in parameters[-2:]:
            parameter[start:] *= factor

    def forward_in_torch(self, features: Tensor, inputs: Tensor) -> tuple[Tensor, ...]:
        *hidden, readout = self.layers
        x = torch.cat([features, inputs], dim=1) if self.skip_size else features
        for layer in hidden:
            x = layer(x)
            x = (nn.functional.layer_norm(x, x.shape[1:]) if self.layer_norm else x).relu()
        x = readout(x)
        if self.duelling:
            advantages, value = x[:, :-1], x[:, -1:]
            x = value + float(_ADVANTAGE_GAIN) * (advantages - advantages.mean(dim=1, keepdim=True))
        return (x,)

    def forward_in_arrays(self, features: Float32Array, inputs: Float32Array) -> tuple[Arrays, Any]:
        if features.shape[1:] != (self.feature_size,):  # the kernels check no bounds
            raise UserError(
                f"the memory's forward returned outputs of shape {features.shape[1:]} per step and episode; "
                f"expected its output_size, {self.feature_size}"
            )
        x = np.concatenate([features, inputs], axis=1) if self.skip_size else np.ascontiguousarray(features)
        arrays, row_count, tape = self.arrays, len(x), []
        for weights, bias in zip(arrays[:-2:2], arrays[1::2], strict=False):
            normalized = np.empty((row_count, len(bias)), np.float32)
            outputs, gains = np.empty_like(normalized), np.empty(row_count, np.float32)
            _apply_hidden_layer(x, weights, bias, self.layer_norm, normalized, gains, outputs)
            tape.append((x, normalized, gains))
            x = outputs
        readout = np.empty((row_count, len(arrays[-1])), np.float32)
        outputs = np.empty((row_count, self.output_size), np.float32) if self.duelling else readout
        _apply_readout(x, arrays[-2], arrays[-1], readout, outputs)
        return (outputs,), (tape, x)

    def backward_in_arrays(self, tape: Any, d: Float32Array, needs_input_gradient: bool) -> Gradients:
        (hidden, x), arrays = tape, self.arrays
        d, gradients = np.ascontiguousarray(d), [np.empty_like(array) for array in arrays]
        if self.duelling:
            d_outputs, d = d, np.empty((len(d), self.output_size + 1), np.float32)
            _combine_duelling_backward(d_outputs, d)
        for layer in range(len(hidden), -1, -1):
            d_x = np.empty(
                x.shape if layer else (len(x), needs_input_gradient * self.feature_size), np.float32
            )
            apply_linear_backward(d, x, arrays[2 * layer], d_x, *gradients[2 * layer : 2 * layer + 2])
            if layer:
                d, (x, normalized, gains) = d_x, hidden[layer - 1]
                _activate_backward(d, normalized, self.layer_norm, gains)
        return d_x if needs_input_gradient else None, *gradients


@noalloc_kernel
def _apply_hidden_layer(
    inputs: Float32Array,
    weights: Float32Array,
    bias: Float32Array,
    layer_norm: bool,
    x: Float32Array,
    gains: Float32Array,
    outputs: Float32Array,
) -> None:
    """Write the standardised pre-activations to `x`, each row's factor to `gains`, and the ReLU of `x`."""
    matmul(inputs, weights.T, bias, x)
    rows, units = x.shape
    inverse_size = _ONE / np.float32(units)
    for row in range(rows):
        total = square = _ZERO
        for j in range(units):
            total += x[row, j]
            square += x[row, j] * x[row, j]
        mean, gain = _ZERO, _ONE
        if layer_norm:
            mean = total * inverse_size
            gain = _ONE / np.sqrt(abs(square * inverse_size - mean * mean) + LAYER_NORM_EPSILON)
        gains[row] = gain
        for j in range(units):
            value = (x[row, j] - mean) * gain
            x[row, j], outputs[row, j] = value, _ZERO if value < 0 else value


@noalloc_kernel
def _activate_backward(d: Float32Array, x: Float32Array, layer_norm: bool, gains: Float32Array) -> None:
    """Replace the gradient of a hidden layer's outputs by that of its linear map."""
    rows, units = d.shape
    inverse_size = _ONE / np.float32(units) if layer_norm else _ZERO
    for row in range(rows):
        total = projection = _ZERO
        for j in range(units):
            gradient = d[row, j] * np.float32(x[row, j] > 0)
            d[row, j] = gradient
            total += gradient
            projection += gradient * x[row, j]
        gain = gains[row]
        for j in range(units):
            d[row, j] = gain * (d[row, j] - inverse_size * (total + projection * x[row, j]))


@noalloc_kernel
def _apply_readout(
    inputs: Float32Array, weights: Float32Array, bias: Float32Array, x: Float32Array, outputs: Float32Array
) -> None:
    """Write the linear map to `x`. If that has one more column than `outputs`, it is the duelling value."""
    matmul(inputs, weights.T, bias, x)
    rows, size = outputs.shape
    for row in range(rows if x.shape[1] > size else 0):
        total = _ZERO
        for j in range(size):
            total += x[row, j]
        mean, value = total / np.float32(size), x[row, size]
        for j in range(size):
            outputs[row, j] = value + _ADVANTAGE_GAIN * (x[row, j] - mean)


@noalloc_kernel
def _combine_duelling_backward(d_outputs: Float32Array, d_readout: Float32Array) -> None:
    rows, size = d_outputs.shape
    for row in range(rows):
        total = _ZERO
        for j in range(size):
            total += d_outputs[row, j]
        mean, d_readout[row, size] = total / np.float32(size), total
        for j in range(size):
            d_readout[row, j] = _ADVANTAGE_GAIN * (d_outputs[row, j] - mean)
