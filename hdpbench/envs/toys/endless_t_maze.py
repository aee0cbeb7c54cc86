"""A series of T-mazes, in which each corridor's cue replaces an earlier one.

A corridor's first cell shows a random cue on one of `channels` channels: each channel in turn at first, and
then a random one. The agent moves one cell a step, whatever its action, and reaches the junction after a
uniform number of steps from half of `length`, rounded up, to `length`. The junction shows a random channel
that has had a cue. Turning to the side of that channel's latest cue earns 1/corridors, and the other side
costs as much. Then the next corridor starts. With one channel, each cue cancels the last.

Observation: (1 at a junction; the cue, +1 for up and −1 for down; the channel, one-hot), or zeros in between.
Twin: also each channel's latest cue, in cyclic order from the channel that was shown last.
Actions: down, up. Only those at junctions count.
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
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_sign, sample_uniform
from hdpbench.jit.kernels import kernel

DOWN, UP = range(2)
MAX_CHANNELS = 256
CORRIDORS_PER_CHANNEL = 8


@kernel
def start(state: State, observation: Float64Array) -> None:
    start_corridor(state, observation)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    if state.distance > 0:
        state.distance -= 1
        if state.distance == 0:
            state.channel = int(min(state.turn_count + 1, state.channels) * sample_uniform(state))
            observation[0] = observation[2 + state.channel] = 1.0
        return 0.0, Outcome.RUNNING
    corridor_count = state.horizon // (state.length + 1)
    reward = (1 if action == UP else -1) * state.cues[state.channel] / corridor_count
    state.turn_count += 1
    if state.turn_count >= corridor_count:
        return reward, Outcome.TERMINATED
    start_corridor(state, observation)
    return reward, Outcome.RUNNING


@kernel(inline="always")
def start_corridor(state: State, observation: Float64Array) -> None:
    state.channel = (
        state.turn_count if state.turn_count < state.channels else int(state.channels * sample_uniform(state))
    )
    state.cues[state.channel] = sample_sign(state, 0.5)
    state.distance = state.length - int((state.length // 2 + 1) * sample_uniform(state))
    observation[1], observation[2 + state.channel] = state.cues[state.channel], 1.0


@kernel
def write_state(state: State, features: Float64Array) -> None:
    for offset in range(state.channels):
        features[offset] = state.cues[(state.channel + offset) % state.channels]


def follow_latest_cue(observation: Float64Array, cues: Float64Array) -> Actions:
    cue, entry = observation[:, 1], (np.arange(len(cues)), observation[:, 2:].argmax(axis=1))
    cues[entry] = np.where(cue != 0, cue, cues[entry])
    return np.where(cues[entry] > 0, UP, DOWN)


class EndlessTMaze(SolvedToy):
    """Turn at each of a series of junctions to the side that the latest cue on its channel showed."""

    class Options(ToyOptions):
        channels: int = Field(1, ge=1, le=MAX_CHANNELS)
        """The number of cues to keep at once. A cue replaces the last one on the same channel."""
        length: int = Field(4, ge=1, le=100_000)
        """The most steps from a corridor's start to its junction. The fewest is half of this, rounded up."""
        corridors: int | None = Field(None, ge=1, le=10_000)
        """The number of corridors in an episode. By default 8 times `channels`."""

    dynamics = Dynamics(
        make_dtype(
            channels=int, length=int, channel=int, distance=int, turn_count=int, cues=(np.int8, MAX_CHANNELS)
        ),
        start,
        advance,
        write_state,
    )
    has_goal = False
    has_immediate_rewards = True
    difficulty = "channels"
    test_episodes = 500
    floor_note = "any policy, deterministic or not, that sees only the time and the present cell"

    def set_horizon(self, options: Options) -> None:
        self.horizon = (options.corridors or CORRIDORS_PER_CHANNEL * options.channels) * (options.length + 1)

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([0, -1] + [0] * self.options.channels, [1] * (2 + self.options.channels)), Discrete(2)

    def get_state_space(self) -> Box:
        return make_box([-1] * self.options.channels, [1] * self.options.channels)

    def compute_returns(self) -> ExactReturns:
        return ExactReturns(memoryless=0.0, optimal=1.0)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script(
                "turn to the side of the channel's latest cue", follow_latest_cue, self.options.channels
            ),
            "baseline": Script("always turn up", make_constant_policy(UP)),
        }
