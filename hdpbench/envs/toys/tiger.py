"""The tiger problem of Kaelbling, Littman and Cassandra (1998), terminating when a door opens.

A tiger is behind one of two doors. Listening costs 1, and reports its side with probability `accuracy`. The
safe door's reward is 10 and the tiger's −100. The discount is 0.95. An episode is truncated after 100 steps.

Observation: where the tiger was just heard (−1 left, +1 right), or 0.
Twin: also the probability that the tiger is on the right.
Actions: listen, open left, open right.
"""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, BoolArray, Float64Array, Script
from hdpbench.envs.toys.base import (
    Dynamics,
    ExactReturns,
    SolvedToy,
    ToyOptions,
    make_box,
    make_constant_policy,
)
from hdpbench.envs.toys.state import Outcome, State, compute_sign_belief, make_dtype, sample_sign
from hdpbench.jit.kernels import kernel

LISTEN, OPEN_LEFT, OPEN_RIGHT = range(3)
LISTEN_REWARD, SAFE_REWARD, TIGER_REWARD = -1.0, 10.0, -100.0


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.tiger = sample_sign(state, 0.5)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    if action == LISTEN:
        observation[0] = state.tiger * sample_sign(state, state.accuracy)
        state.evidence += observation[0]
        return LISTEN_REWARD, Outcome.TRUNCATED if state.t >= state.horizon else Outcome.RUNNING
    opened = -1 if action == OPEN_LEFT else 1
    return (TIGER_REWARD, Outcome.TERMINATED) if opened == state.tiger else (SAFE_REWARD, Outcome.SUCCEEDED)


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0] = compute_sign_belief(state.accuracy, state.evidence)


def compute_open_reward(p_safe: Any) -> Any:
    return TIGER_REWARD + (SAFE_REWARD - TIGER_REWARD) * p_safe


def avoid_side(side: Float64Array) -> Actions:
    return np.where(side == 0, LISTEN, np.where(side > 0, OPEN_LEFT, OPEN_RIGHT))


class Tiger(SolvedToy):
    """Weigh noisy evidence about a tiger before opening a door."""

    class Options(ToyOptions):
        accuracy: float = Field(0.85, ge=0.5, le=1)
        """The probability of hearing the tiger on its true side. A lower one requires more evidence."""

    dynamics = Dynamics(make_dtype(accuracy=float, tiger=int, evidence=float), start, advance, write_state)
    has_goal = True
    difficulty = "accuracy"
    horizon = 100
    discount = 0.95
    test_episodes = 20_000
    test_width = 1024
    floor_note = "a deterministic policy that sees only the latest sound"

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([-1], [1]), Discrete(3)

    def get_state_space(self) -> Box:
        return make_box([0], [1])

    def compute_returns(self) -> ExactReturns:
        return ExactReturns(max(self._listen_once_return, self._never_open_return), self._solution[0])

    def scripts(self) -> dict[str, Script]:
        baseline = Script("never open a door", make_constant_policy(LISTEN))
        if self._listen_once_return >= self._never_open_return:
            baseline = Script("listen once and open the other door", lambda side, _: avoid_side(side[:, 0]))
        return {
            "optimal": Script("listen until one side leads by enough", self._act_optimally, 2),
            "baseline": baseline,
        }

    def _act_optimally(self, observation: Float64Array, notes: Float64Array) -> Actions:
        step_count, evidence = notes.T
        evidence += observation[:, 0]
        policy_index = np.minimum([step_count, abs(evidence)], self.horizon - 1).astype(np.int64)
        step_count += 1
        return avoid_side(evidence * self._solution[1][tuple(policy_index)])

    @property
    def _listen_once_return(self) -> float:
        return LISTEN_REWARD + self.discount * compute_open_reward(self.options.accuracy)

    @property
    def _never_open_return(self) -> float:
        return LISTEN_REWARD * (1 - self.discount**self.horizon) / (1 - self.discount)

    @cached_property
    def _solution(self) -> tuple[float, BoolArray]:
        """The optimal return, and whether to open a door at each time and absolute sum of observations."""
        accuracy, evidence = self.options.accuracy, np.arange(self.horizon + 1)
        belief = 1 / (1 + (1 / accuracy - 1) ** evidence)
        open_value = compute_open_reward(belief)
        p_increase = belief * accuracy + (1 - belief) * (1 - accuracy)
        value, should_open = np.zeros(len(evidence)), np.zeros((self.horizon, len(evidence)), np.bool_)
        for t in reversed(range(self.horizon)):
            increased, decreased = value[np.minimum(evidence + 1, self.horizon)], value[abs(evidence - 1)]
            next_value = p_increase * increased + (1 - p_increase) * decreased
            listen_value = LISTEN_REWARD + self.discount * next_value
            should_open[t], value = open_value > listen_value, np.maximum(open_value, listen_value)
        return value[0], should_open
