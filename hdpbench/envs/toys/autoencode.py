"""POPGym's Autoencode, with independent symbols in place of a deck of cards.

`length` random symbols are shown, one at a time. The agent then outputs them in reverse order, starting
while the last is still shown. Each answer's reward is ±1/length.

Observation: (1 until the first answer is due; the symbol, one-hot, or zeros once all have been shown).
Twin: also the stack of symbols that have been shown and not yet asked for, one-hot, from the top.
Actions: the four symbols.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.toys.base import Dynamics, ExactReturns, SolvedToy, ToyOptions, make_box
from hdpbench.envs.toys.repeat_previous import SYMBOL_COUNT, get_symbol
from hdpbench.envs.toys.state import Outcome, State, make_dtype
from hdpbench.jit.kernels import kernel


@kernel
def start(state: State, observation: Float64Array) -> None:
    write_observation(state, observation)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    if state.t < state.length:
        write_observation(state, observation)
        return 0.0, Outcome.RUNNING
    reward = (1.0 if action == get_symbol(state, state.horizon - state.t) else -1.0) / state.length
    return reward, Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel(inline="always")
def write_observation(state: State, observation: Float64Array) -> None:
    observation[0] = state.t < state.length - 1
    observation[1 + get_symbol(state, state.t)] = 1.0


@kernel
def write_state(state: State, features: Float64Array) -> None:
    stack_size = min(state.t + 1, state.horizon - state.t)
    for depth in range(stack_size):
        features[SYMBOL_COUNT * depth + get_symbol(state, stack_size - 1 - depth)] = 1.0


def repeat_current_symbol(observation: Float64Array, notes: Float64Array) -> Actions:
    return observation[:, 1:].argmax(axis=1)


def reverse_symbols(observation: Float64Array, notes: Float64Array) -> Actions:
    stack_size, stack = notes[:, 0], notes[:, 1:]
    is_shown = observation[:, 1:].any(axis=1)
    stack_size += np.where(is_shown, 1, -1)
    # The modulo keeps the index valid in slots whose episode has ended.
    top = np.arange(len(notes)), (stack_size.astype(np.int64) - 1) % stack.shape[1]
    stack[top] = np.where(is_shown, repeat_current_symbol(observation, notes), stack[top])
    return stack[top].astype(np.int64)


class Autoencode(SolvedToy):
    """Watch a sequence of symbols, then output it in reverse order."""

    class Options(ToyOptions):
        length: int = Field(6, ge=2, le=1024)
        """The number of symbols. POPGym's easy, medium and hard lengths are 52, 104 and 156."""

    dynamics = Dynamics(make_dtype(length=int), start, advance, write_state)
    has_goal = False
    has_immediate_rewards = True
    difficulty = "length"
    test_episodes = 500
    floor_note = "any policy, deterministic or not, that sees only the time and the present symbol"

    def set_horizon(self, options: Options) -> None:
        self.warmup, self.horizon = options.length - 1, 2 * options.length - 1

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box(np.zeros(1 + SYMBOL_COUNT), np.ones(1 + SYMBOL_COUNT)), Discrete(SYMBOL_COUNT)

    def get_state_space(self) -> Box:
        column_count = SYMBOL_COUNT * self.options.length
        return make_box(np.zeros(column_count), np.ones(column_count))

    def compute_returns(self) -> ExactReturns:
        length, guess_reward = self.options.length, 2 / SYMBOL_COUNT - 1
        return ExactReturns(memoryless=(1 + (length - 1) * guess_reward) / length, optimal=1.0)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("push each symbol, then pop them", reverse_symbols, 1 + self.options.length),
            "baseline": Script("name the present symbol, or else the first", repeat_current_symbol),
        }
