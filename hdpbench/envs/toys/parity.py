"""The parity of a stream of bits, which no linear function of a signature shallower than the stream computes.

`bits` random signs are shown, one at a time. At the last, the agent outputs their product, for reward ±1.

Observation: (the fraction of the signs that has been shown, the current sign).
Twin: also the product of the signs so far.
Actions: answer −1, answer +1. Only the last one counts.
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
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_sign, score_guess
from hdpbench.jit.kernels import kernel


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.product = 1
    observe_next_sign(state, observation)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    if state.t >= state.horizon:
        observation[0] = 1.0
        return score_guess(action, state.product)
    observe_next_sign(state, observation)
    return 0.0, Outcome.RUNNING


@kernel(inline="always")
def observe_next_sign(state: State, observation: Float64Array) -> None:
    next_sign = sample_sign(state, 0.5)
    state.product *= next_sign
    observation[0], observation[1] = (state.t + 1) / state.horizon, next_sign


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0] = state.product


def multiply_signs(observation: Float64Array, negative_count: Float64Array) -> Actions:
    negative_count[:, 0] += observation[:, 1] < 0
    return (negative_count[:, 0] % 2 == 0).astype(np.int64)


class Parity(SolvedToy):
    """Output the product of a sequence of signs."""

    class Options(ToyOptions):
        bits: int = Field(8, ge=2, le=100_000)
        """The number of signs."""

    dynamics = Dynamics(make_dtype(product=int), start, advance, write_state)
    remark = "works against signatures"
    has_goal = True
    difficulty = "bits"
    test_episodes = 4000
    floor_note = "any policy, deterministic or not, that sees only the time and the present sign"

    def set_horizon(self, options: Options) -> None:
        self.warmup, self.horizon = options.bits - 1, options.bits

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([0, -1], [1, 1]), Discrete(2)

    def get_state_space(self) -> Box:
        return make_box([-1], [1])

    def compute_returns(self) -> ExactReturns:
        return ExactReturns(memoryless=0.0, optimal=1.0)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("count the negative signs", multiply_signs, notes=1),
            "baseline": Script("always answer +1", make_constant_policy(1)),
        }
