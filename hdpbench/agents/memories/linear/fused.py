"""The CPU passes of the LRU and minGRU over arrays. They call the scan's kernels without torch's overhead.

A forward pass maps (weights, x, state) to the outputs, the last state and a tape. `x` has a row per step and
episode, and `weights` maps the parameters' names to arrays. A backward pass returns the gradient of each
parameter by name, and a function that computes the gradient of `x`, which is seldom needed.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hdpbench.agents.common.array_layers import compute_linear_gradients
from hdpbench.agents.common.fused import Arrays, FusedModule, Gradients
from hdpbench.agents.memories.cells import sigmoid
from hdpbench.agents.memories.linear.embedding import EmbeddedMemory
from hdpbench.agents.memories.scans.diagonal import scan_backward, scan_forward
from hdpbench.core.problem import Float32Array
from hdpbench.jit.matmul import matmul
from hdpbench.jit.noalloc import noalloc_kernel

Weights = dict[str, Float32Array]
ForwardResults = tuple[Float32Array, Float32Array, Any]
BackwardResults = tuple[Weights, Callable[[], Float32Array]]

_ONE = np.float32(1)


class FusedMemory(FusedModule, EmbeddedMemory):
    """A subclass states its equations in `forward_in_torch`, and names the two passes that equal them."""

    forward_pass: ClassVar[Callable[..., ForwardResults]]
    backward_pass: ClassVar[Callable[..., BackwardResults]]

    def create_views(self) -> list[Float32Array]:
        self._parameter_names = [name for name, _ in self.named_parameters()]
        return super().create_views()

    def forward_in_arrays(self, inputs: Float32Array, state: Float32Array) -> tuple[Arrays, Any]:
        arrays = self.arrays
        weights = dict(zip(self._parameter_names, arrays, strict=True))
        rows = x = np.ascontiguousarray(inputs).reshape(-1, self.input_size)
        if self.options.embedding:
            x = np.maximum(rows @ weights["embedding.weight"].T + weights["embedding.bias"], 0)
        outputs, last, tape = self.forward_pass(weights, x, np.ascontiguousarray(state))
        return (outputs, last), (weights, rows, x, tape)

    def backward_in_arrays(self, tape: Any, d_outputs: Float32Array, needs_input_gradient: bool) -> Gradients:
        weights, rows, x, pass_tape = tape
        gradients, compute_d_x = self.backward_pass(weights, pass_tape, np.ascontiguousarray(d_outputs))
        d_inputs = None
        if self.options.embedding:
            d_x = compute_d_x() * (x > 0)
            d_weight, d_bias = _allocate_gradients(weights, "embedding", gradients)
            compute_linear_gradients(d_x, rows, d_weight, d_bias)
        if needs_input_gradient:
            d_inputs = d_x @ weights["embedding.weight"] if self.options.embedding else compute_d_x()
            d_inputs = d_inputs.reshape(*d_outputs.shape[:2], -1)
        return d_inputs, *(gradients[name] for name in weights)


def _allocate_gradients(weights: Weights, layer_name: str, gradients: Weights) -> list[Float32Array]:
    """Add uninitialised arrays for a linear layer's weight and bias to `gradients`, and return them."""
    names = f"{layer_name}.weight", f"{layer_name}.bias"
    gradients |= {name: np.empty_like(weights[name]) for name in names}
    return [gradients[name] for name in names]


def lru_forward(weights: Weights, x: Float32Array, state: Float32Array) -> ForwardResults:
    batch, size = state.shape
    eigenvalues, gain = np.empty((1, size // 2), np.complex64), np.empty(size, np.float32)
    drive = np.empty((len(x), size), np.float32)
    parameters = weights["log_rate"], weights["log_phase"], weights["log_gain"], weights["projection"]
    _compute_lru_terms(x, *parameters, eigenvalues, gain, np.empty((x.shape[1], size), np.float32), drive)
    first = state.view(np.complex64)
    states = scan_forward(eigenvalues, drive.reshape(-1, batch, size).view(np.complex64), first)
    outputs = states.view(np.float32)
    return outputs, outputs[-1], (x, gain[:, None], eigenvalues, states, first)


def lru_backward(weights: Weights, tape: Any, d_outputs: Float32Array) -> BackwardResults:
    x, gain, eigenvalues, states, first = tape
    d_eigenvalues, d_states, _ = scan_backward(eigenvalues, states, first, d_outputs.view(np.complex64))
    d_drive = d_states.view(np.float32).reshape(len(x), -1)
    d_exponent, d_projection = (d_eigenvalues * eigenvalues.conj())[0], (d_drive.T @ x) * gain
    gradients = {
        "log_rate": -d_exponent.real * np.exp(weights["log_rate"]),
        "log_phase": d_exponent.imag * np.exp(weights["log_phase"]),
        "log_gain": (d_projection * weights["projection"]).reshape(len(d_exponent), -1).sum(1),
        "projection": d_projection,
    }
    return gradients, lambda: d_drive @ (gain * weights["projection"])


@noalloc_kernel
def _compute_lru_terms(
    x: Float32Array,
    log_rate: Float32Array,
    log_phase: Float32Array,
    log_gain: Float32Array,
    projection: Float32Array,
    eigenvalues: NDArray[np.complex64],
    gain: Float32Array,
    matrix: Float32Array,
    drive: Float32Array,
) -> None:
    """Write λ, γ, (γ B)ᵀ and γ B x to the last four arrays."""
    for j in range(len(log_rate)):
        modulus, phase = np.exp(-np.exp(log_rate[j])), np.exp(log_phase[j])
        eigenvalues[0, j] = complex(modulus * np.cos(phase), modulus * np.sin(phase))
        gain[2 * j] = gain[2 * j + 1] = np.exp(log_gain[j])
    for i in range(len(matrix)):
        for j in range(len(gain)):
            matrix[i, j] = gain[j] * projection[j, i]
    matmul(x, matrix, None, drive)


def mingru_forward(weights: Weights, x: Float32Array, state: Float32Array) -> ForwardResults:
    batch, size, tape, last = len(state), len(weights["layers.0.bias"]) // 2, [], np.empty_like(state)
    for index in range(state.shape[1] // size):
        matrices, biases = weights[f"layers.{index}.weight"], weights[f"layers.{index}.bias"]
        matrices, term_rows = matrices.reshape(2, size, -1), np.empty((2, len(x), size), np.float32)
        _compute_mingru_terms(x, matrices, biases.reshape(2, size), term_rows)
        columns, terms = slice(index * size, (index + 1) * size), term_rows.reshape(2, -1, 1, batch * size)
        first = np.ascontiguousarray(state[:, columns]).reshape(1, -1)
        states = scan_forward(terms[0, :, 0], terms[1], first)
        tape.append((x, matrices, terms, states, first))
        h = states.reshape(-1, size)
        x, last[:, columns] = x + h if index else h, h[-batch:]
    return x.reshape(-1, batch, size), last, tape


def mingru_backward(weights: Weights, tape: Any, d_outputs: Float32Array) -> BackwardResults:
    gradients, size = Weights(), d_outputs.shape[2]
    for index, (x, matrices, terms, states, first) in reversed(list(enumerate(tape))):
        d_decay, d_drive, _ = scan_backward(terms[0, :, 0], states, first, d_outputs.reshape(states.shape))
        _backpropagate_mingru_terms(terms.reshape(2, -1), d_decay.ravel(), d_drive.ravel())
        d_gate, d_candidate = d_decay.reshape(-1, size), d_drive.reshape(-1, size)
        d_weight, d_bias = _allocate_gradients(weights, f"layers.{index}", gradients)
        compute_linear_gradients(d_gate, x, d_weight[:size], d_bias[:size])
        compute_linear_gradients(d_candidate, x, d_weight[size:], d_bias[size:])
        if index:
            d_outputs = d_outputs + (d_gate @ matrices[0] + d_candidate @ matrices[1]).reshape(
                d_outputs.shape
            )
    return gradients, lambda: d_gate @ matrices[0] + d_candidate @ matrices[1]


@noalloc_kernel
def _compute_mingru_terms(
    x: Float32Array, matrices: Float32Array, biases: Float32Array, terms: Float32Array
) -> None:
    """Write the decay 1 − z to `terms[0]`, and z times the candidate to `terms[1]`."""
    for part in range(2):
        matmul(x, matrices[part].T, biases[part], terms[part])
    for row in range(len(x)):
        for j in range(terms.shape[2]):
            z = sigmoid(terms[0, row, j])
            terms[0, row, j], terms[1, row, j] = _ONE - z, z * terms[1, row, j]


@noalloc_kernel
def _backpropagate_mingru_terms(terms: Float32Array, d_decay: Float32Array, d_drive: Float32Array) -> None:
    """Replace the two terms' gradients by those of the gate's logit and of the candidate."""
    for j in range(len(d_decay)):
        decay, drive = terms[0, j], terms[1, j]
        d_decay[j] = decay * (d_drive[j] * drive - d_decay[j] * (_ONE - decay))
        d_drive[j] *= _ONE - decay
