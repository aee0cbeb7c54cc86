"""bsuite's memory chain, with the cue on the first observation alone.

The start shows `bits` random signs. `length` steps later one of them is queried, for a reward of ±1. With
`interference`, every later step shows new random signs in their columns, as in POPGym's RepeatFirst.

Observation: (t/length; the signs at the start; the query, one-hot, at the end; with `interference`, 1 at the
start).
Twin: also (the signs; the queried one, once the query has been shown).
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
from hdpbench.envs.toys.state import Outcome, State, compute_uniform, make_dtype, sample_sign, score_guess
from hdpbench.jit.kernels import kernel


@kernel
def start(state: State, observation: Float64Array) -> None:
    for bit in range(state.bits):
        observation[1 + bit] = get_sign(state, bit)
    state.query = int(state.bits * compute_uniform(state.rng_key, state.bits))
    state.answer = observation[1 + state.query]
    state.rng_counter = state.bits + 1
    if state.interference:
        observation[1 + 2 * state.bits] = 1.0


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    observation[0] = min(state.t / state.length, 1.0)
    if state.interference:
        for bit in range(state.bits):
            observation[1 + bit] = sample_sign(state, 0.5)
    if state.t == state.length:
        observation[1 + state.bits + state.query] = 1.0
    return score_guess(action, state.answer) if state.t >= state.horizon else (0.0, Outcome.RUNNING)


@kernel
def write_state(state: State, features: Float64Array) -> None:
    for bit in range(state.bits):
        features[bit] = get_sign(state, bit)
    features[state.bits] = state.answer * (state.t >= state.length)


@kernel(inline="always")
def get_sign(state: State, bit: int) -> int:
    return 1 if compute_uniform(state.rng_key, bit) < 0.5 else -1


def recall_sign(observation: Float64Array, signs: Float64Array) -> Actions:
    bits = signs.shape[1]
    query = observation[:, 1 + bits : 1 + 2 * bits]
    signs += observation[:, 1 : 1 + bits] * (observation[:, :1] == 0)
    return ((signs * query).sum(axis=1) > 0).astype(np.int64)


class MemoryChain(SolvedToy):
    """Remember a few signs over a delay, then report the one that is queried."""

    class Options(ToyOptions):
        length: int = Field(10, ge=1, le=100_000)
        """The number of steps from the signs to the query."""
        bits: int = Field(1, ge=1, le=1000)
        """The number of signs to remember."""
        interference: bool = False
        """Show new random signs at every later step, so that the memory must protect the first ones."""

    dynamics = Dynamics(
        make_dtype(length=int, bits=int, interference=bool, query=int, answer=int),
        start,
        advance,
        write_state,
    )
    has_goal = True
    difficulty = "length"
    test_episodes = 4000
    floor_note = "any policy, deterministic or not, that sees only the time and the question"

    def set_horizon(self, options: Options) -> None:
        self.warmup, self.horizon = options.length, options.length + 1

    def spaces(self) -> tuple[Box, Discrete]:
        low = [0] + [-1] * self.options.bits + [0] * (self.options.bits + self.options.interference)
        return make_box(low, [1] * len(low)), Discrete(2)

    def get_state_space(self) -> Box:
        return make_box([-1] * (self.options.bits + 1), [1] * (self.options.bits + 1))

    def compute_returns(self) -> ExactReturns:
        return ExactReturns(memoryless=0.0, optimal=1.0)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("keep the signs and report the right one", recall_sign, self.options.bits),
            "baseline": Script("always answer +1", make_constant_policy(1)),
        }
