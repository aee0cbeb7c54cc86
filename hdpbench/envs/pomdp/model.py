"""A finite POMDP, stored as the sparse list of each step's possible outcomes."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import BoolArray, Float64Array, Int64Array

TRUNCATION_WEIGHT = 1e-4
"""An infinite-horizon episode is truncated at the first step t with discount^t at most this."""


class Outcomes(NamedTuple):
    """Every (action, state, observation, next state) of positive probability, sorted in that order."""

    state_count: int
    observation_count: int
    offsets: Int64Array
    """The first outcome of each (action, state, observation) in C order, and then the outcome count."""
    observation: NDArray[np.uint32]
    next_state: NDArray[np.uint32]
    probability: Float64Array
    reward: Float64Array


@dataclass(frozen=True)
class Model:
    """Models compare and hash by `digest`, `discount` and `horizon`, so copies share cached solutions."""

    digest: str
    """The SHA-256 of the file's text."""
    discount: float
    start: Float64Array = field(compare=False)
    """The initial belief."""
    outcomes: Outcomes = field(compare=False)
    expected_reward: Float64Array = field(compare=False)
    """By action and state. Costs are negated."""
    horizon: int | None = None
    """The step count of a finite-horizon problem. With None, the horizon is infinite."""

    @property
    def action_count(self) -> int:
        return len(self.expected_reward)

    @property
    def episode_length(self) -> int:
        if self.horizon:
            return self.horizon
        return math.ceil(math.log(TRUNCATION_WEIGHT, self.discount)) if self.discount else 1

    @property
    def tolerance(self) -> float:
        """Values that differ by at most this count as equal: 1e-9 of the largest possible absolute return."""
        step_count = self.horizon or 1 / (1 - self.discount)
        return 1e-9 * step_count * float(abs(self.expected_reward).max())


def find_leaking_rewards(outcomes: Outcomes) -> BoolArray:
    """By action and observation, whether the reward can add information about the next state.

    It cannot if it is constant, or if the next state is independent of the state and the reward.
    """
    state_count, observation_count = outcomes.state_count, outcomes.observation_count
    cell_count = len(outcomes.offsets) - 1
    cell = np.repeat(np.arange(cell_count), np.diff(outcomes.offsets))
    pair: Int64Array = cell // (state_count * observation_count) * observation_count + outcomes.observation
    pair_count = cell_count // state_count

    def sum_probability_by(key: Int64Array) -> Float64Array:
        group = np.unique(key, return_inverse=True)[1]
        return np.bincount(group, outcomes.probability)[group]

    reward_index = np.unique(outcomes.reward, return_inverse=True)[1]
    given_reward = outcomes.probability / sum_probability_by(reward_index * cell_count + cell)
    next_state = outcomes.next_state.astype(np.int64)
    pooled = sum_probability_by(pair * state_count + next_state) / sum_probability_by(pair)
    is_dependent = np.bincount(pair, abs(given_reward - pooled) > 1e-9, pair_count) > 0
    max_reward = np.full(pair_count, -np.inf)
    np.maximum.at(max_reward, pair, outcomes.reward)
    is_varying = np.bincount(pair, outcomes.reward < max_reward[pair], pair_count) > 0
    return (is_dependent & is_varying).reshape(-1, observation_count)
