"""The recurrence of a matrix state S, of shape (key size, value size), as in Mamba-2 and DeltaNet:

    S ← S diag(decay)
    S ← S + key (value − erase Sᵀ key)ᵀ
    output = Sᵀ query

All arrays are float32. A row is one head of one episode.

queries, keys           (steps, rows, key size)
values, decay, outputs  (steps, rows, value size)
erase                   (steps, rows, 1), or (steps, rows, 0) in the kernels if there is none
state                   (rows, key size, value size), and `states` has one per step
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hdpbench.agents.memories.scans.parallel import compute_parallel_scan
from hdpbench.agents.memories.scans.subnormals import flush_to_zero, get_flush_threshold
from hdpbench.core.problem import Float32Array
from hdpbench.jit.noalloc import noalloc_kernel

_ZERO = np.float32(0)


def matrix_scan(
    queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, state: Tensor, erase: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The outputs and the last state. With `erase`, `decay` is one number per row: (steps, rows, 1)."""
    if not values.is_cpu:
        return matrix_scan_in_torch(queries, keys, values, decay, state, erase)
    erase = values.new_empty((*values.shape[:2], 0)) if erase is None else erase
    arguments = queries, keys, values, decay.expand_as(values), erase, state
    if torch.is_grad_enabled():
        return _CompiledScan.apply(*arguments)
    outputs, states, _ = _run_forward(*map(_to_array, arguments))
    return torch.from_numpy(outputs), torch.from_numpy(states[-1])


def matrix_scan_in_torch(
    queries: Tensor, keys: Tensor, values: Tensor, decay: Tensor, state: Tensor, erase: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`matrix_scan` on any device."""
    columns = keys[..., None]
    writes, transitions = columns * values[..., None, :], decay[..., None, :]
    if erase is None:
        states = compute_parallel_scan(transitions, writes, state)
    else:
        identity = torch.eye(keys.shape[-1], device=keys.device)
        transitions = transitions * (identity - erase[..., None] * columns * columns.mT)
        states = compute_parallel_scan(transitions, writes, state, torch.matmul)
    return (queries[..., None] * states).sum(-2), states[-1]


def _to_array(tensor: Tensor) -> Float32Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _run_forward(*arguments: Float32Array) -> tuple[Float32Array, Float32Array, Float32Array]:
    """The outputs, every later state, and the value that each step's key recalled before its write."""
    queries, keys, values, decay, erase, state = arguments
    outputs, recalled = np.zeros_like(values), np.zeros_like(values)
    states = np.empty((len(values), *state.shape), np.float32)
    _scan_forward(
        queries, keys, values, decay, erase, state, states, recalled, outputs, np.empty_like(values[0, 0])
    )
    return outputs, states, recalled


class _CompiledScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Tensor) -> tuple[Tensor, Tensor]:
        ctx.arrays = [_to_array(argument) for argument in arguments]
        outputs, ctx.states, ctx.recalled = _run_forward(*ctx.arrays)
        return torch.from_numpy(outputs), torch.from_numpy(ctx.states[-1].copy())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_last: Tensor) -> tuple[Tensor, ...]:
        gradients = *map(np.zeros_like, ctx.arrays[:-1]), _to_array(d_last).copy()
        scratch = np.empty((2, d_outputs.shape[2]), np.float32)
        _scan_backward(tuple(ctx.arrays), ctx.states, ctx.recalled, _to_array(d_outputs), gradients, scratch)
        return tuple(map(torch.from_numpy, gradients))


@noalloc_kernel
def _scan_forward(
    queries: Float32Array,
    keys: Float32Array,
    values: Float32Array,
    decay: Float32Array,
    erase: Float32Array,
    state: Float32Array,
    states: Float32Array,
    recalled: Float32Array,
    outputs: Float32Array,
    update: Float32Array,
) -> None:
    steps, rows, key_size, value_size = states.shape
    threshold = get_flush_threshold(states)
    for t in range(steps):
        previous = states[t - 1] if t else state
        for row in range(rows):
            rate = erase[t, row, 0] if erase.size else _ZERO
            for i in range(key_size if erase.size else 0):
                key = keys[t, row, i]
                for j in range(value_size):
                    recalled[t, row, j] += key * previous[row, i, j]
            for j in range(value_size):
                update[j] = values[t, row, j] - rate * decay[t, row, j] * recalled[t, row, j]
            for i in range(key_size):
                key, query = keys[t, row, i], queries[t, row, i]
                for j in range(value_size):
                    entry = decay[t, row, j] * previous[row, i, j] + key * update[j]
                    states[t, row, i, j] = entry = flush_to_zero(entry, threshold)
                    outputs[t, row, j] += query * entry


@noalloc_kernel
def _scan_backward(
    arguments: tuple[Float32Array, ...],
    states: Float32Array,
    recalled: Float32Array,
    d_outputs: Float32Array,
    gradients: tuple[Float32Array, ...],
    scratch: Float32Array,
) -> None:
    """`gradients` are zero on entry, except the state's, which is that of the last state."""
    queries, keys, values, decay, erase, state = arguments
    d_queries, d_keys, d_values, d_decay, d_erase, d_state = gradients
    steps, rows, key_size, value_size = states.shape
    threshold = get_flush_threshold(states)
    update, d_recalled = scratch[0], scratch[1]
    for t in range(steps - 1, -1, -1):
        previous = states[t - 1] if t else state
        for row in range(rows):
            rate = erase[t, row, 0] if erase.size else _ZERO
            for j in range(value_size):
                update[j] = values[t, row, j] - rate * decay[t, row, j] * recalled[t, row, j]
            for i in range(key_size):
                key, query, d_key, d_query = keys[t, row, i], queries[t, row, i], _ZERO, _ZERO
                for j in range(value_size):
                    d_state[row, i, j] = d_entry = d_state[row, i, j] + query * d_outputs[t, row, j]
                    d_query += d_outputs[t, row, j] * states[t, row, i, j]
                    d_key += d_entry * update[j]
                    d_values[t, row, j] += key * d_entry
                d_queries[t, row, i], d_keys[t, row, i] = d_query, d_key
            d_rate = _ZERO
            for j in range(value_size):
                d_rate -= d_values[t, row, j] * decay[t, row, j] * recalled[t, row, j]
                d_recalled[j] = -rate * d_values[t, row, j]
            if erase.size:
                d_erase[t, row, 0] = d_rate
            for i in range(key_size):
                key, d_key = keys[t, row, i], _ZERO
                for j in range(value_size):
                    d_entry = d_state[row, i, j] + key * d_recalled[j]
                    d_key += d_recalled[j] * decay[t, row, j] * previous[row, i, j]
                    d_decay[t, row, j] += d_entry * previous[row, i, j]
                    d_state[row, i, j] = flush_to_zero(d_entry * decay[t, row, j], threshold)
                d_keys[t, row, i] += d_key
