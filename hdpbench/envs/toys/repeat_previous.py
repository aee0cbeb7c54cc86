"""POPGym's RepeatPrevious, with independent symbols in place of a deck of cards.

Each step shows one of four symbols. From step `lag` on, the agent must output the one shown `lag` steps
earlier. Each answer's reward is ±1/answers.

Observation: the symbol, one-hot.
Twin: also the `lag` symbols before it, one-hot, the latest first.
Actions: the four symbols.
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
from hdpbench.envs.toys.state import Outcome, State, compute_uniform, make_dtype
from hdpbench.jit.kernels import kernel

SYMBOL_COUNT = 4


@kernel
def start(state: State, observation: Float64Array) -> None:
    observation[get_symbol(state, 0)] = 1.0


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    observation[get_symbol(state, state.t)] = 1.0
    target_step = state.t - 1 - state.lag
    if target_step < 0:
        return 0.0, Outcome.RUNNING
    reward = (1.0 if action == get_symbol(state, target_step) else -1.0) / state.answers
    return reward, Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel(inline="always")
def get_symbol(state: State, t: int) -> int:
    return int(SYMBOL_COUNT * compute_uniform(state.rng_key, t))


@kernel
def write_state(state: State, features: Float64Array) -> None:
    for age in range(min(state.lag, state.t)):
        features[SYMBOL_COUNT * age + get_symbol(state, state.t - 1 - age)] = 1.0


def recall_symbol(observation: Float64Array, notes: Float64Array) -> Actions:
    step_count, ring_buffer = notes[:, 0], notes[:, 1:]
    oldest = np.arange(len(notes)), step_count.astype(np.int64) % ring_buffer.shape[1]
    answer = ring_buffer[oldest].astype(np.int64)
    ring_buffer[oldest] = observation.argmax(axis=1)
    step_count += 1
    return answer


class RepeatPrevious(SolvedToy):
    """Output the symbol that was shown a fixed number of steps ago."""

    class Options(ToyOptions):
        lag: int = Field(3, ge=1, le=10_000)
        """The age in steps of the target symbol. POPGym's easy, medium and hard lags are 3, 31 and 63."""
        answers: int = Field(48, ge=1, le=100_000)
        """The number of scored steps."""

    dynamics = Dynamics(make_dtype(lag=int, answers=int), start, advance, write_state)
    has_goal = False
    difficulty = "lag"
    test_episodes = 500
    floor_note = "any policy, deterministic or not, that sees only the present symbol"

    def set_horizon(self, options: Options) -> None:
        self.warmup, self.horizon = options.lag, options.lag + options.answers

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([0] * SYMBOL_COUNT, [1] * SYMBOL_COUNT), Discrete(SYMBOL_COUNT)

    def get_state_space(self) -> Box:
        return make_box([0] * SYMBOL_COUNT * self.options.lag, [1] * SYMBOL_COUNT * self.options.lag)

    def compute_returns(self) -> ExactReturns:
        return ExactReturns(memoryless=2 / SYMBOL_COUNT - 1, optimal=1.0)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script(
                "keep the last symbols and name the oldest", recall_symbol, 1 + self.options.lag
            ),
            "baseline": Script("always name the first symbol", make_constant_policy(0)),
        }
