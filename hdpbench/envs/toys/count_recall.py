"""POPGym's CountRecall, with independent queries in place of a second deck of cards.

A shuffled deck has `copies` cards of each of `symbols` symbols. Each step shows the next card and a random
query symbol. The agent outputs how many cards so far, this one included, have had that symbol. The last card
has no answer, so each reward is ±1/(cards − 1).

Observation: (the card, one-hot; the query, one-hot).
Twin: also each symbol's count divided by `copies`, in cyclic order from the query.
Actions: the counts from 0 to `copies`.
"""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Int64Array, Script
from hdpbench.envs.toys.base import Dynamics, ExactReturns, SolvedToy, ToyOptions, make_box
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_uniform
from hdpbench.jit.kernels import kernel

MAX_SYMBOLS, MAX_COPIES = 128, 100


@kernel
def start(state: State, observation: Float64Array) -> None:
    deal_card(state, observation)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    reward = (1.0 if action == state.counts[state.query] else -1.0) / state.horizon
    deal_card(state, observation)
    return reward, Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel(inline="always")
def deal_card(state: State, observation: Float64Array) -> None:
    """Sample without replacement: index the remaining cards in the order of their symbols."""
    index, card = int((state.horizon + 1 - state.t) * sample_uniform(state)), 0
    for symbol in range(state.symbols - 1):
        index -= state.copies - state.counts[symbol]
        card += index >= 0
    state.counts[card] += 1
    state.query = int(state.symbols * sample_uniform(state))
    observation[card] = observation[state.symbols + state.query] = 1.0


@kernel
def write_state(state: State, features: Float64Array) -> None:
    for offset in range(state.symbols):
        features[offset] = state.counts[(state.query + offset) % state.symbols] / state.copies


def count_cards(observation: Float64Array, counts: Float64Array) -> Actions:
    card, query = np.hsplit(observation, 2)
    counts += card
    return np.vecdot(counts, query).astype(np.int64)


class CountRecall(SolvedToy):
    """Count the cards of each symbol in a shuffled deck, and output the count of a queried symbol."""

    class Options(ToyOptions):
        symbols: int = Field(2, ge=2, le=MAX_SYMBOLS)
        """The number of counts to keep. POPGym's easy, medium and hard decks have 2, 4 and 13 symbols."""
        copies: int = Field(16, ge=1, le=MAX_COPIES)
        """The cards of each symbol, and so the largest count. POPGym's decks have 26, 26 and 16."""

    dynamics = Dynamics(
        make_dtype(symbols=int, copies=int, query=int, counts=(np.int16, MAX_SYMBOLS)),
        start,
        advance,
        write_state,
    )
    has_goal = False
    has_immediate_rewards = True
    difficulty = "symbols"
    test_episodes = 500
    floor_note = "any policy, deterministic or not, that sees only the time, the present card and the query"

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.symbols * options.copies - 1

    def spaces(self) -> tuple[Box, Discrete]:
        column_count = 2 * self.options.symbols
        return make_box(np.zeros(column_count), np.ones(column_count)), Discrete(self.options.copies + 1)

    def get_state_space(self) -> Box:
        return make_box(np.zeros(self.options.symbols), np.ones(self.options.symbols))

    def compute_returns(self) -> ExactReturns:
        symbols, accuracy = self.options.symbols, np.zeros(2)
        for is_match in 0, 1:
            copies = self.options.copies - is_match  # of the query, among the `horizon` other cards
            counts = self._compute_modal_count(np.arange(self.horizon), is_match) - is_match
            deck_count = sum(
                math.comb(step, count) * math.comb(self.horizon - step, copies - count)
                for step, count in enumerate(counts.tolist())
            )
            accuracy[is_match] = deck_count / (self.horizon * math.comb(self.horizon, copies))
        return ExactReturns(memoryless=2 * np.average(accuracy, weights=[symbols - 1, 1]) - 1, optimal=1.0)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("count the cards of each symbol", count_cards, self.options.symbols),
            "baseline": Script("name the most probable count, given the time", self._guess_count, notes=1),
        }

    def _compute_modal_count(self, step: Int64Array, is_match: int | Int64Array) -> Int64Array:
        """The present card, if it matches the query, plus the mode of the hypergeometric count before it."""
        return is_match + (step + 1) * (self.options.copies - is_match + 1) // (self.horizon + 2)

    def _guess_count(self, observation: Float64Array, step_count: Float64Array) -> Actions:
        step, is_match = step_count[:, 0].astype(np.int64), np.vecdot(*np.hsplit(observation, 2))
        step_count += 1
        return self._compute_modal_count(step, is_match.astype(np.int64))
