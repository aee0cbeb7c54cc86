"""Heaven and hell (Geffner and Bonet, 1998): the information and the reward lie in opposite directions.

The junction of a T is two cells up from the start. Heaven is two cells to one side of it and hell two to the
other, at random. A priest, `distance` cells down from the start, points to heaven. Any step taken in heaven
has reward 1, and in hell −1, and terminates the episode. The discount is 0.99. An episode is truncated after
four times the steps that it takes to visit the priest and reach heaven.

Observation: (x/2, y/2, where the priest points or 0). The start is at (0, 0).
Twin: also where the priest pointed, once he has been visited.
Actions: right, up, left, down.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.toys.base import (
    Dynamics,
    ExactReturns,
    SolvedToy,
    ToyOptions,
    make_box,
    make_constant_policy,
)
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_sign
from hdpbench.jit.kernels import kernel

RIGHT, UP, LEFT, DOWN = range(4)
ARM_LENGTH = 2
"""Cells from the start to the junction, and from there to either end."""


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.heaven = sample_sign(state, 0.5)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    is_at_end = abs(state.x) == ARM_LENGTH
    if action in (RIGHT, LEFT) and state.y == ARM_LENGTH and not is_at_end:
        state.x += 1 if action == RIGHT else -1
    elif action in (UP, DOWN) and state.x == 0:
        state.y = min(max(state.y + (1 if action == UP else -1), -state.distance), ARM_LENGTH)
    observation[0], observation[1] = state.x / ARM_LENGTH, state.y / ARM_LENGTH
    if state.y == -state.distance:
        observation[2] = state.cue = state.heaven
    if is_at_end:
        return (1.0, Outcome.SUCCEEDED) if state.x * state.heaven > 0 else (-1.0, Outcome.TERMINATED)
    return 0.0, Outcome.TRUNCATED if state.t >= state.horizon else Outcome.RUNNING


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0] = state.cue


def visit_priest(observation: Float64Array, cue: Float64Array) -> Actions:
    cue[:, 0] += observation[:, 2]
    return np.select([cue[:, 0] == 0, observation[:, 1] < 1, cue[:, 0] > 0], [DOWN, UP, RIGHT], LEFT)


class HeavenHell(SolvedToy):
    """Walk away from the goal to learn which side it is on."""

    class Options(ToyOptions):
        distance: int = Field(3, ge=1, le=500)
        """Cells from the start to the priest."""

    dynamics = Dynamics(
        make_dtype(distance=int, heaven=int, cue=int, x=int, y=int), start, advance, write_state
    )
    has_goal = True
    difficulty = "distance"
    discount = 0.99
    test_episodes = 4000
    floor_note = "a deterministic policy that sees only its cell and the priest; stochastic ones beat it"

    def set_horizon(self, options: Options) -> None:
        self.optimal_length = 2 * options.distance + 2 * ARM_LENGTH
        self.horizon = 4 * self.optimal_length

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([-1, -self.options.distance / ARM_LENGTH, -1], [1, 1, 1]), Discrete(4)

    def get_state_space(self) -> Box:
        return make_box([-1], [1])

    def compute_returns(self) -> ExactReturns:
        # A memoryless policy that goes down from the start does so again on its way back.
        return ExactReturns(memoryless=0.0, optimal=self.discount**self.optimal_length)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("ask the priest, then walk to heaven", visit_priest, notes=1),
            "baseline": Script("stay away from both ends", make_constant_policy(DOWN)),
        }
