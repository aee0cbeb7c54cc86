"""POPGym's MineSweeper: reveal every safe cell of a square board, seeing only the latest one's count.

The mines are placed uniformly, so the first cell can hold one. With L safe cells, a new one has reward 1/L
and a repeated one costs 0.5/(L − 2). A mine costs 0.5 + 1/L. The episode terminates at a mine, or after L
steps.

Observation: the number of mines around the chosen cell, one-hot. It is zero at the start and after a mine.
Twin: also the elapsed fraction of the horizon, and for each cell: whether it is revealed, and the posterior
probability that it holds a mine.
Actions: the cells, row by row.
"""

from functools import partial
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, model_validator

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.base import References
from hdpbench.envs.toys.base import Dynamics, Toy, ToyOptions, make_box
from hdpbench.envs.toys.minesweeper_belief import HIDDEN, write_mine_probabilities
from hdpbench.envs.toys.open_loop import make_open_loop_script
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_uniform
from hdpbench.jit.kernels import kernel

MAX_SIDE = 16
DEFAULT_DENSITY, MAX_DENSITY = 5 / 32, 1 / 4
COUNT_VALUES = 9


@kernel(inline="always")
def get_rewards(safe_count: int) -> tuple[float, float, float]:
    """The rewards of a new safe cell, of a repeated one, and of a mine."""
    return 1 / safe_count, -0.5 / (safe_count - 2), -0.5 - 1 / safe_count


@kernel
def start(state: State, observation: Float64Array) -> None:
    cell_count = state.side * state.side
    for last_cell in range(state.horizon, cell_count):  # Floyd's sampling without replacement
        cell = int((last_cell + 1) * sample_uniform(state))
        state.has_mine[last_cell if state.has_mine[cell] else cell] = 1


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    new_reward, repeat_reward, mine_reward = get_rewards(state.horizon)
    if state.has_mine[action]:
        return mine_reward, Outcome.TERMINATED
    side, count = state.side, 0
    for row in range(max(action // side - 1, 0), min(action // side + 2, side)):
        for column in range(max(action % side - 1, 0), min(action % side + 2, side)):
            count += state.has_mine[row * side + column]
    is_new = state.board[action] == HIDDEN
    state.board[action], observation[count] = 1 + count, 1.0
    state.revealed_count += is_new
    reward = new_reward if is_new else repeat_reward
    if state.revealed_count == state.horizon:
        return reward, Outcome.SUCCEEDED
    return reward, Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel
def write_state(state: State, features: Float64Array) -> None:
    cell_count = state.side * state.side
    features[0], board = state.t / state.horizon, np.zeros(cell_count)
    for cell in range(cell_count):
        board[cell], features[1 + cell] = state.board[cell], state.board[cell] != HIDDEN
    write_mine_probabilities(state.side, cell_count - state.horizon, board, features[1 + cell_count :])


@kernel
def reveal_safest_cell(side: int, safe_count: int, observation: Float64Array, notes: Float64Array) -> Actions:
    """`notes` holds the step count, the last action, the board, and whether each cell is known to be safe."""
    actions, cell_count = np.zeros(len(notes), np.int64), side * side
    new_reward, repeat_reward, mine_reward = get_rewards(safe_count)
    for slot in range(len(notes)):
        steps_left, last_cell = safe_count - notes[slot, 0], int(notes[slot, 1])
        board, is_safe = notes[slot, 2 : 2 + cell_count], notes[slot, 2 + cell_count :]
        is_running = steps_left == safe_count
        for count in range(COUNT_VALUES):
            if observation[slot, count] and steps_left > 0:
                board[last_cell], is_running = 1 + count, True
        if is_running:
            cell, risk = find_safest_cell(side, cell_count - safe_count, board, is_safe)
            # The guess is valued as if it were the last, against repeating a cell to the end.
            guess_value = (1 - risk) * steps_left * new_reward + risk * mine_reward
            actions[slot] = cell if guess_value >= steps_left * repeat_reward else last_cell
            notes[slot, 0], notes[slot, 1] = notes[slot, 0] + 1, actions[slot]
    return actions


@kernel
def find_safest_cell(
    side: int, mine_count: int, board: Float64Array, is_safe: Float64Array
) -> tuple[int, float]:
    """A hidden cell with the least probability of a mine, and that probability. `is_safe` caches zeros."""
    for cell in range(len(board)):
        if is_safe[cell] and board[cell] == HIDDEN:
            return cell, 0.0
    risks, best_cell, best_cost = np.zeros(len(board)), 0, np.inf
    write_mine_probabilities(side, mine_count, board, risks)
    for cell in range(len(board)):
        is_safe[cell] = risks[cell] == 0
        # Ties go to corners, then to edges: with fewer neighbours, a count of 0 is likelier.
        border_count = (cell // side % (side - 1) == 0) + (cell % side % (side - 1) == 0)
        cost = risks[cell] * (1 - 1e-6 * border_count)
        if board[cell] == HIDDEN and cost < best_cost:
            best_cell, best_cost = cell, cost
    return best_cell, risks[best_cell]


def compute_sweep_returns(cell_count: int, safe_count: int) -> Float64Array:
    """At index k − 1, the expected return of choosing k distinct cells and then repeating one."""
    new_reward, repeat_reward, mine_reward = get_rewards(safe_count)
    steps = np.arange(safe_count)
    survival = np.cumprod((safe_count - steps) / (cell_count - steps))
    sweep_returns = np.cumsum(survival * new_reward - np.diff(survival, prepend=1) * mine_reward)
    return sweep_returns + survival * steps[::-1] * repeat_reward


class Minesweeper(Toy):
    """Reveal the safe cells of a minefield, seeing only the latest cell's count of adjacent mines."""

    class Options(ToyOptions):
        side: int = Field(4, ge=3, le=MAX_SIDE)
        """The board's side. POPGym's easy, medium and hard sides are 4, 6 and 8."""
        mines: int | None = Field(None, ge=1)
        """The number of mines, up to a quarter of the cells. By default 5/32 of them, as in POPGym."""

        @model_validator(mode="after")
        def validate_mines(self) -> Self:
            if self.mines and self.mines > (limit := int(MAX_DENSITY * self.side**2)):
                raise ValueError(f"mines = {self.mines} exceeds the limit of {limit} for side = {self.side}")
            return self

    dynamics = Dynamics(
        make_dtype(
            side=int, revealed_count=int, has_mine=(np.int8, MAX_SIDE**2), board=(np.int8, MAX_SIDE**2)
        ),
        start,
        advance,
        write_state,
    )
    has_goal = True
    difficulty = "side"
    test_episodes = 4000

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.side**2 - (options.mines or round(DEFAULT_DENSITY * options.side**2))

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([0] * COUNT_VALUES, [1] * COUNT_VALUES), Discrete(self.options.side**2)

    def get_state_space(self) -> Box:
        size = 1 + 2 * self.options.side**2
        return make_box([0] * size, [1] * size)

    def scripts(self) -> dict[str, Script]:
        side = self.options.side
        sweep_length = 1 + compute_sweep_returns(side**2, self.horizon).argmax()
        return {
            "baseline": make_open_loop_script(
                "reveal the best number of cells in order, then repeat the last", np.arange(sweep_length)
            ),
            "expert": Script(
                "reveal the cell least likely to hold a mine, unless repeating one costs less",
                partial(reveal_safest_cell, side, self.horizon),
                notes=2 + 2 * side**2,
            ),
        }

    def references(self) -> References:
        floor = float(compute_sweep_returns(self.options.side**2, self.horizon).max())
        return References(floor, "expert", "any policy, deterministic or not, that sees only the time")
