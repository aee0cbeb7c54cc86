"""The best deterministic memoryless policy: branch and bound, or else local search."""

from collections import deque
from itertools import product
from typing import NamedTuple

import numpy as np

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.envs.pomdp.budget import OperationBudget
from hdpbench.envs.pomdp.model import Model, Outcomes
from hdpbench.envs.pomdp.value_iteration import FIRST_STEP, UNASSIGNED, evaluate_policy, evaluate_steps
from hdpbench.jit.kernels import kernel

_BUDGET_FRACTIONS = 0.2, 0.55, 0.25
"""For branch and bound, for local search, and for the final improvement of its result."""
_ACCEPTANCE_LAG = 10
"""Local search accepts a policy that is as good as the current one, or as that of this many moves ago."""
_RESTART_MOVES_PER_NEIGHBOUR = 5
"""It restarts after this many moves without improvement, per pair of observation and action."""
_MIN_STEP_WEIGHT = 0.01
"""An estimated return extrapolates the last reward once the discount factor falls below this."""
_STATIONARY_CHANGE = 1e-3
"""It does so earlier if a step changes the distribution over states and actions by less than this."""
_MIN_MASS = 1e-12
_OPERATIONS_PER_MOVE = 50_000


class MemorylessPolicy(NamedTuple):
    actions: Int64Array
    """By observation, and last the action before any observation."""
    episode_return: float
    """The expected return of an episode of `Model.episode_length` steps."""
    is_exact: bool
    """Whether branch and bound finished, and so proved that no such policy is better."""


class _Node(NamedTuple):
    upper_bound: float
    """On every completion of `actions`. For a complete policy, its value."""
    actions: Int64Array
    action_values: Float64Array


def find_memoryless_policy(model: Model, operation_count: float) -> MemorylessPolicy:
    exact_budget, local_budget, final_budget = (
        OperationBudget(operation_count * f) for f in _BUDGET_FRACTIONS
    )
    search = _Search(model, exact_budget)
    is_exact = search.branch_and_bound()
    if not is_exact:
        search.budget = local_budget
        search.search_locally()
        search.budget = final_budget
        search.improve_best_policy()
    episode = evaluate_steps(model, search.best.actions, model.episode_length)
    return MemorylessPolicy(search.best.actions, episode.start_value, is_exact)


class _Search:
    def __init__(self, model: Model, budget: OperationBudget) -> None:
        self.model, self.budget, self.tolerance = model, budget, model.tolerance
        weights = model.discount ** np.arange(model.episode_length)
        step_count = np.count_nonzero(weights >= _MIN_STEP_WEIGHT)
        self.step_weights = np.r_[weights[: step_count - 1], weights[step_count - 1 :].sum()]
        actions = np.zeros(model.outcomes.observation_count + 1, np.int64)
        self.best = _Node(-np.inf, actions, np.zeros_like(model.expected_reward))
        self.try_policy(actions, self.best)

    def try_policy(self, actions: Int64Array, parent: _Node) -> None:
        """Keep the complete policy `actions` if it is the best so far."""
        if self._can_improve(node := self._evaluate_node(actions, parent)):
            self.best = node

    def branch_and_bound(self) -> bool:
        """Depth first, assigning the most probable unassigned observation. Returns whether it finished."""
        stack = [self.best._replace(upper_bound=np.inf, actions=np.full_like(self.best.actions, UNASSIGNED))]
        while stack:
            if not self._can_improve(node := stack.pop()):
                continue
            is_unassigned = node.actions == UNASSIGNED
            frequency = np.where(is_unassigned, self._estimate_policy(node.actions)[1], -1)
            if frequency.max() == 0:  # probably every completion has the same value
                self.try_policy(np.where(is_unassigned, self.best.actions, node.actions), node)
                if not self._can_improve(self._evaluate_node(node.actions, node)):
                    continue
            children = []
            for action in range(self.model.action_count):
                if self.budget.is_exhausted:
                    return False
                actions = node.actions.copy()
                actions[frequency.argmax()] = action
                if UNASSIGNED in actions:
                    children.append(self._evaluate_node(actions, node))
                else:
                    self.try_policy(actions, node)
            stack += sorted(children, key=lambda child: child.upper_bound)
        return True

    def search_locally(self) -> None:
        """Late-acceptance hill climbing on estimated returns, from the best policy and then random ones."""
        rng, action_count, actions = np.random.default_rng(0), self.model.action_count, self.best.actions
        max_idle_moves = _RESTART_MOVES_PER_NEIGHBOUR * len(actions) * action_count
        while not self.budget.is_exhausted:
            value, frequency = self._estimate_policy(actions)
            history = deque([value] * _ACCEPTANCE_LAG)
            peak_value, peak_actions, idle_count = value, actions, 0
            while idle_count < max_idle_moves and not self.budget.is_exhausted:
                # Change one observation that the policy meets, and on some moves all that it does not.
                shifts = rng.integers(1, max(action_count, 2), size=len(actions))
                is_changed = (frequency == 0) & (rng.random() < 0.5)
                reached = np.flatnonzero(frequency)
                is_changed[reached[rng.integers(len(reached))]] = True
                candidate = (actions + is_changed * shifts) % action_count
                new_value, new_frequency = self._estimate_policy(candidate)
                if new_value >= min(value, history.popleft()) - self.tolerance:
                    actions, value, frequency = candidate, new_value, new_frequency
                history.append(value)
                idle_count += 1
                if value > peak_value + self.tolerance:
                    peak_value, peak_actions, idle_count = value, actions, 0
            self.try_policy(peak_actions, self.best)
            actions = rng.integers(action_count, size=len(actions))

    def improve_best_policy(self) -> None:
        """Change single entries, with exact evaluation, until no change improves the policy."""
        previous_best = None
        while self.best is not previous_best:
            previous_best = self.best
            entries = np.argsort(-self._estimate_policy(self.best.actions)[1], kind="stable")
            for entry, action in product(entries, range(self.model.action_count)):
                if self.budget.is_exhausted:
                    return
                if self.best.actions[entry] != action:
                    actions = self.best.actions.copy()
                    actions[entry] = action
                    self.try_policy(actions, self.best)

    def _can_improve(self, node: _Node) -> bool:
        return node.upper_bound > self.best.upper_bound + self.tolerance

    def _evaluate_node(self, actions: Int64Array, parent: _Node) -> _Node:
        cutoff = self.best.upper_bound + self.tolerance
        stop_above = cutoff if UNASSIGNED in actions else np.inf
        evaluation = evaluate_policy(self.model, actions, parent.action_values, cutoff, stop_above)
        self.budget.charge_call(evaluation.operation_count)
        return _Node(evaluation.start_value + evaluation.upper_offset, actions, evaluation.values)

    def _estimate_policy(self, actions: Int64Array) -> tuple[float, Float64Array]:
        """The approximate return, and each entry's expected uses before the first unassigned one."""
        model = self.model
        value, frequency, term_count = _propagate_distribution(
            model.outcomes, model.expected_reward, model.start, self.step_weights, actions
        )
        self.budget.charge_call(8 * term_count + _OPERATIONS_PER_MOVE)
        return value, frequency


@kernel
def _propagate_distribution(
    outcomes: Outcomes,
    expected_reward: Float64Array,
    start: Float64Array,
    step_weights: Float64Array,
    actions: Int64Array,
) -> tuple[float, Float64Array, int]:
    """Visits only the rows (action × state count + state) that have mass. Also returns the terms summed."""
    state_count, observation_count = outcomes.state_count, outcomes.observation_count
    frequency, row_rewards = np.zeros(len(actions)), expected_reward.reshape(-1)
    frequency[FIRST_STEP] = 1.0
    if actions[FIRST_STEP] == UNASSIGNED:
        return 0.0, frequency, 0
    mass, next_mass = np.zeros(len(row_rewards)), np.zeros(len(row_rewards))
    rows, next_rows = np.empty(len(mass), np.int64), np.empty(len(mass), np.int64)
    row_count, term_count, value = 0, len(mass) // 8, 0.0
    for state in range(state_count):
        if start[state]:
            rows[row_count] = actions[FIRST_STEP] * state_count + state
            mass[rows[row_count]] = start[state]
            row_count += 1
    for step in range(len(step_weights)):
        next_count, reward = 0, 0.0
        for row in rows[:row_count]:
            reward += mass[row] * row_rewards[row]
            begin, end = (
                outcomes.offsets[row * observation_count],
                outcomes.offsets[(row + 1) * observation_count],
            )
            term_count += end - begin + 2
            for index in range(np.uint64(begin), np.uint64(end)):
                observation, weight = outcomes.observation[index], mass[row] * outcomes.probability[index]
                frequency[observation] += weight
                if actions[observation] != UNASSIGNED and weight > _MIN_MASS:
                    next_row = np.uint64(actions[observation] * state_count + outcomes.next_state[index])
                    if next_mass[next_row] == 0:
                        next_rows[next_count] = next_row
                        next_count += 1
                    next_mass[next_row] += weight
        change = 0.0
        for row in rows[:row_count]:
            change += abs(next_mass[row] - mass[row])
            mass[row] = 0.0
        if change < _STATIONARY_CHANGE:
            return value + reward * step_weights[step:].sum(), frequency, term_count
        value += reward * step_weights[step]
        mass, next_mass, rows, next_rows, row_count = next_mass, mass, next_rows, rows, next_count
    return value, frequency, term_count
