"""Causal attention over a sliding window: in torch, and compiled, which skips the keys outside the window.

projected    (steps, batch, 3, heads, size): each step's query, key and value
keys_values  (batch, cached + steps, 2, heads, size): the cache, then the steps' own
lengths      (batch,): how many of the latest cached positions belong to the episode
bias         (heads, window + 1): the term that each distance adds to a score
table        `bias` by the key's position, with `steps` entries of −inf at each end as the mask
"""

import math

import numpy as np
import torch
from torch import Tensor

from hdpbench.agents.common.array_layers import LayerResult
from hdpbench.core.problem import Float32Array
from hdpbench.jit.kernels import kernel
from hdpbench.jit.matmul import matmul
from hdpbench.jit.noalloc import noalloc_kernel

BIAS_GAIN = 4
"""Makes the position biases learn as fast as the weights, many of which sum into one attention score."""
_BLOCK_SIZE = 48
"""The number of queries that share one range of keys."""
_ZERO, _HALF, _ONE, _LOG_2 = map(np.float32, (0, 0.5, 1, math.log(2)))
_LOG2_E = np.float32(1 / math.log(2))
_MIN_EXPONENT = np.float32(-40)
"""Smaller weights become 0, since their gradients would be subnormal numbers, which are slow."""
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


def attend_in_torch(projected: Tensor, bias: Tensor, cache: Tensor, lengths: Tensor) -> Tensor:
    """Each query's weighted mean of the values, as (steps, batch, heads × size)."""
    steps, key_count = len(projected), cache.shape[1] + len(projected)
    queries = projected[:, :, 0].permute(1, 2, 0, 3) * projected.shape[4] ** -0.5
    keys, values = torch.cat([cache, projected[:, :, 1:].transpose(0, 1)], dim=1).permute(2, 0, 3, 1, 4)
    table = torch.nn.functional.pad(bias.flip(1) * BIAS_GAIN, (steps, steps), value=-torch.inf)
    # Unlike that of indexing, the backward pass of `unfold` is deterministic on CUDA.
    biases = table.unfold(1, key_count, 1)[:, -steps - 1 : -1].flip(1)
    is_stale = torch.arange(steps - key_count, steps, device=bias.device) < -lengths[:, None, None, None]
    scores = (queries @ keys.mT + biases).masked_fill(is_stale, -torch.inf)
    return (scores.softmax(3) @ values).permute(2, 0, 1, 3).flatten(2)


def attend_in_arrays(
    rows: Float32Array, bias: Float32Array, cache: Float32Array, lengths: Float32Array
) -> LayerResult:
    """`attend_in_torch` as a layer: `rows` is `projected` with a row per step and episode."""
    (batch, cached, _, heads, size), window = cache.shape, bias.shape[1] - 1
    projected, steps = rows.reshape(-1, batch, 3, heads, size), len(rows) // batch
    keys_values = np.empty((batch, cached + steps, 2, heads, size), np.float32)
    keys_values[:, :cached], keys_values[:, cached:] = cache, projected[:, :, 1:].swapaxes(0, 1)
    table = np.full((heads, window + 1 + 2 * steps), -np.inf, np.float32)
    table[:, steps:-steps] = bias[:, ::-1] * BIAS_GAIN
    weights = np.empty((batch, heads, steps, min(cached + steps, window + _BLOCK_SIZE)), np.float32)
    outputs = np.empty((steps, batch, heads, size), np.float32)
    tape = projected, keys_values, table, lengths, weights
    _attend_forward(*tape, outputs)

    def backward(d: Float32Array) -> tuple[Float32Array, ...]:
        d_projected, d_table = np.empty_like(projected), np.zeros_like(table)
        # With the position last, the rows of the products are long enough to vectorise.
        d_keys_values = np.zeros((batch, 2, heads, size, cached + steps), np.float32)
        d_scores = np.empty_like(weights[0, 0, :_BLOCK_SIZE])
        _attend_backward(*tape, d.reshape(outputs.shape), d_scores, d_projected, d_keys_values, d_table)
        d_projected[:, :, 1:] = d_keys_values[..., cached:].transpose(4, 0, 1, 2, 3)
        return d_projected.reshape(rows.shape), d_table[:, steps:-steps][:, ::-1] * BIAS_GAIN

    return outputs.reshape(len(rows), -1), backward


@noalloc_kernel
def _find_block(
    start: int, steps: int, key_count: int, table_size: int, length: np.float32
) -> tuple[int, int, int, int]:
    """For the queries from `start`: their end, their range of keys, and the first pair's index in `table`."""
    cached, window = key_count - steps, table_size - 2 * steps - 1
    stop = min(start + _BLOCK_SIZE, steps)
    low = max(cached - min(max(int(length), 0), cached), cached + start - window)
    return stop, low, cached + stop, steps + window + low - cached - start


@noalloc_kernel
def _attend_forward(
    projected: Float32Array,
    keys_values: Float32Array,
    table: Float32Array,
    lengths: Float32Array,
    weights: Float32Array,
    outputs: Float32Array,
) -> None:
    """A row of `weights` gets the query's attention weights for its block's range of keys."""
    steps, batch, heads, size = outputs.shape
    key_count, scale = keys_values.shape[1], _ONE / np.sqrt(np.float32(size))
    for b in range(batch):
        for start in range(0, steps, _BLOCK_SIZE):
            stop, low, high, offset = _find_block(start, steps, key_count, table.shape[1], lengths[b])
            for h in range(heads):
                block = weights[b, h, start:stop, : high - low]
                matmul(projected[start:stop, b, 0, h], keys_values[b, low:high, 0, h].T, None, block)
                for row in range(stop - start):
                    _apply_softmax(weights[b, h, start + row, : high - low], scale, table[h, offset - row :])
                matmul(block, keys_values[b, low:high, 1, h], None, outputs[start:stop, b, h])


@noalloc_kernel
def _attend_backward(
    projected: Float32Array,
    keys_values: Float32Array,
    table: Float32Array,
    lengths: Float32Array,
    weights: Float32Array,
    d_outputs: Float32Array,
    d_scores: Float32Array,
    d_projected: Float32Array,
    d_keys_values: Float32Array,
    d_table: Float32Array,
) -> None:
    """Of `d_projected`, it writes only the queries' part."""
    steps, batch, heads, size = d_outputs.shape
    key_count, scale = keys_values.shape[1], _ONE / np.sqrt(np.float32(size))
    for b in range(batch):
        for start in range(0, steps, _BLOCK_SIZE):
            stop, low, high, offset = _find_block(start, steps, key_count, table.shape[1], lengths[b])
            for h in range(heads):
                d_block, d_output = d_scores[: stop - start, : high - low], d_outputs[start:stop, b, h]
                matmul(d_output, keys_values[b, low:high, 1, h].T, None, d_block)
                for row in range(stop - start):
                    row_weights = weights[b, h, start + row, : high - low]
                    _apply_softmax_backward(row_weights, scale, d_scores[row], d_table[h, offset - row :])
                matmul(d_block, keys_values[b, low:high, 0, h], None, d_projected[start:stop, b, 0, h])
                d_keys, d_values = d_keys_values[b, 0, h, :, low:high], d_keys_values[b, 1, h, :, low:high]
                matmul(projected[start:stop, b, 0, h].T, d_block, d_keys, d_keys)
                matmul(d_output.T, weights[b, h, start:stop, : high - low], d_values, d_values)


@noalloc_kernel
def _apply_softmax(products: Float32Array, scale: np.float32, bias: Float32Array) -> None:
    """Replace `products` by the softmax of `products * scale + bias`."""
    for j in range(len(products)):
        products[j] = products[j] * scale + bias[j]
    maximum, total = _find_maximum(products), _ZERO
    for j in range(len(products)):
        products[j] = _exp(products[j] - maximum)
        total += products[j]
    inverse = _ONE / total
    for j in range(len(products)):
        products[j] *= inverse


@noalloc_kernel
def _apply_softmax_backward(
    weights: Float32Array, scale: np.float32, d: Float32Array, d_bias: Float32Array
) -> None:
    """Replace `d`, the gradient of `weights`, by that of the products, and add to `d_bias`."""
    mean = _ZERO
    for j in range(len(weights)):
        mean += weights[j] * d[j]
    for j in range(len(weights)):
        d_score = weights[j] * (d[j] - mean)
        d[j] = d_score * scale
        d_bias[j] += d_score


@kernel(_nrt=False, fastmath={"nnan", "nsz"})  # the loop vectorises, and `_exp` still propagates a NaN
def _find_maximum(scores: Float32Array) -> np.float32:
    maximum = np.float32(-np.inf)
    for j in range(len(scores)):
        maximum = scores[j] if scores[j] > maximum else maximum
    return maximum


@noalloc_kernel
def _exp(x: np.float32) -> np.float32:
    """For x ≤ 0: a power of 2 times a Taylor series. Unlike the library's exp, it vectorises."""
    power = np.floor((x if x > _MIN_EXPONENT else _MIN_EXPONENT) * _LOG2_E + _HALF)
    remainder, series = x - power * _LOG_2, _ZERO
    for coefficient in _EXP_SERIES:
        series = series * remainder + coefficient
    return _ZERO if x < _MIN_EXPONENT else series * np.int32((np.int32(power) + 127) << 23).view(np.float32)
