"""Exploration: rules that select one action from its Q-values, and explorers for a batch of episodes.

Kernels can call the rules. Their argument `draw` is uniform in [0, 1).
"""

import math

import numpy as np

from hdpbench.agents.base import Batch
from hdpbench.core.problem import BoolArray, Float32Array, Float64Array, Int64Array, Problem
from hdpbench.jit.kernels import kernel
from hdpbench.jit.noalloc import dot, noalloc_kernel

_PROJECTION_COUNT, _BIN_COUNT = 3, 16
_DRAW_COUNT = 3
"""Per slot: whether to explore, the random action, and its duration."""
_MIN_RANDOM_ACTIONS_PER_HORIZON, _MAX_EPSILON, _MAX_REPEAT_PER_HORIZON = 0.1, 0.5, 0.25


@noalloc_kernel
def argmax(q: np.ndarray) -> int:
    best, max_q = 0, q[0]
    for action in range(1, len(q)):
        if q[action] > max_q:
            best, max_q = action, q[action]
    return best


@noalloc_kernel
def epsilon_greedy(q: np.ndarray, epsilon: float, draw: float) -> int:
    return min(int(draw / epsilon * len(q)), len(q) - 1) if draw < epsilon else argmax(q)


@noalloc_kernel
def epsilon_z_greedy(q: np.ndarray, explores: bool, draw: float, duration: int, repeat: Int64Array) -> int:
    """Temporally extended ε-greedy: if `explores`, take a random action for `duration` steps.

    `repeat` holds that action and its remaining steps, this one included. Until they end, no other starts.
    """
    repeat[1] = max(repeat[1] - 1, 0)
    if explores and not repeat[1]:
        repeat[0], repeat[1] = int(draw * len(q)), duration
    return repeat[0] if repeat[1] else argmax(q)


@noalloc_kernel
def sample_softmax(q: np.ndarray, temperature: float, draw: float) -> int:
    max_q, total = q[argmax(q)], 0.0
    for action in range(len(q)):
        total += math.exp((q[action] - max_q) / temperature)
    remaining = draw * total
    for action in range(len(q) - 1):
        remaining -= math.exp((q[action] - max_q) / temperature)
        if remaining < 0:
            return action
    return len(q) - 1


def select_epsilon_greedy(
    q: np.ndarray, epsilon: float | Float64Array, rng: np.random.Generator
) -> tuple[Int64Array, BoolArray]:
    """`epsilon_greedy` for (batch, actions) values. Returns the actions, and which of them are random."""
    draws, epsilons, actions = rng.random(len(q)), np.empty(len(q)), np.empty(len(q), np.int64)
    epsilons[:] = epsilon
    _select_epsilon_greedy(q, epsilons, draws, actions)
    return actions, draws < epsilons


def select_softmax(logits: np.ndarray, rng: np.random.Generator) -> Int64Array:
    """`sample_softmax` for (batch, actions) logits."""
    actions = np.empty(len(logits), np.int64)
    _select_softmax(logits, rng.random(len(logits)), actions)
    return actions


@noalloc_kernel
def _select_epsilon_greedy(
    q: np.ndarray, epsilons: Float64Array, draws: Float64Array, actions: Int64Array
) -> None:
    for slot in range(len(q)):
        actions[slot] = epsilon_greedy(q[slot], epsilons[slot], draws[slot])


@noalloc_kernel
def _select_softmax(logits: np.ndarray, draws: Float64Array, actions: Int64Array) -> None:
    for slot in range(len(logits)):
        actions[slot] = sample_softmax(logits[slot], 1.0, draws[slot])


class CountBonusExplorer:
    """A per-actor ε, and a random bonus that falls with the action's count near the observation.

    Slot i of n acts at random on the fraction ε^(1 + `epsilon_spread`·i/(n − 1)) of its steps. Durations
    are log-uniform from 1 to `max_repeat`.
    """

    checkpointed = ("counts", "repeats")

    def __init__(
        self, problem: Problem, width: int, bonus: float, epsilon_spread: float, max_repeat: int, seed: int
    ) -> None:
        self.settings = bonus, epsilon_spread, max_repeat
        self.repeats = np.zeros((width, 2), np.int64)
        self.counts = np.zeros((_BIN_COUNT**_PROJECTION_COUNT, problem.action_size), np.float32)
        """How often each action was taken in each cell of a grid over the standardised observation."""
        size = problem.observation_size
        self.projections = np.random.default_rng(seed).normal(0, size**-0.5, (_PROJECTION_COUNT, size))

    def select(self, batch: Batch, q: Float32Array, inputs: Float32Array, epsilon: float) -> Int64Array:
        draws, actions = batch.rng.random((len(q), _DRAW_COUNT + q.shape[1])), np.empty(len(q), np.int64)
        state = self.projections, self.counts, self.repeats
        _select_with_bonus(q, inputs, batch.first, draws, epsilon, self.settings, state, actions)
        return actions


@noalloc_kernel
def _select_with_bonus(
    q: Float32Array,
    inputs: Float32Array,
    first: BoolArray,
    draws: Float64Array,
    epsilon: float,
    settings: tuple[float, float, int],
    state: tuple[Float64Array, Float32Array, Int64Array],
    actions: Int64Array,
) -> None:
    (bonus, epsilon_spread, max_repeat), (projections, counts, repeats) = settings, state
    mean_duration = max_repeat - math.lgamma(max_repeat + 1) / math.log(max_repeat + 1)
    for slot in range(len(q)):
        if first[slot]:
            repeats[slot, 0] = repeats[slot, 1] = 0
        cell, scores = 0, draws[slot, _DRAW_COUNT:]  # each action's score replaces its noise
        for projection in projections:
            coordinate = 0.5
            for j in range(len(projection)):
                coordinate += projection[j] * inputs[slot, j]
            cell = cell * _BIN_COUNT + math.floor(coordinate) % _BIN_COUNT
        for action in range(len(scores)):
            scores[action] = q[slot, action] + bonus * scores[action] / (1 + counts[cell, action])
        counts[cell, argmax(scores)] += 1
        fraction = epsilon ** (1 + epsilon_spread * slot / max(1, len(q) - 1))
        explores = draws[slot, 0] * (fraction + (1 - fraction) * mean_duration) < fraction
        duration = int((max_repeat + 1) ** draws[slot, 2]) if explores else 0
        actions[slot] = epsilon_z_greedy(scores, explores, draws[slot, 1], duration, repeats[slot])


class PosteriorSamplingExplorer:
    """Each episode samples its own ε and its own perturbation of a linear Q.

    ε is multiplied by the features' novelty, so that a rare state is explored without disturbing the long
    path to it. A random action lasts n steps or more with probability 1/n.
    """

    checkpointed = ("perturbations", "epsilons", "repeats")

    def __init__(self, problem: Problem, width: int, feature_count: int) -> None:
        self.horizon, action_count, slots = problem.effective_horizon, problem.action_size, np.arange(width)
        self.perturbations = np.zeros((width, action_count, feature_count))
        self.epsilons = np.ones(width)
        durations = (self.horizon + 1) * (slots < min(action_count, width // 2))
        self.repeats = np.column_stack([slots % action_count, durations])
        """The first episodes follow the constant policies."""

    def resample(self, batch: Batch, scale: float, error_roots: Float64Array, max_epsilon: float) -> None:
        """Sample each starting episode's ε and perturbation. `error_roots` are roots of Q's covariances."""
        count = np.count_nonzero(batch.first)
        errors = error_roots @ batch.rng.standard_normal((*error_roots.shape[:2], count))
        self.perturbations[batch.first] = scale * errors.transpose(2, 0, 1)
        min_epsilon = min(_MIN_RANDOM_ACTIONS_PER_HORIZON / self.horizon, max_epsilon)
        draws = batch.rng.random(count)
        self.epsilons[batch.first] = min_epsilon**draws * max_epsilon ** (1 - draws)

    def select(
        self, batch: Batch, q: Float64Array, features: Float64Array, whitening: Float64Array
    ) -> Int64Array:
        """The novelty is the squared norm of `features @ whitening`. Where it is 0, the action is random."""
        draws, max_repeat = batch.rng.random((len(q), _DRAW_COUNT)), _MAX_REPEAT_PER_HORIZON * self.horizon
        state = self.perturbations, self.epsilons, self.repeats
        return _select_with_perturbation(q, features, features @ whitening, draws, max_repeat, state)


@kernel
def _select_with_perturbation(
    q: Float64Array,
    features: Float64Array,
    whitened: Float64Array,
    draws: Float64Array,
    max_repeat: float,
    state: tuple[Float64Array, Float64Array, Int64Array],
) -> Int64Array:
    (perturbations, epsilons, repeats), actions = state, np.empty(len(q), np.int64)
    for slot in range(len(q)):
        for action in range(q.shape[1]):
            q[slot, action] += dot(perturbations[slot, action], features[slot])
        novelty = dot(whitened[slot], whitened[slot])
        explores = not novelty or draws[slot, 0] < min(epsilons[slot] * novelty, _MAX_EPSILON)
        duration = max(1, int(min(1 / draws[slot, 2], max_repeat)))
        actions[slot] = epsilon_z_greedy(q[slot], explores, draws[slot, 1], duration, repeats[slot])
    return actions
