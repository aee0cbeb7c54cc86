"""The diagonal linear recurrence h = decay × h + input, real or complex.

`scan_forward` and `scan_backward` take C-contiguous arrays of one dtype:

decay   (steps or 1, units)
inputs  (steps, rows, units), and so are the states and the gradients of both
state   (rows, units)
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from hdpbench.agents.memories.scans.parallel import compute_parallel_scan
from hdpbench.agents.memories.scans.subnormals import flush_to_zero, get_flush_threshold
from hdpbench.core.errors import UserError
from hdpbench.jit.noalloc import noalloc_kernel

Array = NDArray[Any]

_DTYPES = torch.float32, torch.float64, torch.complex64, torch.complex128


def linear_scan(decay: Tensor, inputs: Tensor, state: Tensor) -> Tensor:
    """All states of h[t] = decay[t] × h[t − 1] + inputs[t], where h[−1] is `state`.

    `inputs` and the result are (steps, ...), `state` is (...), and `decay` broadcasts to `inputs`. Each may
    be real or complex, in single or double precision. The result has the promoted dtype, and is
    differentiable once in all three.
    """
    if not (isinstance(decay, Tensor) and isinstance(inputs, Tensor) and isinstance(state, Tensor)):
        types = ", ".join(type(argument).__name__ for argument in (decay, inputs, state))
        raise UserError(f"linear_scan: decay, inputs and state must be torch tensors, not {types}")
    layout = _get_layout(decay.shape, inputs.shape, state.shape, decay.dtype, inputs.dtype, state.dtype)
    if layout.promoted_dtype:
        decay, inputs, state = (argument.to(layout.promoted_dtype) for argument in (decay, inputs, state))
    if not (decay.is_cpu and inputs.is_cpu and state.is_cpu):
        return scan_in_torch(decay, inputs, state)
    if layout.is_single_step:
        return torch.addcmul(inputs, decay, state)
    if layout.expanded_decay_shape:
        decay = decay.expand(layout.expanded_decay_shape)
    return _CompiledScan.apply(layout, decay, inputs, state)


def scan_in_torch(decay: Tensor, inputs: Tensor, state: Tensor) -> Tensor:
    """`linear_scan` on any device, for arguments of one dtype."""
    if not decay.device == inputs.device == state.device:
        devices = ", ".join(str(argument.device) for argument in (decay, inputs, state))
        raise UserError(f"linear_scan: decay, inputs and state must be on one device, not {devices}")
    if len(inputs) == 1:
        return torch.addcmul(inputs, decay, state)
    decay = decay[(None,) * (inputs.ndim - decay.ndim)]
    return compute_parallel_scan(decay.expand(len(inputs), *decay.shape[1:]), inputs, state)


class _Layout(NamedTuple):
    """How the arguments map to the kernels' arrays. A field is None if that conversion is not needed."""

    promoted_dtype: torch.dtype | None
    expanded_decay_shape: tuple[int, ...] | None
    shapes: tuple[tuple[int, ...], ...]
    is_single_step: bool


@lru_cache(maxsize=1024)
def _get_layout(decay: torch.Size, inputs: torch.Size, state: torch.Size, *dtypes: torch.dtype) -> _Layout:
    """Validate the arguments' shapes and dtypes. It is cached, since acting calls it at every step."""
    for name, dtype in zip(("decay", "inputs", "state"), dtypes, strict=True):
        if dtype not in _DTYPES:
            raise UserError(f"linear_scan: {name} is {dtype}; expected one of {', '.join(map(str, _DTYPES))}")
    if not inputs or not inputs[0]:
        raise UserError(
            f"linear_scan: inputs has shape {tuple(inputs)}; expected (steps, ...) with steps ≥ 1"
        )
    steps, *step_shape = inputs
    if state != inputs[1:]:
        raise UserError(
            f"linear_scan: state has shape {tuple(state)}; expected {tuple(step_shape)}, "
            "that of inputs without its first axis"
        )
    padded = (1,) * (len(inputs) - len(decay)) + tuple(decay)
    if len(decay) > len(inputs) or any(
        size not in (1, full) for size, full in zip(padded, inputs, strict=True)
    ):
        raise UserError(
            f"linear_scan: decay has shape {tuple(decay)}, which does not broadcast to {tuple(inputs)}"
        )
    # The leading axes that `decay` is constant over are the rows. The last axis never is, so loops vectorise.
    row_axes = next((axis for axis, size in enumerate(padded[1:-1]) if size != 1), len(padded[1:-1]))
    expanded = (*padded[: row_axes + 1], *step_shape[row_axes:])
    rows, units = prod(step_shape[:row_axes]), prod(step_shape[row_axes:])
    return _Layout(
        torch.promote_types(torch.promote_types(*dtypes[:2]), dtypes[2]) if len(set(dtypes)) > 1 else None,
        expanded if expanded != padded else None,
        ((padded[0], units), (steps, rows, units), (rows, units)),
        steps == 1,
    )


def _to_array(tensor: Tensor, shape: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True)).reshape(shape)


class _CompiledScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: _Layout, decay: Tensor, inputs: Tensor, state: Tensor) -> Tensor:
        states = scan_forward(*map(_to_array, (decay, inputs, state), layout.shapes, strict=True))
        result = torch.from_numpy(states.reshape(inputs.shape))
        ctx.layout = layout
        ctx.save_for_backward(decay, result, state)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        tensors, shapes = ctx.saved_tensors, ctx.layout.shapes
        gradients = scan_backward(*map(_to_array, (*tensors, d_states), (*shapes, shapes[1]), strict=True))
        return None, *(torch.from_numpy(d.reshape(x.shape)) for d, x in zip(gradients, tensors, strict=True))


def scan_forward(decay: Array, inputs: Array, state: Array) -> Array:
    states = np.empty_like(inputs)
    if inputs.dtype.kind == "c":
        real = inputs.real.dtype
        _forward_complex(decay.view(real), inputs.view(real), state.view(real), states.view(real))
    else:
        _forward_real(decay, inputs, state, states)
    return states


def scan_backward(decay: Array, states: Array, state: Array, d_states: Array) -> tuple[Array, Array, Array]:
    """The gradients of `decay`, `inputs` and `state`, conjugated as torch's are."""
    gradients = np.zeros(decay.shape, decay.dtype), np.empty_like(states), np.zeros(state.shape, state.dtype)
    backward = _backward_complex if states.dtype.kind == "c" else _backward_real
    backward(*(array.view(states.real.dtype) for array in (decay, states, state, d_states, *gradients)))
    return gradients


@noalloc_kernel
def _forward_real(decay: Array, inputs: Array, state: Array, states: Array) -> None:
    steps, rows, units = inputs.shape
    threshold = get_flush_threshold(inputs)
    for t in range(steps):
        a, previous = decay[min(t, len(decay) - 1)], states[t - 1] if t else state
        for row in range(rows):
            for j in range(units):
                states[t, row, j] = flush_to_zero(a[j] * previous[row, j] + inputs[t, row, j], threshold)


@noalloc_kernel
def _backward_real(
    decay: Array,
    states: Array,
    state: Array,
    d_states: Array,
    d_decay: Array,
    d_inputs: Array,
    d_state: Array,
) -> None:
    steps, rows, units = states.shape
    threshold = get_flush_threshold(states)
    for t in range(steps - 1, -1, -1):
        a, d_a = decay[min(t, len(decay) - 1)], d_decay[min(t, len(decay) - 1)]
        previous = states[t - 1] if t else state
        for row in range(rows):
            for j in range(units):
                d_inputs[t, row, j] = d_h = d_state[row, j] + d_states[t, row, j]
                d_a[j] += d_h * previous[row, j]
                d_state[row, j] = flush_to_zero(d_h * a[j], threshold)


@noalloc_kernel
def _forward_complex(decay: Array, inputs: Array, state: Array, states: Array) -> None:
    """The arrays are real views, since loops over Numba's complex numbers do not vectorise."""
    steps, rows, width = inputs.shape
    threshold = get_flush_threshold(inputs)
    for t in range(steps):
        a, previous = decay[min(t, len(decay) - 1)], states[t - 1] if t else state
        for row in range(rows):
            x, h, new_h = inputs[t, row], previous[row], states[t, row]
            for j in range(width // 2):
                re, im = np.uintp(2 * j), np.uintp(2 * j + 1)  # unsigned indices need no wraparound check
                real = a[re] * h[re] - a[im] * h[im] + x[re]
                imaginary = a[re] * h[im] + a[im] * h[re] + x[im]
                new_h[re], new_h[im] = flush_to_zero(real, threshold), flush_to_zero(imaginary, threshold)


@noalloc_kernel
def _backward_complex(
    decay: Array,
    states: Array,
    state: Array,
    d_states: Array,
    d_decay: Array,
    d_inputs: Array,
    d_state: Array,
) -> None:
    steps, rows, width = states.shape
    threshold = get_flush_threshold(states)
    for t in range(steps - 1, -1, -1):
        a, d_a = decay[min(t, len(decay) - 1)], d_decay[min(t, len(decay) - 1)]
        previous = states[t - 1] if t else state
        for row in range(rows):
            h, d_h, d_output, d_x = previous[row], d_state[row], d_states[t, row], d_inputs[t, row]
            for j in range(width // 2):
                re, im = np.uintp(2 * j), np.uintp(2 * j + 1)
                real, imaginary = d_h[re] + d_output[re], d_h[im] + d_output[im]
                a_re, a_im, h_re, h_im = a[re], a[im], h[re], h[im]
                d_x[re], d_x[im] = real, imaginary
                d_a[re], d_a[im] = (
                    d_a[re] + real * h_re + imaginary * h_im,
                    d_a[im] + imaginary * h_re - real * h_im,
                )
                d_h[re] = flush_to_zero(real * a_re + imaginary * a_im, threshold)
                d_h[im] = flush_to_zero(imaginary * a_re - real * a_im, threshold)
