"""Least-squares Q-iteration on signatures."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from hdpbench.agents.base import Batch, Step
from hdpbench.agents.common.exploration import PosteriorSamplingExplorer
from hdpbench.agents.common.ring_buffers import CONTINUED, NO_TRANSITION, TERMINAL, RingBuffer, append_rows
from hdpbench.agents.common.scheduled import ScheduledAgent
from hdpbench.agents.common.task_defaults import IMMEDIATE_REWARD_DISCOUNT, resolve_learning_starts
from hdpbench.agents.learners.sig_lsq import polynomial_features as polynomials
from hdpbench.agents.learners.sig_lsq.least_squares import LeastSquaresQ
from hdpbench.agents.learners.sig_lsq.options import SigLsqOptions
from hdpbench.agents.signature.features import SignatureFeatures, count_all_terms
from hdpbench.agents.signature.histories import SignatureState
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Actions, BoolArray, Float64Array, Problem

_DISCOUNT = 0.99

MAX_FEATURES = 4000
MAX_BYTES = 2**32
MIN_ROWS_PER_SLOT = 16
DEFAULT_DEGREES = range(1, 7)
EARLY_GROWTH = 0.25
"""Early in training, Q is refitted whenever the data have grown by this fraction."""


class SigLsqState(NamedTuple):
    histories: SignatureState
    current: Float64Array
    features: Float64Array


class SigLsq(ScheduledAgent):
    """Q is linear in the history's signature, and is fitted to all recent steps by least squares."""

    Options = SigLsqOptions
    learner_name = "least-squares Q"
    memory_name = "signature"
    memory_family = "signature"
    supports_cuda = False
    reports_loss = True
    weights = ("functionals", "spread", "signatures")
    checkpointed = (*ScheduledAgent.checkpointed, "solver", "replay", "explorer", "next_fit", "fitted_at")

    def __init__(self, problem: Problem, options: SigLsqOptions, seed: int) -> None:
        super().__init__(problem, options := self.resolve_options(problem, options), seed)
        self.signatures = SignatureFeatures(problem, options, seed)
        self._channels, degree = _get_polynomial_shape(problem, options)
        self._factors = polynomials.list_monomial_factors(self._channels, degree)
        size, action_count = 1 + len(self._factors) + self.signatures.size, problem.action_size
        ridge = np.full(size, options.history_ridge)
        ridge[: polynomials.count_monomials(self._channels, degree)] = options.ridge

        self.functionals, self.spread = np.zeros((action_count, size)), np.zeros((action_count, size, size))
        self.solver = LeastSquaresQ(action_count, ridge, options)
        self.replay = RingBuffer.create(options.width, _get_rows_per_slot(problem, options), size)
        self.explorer = PosteriorSamplingExplorer(problem, options.width, size)
        self.next_fit = EARLY_GROWTH / options.fits
        """As a fraction of the budget."""
        self.fitted_at = 0

    @classmethod
    def validate(cls, problem: Problem, options: SigLsqOptions) -> None:
        terms = count_all_terms(
            problem, options, *SignatureFeatures.validate(problem, options, False, MAX_FEATURES)
        )
        shape = _get_polynomial_shape(problem, options)
        size = terms + polynomials.count_monomials(*shape) + polynomials.count_sum_monomials(*shape)
        if size > MAX_FEATURES:
            raise UserError(f"depth and degree give {size:,} terms, and the limit is {MAX_FEATURES:,}")
        rows = _get_rows_per_slot(problem, options) * options.width
        byte_count = rows * (4 * size + 100) + 8 * problem.action_size * size * (6 * size + options.width)
        if byte_count > MAX_BYTES:
            raise UserError(
                f"{size:,} terms, {problem.action_size:,} actions and a capacity of {rows:,} need "
                f"{byte_count / 2**30:,.1f} GiB, and the limit is {MAX_BYTES // 2**30}"
            )

    @classmethod
    def resolve_options(cls, problem: Problem, options: SigLsqOptions) -> SigLsqOptions:
        gamma = options.gamma or (IMMEDIATE_REWARD_DISCOUNT if problem.has_immediate_rewards else _DISCOUNT)
        options = options.model_copy(update={"gamma": gamma})
        return resolve_learning_starts(problem, options, problem.horizon or math.inf)

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {
            "gamma": trial.suggest_categorical("gamma", [0.97, 0.99, 0.997]),
            "off_policy_decay": trial.suggest_float("off_policy_decay", 0, 1),
            "refund": trial.suggest_float("refund", 0, 1),
            "history_ridge": trial.suggest_float("history_ridge", 1, 10_000, log=True),
            "weighting": trial.suggest_float("weighting", 0, 2),
            "epsilon": trial.suggest_float("epsilon", 0.01, 1, log=True),
            "perturbation": trial.suggest_float("perturbation", 0.1, 3, log=True),
        }

    def new_memory(self, size: int) -> SigLsqState:
        current = np.zeros((size, polynomials.VARIABLES_PER_CHANNEL * self._channels))
        features = np.zeros((size, self.functionals.shape[1]))
        return SigLsqState(self.signatures.new_memory(size), current, features)

    def act(self, batch: Batch) -> Actions:
        features = self._observe(batch.memory, batch.observation, batch.first, batch.training)
        q = features @ self.functionals.T
        if not batch.training:
            # An untried action looks as good as the one that was always taken; pessimism breaks that tie.
            errors = features @ self.spread
            return np.argmax(q - self.options.caution * np.sqrt(np.vecdot(errors, errors)).T, axis=1)
        if self.fitted_at and batch.first.any():
            epsilon = self.evaluate_schedule(self.options.epsilon, batch)
            self.explorer.resample(batch, self.options.perturbation, self.spread, epsilon)
        return self.explorer.select(batch, q, features, self.solver.whitening)

    def learn(self, batch: Batch, step: Step) -> float | None:
        memory = batch.memory
        is_valid, actions = memory.histories.steps >= self.problem.warmup, step.action[:, None]
        kinds = np.where(step.terminated, TERMINAL, CONTINUED)
        append_rows(self.replay, is_valid, memory.features, actions, step.reward, kinds)
        if step.truncated.any():
            all_false, kinds = np.zeros(batch.size, np.bool_), np.full(batch.size, NO_TRANSITION)
            features = self._observe(copy.deepcopy(memory), step.next_observation, all_false, False)
            is_truncated = is_valid & step.truncated & ~step.terminated
            append_rows(self.replay, is_truncated, features, actions, step.reward, kinds)
        self.explorer.repeats[step.terminated | step.truncated] = 0
        progress = self._get_progress(batch)
        self.steps += batch.size
        is_overwritten = self.steps - self.fitted_at >= self.replay.kinds.size
        return self._fit(progress) if is_overwritten or progress >= self.next_fit else None

    def value(self, batch: Batch) -> Float64Array:
        return (batch.memory.features @ self.functionals.T).max(axis=1)

    def parameter_count(self) -> int:
        return self.functionals.size

    def _observe(
        self, memory: SigLsqState, observation: Float64Array, first: BoolArray, training: bool
    ) -> Float64Array:
        histories, current, features = memory
        signature = self.signatures.observe(histories, observation, first, training)
        polynomials.compute_features(self._factors, histories.path, first, signature, current, features)
        return features

    def _get_progress(self, batch: Batch) -> float:
        """Under a budget in episodes, `batch.progress` only advances when an episode ends."""
        starts, budget = self.options.learning_starts, self.problem.train_steps
        if starts is None or self.steps < starts or not budget:
            return batch.progress
        return max(batch.progress, self.steps * (1 / budget))  # rounded as the harness rounds it

    def _fit(self, progress: float) -> float | None:
        self.next_fit = progress + min(1 / self.options.fits, EARLY_GROWTH * progress)
        if (fit := self.solver.fit(self.replay)) is None:
            return None
        self.functionals[:], self.spread[:] = fit.q, fit.covariance_roots
        self.fitted_at = self.steps
        return fit.loss


def _get_polynomial_shape(problem: Problem, options: SigLsqOptions) -> tuple[int, int]:
    """The channels and the degree of the polynomial in the current step."""
    channels = min(problem.observation_size, options.projection)
    degrees = [d for d in DEFAULT_DEGREES if polynomials.count_monomials(channels, d) <= options.term_budget]
    return channels, max(degrees, default=1) if options.degree is None else options.degree


def _get_rows_per_slot(problem: Problem, options: SigLsqOptions) -> int:
    capacity = options.capacity or min(max(200 * (problem.horizon or 0), 100_000), 400_000)
    return max(capacity // options.width, MIN_ROWS_PER_SLOT)
