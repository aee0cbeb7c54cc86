"""The T-maze of Ni et al. (2023), "When do Transformers shine in RL?".

A cue shows which arm of a T holds the goal. The junction is `length` cells from the start, and there is just
time to walk there and turn. The last step's reward is 1 in the correct arm; each earlier step that leaves the
agent behind schedule costs 1/length. In the passive maze the start cell shows the cue. In the active maze the
cell behind it does, and the episode is two steps longer.

Observation: (1 at the junction or in an arm; the cue when first seen, or the arm; `distractors` random
signs). Up is +1 and down −1.
Twin: also (the cue once it has been seen, 1 if behind schedule).
Actions: right, up, left, down.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.toys.base import Dynamics, ExactReturns, SolvedToy, ToyOptions, make_box
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_sign
from hdpbench.jit.kernels import kernel

RIGHT, UP, LEFT, DOWN = range(4)


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.goal = sample_sign(state, 0.5)
    state.x = state.active  # the cue is at x = 0
    write_observation(state, observation)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    junction = state.length + state.active
    if action in (RIGHT, LEFT) and state.y == 0:
        state.x = min(max(state.x + (1 if action == RIGHT else -1), 0), junction)
    elif action in (UP, DOWN) and state.x == junction:
        state.y = min(max(state.y + (1 if action == UP else -1), -1), 1)
    write_observation(state, observation)
    if state.t >= state.horizon:
        return (1.0, Outcome.SUCCEEDED) if state.y == state.goal else (0.0, Outcome.TERMINATED)
    return -1 / state.length if is_behind_schedule(state) else 0.0, Outcome.RUNNING


@kernel(inline="always")
def is_behind_schedule(state: State) -> bool:
    return state.x < state.t - state.active


@kernel(inline="always")
def write_observation(state: State, observation: Float64Array) -> None:
    if state.x == state.length + state.active:
        observation[0], observation[1] = 1.0, state.y
    elif state.x == 0 and not state.cue_seen:
        observation[1] = state.goal
        state.cue_seen = True
    for index in range(state.distractors):
        observation[2 + index] = sample_sign(state, 0.5)


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0], features[1] = state.goal * state.cue_seen, is_behind_schedule(state)


def follow_cue(observation: Float64Array, cue: Float64Array) -> Actions:
    at_junction = observation[:, 0] == 1
    cue[:, 0] += np.where(at_junction, 0, observation[:, 1])
    return np.where(cue[:, 0] == 0, LEFT, np.where(at_junction, np.where(cue[:, 0] > 0, UP, DOWN), RIGHT))


def turn_up(observation: Float64Array, notes: Float64Array) -> Actions:
    return np.where(observation[:, 0] == 1, UP, RIGHT)


class TMaze(SolvedToy):
    """Remember a cue along a corridor, then turn to the side that it showed."""

    class Options(ToyOptions):
        length: int = Field(10, ge=1, le=100_000)
        """Cells from the start to the junction: how long the cue must be remembered."""
        active: bool = False
        """Put the cue one cell behind the start, so that the agent must fetch it."""
        distractors: int = Field(0, ge=0, le=1000)
        """The number of random signs that are drawn anew for each observation, and mean nothing."""

    dynamics = Dynamics(
        make_dtype(length=int, active=int, distractors=int, goal=int, x=int, y=int, cue_seen=bool),
        start,
        advance,
        write_state,
    )
    has_goal = True
    difficulty = "length"
    test_episodes = 2000
    floor_note = "any policy, deterministic or not, that sees only the junction flag and the present cue"

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.length + (3 if options.active else 1)

    def spaces(self) -> tuple[Box, Discrete]:
        signs = 1 + self.options.distractors
        return make_box([0] + [-1] * signs, [1] + [1] * signs), Discrete(4)

    def get_state_space(self) -> Box:
        return make_box([-1, 0], [1, 1])

    def compute_returns(self) -> ExactReturns:
        return ExactReturns(memoryless=0.5, optimal=1.0)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("read the cue, walk to the junction and turn to its side", follow_cue, notes=1),
            "baseline": Script("walk to the junction and turn up", turn_up),
        }
