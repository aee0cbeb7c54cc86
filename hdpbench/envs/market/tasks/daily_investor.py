"""ABIDES-Gym's `markets-daily_investor-v0`."""

from typing import Literal

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array, Script
from hdpbench.envs.market.engine.book import BUY, SELL
from hdpbench.envs.market.engine.clock import END_OF_DAY, OPEN
from hdpbench.envs.market.engine.state import Market, get_market
from hdpbench.envs.market.tasks.abides_gym import (
    NON_NEGATIVE,
    UNBOUNDED,
    UNIT_INTERVAL,
    AbidesGymOptions,
    finish_observation,
    make_observation_space,
)
from hdpbench.envs.market.tasks.base import CompiledMarketTask, TaskParams
from hdpbench.envs.market.traders import learning_agent
from hdpbench.envs.market.traders.learning_agent import BEST_3
from hdpbench.jit.records import Record, UInt8Array
from hdpbench.jit.routines import entry_kernel, inline_routine

BUY_ACTION, HOLD_ACTION, SELL_ACTION = range(3)
FEATURE_COUNT = 4


class DailyInvestorOptions(AbidesGymOptions):
    reward_mode: Literal["dense", "sparse"] = "dense"
    """Whether each step's reward is its change in marked-to-market value, or the last step's is the total."""
    done_ratio: float = Field(0.3, ge=0, lt=1)
    """The episode terminates once the marked-to-market value falls to this fraction of the starting cash."""

    @property
    def is_sparse(self) -> bool:
        return self.reward_mode == "sparse"


class InvestorParams(Record):
    order_fixed_size: int
    is_sparse: bool
    done_ratio: float
    previous_value: int
    """The marked-to-market value at the latest reward."""


@entry_kernel
def _act(blocks: UInt8Array, slot_params: TaskParams, slots: BoolArray, actions: Int64Array) -> None:
    for slot in range(len(slots)):
        if slots[slot]:
            market, params = get_market(blocks, slot), slot_params[slot]
            learning_agent.begin_step(market)
            if actions[slot] != HOLD_ACTION:
                side = BUY if actions[slot] == BUY_ACTION else SELL
                learning_agent.place_market_order(market, side, params.order_fixed_size)


@entry_kernel
def _observe(
    blocks: UInt8Array,
    slot_params: TaskParams,
    slots: BoolArray,
    observation: Float64Array,
    reward: Float64Array,
    terminated: BoolArray,
) -> None:
    for slot in range(len(slots)):
        if not slots[slot]:
            continue
        market, params, row = get_market(blocks, slot), slot_params[slot], observation[slot]
        snapshot = market.account.snapshot
        row[0] = market.account.holdings
        row[1] = learning_agent.get_imbalance(snapshot, BEST_3)
        row[2] = learning_agent.get_spread(snapshot)
        row[3] = learning_agent.get_mid(snapshot) - snapshot.last_trade
        finish_observation(row, FEATURE_COUNT, market.account)
        reward[slot], terminated[slot] = _compute_outcome(market, params)


@inline_routine
def _compute_outcome(market: Market, params: InvestorParams) -> tuple[float, bool]:
    account = market.account
    value = learning_agent.get_cash(account) + account.holdings * account.snapshot.last_trade
    if account.steps == 0:
        params.previous_value = value
        return 0.0, False
    terminated = market.ended or value <= params.done_ratio * account.starting_cash
    if params.is_sparse and not terminated:
        return 0.0, False
    gain = value - params.previous_value
    params.previous_value = value
    steps_per_day = (END_OF_DAY - OPEN) / market.config.step_duration
    return gain / params.order_fixed_size / steps_per_day, terminated


class DailyInvestor(CompiledMarketTask):
    """ABIDES-Gym's daily investor: grow a cash account with market orders over a trading day.

    The agent can buy (0), hold (1) or sell (2), and earns its change in marked-to-market value. It
    observes its holdings, the book's imbalance at 3 levels, the spread, the mid minus the last trade, and
    the mid's latest changes.
    """

    Options = DailyInvestorOptions
    default_remark = "no scripted policy clearly beats holding cash, so it shows returns only"
    test_episodes = 200
    Params = InvestorParams
    act_kernel = _act
    observe_kernel = _observe

    def spaces(self) -> tuple[Box, Discrete]:
        bounds = [UNBOUNDED, UNIT_INTERVAL, NON_NEGATIVE, UNBOUNDED]
        return make_observation_space(bounds, self.options), Discrete(3)

    def scripts(self) -> dict[str, Script]:
        def buy_and_hold(observation: Float64Array, notes: Float64Array) -> Actions:
            return np.where(observation[:, 0] == 0, BUY_ACTION, HOLD_ACTION)

        return {"baseline": Script("buy one order's worth, and hold it", buy_and_hold)}
