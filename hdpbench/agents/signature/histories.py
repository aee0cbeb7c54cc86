"""The kernels that turn observations into paths, and signatures into features."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdpbench.agents.signature.backends.native import extend_signatures
from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.jit.noalloc import copy, dot, noalloc_kernel

MIN_SCALE = 1e-10
"""The floor of `max_abs`, so that rounding error in a zero term is not scaled up."""


class SignatureState(NamedTuple):
    """The state of a batch of running episodes. Every array has a row per slot."""

    path: Float64Array
    """The points by which the signature is extended next: the latest step's, or the whole window's."""
    steps: Int64Array
    signature: Float64Array
    features: Float64Array


class PathConfig(NamedTuple):
    """A point's channels are the (projected) observation, the action, their lagged copies, and time."""

    basepoint: Float64Array
    """The basepoint's lead channels. Empty for no basepoint."""
    projection: Float64Array
    """A row per channel. Empty for no projection."""
    subwords: NDArray[np.int32]
    """[w, i, j]: the term index of letters i to j of Lyndon word w, or -1. Empty for no logsignature."""
    scratch: Float64Array
    """Scratch space for `_compute_log_term`."""
    max_abs: Float64Array
    """Each feature's running maximum absolute value. Empty for no scaling."""
    action_increment: float
    """The distance between consecutive actions on the action channel, or 0 for no such channel."""
    time_increment: float
    """The time channel's increment per step, or 0 for no such channel."""
    lead_lag: bool
    windowed: bool
    chen_step: int
    """The address of the native backend's `ChenStep`, or 0 for another backend."""


@noalloc_kernel
def append_points(
    config: PathConfig,
    histories: SignatureState,
    observation: Float64Array,
    action: Int64Array,
    first: BoolArray,
    extend_others: bool,
) -> None:
    """Restart the paths where `first` is set and, if `extend_others` is set, add a point to the rest."""
    for slot in range(len(observation)):
        path = histories.path[slot]
        last = len(path) - 1
        if first[slot]:
            histories.steps[slot] = 0
            _write_point(config, path[last], observation[slot], action[slot], histories.steps[slot])
            _start_path(config, path)
        elif extend_others:
            histories.steps[slot] += 1
            _drop_oldest_point(config, path)
            _write_point(config, path[last], observation[slot], action[slot], histories.steps[slot])
        elif not config.windowed:
            for point in range(last):
                copy(path[last], path[point])
        if config.lead_lag:
            _insert_lead_lag_points(config, path)
        if first[slot] or config.windowed:
            histories.signature[slot] = 0


@noalloc_kernel
def write_features(config: PathConfig, histories: SignatureState, training: bool) -> None:
    max_abs = config.max_abs
    for slot in range(len(histories.signature)):
        terms, features = histories.signature[slot], histories.features[slot]
        if len(config.subwords):
            for word in range(len(features)):
                features[word] = _compute_log_term(terms, config.subwords[word], config.scratch)
        else:
            copy(terms, features)
        if training:
            for index in range(len(max_abs)):
                max_abs[index] = max(max_abs[index], abs(features[index]))
        for index in range(len(max_abs)):
            features[index] /= max(max_abs[index], abs(features[index]))


@noalloc_kernel
def update_features(
    config: PathConfig,
    histories: SignatureState,
    observation: Float64Array,
    action: Int64Array,
    first: BoolArray,
    extend_others: bool,
    training: bool,
) -> None:
    """Append a point, extend the signature with the native backend and write the features, in one call."""
    append_points(config, histories, observation, action, first, extend_others)
    extend_signatures(config.chen_step, histories.signature, histories.path)
    write_features(config, histories, training)


@noalloc_kernel
def _write_point(
    config: PathConfig, point: Float64Array, observation: Float64Array, action: int, step: int
) -> None:
    lead_count = len(config.projection) or len(observation)
    for channel in range(lead_count):
        if len(config.projection):
            point[channel] = dot(config.projection[channel], observation)
        else:
            point[channel] = observation[channel]
    if config.action_increment:
        point[lead_count] = (action + 1) * config.action_increment  # 0 stands for no action yet
        lead_count += 1
    if config.lead_lag:
        copy(point[:lead_count], point[lead_count:])
    if config.time_increment:
        point[-1] = step * config.time_increment


@noalloc_kernel
def _start_path(config: PathConfig, path: Float64Array) -> None:
    """Fill the path before its last point, so that it is one segment from the basepoint, if any."""
    for point in range(len(path) - 1):
        copy(path[-1], path[point])
    if len(config.basepoint):
        copy(config.basepoint, path[0])
        if config.lead_lag:
            copy(config.basepoint, path[0, len(config.basepoint) :])


@noalloc_kernel
def _drop_oldest_point(config: PathConfig, path: Float64Array) -> None:
    """Shift the path by one observation. A window keeps its basepoint."""
    stride = 2 if config.lead_lag else 1
    oldest = stride if config.windowed and len(config.basepoint) else 0
    for point in range(oldest, len(path) - stride, stride):
        copy(path[point + stride], path[point])


@noalloc_kernel
def _insert_lead_lag_points(config: PathConfig, path: Float64Array) -> None:
    """Insert the lead-lag points, at which the lead channels have moved and the lag channels have not."""
    lead_count = path.shape[1] // 2
    for point in range(1, len(path), 2):
        copy(path[point + 1], path[point])
        copy(path[point - 1, :lead_count], path[point, lead_count:])


@noalloc_kernel
def _compute_log_term(signature: Float64Array, subwords: NDArray[np.int32], powers: Float64Array) -> float:
    """A word's coefficient in log(1 + S) = S - S²/2 + ...; powers[n, j] is that of letters 0 to j in Sⁿ⁺¹."""
    total = 0.0
    for end in range(len(subwords)):
        if subwords[0, end] < 0:
            break
        total = powers[0, end] = signature[subwords[0, end]]
        for power in range(1, end + 1):
            coefficient = 0.0
            for start in range(power, end + 1):
                coefficient += powers[power - 1, start - 1] * signature[subwords[start, end]]
            powers[power, end] = coefficient
            total += coefficient / (power + 1) * (1 - 2 * (power % 2))
    return total
