"""Heuristic search value iteration (Smith and Simmons, 2005): certified bounds on the optimal value."""

from typing import NamedTuple

import numpy as np

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.envs.pomdp.beliefs import expand_belief
from hdpbench.envs.pomdp.bounds import AlphaVectors, SawtoothBound
from hdpbench.envs.pomdp.budget import OperationBudget
from hdpbench.envs.pomdp.memoryless import MemorylessPolicy
from hdpbench.envs.pomdp.model import Model, Outcomes
from hdpbench.envs.pomdp.value_iteration import REPEAT, UNASSIGNED, evaluate_policy, evaluate_steps
from hdpbench.jit.kernels import kernel

TARGET_GAP = 1e-3
"""The search stops when the bounds differ by this fraction of the lead over the memoryless policy."""
MAX_STORED_CELLS = 10_000_000
"""It also stops when the bounds hold this many numbers more than at the start."""
_TRIAL_GAP_FRACTION = 0.5
"""A trial descends until it could reduce the gap at the initial belief to this fraction."""


class Bounds(NamedTuple):
    lower: float
    upper: float


class Solution(NamedTuple):
    value: Bounds
    """On the optimal value, which has no truncation."""
    episode_return: Bounds
    """On the best expected return of an episode of `Model.episode_length` steps. `policy` is within them."""
    policy: list[AlphaVectors]
    """By step. The last applies to all later steps."""


class _Stage(NamedTuple):
    lower: AlphaVectors
    upper: SawtoothBound


def solve_model(model: Model, memoryless: MemorylessPolicy, operation_count: float) -> Solution:
    """The lower bound starts from `memoryless`, so the resulting policy is at least as good."""
    search = _Search(model, memoryless.actions, OperationBudget(operation_count))
    floor = search.get_bounds(model.start, 0).lower
    while True:
        lower, upper = search.get_bounds(model.start, 0)
        if upper - lower <= max(TARGET_GAP * (lower - floor), 10 * model.tolerance) or search.must_stop:
            break
        search.run_trial(_TRIAL_GAP_FRACTION * (upper - lower))
    value = episode_return = Bounds(lower, max(lower, upper))
    if not model.horizon:
        # Truncation removes the discounted value of the last belief, which lies between these extremes.
        [(vectors, sawtooth)], weight = search.stages, model.discount**model.episode_length
        min_value = float(vectors.table[:, : vectors.count].min(axis=0).max())
        max_value = float(sawtooth.action_values.max())
        episode_return = Bounds(value.lower - weight * max_value, value.upper - weight * min_value)
    return Solution(value, episode_return, [stage.lower for stage in search.stages])


def _create_stages(model: Model, memoryless_actions: Int64Array) -> list[_Stage]:
    """The initial bounds: one stage for an infinite horizon, or else one per step and a last one of zeros."""
    policies = [
        memoryless_actions,
        *(np.full_like(memoryless_actions, code) for code in (REPEAT, UNASSIGNED)),
    ]
    if model.horizon:
        tables = [[np.zeros_like(model.expected_reward)] * len(policies)]
        for _ in range(model.horizon):
            pairs = zip(policies, tables[-1], strict=True)
            tables.append([evaluate_steps(model, policy, 1, values).values for policy, values in pairs])
    else:
        *attained, relaxed = (evaluate_policy(model, policy) for policy in policies)
        tables = [[*(e.values + e.lower_offset for e in attained), relaxed.values + relaxed.upper_offset]]
    actions = np.tile(np.arange(model.action_count), 2)
    return [
        _Stage(AlphaVectors(np.vstack([memoryless, blind]), actions), SawtoothBound(informed))
        for memoryless, blind, informed in reversed(tables)
    ]


class _Search:
    def __init__(self, model: Model, memoryless_actions: Int64Array, budget: OperationBudget) -> None:
        self.model, self.budget, self.tolerance = model, budget, model.tolerance
        self.stages = _create_stages(model, memoryless_actions)
        self._added_cell_count = 0

    @property
    def must_stop(self) -> bool:
        return self.budget.is_exhausted or self._added_cell_count > MAX_STORED_CELLS

    def get_bounds(self, belief: Float64Array, depth: int) -> Bounds:
        lower, upper = self._get_stage(depth)
        beliefs = belief[None]
        return Bounds(
            lower.evaluate(beliefs, self.budget)[0].item(), upper.evaluate(beliefs, self.budget).item()
        )

    def run_trial(self, allowed_gap: float) -> None:
        """Follow optimistic actions and the observations with most excess gap, then back up in reverse."""
        belief, path = self.model.start, list[tuple[Float64Array, Float64Array]]()
        while not self.must_stop and len(path) * len(belief) < MAX_STORED_CELLS:
            depth = len(path)
            action_bounds = (self._get_stage(depth).upper.action_values * belief).sum(axis=1)
            # Updating on the way down too keeps a trial from circling through the same beliefs.
            successors, upper = self._update_upper_bound(belief, depth, action_bounds)
            path.append((belief, action_bounds))
            lower, _ = self._get_stage(depth + 1).lower.evaluate(successors, self.budget)
            probability = successors.sum(axis=1)
            allowed_gap = allowed_gap / self.model.discount if self.model.discount else np.inf
            excess = upper - lower - probability * allowed_gap
            if excess[row := excess.argmax()] <= 0:
                break
            belief = successors[row] / probability[row]
        while path and not self.must_stop:
            belief, action_bounds = path.pop()
            self._back_up(belief, len(path), action_bounds)

    def _get_stage(self, depth: int) -> _Stage:
        return self.stages[min(depth, len(self.stages) - 1)]

    def _expand(self, belief: Float64Array, action: int) -> tuple[float, Int64Array, Float64Array]:
        observations, successors, operation_count = expand_belief(self.model.outcomes, belief, action)
        self.budget.charge_call(operation_count)
        return (self.model.expected_reward[action] * belief).sum(), observations, successors

    def _update_upper_bound(
        self, belief: Float64Array, depth: int, action_bounds: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Recompute the largest of `action_bounds`, in place, until a recomputed one remains the largest.

        That value bounds `belief`. Returns its action's successors and their upper bounds.
        """
        expanded: dict[int, tuple[Float64Array, Float64Array]] = {}
        while (action := int(action_bounds.argmax())) not in expanded:
            reward, _, successors = self._expand(belief, action)
            upper = self._get_stage(depth + 1).upper.evaluate(successors, self.budget)
            action_bounds[action] = min(action_bounds[action], reward + self.model.discount * upper.sum())
            expanded[action] = successors, upper
        bound = self._get_stage(depth).upper
        if action_bounds[action] < bound.evaluate(belief[None], self.budget).item() - self.tolerance / 100:
            self._added_cell_count -= bound.cell_count
            bound.add_point(belief, action_bounds[action], self.budget)
            self._added_cell_count += bound.cell_count
        return expanded[action]

    def _back_up(self, belief: Float64Array, depth: int, action_bounds: Float64Array) -> None:
        self._update_upper_bound(belief, depth, action_bounds)
        model, budget = self.model, self.budget
        bound, following = self._get_stage(depth).lower, self._get_stage(depth + 1).lower
        best_action, choices = None, np.zeros(model.outcomes.observation_count, np.int64)
        best_value = bound.evaluate(belief[None], budget)[0].item() + self.tolerance / 100
        for action in np.argsort(-action_bounds, kind="stable").tolist():
            if action_bounds[action] <= best_value:
                break
            reward, observations, successors = self._expand(belief, action)
            values, indices = following.evaluate(successors, budget)
            if (value := reward + model.discount * values.sum()) > best_value:
                # Any vector is valid after an observation that this belief cannot produce.
                choices[:] = indices[0]
                best_value, best_action, choices[observations] = value, action, indices
        if best_action is not None:
            future = _compute_future_values(model.outcomes, best_action, following.table, choices)
            budget.charge_call(10 * len(model.outcomes.reward) // model.action_count)
            vector = model.expected_reward[best_action] + model.discount * future
            self._added_cell_count -= bound.count * len(belief)
            bound.add_vector(vector, best_action, budget)
            self._added_cell_count += bound.count * len(belief)


@kernel
def _compute_future_values(
    outcomes: Outcomes, action: int, table: Float64Array, choices: Int64Array
) -> Float64Array:
    """By state, the expected value after `action` of the vector that `choices` has for the observation."""
    values = np.zeros(outcomes.state_count)
    for state in range(outcomes.state_count):
        cell = (action * outcomes.state_count + state) * outcomes.observation_count
        for index in range(outcomes.offsets[cell], outcomes.offsets[cell + outcomes.observation_count]):
            next_value = table[outcomes.next_state[index], choices[outcomes.observation[index]]]
            values[state] += outcomes.probability[index] * next_value
    return values
