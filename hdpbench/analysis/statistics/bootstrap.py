"""The aggregate metrics of rliable, by stratified bootstrap. Tasks have equal weight at any seed count.

A resample is a row of weights on the sorted scores, so no resample is sorted or copied.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from hdpbench.analysis.statistics.intervals import (
    Estimate,
    clip_to_finite,
    compute_t_quantile,
    get_binary_scale,
)
from hdpbench.core.problem import Float64Array

RESAMPLE_COUNT = 2000
RESAMPLING_SEED = 0


class StratifiedBootstrap:
    """One agent's scores on each task. Row 0 of each task's weights is the sample itself."""

    def __init__(
        self,
        scores: Sequence[Sequence[float]],
        stream: int = 0,
        count: int = RESAMPLE_COUNT,
        solve_or_fail: Sequence[bool] = (),
    ) -> None:
        """Agents that are compared need different `stream`s. `solve_or_fail` has a flag per task."""
        rng = np.random.default_rng([RESAMPLING_SEED, stream])
        self.scores = [np.sort(task) for task in scores]
        self.run_count = sum(len(task) for task in scores)
        self.dof = self.run_count - len(scores)
        count = count if all(len(task) > 1 for task in scores) else 0
        self.weights = [_sample_weights(len(task), count, rng) for task in scores]
        flagged = np.flatnonzero(solve_or_fail).tolist()
        self.has_pseudo_runs = bool(count and len(flagged))
        for index in flagged if count else ():
            self._add_pseudo_runs(index, 1 / len(flagged), rng)

    def estimate_iqm(self) -> Estimate:
        """The mean of the middle half of all runs, as `scipy.stats.trim_mean(scores, 0.25)` has it."""
        pooled = np.concatenate(self.scores)
        order = np.argsort(pooled, kind="stable")
        scores, weights = pooled[order], np.hstack(self.weights)[:, order] / len(self.scores)
        trim = (self.run_count // 4) / self.run_count
        kept = np.diff(np.clip(np.cumsum(weights, axis=1), trim, 1 - trim), axis=1, prepend=trim)
        return self._estimate(kept @ (scores / 2) / (1 - 2 * trim), scale=2)  # halved against overflow

    def estimate_optimality_gap(self) -> Estimate:
        """The mean amount by which runs fall short of a score of 1."""
        divisor = 2 * len(self.scores)
        gaps = [weights @ (np.maximum(1 - scores, 0) / divisor) for scores, weights in self._strata]
        return self._estimate(np.sum(gaps, axis=0), scale=2)

    def estimate_performance_profile(self, thresholds: Float64Array) -> list[Estimate]:
        """The fraction of runs that score above each threshold."""
        fractions = sum(weights @ (scores[:, None] > thresholds) for scores, weights in self._strata)
        return [self._estimate(column) for column in np.divide(fractions, len(self.scores)).T]

    def estimate_improvement(self, other: StratifiedBootstrap) -> Estimate:
        """The probability of improvement over `other`, averaged over tasks. A tie counts as half."""
        row_count = min(len(self.weights[0]), len(other.weights[0]))
        # Reversed, so that this agent's failing pseudo-runs meet the other's solving ones.
        rival_rows = -np.arange(row_count) if other.has_pseudo_runs else slice(row_count)
        probabilities = np.zeros(row_count)
        for (scores, weights), (rival, rival_weights) in zip(self._strata, other._strata, strict=True):
            below = np.zeros((row_count, len(rival) + 1))
            np.cumsum(rival_weights[rival_rows], axis=1, out=below[:, 1:])
            beaten = sum(below[:, rival.searchsorted(scores, side)] for side in ("left", "right"))
            probabilities += np.einsum("ij,ij->i", weights[:row_count], beaten) / 2
        return self._estimate(probabilities / len(self.scores), other)

    def _add_pseudo_runs(self, index: int, size: float, rng: np.random.Generator) -> None:
        """Add `size` of a failed run to half of a task's resamples, and of a solved one to the rest.

        A resample cannot contain an unobserved outcome. The Clopper-Pearson limits amount to one more
        run of each outcome, which the solve-or-fail tasks share.
        """
        scores, weights = self.scores[index], self.weights[index]
        count = len(weights) - 1
        fractions = np.append(0, rng.beta(size, len(scores), count))[:, None]
        is_solved = (np.arange(count + 1) > count // 2)[:, None]
        weights = np.hstack([weights * (1 - fractions), fractions * ~is_solved, fractions * is_solved])
        scores = np.append(scores, [0.0, 1.0])
        order = np.argsort(scores, kind="stable")
        self.scores[index], self.weights[index] = scores[order], weights[:, order]

    def _estimate(
        self, values: Float64Array, other: StratifiedBootstrap | None = None, scale: float = 1
    ) -> Estimate:
        """Percentiles of `values` times `scale`, at the tails of Student's t as the variance is estimated."""
        other = other or self
        value = round(clip_to_finite(float(values[0]) * scale), 14)  # weights sum to 1 up to rounding
        if len(values) == 1:
            return Estimate(value, 1)
        tail = ndtr(-compute_t_quantile(min(self.dof, other.dof)))
        unit = get_binary_scale(float(np.abs(values).max()))
        halves = (values[1:] / unit).reshape(1 + (self.has_pseudo_runs or other.has_pseudo_runs), -1)
        limits = np.quantile(halves, [tail, 1 - tail], axis=1)
        low, high = (round(clip_to_finite(float(x) * unit * scale), 14) for x in (limits.min(), limits.max()))
        if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-9):
            return Estimate(value, self.run_count)
        return Estimate(value, self.run_count, min(low, value), max(high, value))

    @property
    def _strata(self) -> list[tuple[Float64Array, Float64Array]]:
        return list(zip(self.scores, self.weights, strict=True))


def _sample_weights(run_count: int, count: int, rng: np.random.Generator) -> Float64Array:
    """Each resample draws one run fewer than there are, which makes its variance unbiased."""
    draws = rng.integers(run_count, size=(count, run_count - 1)) + run_count * np.arange(count)[:, None]
    counts = np.bincount(draws.ravel(), minlength=count * run_count).reshape(count, run_count)
    return np.vstack([np.full(run_count, 1 / run_count), counts / max(run_count - 1, 1)])
