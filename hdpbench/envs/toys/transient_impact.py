"""Obizhaeva and Wang's (2013) execution problem. It is the control: the optimum depends only on the time.

One unit must be sold in `trades` trades. Selling x costs x·(impact + x/2) and adds x to the impact, which
then shrinks by the factor 1 − 1/recovery. The unit is split into 2·recovery + trades − 2 lots, so that the
optimal schedule is one of whole lots: `recovery` first and last, and one at each trade between. The last
trade sells all that is left.

Observation: (t/trades, the fraction that is left).
Twin: also the impact.
Actions: how many lots to sell, from 0 to 2·recovery.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.toys.base import Dynamics, ExactReturns, SolvedToy, ToyOptions, make_box
from hdpbench.envs.toys.state import Outcome, State, make_dtype
from hdpbench.jit.kernels import kernel


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.lots = state.lots_left = 2 * state.recovery + state.horizon - 2
    observation[1] = 1.0


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    is_last = state.t >= state.horizon
    lots_sold = state.lots_left if is_last else min(action, state.lots_left)
    sold = lots_sold / state.lots
    cost = sold * (state.impact + sold / 2)
    state.impact = (state.impact + sold) * (1 - 1 / state.recovery)
    state.lots_left -= lots_sold
    observation[0], observation[1] = state.t / state.horizon, state.lots_left / state.lots
    return -cost, Outcome.TERMINATED if is_last else Outcome.RUNNING


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0] = state.impact


class TransientImpact(SolvedToy):
    """Sell into a market that recovers slowly, where memory is of no use."""

    class Options(ToyOptions):
        trades: int = Field(10, ge=2, le=100_000)
        """The number of trades."""
        recovery: int = Field(5, ge=1, le=500)
        """The impact loses 1/recovery of its size between trades."""

    dynamics = Dynamics(
        make_dtype(recovery=int, lots=int, lots_left=int, impact=float), start, advance, write_state
    )
    remark = "control: needs no memory"
    has_goal = False
    difficulty = "trades"
    test_episodes = 100  # the task is deterministic
    floor_note = "a policy that sees the time"

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.trades

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([0, 0], [1, 1]), Discrete(2 * self.options.recovery + 1)

    def get_state_space(self) -> Box:
        return make_box([0], [1])

    def compute_returns(self) -> ExactReturns:
        decay = 1 - 1 / self.options.recovery
        optimal = -(1 + decay) / (2 * (2 + (self.horizon - 2) * (1 - decay)))
        return ExactReturns(memoryless=optimal, optimal=optimal)

    def scripts(self) -> dict[str, Script]:
        def follow_schedule(observation: Float64Array, notes: Float64Array) -> Actions:
            return np.where(observation[:, 0] == 0, self.options.recovery, 1)

        script = Script("sell a block first and last, and a lot at each trade between", follow_schedule)
        return {"optimal": script, "baseline": script}
