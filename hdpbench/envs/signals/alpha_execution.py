"""Execution with latent alpha: a discrete form of arXiv 1806.04472 and 1905.00728.

Selling x shares at the price S earns x(S − ηx), and the inventory must be gone after `length` + 1 sales.
With n sales left, the action u is how much more to sell than an nth of the inventory. The expected gain over
TWAP is then the sum of the rewards uD − ηu²n/(n − 1), where D is the price less its conditional mean over the
later sales. So the inventory need not be shown. The last sale is forced, and is no step.

Observation: the last price change, or 0 at the start, and the elapsed fraction of the steps.
Twin: also D.
Actions: `choices` evenly spaced values of u, from the most negative.
"""

from functools import cached_property
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, model_validator
from scipy.linalg import hankel
from scipy.special import ndtr

from hdpbench.core.problem import Actions, Float64Array, Int64Array
from hdpbench.envs.signals.base import MAX_LENGTH, SignalOptions, SignalTask

_DEFAULT_RANGE = 2
"""In standard deviations of the optimal u."""


class AlphaExecution(SignalTask):
    """Sell an inventory faster or slower than TWAP, as the predicted price falls or rises."""

    class Options(SignalOptions):
        length: int = Field(100, ge=2, le=MAX_LENGTH)
        """The number of sales whose size the agent chooses."""
        impact: float = Field(1.0, ge=1e-6, le=1e6)
        """The temporary price impact η, per share."""
        choices: int = Field(7, ge=3, le=1001)
        """The number of actions. It is odd, so that the middle one is TWAP's."""
        max_action: float | None = Field(None, ge=1e-9, le=1e9)
        """The largest u. By default twice the root mean square of the best one without a limit."""

        @model_validator(mode="after")
        def _check_choices(self) -> Self:
            if self.choices % 2 == 0:
                raise ValueError(f"choices = {self.choices}: it must be odd")
            return self

    shows_time = True
    test_episodes = 4000

    def spaces(self) -> tuple[Box, Discrete]:
        return self.create_observation_space(), Discrete(self.options.choices)

    @cached_property
    def _costs(self) -> Float64Array:
        """The factor of u² at each step."""
        later_sales = np.arange(self.horizon, 0, -1)
        return self.options.impact * (later_sales + 1) / later_sales

    @cached_property
    def _spacing(self) -> float:
        """The distance between neighbouring values of u."""
        best = self.predictor.compute_deviations(self.horizon) / (2 * self._costs)
        limit = self.options.max_action or _DEFAULT_RANGE * float(np.sqrt(np.mean(best**2))) or 1.0
        return limit / (self.options.choices // 2)

    def compute_target_covariances(self, autocovariance: Float64Array) -> Float64Array:
        """The change k steps ahead, from 0, moves the price of all but k of the later sales."""
        later_sales = np.arange(self.horizon, 0, -1)[:, None]
        weights = np.maximum(later_sales - np.arange(self.horizon), 0) / later_sales
        return -weights @ hankel(autocovariance[1 : self.horizon + 1], autocovariance[self.horizon :])

    def compute_step_values(self, deviations: Float64Array) -> Float64Array:
        """Each further step of u pays the excess of |D| over a threshold, which is a Gaussian tail."""
        thresholds = self._costs[:, None] * self._spacing * np.arange(1, self.options.choices - 1, 2)
        with np.errstate(divide="ignore"):
            z = thresholds / deviations[:, None]
        excess = deviations[:, None] * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) - thresholds * ndtr(-z)
        return 2 * self._spacing * excess.sum(axis=1)

    def select_actions(self, predictions: Float64Array, steps: Int64Array) -> Actions:
        middle, best = self.options.choices // 2, predictions / (2 * self._costs[steps])
        return middle + np.rint(best / self._spacing).clip(-middle, middle).astype(np.int64)

    def compute_rewards(
        self, actions: Actions, predictions: Float64Array, steps: Int64Array, next_changes: Float64Array
    ) -> Float64Array:
        u = (actions - self.options.choices // 2) * self._spacing
        return u * (predictions - self._costs[steps] * u)
