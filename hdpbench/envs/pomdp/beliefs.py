"""Bayes' rule over a model's outcomes."""

import numpy as np

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.envs.pomdp.model import Outcomes
from hdpbench.jit.kernels import kernel

_MIN_PROBABILITY = 1e-150
"""Smaller terms are dropped, which avoids subnormal numbers and keeps reciprocals finite."""


@kernel
def update_belief(
    outcomes: Outcomes, belief: Float64Array, action: int, observation: int, scratch: Float64Array
) -> float:
    """Condition `belief` on one step, in place, and return that step's expected reward.

    An impossible observation leaves the belief unchanged. `scratch` has the belief's length.
    """
    scratch[:] = 0.0
    total, reward = 0.0, 0.0
    for state in range(len(belief)):
        if belief[state] > _MIN_PROBABILITY:
            cell = (action * len(belief) + state) * outcomes.observation_count + observation
            for index in range(outcomes.offsets[cell], outcomes.offsets[cell + 1]):
                weight = belief[state] * outcomes.probability[index]
                scratch[outcomes.next_state[index]] += weight
                total += weight
                reward += weight * outcomes.reward[index]
    if total == 0:
        return 0.0
    for state in range(len(belief)):
        belief[state] = min(scratch[state] / total, 1.0)
    return reward / total


@kernel
def expand_belief(
    outcomes: Outcomes, belief: Float64Array, action: int
) -> tuple[Int64Array, Float64Array, int]:
    """The possible observations; the next belief after each, times its probability; the operation count."""
    state_count, observation_count = len(belief), outcomes.observation_count
    rows, observations = np.full(observation_count, -1), np.empty(observation_count, np.int64)
    successors = np.empty((observation_count, state_count))
    row_count = term_count = 0
    for state in range(state_count):
        if belief[state]:
            cell = (action * state_count + state) * observation_count
            begin, end = outcomes.offsets[cell], outcomes.offsets[cell + observation_count]
            term_count += end - begin
            for index in range(begin, end):
                weight, observation = belief[state] * outcomes.probability[index], outcomes.observation[index]
                if weight > _MIN_PROBABILITY:
                    if rows[observation] < 0:
                        rows[observation], observations[row_count] = row_count, observation
                        successors[row_count] = 0.0
                        row_count += 1
                    successors[rows[observation], outcomes.next_state[index]] += weight
    operation_count = 8 * term_count + (row_count + 2) * state_count + observation_count
    return observations[:row_count], successors[:row_count], operation_count
