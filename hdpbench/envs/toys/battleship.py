"""POPGym's Battleship: hit every cell of the ships that are hidden on a square board.

The ships are placed in order, each uniformly among the horizontal and vertical placements that overlap no
earlier ship. With H cells of ships, a new hit has reward 1/H. Any other shot, a repeated one too, costs
1/(side² − H). The episode terminates when every ship is sunk, or after side² steps.

Observation: whether the last shot was a new hit.
Twin: also the elapsed fraction of the horizon, and for each cell: its result (−1 for a miss, 0 before any
shot, 1 for a hit), and the probability that it holds a ship that has not been hit there.
Actions: the cells, row by row.
"""

from functools import partial
from itertools import accumulate
from typing import Annotated, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, model_validator

from hdpbench.core.problem import Actions, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, References
from hdpbench.envs.toys.base import Dynamics, Toy, ToyOptions, make_box
from hdpbench.envs.toys.battleship_belief import (
    HIT,
    MISS,
    UNKNOWN,
    compute_sweep_order,
    count_placements,
    decode_placement,
    write_hit_probabilities,
)
from hdpbench.envs.toys.open_loop import make_open_loop_script
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_uniform
from hdpbench.jit.kernels import kernel

MAX_SIDE, MAX_SHIPS, MAX_LENGTH = 24, 5, 6
POPGYM_SHIPS = (2, 3, 3, 4)


@kernel
def start(state: State, observation: Float64Array) -> None:
    for ship in range(state.ship_count):
        length, first, stride, overlaps = state.lengths[ship], 0, 0, True
        while overlaps:
            placement = int(count_placements(state.side, length) * sample_uniform(state))
            first, stride = decode_placement(state.side, length, placement)
            overlaps = False
            for index in range(length):
                overlaps |= state.has_ship[first + index * stride] != 0
        for index in range(length):
            state.has_ship[first + index * stride] = 1
        state.ship_cell_count += length


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    reward = -1 / (state.horizon - state.ship_cell_count)
    if not state.has_ship[action]:
        state.board[action] = MISS
    elif state.board[action] == UNKNOWN:
        state.board[action], observation[0], reward = HIT, 1.0, 1 / state.ship_cell_count
        state.hit_count += 1
    if state.hit_count == state.ship_cell_count:
        return reward, Outcome.SUCCEEDED
    return reward, Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel
def write_state(state: State, features: Float64Array) -> None:
    cell_count = state.side * state.side
    features[0], board = state.t / state.horizon, features[1 : 1 + cell_count]
    for cell in range(cell_count):
        board[cell] = state.board[cell]
    write_hit_probabilities(state.side, state.lengths[: state.ship_count], board, features[1 + cell_count :])


@kernel
def target_likeliest_cell(
    side: int, lengths: Int64Array, observation: Float64Array, notes: Float64Array
) -> Actions:
    """`notes` holds the last action plus 1, the number of hits, and the board."""
    actions = np.zeros(len(notes), np.int64)
    for slot in range(len(notes)):
        board = notes[slot, 2:]
        if notes[slot, 0]:
            board[int(notes[slot, 0]) - 1] = HIT if observation[slot, 0] else MISS
        notes[slot, 1] += observation[slot, 0]
        if notes[slot, 1] < lengths.sum():  # or else the episode has ended
            probabilities = np.zeros(side * side)
            write_hit_probabilities(side, lengths, board, probabilities)
            for cell in range(side * side):
                if probabilities[cell] > probabilities[actions[slot]]:
                    actions[slot] = cell
            notes[slot, 0] = actions[slot] + 1
    return actions


class Battleship(Toy):
    """Find and sink hidden ships, seeing only whether the last shot was a hit."""

    class Options(ToyOptions):
        side: int = Field(4, ge=3, le=MAX_SIDE)
        """The board's side. POPGym's easy, medium and hard sides are 8, 10 and 12."""
        ships: list[Annotated[int, Field(ge=2, le=MAX_LENGTH)]] | None = Field(
            None, min_length=1, max_length=MAX_SHIPS
        )
        """The ships' lengths. By default as many of POPGym's 2, 3, 3, 4 as fit in a quarter of the cells."""

        @model_validator(mode="after")
        def validate_ships(self) -> Self:
            occupied_count = 0
            for length in self.ships or ():
                # An occupied cell blocks at most one of these disjoint placements.
                if occupied_count >= self.side * (self.side // length):
                    raise ValueError(
                        f"ships = {self.ships}: length {length} may not fit with side = {self.side}"
                    )
                occupied_count += length
            return self

    dynamics = Dynamics(
        make_dtype(
            side=int,
            ship_count=int,
            ship_cell_count=int,
            hit_count=int,
            lengths=(int, MAX_SHIPS),
            has_ship=(np.int8, MAX_SIDE**2),
            board=(np.int8, MAX_SIDE**2),
        ),
        start,
        advance,
        write_state,
    )
    has_goal = True
    difficulty = "side"
    test_episodes = 2000

    def __init__(self, options: Options, size: int = 1, phase: Phase = "train") -> None:
        super().__init__(options, size, phase)
        default_count = sum(4 * cell_count <= options.side**2 for cell_count in accumulate(POPGYM_SHIPS))
        self.lengths = tuple(options.ships or POPGYM_SHIPS[:default_count])
        self._initial_state["ship_count"] = len(self.lengths)
        self._initial_state["lengths"][0, : len(self.lengths)] = self.lengths

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.side**2

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([0], [1]), Discrete(self.options.side**2)

    def get_state_space(self) -> Box:
        cell_count = self.options.side**2
        return make_box([0] + [-1] * cell_count + [0] * cell_count, [1] * (1 + 2 * cell_count))

    def scripts(self) -> dict[str, Script]:
        side = self.options.side
        return {
            "baseline": make_open_loop_script(
                "shoot every cell once, and the likeliest empty region last",
                compute_sweep_order(side, self.lengths),
            ),
            "expert": Script(
                "shoot the cell that the most consistent fleets cover",
                partial(target_likeliest_cell, side, np.array(self.lengths)),
                notes=2 + side**2,
            ),
        }

    def references(self) -> References:
        caveat = "a policy that sees only the time and the last shot's result can score above 0"
        return References("baseline", "expert", "a strong policy that sees only the time", caveat)
