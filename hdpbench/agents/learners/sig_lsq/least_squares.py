"""Regularised least-squares Q-iteration on stored features, the first of which is the constant 1."""

import math
from typing import NamedTuple

import numpy as np

from hdpbench.agents.common.ring_buffers import NO_TRANSITION, TERMINAL, RingBuffer
from hdpbench.agents.learners.sig_lsq import kernels
from hdpbench.agents.learners.sig_lsq.options import SigLsqOptions
from hdpbench.core.errors import DivergedError
from hdpbench.core.problem import BoolArray, Float32Array, Float64Array, Int64Array

BLOCK_ROWS = 512
NEGLIGIBLE_SQUARE = 1e-24
"""A feature with a smaller mean square is rounding noise, or has yet to occur."""
MIN_VARIANCE = 1e-5
"""As a fraction of a feature's mean square, so that constant features are penalised too."""
MIN_ERROR = 0.01
"""As a fraction of the root mean square error. It bounds a row's weight."""
NOISE_QUANTILES = (0.1, 0.99)
"""Predicted errors are kept between these quantiles of the observed ones."""


class Fit(NamedTuple):
    q: Float64Array
    """A functional per action."""
    covariance_roots: Float64Array
    """Times a standard normal vector, a sample of each functional's estimation error."""
    loss: float


class LeastSquaresQ:
    """Q is a value, fitted to λ-returns, plus an advantage per action, fitted to one-step differences.

    Both ends of a difference use the same smooth value, so the value's approximation error, which is far
    larger than the action gaps, nearly cancels in it.
    """

    checkpointed = ("functionals", "noise_model", "noise_range", "whitening")

    def __init__(self, actions: int, ridge: Float64Array, options: SigLsqOptions) -> None:
        self.options, self.ridge = options, ridge
        assert options.gamma is not None  # `resolve_options` has set it
        self.gamma = options.gamma
        self.target_options = self.gamma, options.trace_decay, options.off_policy_decay, options.refund
        self.functionals = np.zeros((actions + 1, len(ridge)))
        """Each action's advantage, and then the value."""
        self.noise_model = np.zeros(len(ridge), np.float32)
        """The functional that predicts the logarithm of a row's absolute error."""
        self.noise_range = (0.0, 0.0)
        self.whitening = np.zeros((len(ridge), len(ridge)))
        """The squared length of features times this is their novelty, which averages 1 in training."""

    def fit(self, buffer: RingBuffer) -> Fit | None:
        """Make a few rounds of Q-iteration, if there is anything to learn from."""
        known = _find_rows_with_targets(buffer).ravel()
        if not known.any():
            return None
        features, actions = buffer.states.reshape(len(known), -1), buffer.actions.ravel()
        bounds = self._compute_value_bounds(buffer)
        errors, _ = self._sweep(buffer, bounds, np.zeros(len(known)))
        threshold = float(np.quantile(abs(errors[known]), 1 - self.options.outliers)) or 1.0
        weights = self._compute_precision(features, known)
        weights *= self._compute_huber_weights(features, abs(errors) / threshold)

        taken = [np.flatnonzero(known & (actions == action)) for action in range(len(self.functionals) - 1)]
        grams = np.array([_compute_gram(features, rows, weights) for rows in taken])
        if not np.isfinite(grams).all():
            raise DivergedError("the features are not finite; lower depth and degree")
        pooled = grams.sum(axis=0)
        penalty = self.ridge * _compute_variances(pooled)
        pooled_root, roots = _compute_inverse_root(pooled, penalty), _compute_inverse_root(grams, penalty)

        for _ in range(self.options.sweeps):
            errors, moments = self._sweep(buffer, bounds, weights)
            # Each action is shrunk towards the fit to all actions, and so looks average where it is untried.
            common = _solve(pooled_root, moments[:-1].sum(axis=0))
            self.functionals[:-1] = common + _solve(roots, moments[:-1] - grams @ common)
            q = self.functionals[:-1] + self.functionals[-1]
            self.functionals[-1] = _solve(pooled_root, moments[-1])

        loss = float(np.mean(errors[known] ** 2))
        if loss:
            sizes = np.log(abs(errors) + MIN_ERROR * math.sqrt(loss))
            self.noise_range = tuple(np.quantile(sizes[known], NOISE_QUANTILES).tolist())
            self.noise_model[:] = _solve(pooled_root, np.einsum("r,rf->f", weights * sizes, features))
        deviation = math.sqrt(np.average(np.minimum(abs(errors), threshold) ** 2, weights=weights))
        mean_leverage = np.sum(pooled @ pooled_root * pooled_root) / weights.sum()
        self.whitening[:] = pooled_root / math.sqrt(mean_leverage)
        return Fit(q, deviation * roots, loss)

    def _sweep(
        self, buffer: RingBuffer, bounds: tuple[float, float], weights: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        errors, moments = np.zeros(buffer.kinds.shape), np.zeros_like(self.functionals)
        by_slot = weights.reshape(errors.shape)
        kernels.sweep_buffer(buffer, self.functionals, self.target_options, bounds, by_slot, errors, moments)
        return errors.ravel(), moments

    def _compute_precision(self, features: Float32Array, known: BoolArray) -> Float64Array:
        """Weights that fall with the predicted error. The mean is 1."""
        log_noise = np.clip(features @ self.noise_model, *self.noise_range).astype(np.float64)
        precision = known * np.exp(self.options.weighting * (self.noise_range[0] - log_noise))
        return precision / precision[known].mean()

    def _compute_huber_weights(self, features: Float32Array, excess: Float64Array) -> Float64Array:
        """For errors in units of the threshold. In a novel history, a large error is no outlier."""
        factors, large = np.ones_like(excess), np.flatnonzero(excess > 1)
        whitened = features[large] @ self.whitening
        factors[large] = np.clip(np.vecdot(whitened, whitened), 1, excess[large]) / excess[large]
        return factors

    def _compute_value_bounds(self, buffer: RingBuffer) -> tuple[float, float]:
        """No value is bootstrapped from outside the observed returns, so extrapolation cannot compound."""
        gamma, rewards = self.gamma, buffer.rewards
        horizon = 1 / (1 - gamma) if gamma < 1 else np.finfo(np.float32).max
        limits = float(min(rewards.min(), 0.0) * horizon), float(max(rewards.max(), 0.0) * horizon)
        return kernels.find_return_range(buffer, gamma, limits)


def _find_rows_with_targets(buffer: RingBuffer) -> BoolArray:
    """The transitions that are terminal, or whose next state is stored."""
    slots, rows = buffer.kinds.shape
    known = (np.arange(rows) < buffer.written[:, None]) & (buffer.kinds != NO_TRANSITION)
    newest = np.arange(slots), (buffer.written - 1) % rows
    known[newest] &= buffer.kinds[newest] == TERMINAL
    return known


def _compute_gram(features: Float32Array, rows: Int64Array, weights: Float64Array) -> Float64Array:
    size = features.shape[1]
    gram, scratch = np.zeros((size, size)), np.empty((BLOCK_ROWS, size))
    for start in range(0, len(rows), BLOCK_ROWS):
        block_rows = rows[start : start + BLOCK_ROWS]
        block = scratch[: len(block_rows)]
        kernels.gather_rows(features, block_rows, weights, block)
        gram += block.T @ block
    return gram


def _compute_variances(gram: Float64Array) -> Float64Array:
    """Penalising by these makes the fit independent of the channels' units."""
    means, squares = gram[0] / gram[0, 0], np.diag(gram) / gram[0, 0]
    return np.where(squares < NEGLIGIBLE_SQUARE, 1, np.maximum(squares - means**2, MIN_VARIANCE * squares))


def _compute_inverse_root(grams: Float64Array, penalty: Float64Array) -> Float64Array:
    """R with R·Rᵀ = (gram + diag(penalty))⁻¹."""
    scale = penalty**-0.5
    lower = np.linalg.cholesky(grams * scale * scale[:, None] + np.eye(len(scale)))
    return scale[:, None] * np.linalg.inv(lower).mT


def _solve(roots: Float64Array, moments: Float64Array) -> Float64Array:
    return (roots @ (roots.mT @ moments[..., None]))[..., 0]
