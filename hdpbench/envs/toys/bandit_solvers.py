"""Policies and values for Bernoulli bandits. A value is an expected number of successes."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import BoolArray, Float64Array, Int64Array

BEST_MEAN, OTHER_MEAN = 0.75, 0.25
"""The success probabilities where one arm is best. They sum to 1, so a failure cancels a success."""
INDEX_BONUS = 0.7
"""The weight of the posterior's standard deviation in `compute_indices`."""
MEAN_SAMPLE_COUNT = 512
MAX_SWEEPS = 12
MIN_IMPROVEMENT = 1e-3
"""In successes. A smaller change of a memoryless policy's value could be rounding error."""

type Counts = tuple[tuple[int, int], ...]
"""Each arm's failures and successes."""


def compute_single_best_value(arm_count: int, horizon: int) -> float:
    """The value of pulling the arm that is most probably the best, which is Bayes-optimal.

    That policy cycles through the arms, and leaves each when it has had one failure more than successes.
    """
    # Rows: how many arms the current one is past the best. Columns: its successes minus failures this visit.
    occupancy, value = np.full((arm_count, 1), 1 / arm_count), 0.0
    means = np.where(np.arange(arm_count) == 0, BEST_MEAN, OTHER_MEAN)[:, None]
    for _ in range(horizon):
        successes, failures = occupancy * means, occupancy * (1 - means)
        value += successes.sum()
        occupancy = np.hstack([np.roll(failures[:, :1], 1, axis=0), successes])
        occupancy[:, :-2] += failures[:, 1:]
    return value


def compute_uniform_action_values(counts: Counts, pulls_left: int) -> list[float]:
    """The Bayes-optimal value of pulling each arm next, where the means are independent and uniform."""
    values = []
    for arm, (failures, successes) in enumerate(counts):
        mean, others = (successes + 1) / (failures + successes + 2), counts[:arm] + counts[arm + 1 :]
        after_failure, after_success = (
            compute_uniform_value(tuple(sorted((*others, updated))), pulls_left - 1)
            for updated in ((failures + 1, successes), (failures, successes + 1))
        )
        values.append(mean * (1 + after_success) + (1 - mean) * after_failure)
    return values


@cache
def compute_uniform_value(sorted_counts: Counts, pulls_left: int) -> float:
    return max(compute_uniform_action_values(sorted_counts, pulls_left)) if pulls_left > 0 else 0.0


def compute_indices(
    failures: Float64Array, successes: Float64Array, pulls_left: Float64Array
) -> Float64Array:
    """An approximate finite-horizon Gittins index: the posterior mean, plus a bonus that ends at 0."""
    sample_size = failures + successes + 2
    mean = (successes + 1) / sample_size
    variance = mean * (1 - mean) / (sample_size + 1)
    return mean + INDEX_BONUS * np.sqrt(variance * np.log1p(np.maximum(pulls_left - 1, 0) / sample_size))


@lru_cache(maxsize=16)
def find_memoryless_policy(arm_count: int, horizon: int, uniform_means: bool) -> BoolArray:
    """Whether to move on to the next arm, by (step, last pull succeeded, last arm). A local optimum.

    With a clock, the last arm is itself a memory: an early arm at a late step has rarely failed.
    """
    if uniform_means:
        means = np.random.default_rng(0).random((arm_count, MEAN_SAMPLE_COUNT))
    else:
        means = np.where(np.eye(arm_count), BEST_MEAN, OTHER_MEAN)
    step, arm = np.ogrid[:horizon, :arm_count]
    is_alternate_step, is_before_deadline = (step + arm) % 2 == 1, step < horizon**0.5 / 2 + 3 * arm
    policies = [
        np.stack([moves_on_failure & (step > 0), np.zeros_like(moves_on_failure)], axis=1)
        for moves_on_failure in (is_alternate_step, is_before_deadline)
    ]
    return policies[np.argmax([_optimize_policy(policy, means.astype(np.float32)) for policy in policies])]


def _optimize_policy(policy: BoolArray, means: NDArray[np.float32]) -> float:
    """Coordinate ascent in place, over the equally probable columns of `means`. Returns the final value."""
    outcome_probability = np.stack([1 - means, means])
    next_arm: Int64Array = np.roll(np.arange(len(means)), -1)
    values = np.empty((len(policy), *means.shape), np.float32)  # of pulling an arm at a step, given the means
    for _ in range(MAX_SWEEPS):
        values[-1] = means
        for step in range(len(policy) - 1, 0, -1):
            future = np.where(policy[step, ..., None], values[step, next_arm], values[step])
            values[step - 1] = means + (outcome_probability * future).sum(axis=0)
        previous_policy, occupancy = policy.copy(), np.zeros_like(means)
        occupancy[0], value = 1, float(means[0].mean())
        for step in range(1, len(policy)):
            joint = outcome_probability * occupancy
            gain = (joint * (values[step, next_arm] - values[step])).sum(axis=2)
            np.copyto(policy[step], gain > 0, where=abs(gain) > MIN_IMPROVEMENT * joint.sum(axis=2))
            moved = (joint * policy[step, ..., None]).sum(axis=0)
            occupancy = (joint * ~policy[step, ..., None]).sum(axis=0) + np.roll(moved, 1, axis=0)
            value += float((occupancy * means).sum()) / means.shape[1]
        if np.array_equal(policy, previous_policy):
            break
    return value
