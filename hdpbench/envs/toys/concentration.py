"""POPGym's Concentration: find the pairs among `cards` shuffled cards that lie face down.

Each step flips one card. The first flip of a turn leaves its card open. If the second is another card of the
same rank, both are matched, for reward 2/cards. Otherwise both turn face down, at a cost of 1/horizon each. A
first flip of a matched card is a turn of its own, and costs 1/horizon. The episode terminates when every card
is matched, or after 2·cards steps.

Observation: (whether a card is open, the flipped card's rank one-hot, whether each card is matched).
Twin: also the elapsed fraction of the horizon, and for each card: whether it is unseen, whether another
unmatched card is known to have its rank, and the probability that it matches the open card.
Actions: the cards.
"""

from functools import cache, partial
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, model_validator

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.base import Phase, References
from hdpbench.envs.toys.base import Dynamics, Toy, ToyOptions, make_box
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_uniform
from hdpbench.jit.kernels import kernel

MAX_CARDS = 512
UNSEEN, SEEN, MATCHED = range(3)
NO_CARD = -1


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.open_card = NO_CARD
    for card in range(state.cards):  # Fisher-Yates, inside out
        other = int((card + 1) * sample_uniform(state))
        state.rank[card] = state.rank[other]
        state.rank[other] = card % state.rank_count


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    open_card, is_matched = state.open_card, state.status[action] == MATCHED
    state.open_card, reward = NO_CARD, 0.0
    if not is_matched:
        state.status[action] = SEEN
    if open_card == NO_CARD:
        if is_matched:
            reward = -1 / state.horizon
        else:
            state.open_card = action
    elif not is_matched and action != open_card and state.rank[action] == state.rank[open_card]:
        state.status[action] = state.status[open_card] = MATCHED
        state.matched_count += 2
        reward = 2 / state.cards
    else:
        reward = -2 / state.horizon
    observation[0], observation[1 + state.rank[action]] = state.open_card != NO_CARD, 1.0
    matched, status = observation[1 + state.rank_count :], state.status
    for card in range(state.cards):
        matched[card] = status[card] == MATCHED
    if state.matched_count == state.cards:
        return reward, Outcome.SUCCEEDED
    return reward, Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel
def write_state(state: State, features: Float64Array) -> None:
    cards, status, rank = state.cards, state.status, state.rank
    open_rank = -1 if state.open_card == NO_CARD else rank[state.open_card]
    seen_counts, unseen_count, unseen_match_count = np.zeros(state.rank_count, np.int64), 0, 0
    for card in range(cards):
        seen_counts[rank[card]] += status[card] == SEEN
        unseen_count += status[card] == UNSEEN
        unseen_match_count += status[card] == UNSEEN and rank[card] == open_rank
    features[0] = state.t / state.horizon
    for card in range(cards):
        if status[card] == UNSEEN:
            features[1 + card] = 1.0
            features[1 + 2 * cards + card] = unseen_match_count / unseen_count
        elif status[card] == SEEN and card != state.open_card:
            features[1 + cards + card] = seen_counts[rank[card]] > 1
            features[1 + 2 * cards + card] = rank[card] == open_rank


@kernel
def recall_cards(rank_count: int, observation: Float64Array, notes: Float64Array) -> Actions:
    """`notes` holds the last action, then each card's rank plus 1, or 0 while it is unseen."""
    actions = np.zeros(len(notes), np.int64)
    for slot in range(len(notes)):
        last_card, known_ranks = int(notes[slot, 0]), notes[slot, 1:]
        for rank in range(1, 1 + rank_count):
            if observation[slot, rank]:
                known_ranks[last_card] = rank
        open_card = last_card if observation[slot, 0] else NO_CARD
        actions[slot] = select_card(known_ranks, observation[slot, 1 + rank_count :], open_card)
        notes[slot, 0] = actions[slot]
    return actions


@kernel
def select_card(known_ranks: Float64Array, matched: Float64Array, open_card: int) -> int:
    """A card of a known pair, which includes `open_card` if there is one, or else an unseen card."""
    is_rank_seen, unseen_card = np.zeros(len(known_ranks) + 1, np.bool_), 0
    for card in range(len(known_ranks)):
        rank = int(known_ranks[card])
        if rank == 0:
            unseen_card = card
        elif not matched[card] and card != open_card:
            if is_rank_seen[rank] if open_card == NO_CARD else rank == known_ranks[open_card]:
                return card
            is_rank_seen[rank] = True
    return unseen_card


@kernel
def cycle_partners(rank_count: int, observation: Float64Array, step_count: Float64Array) -> Actions:
    actions = np.zeros(len(observation), np.int64)
    for slot in range(len(observation)):
        matched, skip_count = observation[slot, 1 + rank_count :], 0
        if observation[slot, 0]:
            skip_count = 1 + int(step_count[slot, 0]) // 2 % (len(matched) - int(matched.sum()) - 1)
        for card in range(len(matched)):
            if not matched[card] and skip_count >= 0:
                actions[slot] = card
                skip_count -= 1
        step_count[slot, 0] += 1
    return actions


@cache
def compute_expected_misses(pair_count: int) -> float:
    """The mean number of failed turns under perfect recall, if each rank has two cards."""
    misses = np.zeros((pair_count + 1, pair_count + 2))  # by the pairs with no seen card, and with one
    for unseen in range(1, pair_count + 1):
        for half_seen in range(pair_count - unseen + 1):
            candidates = 2 * unseen + half_seen
            after_new_rank = (
                misses[unseen - 1, half_seen]
                + half_seen * (1 + misses[unseen - 1, half_seen])
                + (2 * (unseen - 1) * (1 + misses[unseen - 2, half_seen + 2]) if unseen > 1 else 0)
            ) / (candidates - 1)
            after_known_rank = misses[unseen, half_seen - 1]
            misses[unseen, half_seen] = (
                half_seen * after_known_rank + 2 * unseen * after_new_rank
            ) / candidates
    return float(misses[pair_count, 0])


class Concentration(Toy):
    """Flip cards two at a time, and remember where each rank lies."""

    class Options(ToyOptions):
        cards: int = Field(12, ge=4, le=MAX_CARDS, multiple_of=2)
        """The number of cards. POPGym's easy, medium and hard decks have 52, 104 and 52."""
        ranks: int | None = Field(None, ge=2)
        """The number of ranks. By default `cards`/2, so each has one pair. POPGym's are 2, 2 and 13."""

        @model_validator(mode="after")
        def validate_ranks(self) -> Self:
            if self.ranks and self.cards % (2 * self.ranks):
                raise ValueError(f"cards = {self.cards} must be a multiple of 2 × ranks = {2 * self.ranks}")
            return self

    dynamics = Dynamics(
        make_dtype(
            cards=int,
            rank_count=int,
            open_card=int,
            matched_count=int,
            rank=(np.uint8, MAX_CARDS),
            status=(np.int8, MAX_CARDS),
        ),
        start,
        advance,
        write_state,
    )
    has_goal = True
    difficulty = "cards"
    test_episodes = 2000

    def __init__(self, options: Options, size: int = 1, phase: Phase = "train") -> None:
        self.rank_count = options.ranks or options.cards // 2
        self.has_unique_pairs = 2 * self.rank_count == options.cards
        super().__init__(options, size, phase)
        self._initial_state["rank_count"] = self.rank_count

    def set_horizon(self, options: Options) -> None:
        self.horizon = 2 * options.cards

    def spaces(self) -> tuple[Box, Discrete]:
        size = 1 + self.rank_count + self.options.cards
        return make_box([0] * size, [1] * size), Discrete(self.options.cards)

    def get_state_space(self) -> Box:
        size = 1 + 3 * self.options.cards
        return make_box([0] * size, [1] * size)

    def scripts(self) -> dict[str, Script]:
        expert = Script(
            "flip a known pair, or else an unseen card",
            partial(recall_cards, self.rank_count),
            notes=1 + self.options.cards,
        )
        baseline = Script(
            "pair the first unmatched card with each of the others in turn",
            partial(cycle_partners, self.rank_count),
            notes=1,
        )
        return {"baseline": baseline, "expert": expert} | (
            {"optimal": expert} if self.has_unique_pairs else {}
        )

    def references(self) -> References:
        note = "a strong policy that sees only the time and the matched cards; the best one is not known"
        if not self.has_unique_pairs:
            return References("baseline", "expert", note)
        return References("baseline", 1 - 2 * compute_expected_misses(self.rank_count) / self.horizon, note)
