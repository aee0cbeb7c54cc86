"""Lower and upper bounds on the optimal value of a belief. Both scale with an unnormalised belief."""

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.envs.pomdp.budget import OperationBudget
from hdpbench.jit.kernels import kernel


class AlphaVectors:
    """The lower bound: the maximum of linear functions, each the value of a policy with a known first action.

    Only vectors that another dominates in every state are removed. The bound therefore never exceeds its own
    Bellman backup, so taking the action of the best vector at each step earns at least the bound.
    """

    def __init__(self, vectors: Float64Array, actions: Int64Array) -> None:
        self.count = len(vectors)
        self.table = vectors.T.copy()
        """By state and vector, so that a sparse belief reads contiguous rows."""
        self.actions = actions.copy()

    def evaluate(self, beliefs: Float64Array, budget: OperationBudget) -> tuple[Float64Array, Int64Array]:
        """The bound at each belief, and the index of the vector that attains it."""
        values, indices, operation_count = select_vectors(self.table, self.count, beliefs)
        budget.charge_call(operation_count)
        return values, indices

    def add_vector(self, vector: Float64Array, action: int, budget: OperationBudget) -> None:
        if self.count == len(self.actions):
            self.table = np.pad(self.table, [(0, 0), (0, self.count)])
            self.actions = np.pad(self.actions, (0, self.count))
        self.count, operation_count = _insert_vector(self.table, self.actions, self.count, vector, action)
        budget.charge_call(operation_count)


@kernel
def select_vectors(
    table: Float64Array, count: int, beliefs: Float64Array
) -> tuple[Float64Array, Int64Array, int]:
    """For each belief, the largest product with one of `count` vectors and its index; the operation count."""
    values, indices = np.empty(len(beliefs)), np.empty(len(beliefs), np.int64)
    products, operation_count = np.empty(count), beliefs.size
    for row in range(len(beliefs)):
        products[:] = 0.0
        for state in range(beliefs.shape[1]):
            if beliefs[row, state]:
                weight, entries = beliefs[row, state], table[state]
                for index in range(count):
                    products[index] += weight * entries[index]
                operation_count += count
        best_index, best = 0, -np.inf
        for index in range(count):
            if products[index] > best:
                best_index, best = index, products[index]
        values[row], indices[row] = best, best_index
        operation_count += 3 * count
    return values, indices, operation_count


@kernel
def _insert_vector(
    table: Float64Array, actions: Int64Array, count: int, vector: Float64Array, action: int
) -> tuple[int, int]:
    """Remove the vectors that `vector` dominates, and append it. Returns the count and operation count."""
    state_count, operation_count = len(vector), 0
    for index in range(count - 1, -1, -1):
        state = 0
        while state < state_count and table[state, index] <= vector[state]:
            state += 1
        operation_count += 6 * (state + 2)
        if state == state_count:
            count -= 1
            actions[index] = actions[count]
            for state in range(state_count):
                table[state, index] = table[state, count]
    actions[count] = action
    for state in range(state_count):
        table[state, count] = vector[state]
    return count + 1, operation_count


class SawtoothBound:
    """The upper bound: by convexity, an interpolation between one stored belief and the simplex's corners."""

    def __init__(self, action_values: Float64Array) -> None:
        self.action_values = action_values
        """Upper bounds by action and state, whose maximum over actions also bounds every belief."""
        self._corners = action_values.max(axis=0)
        self._count = 0
        # The stored beliefs are sparse rows. A drop is a belief's value minus the corners' interpolation.
        self._offsets, self._drops = np.zeros(2, np.int64), np.zeros(1)
        self._states, self._inverse_weights = np.zeros(0, np.uint32), np.zeros(0)

    @property
    def cell_count(self) -> int:
        return int(self._offsets[self._count])

    def evaluate(self, beliefs: Float64Array, budget: OperationBudget) -> Float64Array:
        points = self._offsets, self._states, self._inverse_weights, self._drops, self._count
        values, operation_count = _interpolate(self.action_values, self._corners, *points, beliefs)
        budget.charge_call(operation_count)
        return values

    def add_point(self, belief: Float64Array, value: float, budget: OperationBudget) -> None:
        """`value` must be below the current bound at `belief`."""
        if self._count == len(self._drops):
            self._offsets = np.pad(self._offsets, (0, self._count))
            self._drops = np.pad(self._drops, (0, self._count))
        if self.cell_count + len(belief) > len(self._states):
            padding = 0, self.cell_count + len(belief)
            self._states = np.pad(self._states, padding)
            self._inverse_weights = np.pad(self._inverse_weights, padding)
        points = self._offsets, self._states, self._inverse_weights, self._drops, self._count
        self._count, operation_count = _insert_point(self._corners, *points, belief, value)
        budget.charge_call(operation_count)


@kernel
def _interpolate(
    action_values: Float64Array,
    corners: Float64Array,
    offsets: Int64Array,
    states: NDArray[np.uint32],
    inverse_weights: Float64Array,
    drops: Float64Array,
    count: int,
    beliefs: Float64Array,
) -> tuple[Float64Array, int]:
    values, products = np.empty(len(beliefs)), np.empty(len(action_values))
    term_count = 0
    for row in range(len(beliefs)):
        belief, corner_value = beliefs[row], 0.0
        products[:] = 0.0
        for state in range(len(belief)):
            if belief[state]:
                corner_value += belief[state] * corners[state]
                for action in range(len(products)):
                    products[action] += belief[state] * action_values[action, state]
                term_count += len(products)
        best_drop = -np.inf
        for product in products:
            best_drop = max(best_drop, product - corner_value)
        best_drop = min(best_drop, 0.0)
        for point in range(count):
            # The largest multiple of the point that the belief contains scales the point's drop.
            drop, index, end = -np.inf, offsets[point], offsets[point + 1]
            while index < end and drop < best_drop:
                drop = max(drop, belief[states[index]] * inverse_weights[index] * drops[point])
                index += 1
            term_count += index - offsets[point] + 2
            best_drop = min(best_drop, drop)
        values[row] = corner_value + best_drop
    return values, beliefs.size + 5 * term_count


@kernel
def _insert_point(
    corners: Float64Array,
    offsets: Int64Array,
    states: NDArray[np.uint32],
    inverse_weights: Float64Array,
    drops: Float64Array,
    count: int,
    belief: Float64Array,
    value: float,
) -> tuple[int, int]:
    """Add a point or lower a corner, and remove the points that become redundant."""
    new_drop, support_size, corner = value, 0, 0
    for state in range(len(belief)):
        if belief[state]:
            new_drop -= belief[state] * corners[state]
            support_size, corner = support_size + 1, state
    operation_count = 10 * offsets[count] + 2 * len(belief)
    kept_count, begin = 0, 0
    for point in range(count):
        end, shared_count, max_ratio = offsets[point + 1], 0, 0.0
        for index in range(begin, end):
            ratio = belief[states[index]] * inverse_weights[index]
            shared_count, max_ratio = shared_count + (ratio > 0), max(max_ratio, ratio)
        implied_drop = new_drop / max_ratio if shared_count == support_size else 0.0
        if drops[point] < implied_drop:
            target = offsets[kept_count]
            for index in range(end - begin if target < begin else 0):
                states[target + index] = states[begin + index]
                inverse_weights[target + index] = inverse_weights[begin + index]
            drops[kept_count] = drops[point] - (implied_drop if support_size == 1 else 0.0)
            kept_count += 1
            offsets[kept_count] = target + end - begin
        begin = end
    if support_size == 1:
        corners[corner] += new_drop / belief[corner]
        return kept_count, operation_count
    if new_drop >= 0:  # by rounding
        return kept_count, operation_count
    end = offsets[kept_count]
    for state in range(len(belief)):
        if belief[state]:
            states[end], inverse_weights[end] = state, 1 / belief[state]
            end += 1
    offsets[kept_count + 1], drops[kept_count] = end, new_drop
    return kept_count + 1, operation_count
