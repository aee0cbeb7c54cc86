"""Bounds on the action values of a partly specified memoryless policy.

A policy has an entry per observation and one for the first step. Each is an action, or one of two sentinels.
With every entry `UNASSIGNED`, the values are the fast informed bound, which no policy exceeds.
"""

from typing import NamedTuple

import numpy as np

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.envs.pomdp.model import Model, Outcomes
from hdpbench.jit.kernels import kernel

FIRST_STEP = -1
"""The index of the entry for the first step, which has no observation."""
UNASSIGNED = -1
"""Take the best action given the observation, the previous action and the previous state."""
REPEAT = -2
"""Repeat the previous action."""
_OPERATIONS_PER_OUTCOME = 5
"""The cost of a sparse multiply-add, in the solver's operations."""


class Evaluation(NamedTuple):
    values: Float64Array
    """By action and state. The true values lie between these plus `lower_offset` and plus `upper_offset`."""
    lower_offset: float
    upper_offset: float
    start_value: float
    """The value in `values` of the first action at the initial belief."""
    operation_count: int


def evaluate_policy(
    model: Model,
    policy: Int64Array,
    initial_values: Float64Array | None = None,
    stop_below: float = -np.inf,
    stop_above: float = np.inf,
) -> Evaluation:
    """Iterate to convergence, or until the start value is provably ≤ `stop_below` or > `stop_above`."""
    if model.horizon:
        return evaluate_steps(model, policy, model.horizon)
    values = np.zeros_like(model.expected_reward) if initial_values is None else initial_values
    limits = 4 * model.episode_length, model.tolerance / 4, stop_below, stop_above
    return Evaluation(*_iterate_values(*_get_arrays(model), policy, values, True, *limits))


def evaluate_steps(
    model: Model, policy: Int64Array, step_count: int, final_values: Float64Array | None = None
) -> Evaluation:
    """The exact values of `step_count` steps, followed by `final_values` or by nothing."""
    values = np.zeros_like(model.expected_reward) if final_values is None else final_values
    limits = step_count, 0.0, -np.inf, np.inf
    return Evaluation(*_iterate_values(*_get_arrays(model), policy, values, False, *limits))


def _get_arrays(model: Model) -> tuple[Outcomes, Float64Array, float, Float64Array]:
    return model.outcomes, model.expected_reward, model.discount, model.start


@kernel
def _iterate_values(
    outcomes: Outcomes,
    expected_reward: Float64Array,
    discount: float,
    start: Float64Array,
    policy: Int64Array,
    values: Float64Array,
    is_infinite: bool,
    max_sweeps: int,
    tolerance: float,
    stop_below: float,
    stop_above: float,
) -> tuple[Float64Array, float, float, float, int]:
    action_count, state_count = values.shape
    offsets, observation_count = outcomes.offsets, outcomes.observation_count
    next_state, probability = outcomes.next_state, outcomes.probability
    values, updated = values.copy(), values.copy()
    lower_offset, upper_offset, start_value, term_count = 0.0, 0.0, 0.0, 0
    for _ in range(max_sweeps):
        min_change, max_change, start_value = np.inf, -np.inf, -np.inf
        for action in range(action_count):
            action_value = 0.0
            for state in range(state_count):
                cell = (action * state_count + state) * observation_count
                begin, future = offsets[cell], 0.0
                while begin < offsets[cell + observation_count]:
                    observation = outcomes.observation[begin]
                    end, choice, best = offsets[cell + observation + 1], policy[observation], -np.inf
                    first = action if choice == REPEAT else max(choice, 0)
                    for next_action in range(first, action_count if choice == UNASSIGNED else first + 1):
                        total = 0.0
                        for index in range(np.uint64(begin), np.uint64(end)):
                            total += probability[index] * values[next_action, next_state[index]]
                        best = max(best, total)
                        term_count += end - begin + 2
                    begin, future = end, future + best
                value = updated[action, state] = expected_reward[action, state] + discount * future
                change = value - values[action, state]
                min_change, max_change = min(min_change, change), max(max_change, change)
                action_value += start[state] * value
            if policy[FIRST_STEP] < 0 or policy[FIRST_STEP] == action:
                start_value = max(start_value, action_value)
        values, updated = updated, values
        if is_infinite:  # MacQueen's bounds, which hold after any sweep from any values
            lower_offset = min_change * discount / (1 - discount)
            upper_offset = max_change * discount / (1 - discount)
            is_decided = start_value + upper_offset <= stop_below or start_value + lower_offset > stop_above
            if is_decided or upper_offset - lower_offset <= tolerance:
                break
    return values, lower_offset, upper_offset, start_value, _OPERATIONS_PER_OUTCOME * term_count
