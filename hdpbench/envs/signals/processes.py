"""Stationary Gaussian price changes, and the best linear prediction from the latest few."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.linalg import solve_triangular, toeplitz

from hdpbench.core.options import Options
from hdpbench.core.problem import Float64Array

_UNUSED_OPTIONS = {
    "drift": ("period", "hurst"),
    "cycle": ("hurst",),
    "fractional": ("persistence", "drift_sd", "period"),
}


class ProcessOptions(Options):
    process: Literal["drift", "cycle", "fractional"] = "drift"
    """The price changes: unit noise plus a hidden AR(1) drift or a damped cycle, or fractional noise."""
    persistence: float = Field(0.95, ge=0, le=0.9999)
    """The fraction of the drift or of the cycle that lasts one more step."""
    drift_sd: float = Field(0.3, ge=0, le=100)
    """The standard deviation of the drift or of the cycle. A lower one requires more evidence."""
    period: float = Field(16.0, ge=2)
    """The cycle's length in steps."""
    hurst: float = Field(0.1, ge=0.01, le=0.99)
    """The Hurst exponent of fractional prices. Below 0.5 they are rough, and revert."""

    @model_validator(mode="after")
    def _check_process(self) -> Self:
        for name in _UNUSED_OPTIONS[self.process]:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(
                    f"{name} = {getattr(self, name)} has no effect with process = {self.process!r}"
                )
        return self

    def compute_autocovariance(self, count: int) -> Float64Array:
        """At the lags from 0 to `count` − 1."""
        lags = np.arange(float(count))
        if self.process == "fractional":
            before, at, after = (abs(lags + shift) ** (2 * self.hurst) for shift in (-1, 0, 1))
            return (before + after) / 2 - at
        wave = np.cos(2 * np.pi * lags / self.period) if self.process == "cycle" else 1
        return self.drift_sd**2 * self.persistence**lags * wave + (lags == 0)


class LinearPredictor:
    """Predicts a target at each step t from the latest w of the t changes so far, for every w at once.

    The changes' covariance is the same newest first, so its Cholesky factor orthogonalises them by age. The
    target's projection on the first w of those is then its conditional mean given a window of w.
    """

    def __init__(self, autocovariance: Float64Array, target_covariances: Float64Array) -> None:
        """`target_covariances[t, age]` is that of step t's target with the change that is `age` steps old."""
        length = len(target_covariances)
        self.factor = np.linalg.cholesky(toeplitz(autocovariance[:length]))
        self._projections = np.tril(solve_triangular(self.factor, target_covariances.T, lower=True).T, -1)

    def compute_deviations(self, window: int) -> Float64Array:
        """The standard deviation of the prediction at each step."""
        return np.linalg.norm(self._projections[:, :window], axis=1)

    def compute_weights(self, window: int) -> Float64Array:
        """(steps, window): each step's prediction as a weighted sum of the changes, newest first."""
        factor = self.factor[:window, :window]
        return solve_triangular(factor, self._projections[:, :window].T, lower=True, trans="T").T
