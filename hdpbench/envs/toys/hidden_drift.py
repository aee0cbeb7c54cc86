"""Trading on a hidden trend.

The trend is a hidden uniform sign. Each of `length` unit price moves follows it with probability `agreement`.
Before each move the agent holds −1, 0 or 1, and earns its position times the move.

Observation: the last move, or 0 at the start. The price itself would make memory unnecessary.
Twin: also the probability that the trend is +1, given all moves so far.
Actions: short, flat, long.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.toys.base import Dynamics, ExactReturns, SolvedToy, ToyOptions, make_box
from hdpbench.envs.toys.state import Outcome, State, compute_sign_belief, make_dtype, sample_sign
from hdpbench.jit.kernels import kernel

FLAT = 1


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.trend = sample_sign(state, 0.5)


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    move = state.trend * sample_sign(state, state.agreement)
    state.price += move
    observation[0] = move
    return float((action - FLAT) * move), Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0] = compute_sign_belief(state.agreement, state.price)


def follow_last_move(observation: Float64Array, notes: Float64Array) -> Actions:
    return FLAT + np.sign(observation[:, 0]).astype(np.int64)


def follow_price(observation: Float64Array, price: Float64Array) -> Actions:
    price += observation
    return follow_last_move(price, price)


class HiddenDrift(SolvedToy):
    """Infer a trend from noisy price moves, and trade on it."""

    class Options(ToyOptions):
        agreement: float = Field(0.6, ge=0.5, le=1)
        """The probability that a move follows the trend. A lower one requires more evidence."""
        length: int = Field(50, ge=1, le=100_000)
        """The number of moves."""

    dynamics = Dynamics(make_dtype(agreement=float, trend=int, price=float), start, advance, write_state)
    has_goal = False
    difficulty = "agreement"
    test_episodes = 10_000
    floor_note = "any policy, deterministic or not, that sees only the last move"

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.length

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([-1], [1]), Discrete(3)

    def get_state_space(self) -> Box:
        return make_box([0], [1])

    def compute_returns(self) -> ExactReturns:
        from scipy.special import bdtrc

        agreement, move_counts = self.options.agreement, np.arange(self.horizon)
        correct, incorrect = (bdtrc(move_counts // 2, move_counts, p) for p in (agreement, 1 - agreement))
        edge = 2 * agreement - 1
        return ExactReturns((self.horizon - 1) * edge**2, optimal=edge * np.sum(correct - incorrect))

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("follow the sum of all moves", follow_price, notes=1),
            "baseline": Script("follow the last move", follow_last_move),
        }
