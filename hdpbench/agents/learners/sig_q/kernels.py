"""The kernels of online Q-learning with a linear Q-function."""

import math
from typing import NamedTuple

from hdpbench.agents.common.adam import BETAS, EPSILON, adam_step
from hdpbench.agents.common.exploration import argmax, epsilon_greedy, sample_softmax
from hdpbench.agents.common.returns import huber_loss
from hdpbench.agents.signature.histories import PathConfig, SignatureState, update_features
from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.jit.c_calls import call_uniform
from hdpbench.jit.noalloc import copy, dot, noalloc_kernel
from hdpbench.jit.struct_pointer import StructPointer, load_struct

MIN_MOMENT = 1e-30
"""The moments of an unused action's weights decay without bound."""
NO_UPDATE = -1.0


class Workspace(NamedTuple):
    """All that the kernels use for one batch."""

    weights: Float64Array
    """A row per action, or one for all, with the bias in the last column."""
    gradient: Float64Array
    """Flat, and zero between calls."""
    moments: Float64Array
    gamma: float
    softmax: bool
    warmup: int
    path_config: PathConfig
    histories: SignatureState
    features: Float64Array
    """The histories' features as (slots, 1, size), or as (slots, actions, size) with candidate actions."""
    q: Float64Array
    actions: Int64Array
    inputs: Float64Array
    """The features on which each action was selected."""
    all_false: BoolArray
    observes: bool
    """Whether `update` appends the next observation itself. Otherwise its caller has done so."""
    uniform: int
    generator: int
    """With `uniform`, the addresses of a NumPy bit generator. In a test they are 0."""


@noalloc_kernel
def select_actions(pointer: StructPointer, rate: float) -> None:
    """Write each slot's `q`, its action, and in training its `inputs`. `rate` is ε or the temperature."""
    work = load_struct(pointer)
    action_count, paths = work.q.shape[1], work.features.shape[1]
    for slot in range(len(work.q)):
        q = work.q[slot]
        for candidate in range(action_count):
            q[candidate] = _compute_q(work.weights, work.features[slot], candidate)
        if work.histories.steps[slot * paths] < work.warmup:
            action = 0
        elif work.uniform:
            draw = call_uniform(work.uniform, work.generator)
            is_softmax = work.softmax and rate > 0
            action = sample_softmax(q, rate, draw) if is_softmax else epsilon_greedy(q, rate, draw)
            copy(work.features[slot, min(action, paths - 1)], work.inputs[slot])
        else:
            action = argmax(q)
        work.actions[slot] = action


@noalloc_kernel
def update(
    pointer: StructPointer,
    reward: Float64Array,
    observation: Float64Array,
    terminated: BoolArray,
    learning_rate: float,
    update_count: int,
) -> float:
    """Take an Adam step on the mean smooth-L1 loss, and return that loss. `observation` is the next one."""
    work = load_struct(pointer)
    if work.observes:
        training = extend_all = work.observes  # a literal True would compile the callee once more
        update_features(
            work.path_config, work.histories, observation, work.actions, work.all_false, extend_all, training
        )
    count, total_loss = 0, 0.0
    for slot in range(len(work.q)):
        if work.histories.steps[slot * work.features.shape[1]] <= work.warmup:
            continue
        max_q, action, inputs = -math.inf, work.actions[slot], work.inputs[slot]
        for candidate in range(work.q.shape[1]):
            max_q = max(max_q, _compute_q(work.weights, work.features[slot], candidate))
        error = work.q[slot, action] - reward[slot] - (0.0 if terminated[slot] else work.gamma * max_q)
        loss, d_q = huber_loss(error, 1.0)
        count, total_loss = count + 1, total_loss + loss
        gradient = work.gradient[min(action, len(work.weights) - 1) * work.weights.shape[1] :]
        for index in range(len(inputs)):
            gradient[index] += d_q * inputs[index]
        gradient[len(inputs)] += d_q
    if not count:
        return NO_UPDATE
    weights, gradient = work.weights.flat, work.gradient
    if count > 1:
        for index in range(len(gradient)):
            gradient[index] /= count
    adam_step(gradient, work.moments, learning_rate, update_count + 1, BETAS, MIN_MOMENT, EPSILON)
    for index in range(len(gradient)):
        weights[index] -= gradient[index]
        gradient[index] = 0.0
    return total_loss / count


@noalloc_kernel
def _compute_q(weights: Float64Array, features: Float64Array, action: int) -> float:
    functional = weights[min(action, len(weights) - 1)]
    return dot(functional, features[min(action, len(features) - 1)]) + functional[-1]
