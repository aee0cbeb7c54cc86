"""The kernels of least-squares Q-iteration, which pass over the replay buffer."""

import math

from hdpbench.agents.common.returns import lambda_return
from hdpbench.agents.common.ring_buffers import CONTINUED, NO_TRANSITION, RingBuffer
from hdpbench.core.problem import Float32Array, Float64Array, Int64Array
from hdpbench.jit.noalloc import dot, noalloc_kernel


@noalloc_kernel
def find_return_range(buffer: RingBuffer, gamma: float, limits: tuple[float, float]) -> tuple[float, float]:
    """The extremes of all partial returns in the buffer. After a truncation, the return lies in `limits`."""
    lowest = highest = 0.0
    rows = buffer.kinds.shape[1]
    for slot, written in enumerate(buffer.written):
        low = high = 0.0
        for lag in range(min(written, rows)):
            row = (written - 1 - lag) % rows
            reward, kind = buffer.rewards[slot, row], buffer.kinds[slot, row]
            if kind == NO_TRANSITION:
                low, high = limits
            else:
                low = min(reward + (gamma * low if kind == CONTINUED else 0.0), 0.0)
                high = max(reward + (gamma * high if kind == CONTINUED else 0.0), 0.0)
            lowest, highest = min(lowest, low), max(highest, high)
    return lowest, highest


@noalloc_kernel
def sweep_buffer(
    buffer: RingBuffer,
    functionals: Float64Array,
    options: tuple[float, float, float, float],
    bounds: tuple[float, float],
    weights: Float64Array,
    errors: Float64Array,
    moments: Float64Array,
) -> None:
    """Pass backwards once, and add weights · target · features to each functional's `moments`.

    `functionals` holds each action's advantage and then the value. An advantage's target is the temporal
    difference, and `errors` gets its residual. The value's target is a λ-return, kept within `bounds`.
    """
    gamma, trace_decay, off_policy_decay, refund = options
    rows, action_count = buffer.kinds.shape[1], len(functionals) - 1
    for slot, written in enumerate(buffer.written):
        next_value = next_return = lambda_ = 0.0
        for lag in range(min(written, rows)):
            row = (written - 1 - lag) % rows
            features, kind = buffer.states[slot, row], buffer.kinds[slot, row]
            value = min(max(dot(functionals[action_count], features), bounds[0]), bounds[1])
            if kind == NO_TRANSITION or (kind == CONTINUED and lag == 0):
                next_value, lambda_ = value, 0.0
                continue
            action, best, taken = int(buffer.actions[slot, row, 0]), -math.inf, 0.0
            for candidate in range(action_count):
                advantage = dot(functionals[candidate], features)
                best = max(best, advantage)
                if candidate == action:
                    taken = advantage
            reward, discount = buffer.rewards[slot, row], gamma if kind == CONTINUED else 0.0
            td_error = reward + discount * next_value - value
            corrected_reward = reward + refund * (best - taken)
            target = lambda_return(corrected_reward, discount, next_value, next_return, lambda_)
            target = min(max(target, bounds[0]), bounds[1])
            next_value, next_return = value, target
            lambda_ = trace_decay * (off_policy_decay if taken < best else 1.0)

            errors[slot, row] = td_error - taken
            if weights[slot, row]:
                _add_scaled(weights[slot, row] * td_error, features, moments[action])
                _add_scaled(weights[slot, row] * target, features, moments[action_count])


@noalloc_kernel
def _add_scaled(factor: float, features: Float32Array, total: Float64Array) -> None:
    for index in range(len(features)):
        total[index] += factor * features[index]


@noalloc_kernel
def gather_rows(features: Float32Array, rows: Int64Array, weights: Float64Array, block: Float64Array) -> None:
    """Fill `block` with the given rows, each times the root of its weight."""
    for block_row, row in enumerate(rows):
        source, target, root = features[row], block[block_row], math.sqrt(weights[row])
        for index in range(len(source)):
            target[index] = root * source[index]
