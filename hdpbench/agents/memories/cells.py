"""The time loops of torch's RNN, GRU and LSTM, compiled: on a CPU, torch runs them one small op at a time.

All arrays are float32, and gates are in torch's order. The gate is the first axis, so that a step's
element-wise work is one vectorised loop over the whole batch.

gates     (gates, steps, batch × hidden): the inputs' projection on entry, and the activations on return
recurrent shaped like `gates`: the projection of the previous output
states    (parts, steps + 1, batch × hidden): step 0 is given. Part 0 is the output, and 1 the LSTM's cell
weights   (gates, hidden, hidden): the recurrent matrices, transposed in a forward pass
d_...     the loss's gradient. `d_state` (parts, batch × hidden) starts at 0, and is carried back in time

A backward pass fills `d_gates` and `d_recurrent`, which are one array unless the cell is a GRU.
A loop that both reads and writes `states` updates no other array: LLVM would not vectorise it.
"""

import numpy as np

from hdpbench.agents.common.array_layers import compute_linear_gradients
from hdpbench.core.problem import Float32Array
from hdpbench.jit.matmul import matmul
from hdpbench.jit.noalloc import noalloc_kernel

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_SATURATED = np.float32(9)
_NUMERATOR = tuple(np.float32(c / 34459425) for c in (4729725, 135135, 990, 1))
_DENOMINATOR = tuple(np.float32(c / 34459425) for c in (16216200, 945945, 13860, 45))


@noalloc_kernel
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction p/q at x/2, doubled. Unlike the library's tanh, it vectorises."""
    x = _HALF * (_SATURATED if x > _SATURATED else -_SATURATED if x < -_SATURATED else x)
    s = x * x
    p = x * (_ONE + s * (_NUMERATOR[0] + s * (_NUMERATOR[1] + s * (_NUMERATOR[2] + s * _NUMERATOR[3]))))
    q = _ONE + s * (_DENOMINATOR[0] + s * (_DENOMINATOR[1] + s * (_DENOMINATOR[2] + s * _DENOMINATOR[3])))
    return (p + p) * q / (p * p + q * q)


@noalloc_kernel
def sigmoid(x: np.float32) -> np.float32:
    return _HALF + _HALF * _tanh(_HALF * x)


@noalloc_kernel
def project_inputs(
    inputs: Float32Array, weights: Float32Array, biases: Float32Array, gates: Float32Array
) -> None:
    """`inputs` has a row per step and episode, and `weights` are not transposed."""
    for gate in range(len(gates)):
        matmul(inputs, weights[gate].T, biases[gate], gates[gate].reshape(len(inputs), -1))


@noalloc_kernel
def compute_parameter_gradients(
    d_gates: Float32Array, inputs: Float32Array, d_weights: Float32Array, d_biases: Float32Array
) -> None:
    """Of the inputs' projection, or of the recurrent one. `inputs` has a row per step and episode."""
    for gate in range(len(d_gates)):
        d_gate = d_gates[gate].reshape(len(inputs), -1)
        compute_linear_gradients(d_gate, inputs, d_weights[gate], d_biases[gate])


@noalloc_kernel
def _project_state(
    t: int, states: Float32Array, weights: Float32Array, biases: Float32Array, recurrent: Float32Array
) -> None:
    output = states[0, t].reshape(-1, weights.shape[1])
    for gate in range(len(weights)):
        matmul(output, weights[gate], biases[gate], recurrent[gate, t].reshape(output.shape))


@noalloc_kernel
def _project_state_backward(
    t: int, d_recurrent: Float32Array, weights: Float32Array, d_state: Float32Array
) -> None:
    d_output = d_state[0].reshape(-1, weights.shape[1])
    for gate in range(len(weights)):
        matmul(d_recurrent[gate, t].reshape(d_output.shape), weights[gate], d_output, d_output)


@noalloc_kernel
def rnn_forward(
    gates: Float32Array,
    recurrent: Float32Array,
    states: Float32Array,
    weights: Float32Array,
    biases: Float32Array,
    relu: bool,
) -> None:
    for t in range(gates.shape[1]):
        _project_state(t, states, weights, biases, recurrent)
        for i in range(gates.shape[2]):
            x = gates[0, t, i] + recurrent[0, t, i]
            states[0, t + 1, i] = (_ZERO if x < 0 else x) if relu else _tanh(x)


@noalloc_kernel
def rnn_backward(
    gates: Float32Array,
    recurrent: Float32Array,
    states: Float32Array,
    weights: Float32Array,
    d_outputs: Float32Array,
    d_state: Float32Array,
    d_gates: Float32Array,
    d_recurrent: Float32Array,
    relu: bool,
) -> None:
    for t in range(d_gates.shape[1] - 1, -1, -1):
        for i in range(d_gates.shape[2]):
            output = states[0, t + 1, i]
            derivative = (_ONE if output > 0 else _ZERO) if relu else _ONE - output * output
            d_gates[0, t, i] = (d_outputs[t, i] + d_state[0, i]) * derivative
            d_state[0, i] = 0
        _project_state_backward(t, d_recurrent, weights, d_state)


@noalloc_kernel
def gru_forward(
    gates: Float32Array,
    recurrent: Float32Array,
    states: Float32Array,
    weights: Float32Array,
    biases: Float32Array,
) -> None:
    for t in range(gates.shape[1]):
        _project_state(t, states, weights, biases, recurrent)
        for gate in range(2):
            for i in range(gates.shape[2]):
                gates[gate, t, i] = sigmoid(gates[gate, t, i] + recurrent[gate, t, i])
        for i in range(gates.shape[2]):
            gates[2, t, i] = _tanh(gates[2, t, i] + gates[0, t, i] * recurrent[2, t, i])
        for i in range(gates.shape[2]):
            update, new = gates[1, t, i], gates[2, t, i]
            states[0, t + 1, i] = new + update * (states[0, t, i] - new)


@noalloc_kernel
def gru_backward(
    gates: Float32Array,
    recurrent: Float32Array,
    states: Float32Array,
    weights: Float32Array,
    d_outputs: Float32Array,
    d_state: Float32Array,
    d_gates: Float32Array,
    d_recurrent: Float32Array,
) -> None:
    for t in range(gates.shape[1] - 1, -1, -1):
        for i in range(gates.shape[2]):
            update, new, d_output = gates[1, t, i], gates[2, t, i], d_outputs[t, i] + d_state[0, i]
            d_update = d_output * (states[0, t, i] - new) * update * (_ONE - update)
            d_gates[1, t, i] = d_recurrent[1, t, i] = d_update
            d_gates[2, t, i] = d_output * (_ONE - update) * (_ONE - new * new)
            d_state[0, i] = d_output * update
        for i in range(gates.shape[2]):
            reset, d_new = gates[0, t, i], d_gates[2, t, i]
            d_gates[0, t, i] = d_recurrent[0, t, i] = d_new * recurrent[2, t, i] * reset * (_ONE - reset)
            d_recurrent[2, t, i] = d_new * reset
        _project_state_backward(t, d_recurrent, weights, d_state)


@noalloc_kernel
def lstm_forward(
    gates: Float32Array,
    recurrent: Float32Array,
    states: Float32Array,
    weights: Float32Array,
    biases: Float32Array,
) -> None:
    for t in range(gates.shape[1]):
        _project_state(t, states, weights, biases, recurrent)
        for gate in (0, 1, 3):
            for i in range(gates.shape[2]):
                gates[gate, t, i] = sigmoid(gates[gate, t, i] + recurrent[gate, t, i])
        for i in range(gates.shape[2]):
            gates[2, t, i] = _tanh(gates[2, t, i] + recurrent[2, t, i])
        for i in range(gates.shape[2]):
            in_gate, forget, new = gates[0, t, i], gates[1, t, i], gates[2, t, i]
            states[1, t + 1, i] = forget * states[1, t, i] + in_gate * new
        for i in range(gates.shape[2]):
            states[0, t + 1, i] = gates[3, t, i] * _tanh(states[1, t + 1, i])


@noalloc_kernel
def lstm_backward(
    gates: Float32Array,
    recurrent: Float32Array,
    states: Float32Array,
    weights: Float32Array,
    d_outputs: Float32Array,
    d_state: Float32Array,
    d_gates: Float32Array,
    d_recurrent: Float32Array,
) -> None:
    for t in range(gates.shape[1] - 1, -1, -1):
        for i in range(gates.shape[2]):
            out_gate, tanh_cell = gates[3, t, i], _tanh(states[1, t + 1, i])
            d_output, d_state[0, i] = d_outputs[t, i] + d_state[0, i], 0
            d_state[1, i] += d_output * out_gate * (_ONE - tanh_cell * tanh_cell)
            d_gates[3, t, i] = d_output * tanh_cell * out_gate * (_ONE - out_gate)
        for i in range(gates.shape[2]):
            in_gate, forget, new, d_cell = gates[0, t, i], gates[1, t, i], gates[2, t, i], d_state[1, i]
            d_gates[0, t, i] = d_cell * new * in_gate * (_ONE - in_gate)
            d_gates[1, t, i] = d_cell * states[1, t, i] * forget * (_ONE - forget)
            d_gates[2, t, i] = d_cell * in_gate * (_ONE - new * new)
            d_state[1, i] = d_cell * forget
        _project_state_backward(t, d_recurrent, weights, d_state)
