"""Trading on a Gaussian signal.

Before each of `length` price changes the agent holds −1, 0 or 1, and earns its position times the change.
Outside training it earns the conditional mean of that, which has the same expectation and far less noise.

Observation: the last change, or 0 at the start.
Twin: also the conditional mean of the next change.
Actions: short, flat, long.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Int64Array
from hdpbench.envs.signals.base import MAX_LENGTH, SignalOptions, SignalTask

FLAT = 1


class GaussianSignal(SignalTask):
    """Predict the next price change from the earlier ones, and trade on it."""

    class Options(SignalOptions):
        length: int = Field(200, ge=2, le=MAX_LENGTH)
        """The number of price changes."""

    test_episodes = 4000

    def spaces(self) -> tuple[Box, Discrete]:
        return self.create_observation_space(), Discrete(3)

    def compute_target_covariances(self, autocovariance: Float64Array) -> Float64Array:
        return np.tile(autocovariance[1 : self.horizon + 1], (self.horizon, 1))

    def compute_step_values(self, deviations: Float64Array) -> Float64Array:
        return deviations * np.sqrt(2 / np.pi)

    def select_actions(self, predictions: Float64Array, steps: Int64Array) -> Actions:
        return FLAT + np.sign(predictions).astype(np.int64)

    def compute_rewards(
        self, actions: Actions, predictions: Float64Array, steps: Int64Array, next_changes: Float64Array
    ) -> Float64Array:
        return (actions - FLAT) * (next_changes if self.phase == "train" else predictions)
