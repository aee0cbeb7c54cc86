"""ABIDES-Gym's `markets-execution-v0`."""

import math
from typing import Annotated, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, References
from hdpbench.envs.market.engine.book import BUY, NO_PRICE, SELL, get_sign
from hdpbench.envs.market.engine.options import Duration, FirstInterval, parse_duration, require_between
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
from hdpbench.envs.market.traders.learning_agent import BEST_5, BEST_10
from hdpbench.jit.records import Record, UInt8Array
from hdpbench.jit.routines import entry_kernel, inline_routine

SEND_MARKET, SEND_LIMIT, WAIT = range(3)
FEATURE_COUNT = 8


class AbidesExecutionOptions(AbidesGymOptions):
    first_interval: FirstInterval = "00:00:30"
    """The time from the open to the first observation."""
    parent_order_size: int = Field(1000, ge=1, le=10**9)
    """The shares to trade."""
    execution_window: Annotated[Duration, require_between("1ms", "06:30:00")] = "00:10:00"
    """The time allowed for the parent order."""
    direction: Literal["BUY", "SELL"] = "BUY"
    """Whether to buy or to sell the parent order."""
    not_enough_reward_update: float = Field(-1000, ge=-1e9, le=1e9)
    """The final reward for each share left untraded, before dividing by the parent order's size."""
    too_much_reward_update: float = Field(-100, ge=-1e9, le=1e9)
    """The final reward for each share traded in excess, before dividing by the parent order's size."""


class AbidesExecutionParams(Record):
    side: int
    window: int
    parent_order_size: int
    order_fixed_size: int
    not_enough_reward_update: float
    too_much_reward_update: float


@entry_kernel
def _act(blocks: UInt8Array, slot_params: TaskParams, slots: BoolArray, actions: Int64Array) -> None:
    for slot in range(len(slots)):
        if slots[slot]:
            market, params = get_market(blocks, slot), slot_params[slot]
            learning_agent.begin_step(market)
            if actions[slot] != WAIT:
                learning_agent.cancel_all(market)
            if actions[slot] == SEND_MARKET:
                learning_agent.place_market_order(market, params.side, params.order_fixed_size)
            elif actions[slot] == SEND_LIMIT:
                snapshot = market.account.snapshot
                best = snapshot.bid if params.side == BUY else snapshot.ask
                price = snapshot.last_trade if best == NO_PRICE else best
                learning_agent.place_limit_order(market, params.side, price, params.order_fixed_size)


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
        account, snapshot = market.account, market.account.snapshot
        mid = learning_agent.get_mid(snapshot)
        price = max(mid, 0.5)  # 0 has no logarithm
        arrival_price = max(learning_agent.get_arrival_mid(account), 0.5)
        row[0] = account.holdings / params.parent_order_size
        row[1] = (account.clock - market.config.first_wakeup) / params.window
        row[2] = row[0] - row[1]
        row[3] = learning_agent.get_imbalance(snapshot, BEST_10)
        row[4] = learning_agent.get_imbalance(snapshot, BEST_5)
        row[5] = math.log(price / arrival_price if params.side == BUY else arrival_price / price)
        row[6] = learning_agent.get_spread(snapshot)
        row[7] = mid - snapshot.last_trade
        finish_observation(row, FEATURE_COUNT, account)
        reward[slot], terminated[slot] = _compute_outcome(market, params)


@inline_routine
def _compute_outcome(market: Market, params: AbidesExecutionParams) -> tuple[float, bool]:
    account, size = market.account, params.parent_order_size
    gain = (account.step_holdings * learning_agent.get_arrival_mid(account) + account.step_cash_flow) / size
    excess = get_sign(params.side) * account.holdings - size
    expired = account.clock >= market.config.first_wakeup + params.window or market.ended
    if excess < 0 and not expired:
        return gain, False
    per_share = params.too_much_reward_update if excess >= 0 else params.not_enough_reward_update
    return gain + abs(excess) * per_share / size, True


class AbidesExecution(CompiledMarketTask):
    """ABIDES-Gym's execution task: trade a parent order within a time window, at a good price.

    The agent can replace its order by a market order (0) or a limit order at the best price on its own side
    (1), or wait (2). The reward is its fills' gain over the arrival mid price, with a terminal penalty for
    any underfill or overfill. It observes its progress, the elapsed time, their difference, the imbalance at
    10 and 5 levels, the price impact, the spread, the mid minus the last trade, and the mid's latest changes.
    """

    Options = AbidesExecutionOptions
    default_remark = (
        "at its defaults, always taking is near the best, and untrained learners start with that policy"
    )
    is_control = True
    Params = AbidesExecutionParams
    act_kernel = _act
    observe_kernel = _observe

    def __init__(self, options: AbidesExecutionOptions, size: int = 1, phase: Phase = "train") -> None:
        self.side = BUY if options.direction == "BUY" else SELL
        self.target_inventory = get_sign(self.side) * options.parent_order_size
        self.window = parse_duration(options.execution_window)
        super().__init__(options, size, phase)
        self.slot_params["side"], self.slot_params["window"] = self.side, self.window
        self.horizon: int = min(self.horizon, math.ceil(self.window / options.step_duration))

    def spaces(self) -> tuple[Box, Discrete]:
        progress = [UNBOUNDED, NON_NEGATIVE, UNBOUNDED]
        book = [UNIT_INTERVAL, UNIT_INTERVAL, UNBOUNDED, NON_NEGATIVE, UNBOUNDED]
        return make_observation_space(progress + book, self.options), Discrete(3)

    def _count_usable_steps(self) -> int:
        """The number of steps whose orders reach an open market within the execution window."""
        options = self.options
        return math.ceil(min(self.window, options.close - options.first_wakeup) / options.step_duration)

    def scripts(self) -> dict[str, Script]:
        steps, steps_per_window = self._count_usable_steps(), self.window / self.options.step_duration

        def follow_twap(observation: Float64Array, notes: Float64Array) -> Actions:
            scheduled = (np.rint(observation[:, 1] * steps_per_window) + 1) / steps
            is_behind = get_sign(self.side) * observation[:, 0] < scheduled.astype(np.float32)
            return np.where(is_behind, SEND_MARKET, WAIT)

        description = "TWAP: a market order whenever it is behind an even schedule"
        return {"baseline": Script(description, follow_twap)}

    def references(self) -> References | None:
        # Two of three random actions are orders. If they fill the parent order, TWAP may be no better.
        options = self.options
        random_shares = 2 / 3 * self._count_usable_steps() * options.order_fixed_size
        has_gap = random_shares < options.parent_order_size and options.not_enough_reward_update <= -100
        return References("random", "baseline") if has_gap else None
