"""Normalisation of a network's inputs and of its values, so that neither's unit affects learning."""

import math
from typing import NamedTuple

import numpy as np

from hdpbench.core.problem import Float32Array, Float64Array
from hdpbench.jit.noalloc import noalloc_kernel

_INPUT_CLIP = np.float32(10)
_MIN_RATE, _MIN_ROLLOUT_RATE = 0.01, 0.1
_MIN_KNEE, _MAX_KNEE = 0.02, 100.0
_SMALL_REWARD_QUANTILE = 0.1
_ONE = np.float32(1)
_SINH_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(21, 0, -2))
"""Exact in float32 up to asinh(1 / `_MIN_KNEE`). Unlike the library's sinh, it vectorises."""


class Normalization(NamedTuple):
    """The mechanisms that the option `normalise` switches."""

    input_standardization: bool
    layer_norm: bool
    zero_output_init: bool
    value_normalization: bool
    target_clipping: bool


class RunningMeanStd:
    """Gives each column mean 0 and variance 1 over all training steps so far, and clips it to ±10."""

    checkpointed = ("count", "sums", "mean", "gain")

    def __init__(self, columns: int) -> None:
        self.count = 0
        self.sums = np.zeros((2, columns))
        self.mean, self.gain = np.zeros(columns, np.float32), np.ones(columns, np.float32)

    def update(self, inputs: Float32Array) -> None:
        self.count += len(inputs)
        _update_moments(inputs, self.count, self.sums, self.mean, self.gain)

    def __call__(self, table: Float32Array) -> Float32Array:
        """A standardised copy of the table's leading columns."""
        standardized = np.empty((len(table), len(self.mean)), np.float32)
        _standardize(table, self.mean, self.gain, standardized)
        return standardized


@noalloc_kernel
def _update_moments(
    inputs: Float32Array, count: int, sums: Float64Array, mean: Float32Array, gain: Float32Array
) -> None:
    for row in range(len(inputs)):
        for j in range(len(mean)):
            value = np.float64(inputs[row, j])
            sums[0, j] += value
            sums[1, j] += value * value
    for j in range(len(mean)):
        average, square = sums[0, j] / count, sums[1, j] / count
        variance = square - average * average
        # A column that has only varied by rounding must not be amplified.
        mean[j], gain[j] = average, 1 / np.sqrt(variance) if variance > 1e-11 * square + 1e-60 else 1.0


@noalloc_kernel
def _standardize(table: Float32Array, mean: Float32Array, gain: Float32Array, out: Float32Array) -> None:
    for row in range(len(table)):
        for j in range(len(mean)):
            x = (table[row, j] - mean[j]) * gain[j]
            out[row, j] = _INPUT_CLIP if x > _INPUT_CLIP else -_INPUT_CLIP if x < -_INPUT_CLIP else x


class ValueNormalizer:
    """Q = unit · knee · sinh(output · asinh(1 / knee)), which is ±unit for an output of ±1.

    Beyond ±1 it is linear, since bootstrapping would amplify exponential overestimates.

    The unit tracks the magnitude of the targets, as in PopArt. The inverse map is linear below the knee and
    logarithmic above it. The knee tracks the return of a stream of the task's small rewards. Where rewards
    span orders of magnitude, small values are learned as precisely as large ones. Otherwise Q is near linear.
    """

    checkpointed = ("unit", "knee", "updates")

    def __init__(self) -> None:
        self.unit, self.knee, self.updates = 1.0, _MAX_KNEE, 0

    def compute_values(self, outputs: Float32Array) -> Float32Array:
        """Q, as a multiple of `unit`."""
        if not self.updates:
            return outputs
        values = outputs.flatten()
        _transform_outputs(values, self.knee, self._asinh_scale)
        return values.reshape(outputs.shape)

    def normalize_errors(self, errors: Float32Array, q: Float32Array) -> Float32Array:
        """The changes of output that would change `q` by `errors`, to first order."""
        if not self.updates:
            return errors
        return errors / (self._asinh_scale * np.sqrt(np.minimum(q * q, 1) + self.knee**2))

    def calibrate(self, targets: Float32Array, count: int) -> float:
        """Q is 0 until the first reward, so the unit can be set to that. Returns the unit's factor."""
        if self.updates or not targets.any():
            return 1.0
        self.unit, self.updates = _compute_mean_square(targets, count) ** 0.5, 1
        return self.unit

    def update(self, targets: Float32Array, count: int, rewards: Float32Array, horizon: float) -> float:
        """Adapt to a batch. Returns the factor on the outputs that compensates for the change of unit."""
        if not self.updates:
            return 1.0
        self.updates += 1
        rate, old_asinh_scale = max(_MIN_RATE, 1 / self.updates), self._asinh_scale
        growth = (1 - rate + rate * _compute_mean_square(targets, count)) ** 0.5
        self.unit *= growth
        self.knee /= growth
        factor = old_asinh_scale / self._asinh_scale
        self.knee = min(max(self.knee, _MIN_KNEE), _MAX_KNEE)
        if len(magnitudes := abs(rewards[rewards != 0])):
            rank = int(_SMALL_REWARD_QUANTILE * len(magnitudes))
            target_knee = float(np.partition(magnitudes, rank)[rank]) * horizon / self.unit
            self.knee *= (min(max(target_knee, _MIN_KNEE), _MAX_KNEE) / self.knee) ** rate
        return factor

    def update_unit(self, returns: Float64Array) -> float:
        """For a value that is linear in its output: adapt to a rollout, and return the output's factor."""
        if not returns.any():
            return 1.0
        self.updates += 1
        rate, old_unit = max(_MIN_ROLLOUT_RATE, 1 / self.updates), self.unit
        self.unit = math.sqrt((1 - rate) * old_unit * old_unit + rate * np.square(returns).mean())
        return old_unit / self.unit

    @property
    def _asinh_scale(self) -> float:
        return math.asinh(1 / self.knee)


@noalloc_kernel
def _transform_outputs(outputs: Float32Array, knee: float, asinh_scale: float) -> None:
    gain, scale = np.float32(knee), np.float32(asinh_scale)
    outer_derivative = np.float32(asinh_scale * math.sqrt(1 + knee * knee))
    for i in range(len(outputs)):
        clipped = _ONE if outputs[i] > 1 else -_ONE if outputs[i] < -1 else outputs[i]
        x, series = clipped * scale, np.float32(0)
        for coefficient in _SINH_SERIES:
            series = series * (x * x) + coefficient
        outputs[i] = gain * x * series + (outputs[i] - clipped) * outer_derivative


def _compute_mean_square(targets: Float32Array, count: int) -> float:
    return float(np.square(targets, dtype=np.float64).sum()) / count
