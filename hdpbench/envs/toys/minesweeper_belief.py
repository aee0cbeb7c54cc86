"""The exact posterior probability of a mine in each cell of `minesweeper`."""

import numpy as np

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.envs.toys.state import mix_bits
from hdpbench.jit.kernels import kernel

HIDDEN = 0
"""A board holds this for a cell that is not revealed, and otherwise 1 plus the cell's count."""


@kernel
def list_neighbors(side: int, cell: int, output: Int64Array) -> Int64Array:
    """The up to 8 cells around `cell`, as a prefix of `output`."""
    row, column, count = cell // side, cell % side, 0
    for other_row in range(max(row - 1, 0), min(row + 2, side)):
        for other_column in range(max(column - 1, 0), min(column + 2, side)):
            if other_row != row or other_column != column:
                output[count] = other_row * side + other_column
                count += 1
    return output[:count]


@kernel
def write_mine_probabilities(side: int, mine_count: int, board: Float64Array, output: Float64Array) -> None:
    """Write into `output`, which is zero on entry, the posterior probability of a mine in each cell.

    Frontier cells, the hidden ones beside a revealed one, are assigned one at a time. Partial assignments
    that leave the same mines to place, in total and around each revealed cell, share a node of a decision
    diagram. A forward and a backward pass over it count the layouts.
    """
    cell_count, buffer = side * side, np.empty(8, np.int64)
    unassigned_counts, is_frontier = np.zeros(cell_count, np.int64), np.zeros(cell_count, np.bool_)
    residuals = np.zeros((1, cell_count + 1), np.int8)  # by node: mines left around each cell, then in total
    residuals[0, cell_count] = mine_count
    for cell in range(cell_count):
        if board[cell] != HIDDEN:
            residuals[0, cell] = board[cell] - 1
            for other in list_neighbors(side, cell, buffer):
                if board[other] == HIDDEN:
                    is_frontier[other] = True
                    unassigned_counts[cell] += 1

    # By node: the cell that it assigns, a hash of its residuals, and the assignments that lead to it.
    node_cells, keys, forward = [0], [np.uint64(0)], [1.0]
    children = [0][:0]  # two per node: without a mine and with one, or −1
    first_node, interior_count = 0, 0
    for cell in range(cell_count):
        if not is_frontier[cell]:
            interior_count += board[cell] == HIDDEN
            continue
        neighbors, mine_key = list_neighbors(side, cell, buffer), mix_bits(np.uint64(cell_count + 1))
        for other in neighbors:
            if board[other] != HIDDEN:
                unassigned_counts[other] -= 1
                mine_key += mix_bits(np.uint64(other + 1))
        end_node = len(keys)
        next_residuals = np.empty((2 * (end_node - first_node), cell_count + 1), np.int8)
        table = np.zeros(4 * (end_node - first_node), np.int64)  # open addressing, from key to node
        for node in range(first_node, end_node):
            node_cells[node], residual = cell, residuals[node - first_node]
            for mine in range(2):
                is_feasible = mine <= residual[cell_count]
                for other in neighbors:
                    if board[other] != HIDDEN:
                        is_feasible &= 0 <= residual[other] - mine <= unassigned_counts[other]
                if not is_feasible:
                    children.append(-1)
                    continue
                key = keys[node] + mine_key if mine else keys[node]
                index = np.int64(key % np.uint64(len(table)))
                while table[index] and keys[table[index]] != key:
                    index = (index + 1) % len(table)
                if not table[index]:
                    table[index], next_residual = len(keys), next_residuals[len(keys) - end_node]
                    for other in range(cell_count + 1):
                        next_residual[other] = residual[other]
                    next_residual[cell_count] -= mine
                    for other in neighbors:
                        next_residual[other] -= mine * (board[other] != HIDDEN)
                    node_cells.append(0)
                    keys.append(key)
                    forward.append(0.0)
                forward[table[index]] += forward[node]
                children.append(table[index])
        first_node, residuals = end_node, next_residuals

    backward, interior_mines = np.zeros(len(keys) + 1), 0.0  # the extra zero is for the child −1
    for node in range(first_node, len(keys)):
        mines_left = residuals[node - first_node, cell_count]
        backward[node] = count_combinations(interior_count, mines_left)
        interior_mines += forward[node] * backward[node] * mines_left
    for node in range(first_node - 1, -1, -1):
        backward[node] = backward[children[2 * node]] + backward[children[2 * node + 1]]
        output[node_cells[node]] += forward[node] * backward[children[2 * node + 1]]
    for cell in range(cell_count):
        if board[cell] == HIDDEN:
            layout_count = output[cell] if is_frontier[cell] else interior_mines / interior_count
            output[cell] = min(layout_count / backward[0], 1.0)


@kernel
def count_combinations(item_count: int, chosen_count: int) -> float:
    count = 1.0
    for index in range(chosen_count):
        count = count * max(item_count - index, 0) / (index + 1)
    return count
