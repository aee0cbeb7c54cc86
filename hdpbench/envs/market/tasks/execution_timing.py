"""Timing a parent order against TWAP, which runs beside it in a second market of the same seed."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, model_validator

from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, References
from hdpbench.envs.market.agent_markets import AgentMarkets, MarketState
from hdpbench.envs.market.batch import MarketBatch
from hdpbench.envs.market.engine.options import ClosingTime, Duration, FirstInterval, require_between
from hdpbench.envs.market.tasks.market_task import MarketTask, MarketTaskOptions

WAIT, TRADE = range(2)
UNFILLED_PENALTY = 100
"""In cents a share, beyond the mid, for what the book could not fill by the deadline."""
_ROUNDING_MARGIN = 1e-9

# The scripts' settings were chosen on tuning seeds. Gains are in orders per cent.
_FILTER_RATE, _FILTER_GAIN = 0.15, 150.0
_MEMORYLESS_GAIN = 50.0


class TimingOptions(MarketTaskOptions):
    mkt_close: ClosingTime = "10:10:00"
    """The deadline, at which the market closes. It opens at 09:30:00."""
    first_interval: FirstInterval = "00:10:00"
    """The time from the open to the first observation."""
    timestep_duration: Annotated[Duration, require_between("100ms", "3h")] = "10s"
    """The time between steps. It is long enough for an order's fills to arrive before the next."""
    parent_order_size: int = Field(900, ge=1, le=10_000)
    """The shares to trade. Far more would exhaust the book."""
    order_fixed_size: int = Field(10, ge=1, le=100)
    """The shares in each order."""
    direction: Literal["BUY", "SELL"] = "BUY"
    """The side of the parent order."""

    @property
    def step_count(self) -> int:
        return (self.close - self.first_wakeup) // self.step_duration

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.parent_order_size >= self.step_count * self.order_fixed_size:
            raise ValueError(
                f"parent_order_size = {self.parent_order_size} leaves no choice in {self.step_count} steps "
                f"of order_fixed_size = {self.order_fixed_size}"
            )
        return self


class ExecutionTiming(MarketTask):
    """Complete a parent order on the ABIDES market more cheaply than TWAP, by timing its market orders.

    The agent waits (0) or sends one market order (1), which is forced where waiting would miss the deadline.
    It observes the fraction of time left, its remaining quantity less the even schedule's, in orders, and the
    mid's latest change in cents. Its return is TWAP's cost in the same market less its own, in cents a share.
    """

    Options = TimingOptions
    test_episodes = 2000
    reference_episodes = 6000

    def __init__(self, options: TimingOptions, size: int = 1, phase: Phase = "train") -> None:
        super().__init__(options, size, phase)
        self.horizon = self._step_count = options.step_count
        self._sign = 1 if options.direction == "BUY" else -1
        self.target_inventory = self._sign * options.parent_order_size

    @cached_property
    def twap_market(self) -> AgentMarkets:
        """Measured in the agent's own market, TWAP's cost would include the agent's price impact."""
        return AgentMarkets(MarketBatch(self.options, self.size, snapshots_have_depth=False))

    def spaces(self) -> tuple[Box, Discrete]:
        order_count = self.options.parent_order_size / self.options.order_fixed_size
        bounds = np.array([[0, -order_count, -np.inf], [1, order_count, np.inf]])
        return Box(bounds[0], bounds[1], dtype=np.float64), Discrete(2)

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        self.twap_market.reset(slots, seeds, self.starting_inventories)
        super().reset(slots, seeds)

    def send_orders(self, actions: Actions) -> None:
        self._send_child_orders(self.market, actions == TRADE)
        self.twap_market.begin_step(self.slots)
        self._send_child_orders(self.twap_market, self._is_behind(self._compute_lag(self.twap_market)))
        self.twap_market.end_step(self.slots)

    def observe(self) -> Float64Array:
        market = self.market
        change = market.mid - market.previous.mid
        return np.column_stack([1 - market.step / self._step_count, self._compute_lag(market), change])

    def compute_reward(self) -> Float64Array:
        """Each step pays for the position relative to TWAP's, so that the market's own moves cancel."""
        own, twap = self.market, self.twap_market
        gain = _compute_lead_value(own, twap) - _compute_lead_value(own.previous, twap.previous)
        penalty = UNFILLED_PENALTY * self._sign * (twap.inventory - own.inventory) * self.is_terminal()
        return (gain - penalty) / self.options.parent_order_size

    def is_terminal(self) -> BoolArray:
        return self.market.step >= self._step_count

    def scripts(self) -> dict[str, Script]:
        def follow_schedule(observation: Float64Array, notes: Float64Array) -> Actions:
            return self._is_behind(observation[:, 1]).astype(np.int64)

        def follow_change(observation: Float64Array, notes: Float64Array) -> Actions:
            lead = _MEMORYLESS_GAIN * self._sign * observation[:, 2]
            return self._is_behind(observation[:, 1] + lead).astype(np.int64)

        def follow_average(observation: Float64Array, notes: Float64Array) -> Actions:
            notes[:, 0] += _FILTER_RATE * (self._sign * observation[:, 2] - notes[:, 0])
            return self._is_behind(observation[:, 1] + _FILTER_GAIN * notes[:, 0]).astype(np.int64)

        return {
            "baseline": Script("TWAP: follow the even schedule", follow_schedule),
            "memoryless": Script("run ahead of the schedule in proportion to the last change", follow_change),
            "filter": Script("run ahead of it in proportion to an average of the changes", follow_average, 1),
        }

    def references(self) -> References:
        return References("memoryless", "filter", caveat="the best scripts found, not proven optima")

    def _compute_lag(self, market: MarketState) -> Float64Array:
        """The remaining quantity less the even schedule's, in orders."""
        scheduled = self.options.parent_order_size * market.step / self._step_count
        return (scheduled - self._sign * market.inventory) / self.options.order_fixed_size

    def _is_behind(self, lag: Float64Array) -> BoolArray:
        """Whether an order now brings the position nearer to the schedule at the next step."""
        rate = self.options.parent_order_size / self._step_count / self.options.order_fixed_size
        return lag + rate >= 0.5 - _ROUNDING_MARGIN

    def _send_child_orders(self, market: AgentMarkets, is_trading: BoolArray) -> None:
        size, remaining = (
            self.options.order_fixed_size,
            self._sign * (self.target_inventory - market.inventory),
        )
        overdue = remaining - size * (self._step_count - 1 - market.step)
        quantity = np.maximum(size * (is_trading | (overdue > 0)), overdue)
        market.place_market_order(self._sign * np.minimum(quantity, remaining))


def _compute_lead_value(own: MarketState, twap: MarketState) -> Float64Array:
    return own.cash + own.inventory * twap.mid - twap.value
