"""Returns and temporal-difference losses. Arrays are (time, batch, ...), and kernels can call all of them."""

import numpy as np

from hdpbench.agents.common.exploration import argmax
from hdpbench.core.problem import NO_ACTION, BoolArray, Float32Array, Float64Array
from hdpbench.jit.kernels import kernel

_exact_kernel = kernel(fastmath=False)  # otherwise a kernel inherits its first caller's flags


@_exact_kernel
def lambda_return(reward: float, discount: float, value: float, next_return: float, lambda_: float) -> float:
    """One step of G = r + γ·(λ·G′ + (1 − λ)·V′), where `value` is V′."""
    return reward + discount * (lambda_ * next_return + (1 - lambda_) * value)


@_exact_kernel
def lambda_returns(
    rewards: Float64Array, discounts: Float64Array, values: Float64Array, lambda_: float | Float64Array
) -> Float64Array:
    """As in rlax: `values[t]` is that of the state after step t, and a discount is 0 at a termination."""
    returns, lambdas = np.empty(rewards.shape), np.broadcast_to(lambda_, rewards.shape)
    for b in range(rewards.shape[1]):
        target = values[-1, b]
        for t in range(len(rewards) - 1, -1, -1):
            target = lambda_return(rewards[t, b], discounts[t, b], values[t, b], target, lambdas[t, b])
            returns[t, b] = target
    return returns


@kernel
def q_lambda_returns(
    q: Float32Array,
    actions: Float32Array,
    rewards: Float64Array,
    discounts: Float64Array,
    is_random: Float32Array,
    lambda_: float,
) -> Float64Array:
    """Peng's Q(λ). A sequence bootstraps from its row with `NO_ACTION`, whose own return is meaningless.

    Repeated random actions say little about the greedy policy. So as in Watkins's Q(λ), the trace is cut at
    a random action, unless that is now the greedy one.
    """
    values, lambdas = np.zeros(rewards.shape), np.zeros(rewards.shape)
    for t in range(1, len(q)):
        for b in range(q.shape[1]):
            action, max_q = np.int64(actions[t, b]), q[t, b, argmax(q[t, b])]
            is_cut = action == NO_ACTION or (is_random[t, b] != 0 and q[t, b, action] < max_q)
            values[t - 1, b], lambdas[t - 1, b] = max_q, 0.0 if is_cut else lambda_
    return lambda_returns(rewards, discounts, values, lambdas)


@_exact_kernel
def n_step_returns(
    rewards: Float64Array, discounts: Float64Array, values: Float64Array, has_action: BoolArray, n: int
) -> Float64Array:
    """For packed rows, where `values[t]` is that of row t. A return bootstraps early at a final row."""
    returns = np.zeros(len(rewards))
    for start in range(len(rewards)):
        t, discount = start, 1.0
        while t < start + n and has_action[t]:
            returns[start] += discount * rewards[t]
            t, discount = t + 1, discount * discounts[t]
        returns[start] += discount * values[t]
    return returns


@_exact_kernel
def huber_loss(error: float, delta: float) -> tuple[float, float]:
    """The loss, which is half the square up to `delta`, and its derivative."""
    gradient = np.sign(error) * min(abs(error), delta)
    return gradient * (error - gradient / 2), gradient


@kernel
def q_learning_loss(
    q: Float32Array, actions: Float32Array, targets: Float32Array, gap: float, delta: float, count: int
) -> tuple[float, Float32Array]:
    """The mean Huber loss over the `count` rows with an action, and its gradient with respect to `q`.

    Advantage learning first lowers each target by `gap` times its action's gap to the greedy one.
    """
    mean_loss, d_q = 0.0, np.zeros(q.shape, np.float32)
    for t in range(q.shape[0]):
        for b in range(q.shape[1]):
            action = np.int64(actions[t, b])
            if action != NO_ACTION:
                taken, max_q = q[t, b, action], q[t, b, argmax(q[t, b])]
                loss, gradient = huber_loss(taken - targets[t, b] + gap * (max_q - taken), delta)
                mean_loss += loss / count
                d_q[t, b, action] = gradient / count
    return mean_loss, d_q
