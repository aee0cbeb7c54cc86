"""A task whose best action at each step depends only on one prediction from the price changes so far."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, References, Task
from hdpbench.envs.seed_series import ArithmeticSeries, SeedSeries
from hdpbench.envs.signals.processes import LinearPredictor, ProcessOptions

MAX_LENGTH = 2000
SCRIPT_WINDOWS = 2, 4, 8, 16, 32, 64
SATURATION = 0.99
"""Beyond the window that earns this fraction of the optimum, a return no longer tells windows apart."""
_MIN_RETURN_GAP = 1e-6


class SignalOptions(ProcessOptions):
    observe_state: bool = False
    """The task's twin, which needs no memory: the observation also has the state or the belief."""


class SignalTask(Task):
    """The observation is the latest price change, then any further columns, and on a twin the prediction."""

    has_goal = False
    difficulty = "drift_sd"
    has_immediate_rewards = True
    hides_reward = True  # an expected reward would reveal the prediction
    horizon: int
    shows_time = False

    def __init__(self, options: Any, size: int = 1, phase: Phase = "train") -> None:
        self.horizon = options.length
        super().__init__(options, size, phase)
        self._slots, self._steps = np.arange(size), np.zeros(size, np.int64)
        self._series = np.zeros((size, self.horizon + 1, self.observation.shape[1]))
        """Every observation of each slot's episode."""
        self._predictions = np.zeros((size, self.horizon + 1))

    @abstractmethod
    def compute_target_covariances(self, autocovariance: Float64Array) -> Float64Array:
        """See `LinearPredictor`. `autocovariance` has twice `horizon` lags."""

    @abstractmethod
    def compute_step_values(self, deviations: Float64Array) -> Float64Array:
        """Each step's expected reward under `select_actions`, given its prediction's standard deviation."""

    @abstractmethod
    def select_actions(self, predictions: Float64Array, steps: Int64Array) -> Actions: ...

    @abstractmethod
    def compute_rewards(
        self, actions: Actions, predictions: Float64Array, steps: Int64Array, next_changes: Float64Array
    ) -> Float64Array: ...

    def create_observation_space(self) -> Box:
        unbounded = [(-np.inf, np.inf)]
        low, high = np.transpose(
            unbounded + [(0, 1)] * self.shows_time + unbounded * self.options.observe_state
        )
        return Box(low, high, dtype=np.float64)

    @cached_property
    def predictor(self) -> LinearPredictor:
        autocovariance = self.options.compute_autocovariance(2 * self.horizon)
        return LinearPredictor(autocovariance, self.compute_target_covariances(autocovariance))

    @cached_property
    def _prediction_matrix(self) -> Float64Array:
        """Maps an episode's changes, oldest first, to its predictions."""
        steps, weights = np.arange(self.horizon), self.predictor.compute_weights(self.horizon)
        return np.tril(weights[steps[:, None], steps[:, None] - 1 - steps], -1)

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        for slot in slots.nonzero()[0]:  # a matrix product over the batch would round by its size
            changes = self.predictor.factor @ np.random.default_rng(seeds[slot]).standard_normal(self.horizon)
            self._predictions[slot, :-1], series = self._prediction_matrix @ changes, self._series[slot]
            series[1:, 0] = changes
            if self.shows_time:
                series[:, 1] = np.arange(self.horizon + 1) / self.horizon
            if self.options.observe_state:
                series[:, -1] = self._predictions[slot]
        self.observation[slots] = self._series[slots, 0]
        self._steps[slots], self.reward[slots], self.terminated[slots] = 0, 0, False

    def step(self, actions: Actions, slots: BoolArray) -> None:
        steps = np.minimum(self._steps, self.horizon - 1)  # slots outside the mask may have ended
        observation, predictions = self._series[self._slots, steps + 1], self._predictions[self._slots, steps]
        np.copyto(
            self.reward, self.compute_rewards(actions, predictions, steps, observation[:, 0]), where=slots
        )
        np.copyto(self.observation, observation, where=slots[:, None])
        self._steps += slots
        np.equal(self._steps, self.horizon, out=self.terminated)

    def make_seed_series(self) -> SeedSeries:
        return ArithmeticSeries(self.size)

    def compute_window_return(self, window: int) -> float:
        """The exact return of the best policy that sees the latest `window` changes."""
        return float(self.compute_step_values(self.predictor.compute_deviations(window)).sum())

    def references(self) -> References | None:
        floor, ceiling = self.compute_window_return(1), self.compute_window_return(self.horizon)
        note = (
            "any policy, deterministic or not, that sees only the last change"
            + " and the time" * self.shows_time
        )
        return References(floor, ceiling, note) if ceiling - floor > _MIN_RETURN_GAP else None

    def compute_run_metrics(self, test_return: float) -> dict[str, float]:
        """The effective memory length: the shortest window that earns as much, interpolated."""
        target, previous = min(test_return, SATURATION * self.compute_window_return(self.horizon)), 0.0
        for window in range(1, self.horizon + 1 if target > 0 else 0):
            if (value := self.compute_window_return(window)) >= target:
                return {"memory_length": window - (value - target) / (value - previous)}
            previous = value
        return {"memory_length": 0.0}

    def scripts(self) -> dict[str, Script]:
        scripts = {
            "optimal": self._create_script("act on the prediction from all changes", self.horizon),
            "baseline": Script("act on the prediction from the last change", self._follow_last_change),
        }
        for window in SCRIPT_WINDOWS:
            description = f"act on the prediction from the last {window} changes"
            scripts[f"window-{window}"] = self._create_script(description, min(window, self.horizon))
        return scripts

    def _create_script(self, description: str, window: int) -> Script:
        return Script(description, partial(self._follow_window, window), notes=1 + window)

    def _follow_window(self, window: int, observation: Float64Array, notes: Float64Array) -> Actions:
        """The notes are the step, and then the changes, newest first."""
        steps = np.minimum(notes[:, 0].astype(np.int64), self.horizon - 1)
        notes[:, 0], notes[:, 2:], notes[:, 1] = steps + 1, notes[:, 1:-1], observation[:, 0]
        return self.select_actions(np.vecdot(self._get_weights(window)[steps], notes[:, 1:]), steps)

    def _follow_last_change(self, observation: Float64Array, notes: Float64Array) -> Actions:
        """Without the time, every step has the last one's weight."""
        times = observation[:, 1] if self.shows_time else np.ones(len(observation))
        steps = np.minimum(np.rint(times * self.horizon).astype(np.int64), self.horizon - 1)
        return self.select_actions(self._get_weights(1)[steps, 0] * observation[:, 0], steps)

    def _get_weights(self, window: int) -> Float64Array:
        if window not in self._weights:
            self._weights[window] = self.predictor.compute_weights(window)
        return self._weights[window]

    @cached_property
    def _weights(self) -> dict[int, Float64Array]:
        return {}
