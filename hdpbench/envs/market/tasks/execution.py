"""The thesis's execution task, with the inventory shown or hidden."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import BeforeValidator, Field, model_validator

from hdpbench.core.errors import format_unknown_name
from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, References
from hdpbench.envs.market.engine.book import BUY, SELL, get_sign
from hdpbench.envs.market.engine.clock import AFTER_HOURS
from hdpbench.envs.market.engine.options import ClosingTime, MarketOptions, StepDuration
from hdpbench.envs.market.engine.state import Market, get_market
from hdpbench.envs.market.initialization import MAX_ROUND_TRIP_TIME
from hdpbench.envs.market.tasks.base import Cash, CompiledMarketTask, OrderSize, TaskParams
from hdpbench.envs.market.traders import learning_agent
from hdpbench.envs.market.traders.learning_agent import BEST_3
from hdpbench.jit.records import Record, UInt8Array
from hdpbench.jit.routines import entry_kernel, inline_routine

WAIT = 2
"""The third action. The first two are the sides, `BUY` and `SELL`."""
CENTS_PER_DOLLAR = 100


class BlindOptions(MarketOptions):
    mkt_close: ClosingTime = "10:05:00"
    """When the market closes, in whole seconds. It opens at 09:30:00."""
    timestep_duration: StepDuration = "10s"
    """The time between steps."""
    order_fixed_size: OrderSize = 50
    """The shares in each order."""
    max_inventory: int = Field(1000, ge=1, le=10**8)
    """No order is sent that could take the inventory beyond this, long or short."""
    starting_inventory: int = 700
    """The shares to liquidate, a multiple of the order size. Negative for a short position."""
    starting_cash: Cash = 100_000
    """In cents. It affects only the cash that is reported."""
    running_reward_offset: bool = True
    """Whether an inventory below half an order earns a running reward, in place of a penalty."""
    running_reward_multiplier: Annotated[float, Field(ge=0, le=1e9)] | None = None
    """The weight of the running reward. None acts as 1."""
    terminal_reward_offset: bool = True
    """Whether a final inventory below half an order earns a reward, in place of a penalty."""
    terminal_reward_multiplier: float = Field(0.7, ge=0, le=1e9)
    """The weight of the terminal reward. At 0 the terminal reward is a constant 1, as in the thesis."""
    warmup_steps: int = Field(1, ge=0)
    """In this many first steps the agent waits whatever its action, and the reward is 0."""

    @property
    def half_order(self) -> float:
        """As a fraction of `max_inventory`."""
        return 0.5 * self.order_fixed_size / self.max_inventory

    @model_validator(mode="before")
    @classmethod
    def _reject_observation_interval(cls, values: Any) -> Any:
        if "observation_interval" in values:
            raise ValueError("the thesis's observation_interval is warmup_steps here, and counts steps")
        return values

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        size, limit, start = self.order_fixed_size, self.max_inventory, self.starting_inventory
        if size > limit:
            raise ValueError(f"order_fixed_size = {size} exceeds max_inventory = {limit}")
        if isinstance(start, int) and abs(start) > limit:
            raise ValueError(f"starting_inventory = {start} exceeds max_inventory = {limit}")
        if isinstance(start, int) and start % size:
            raise ValueError(f"starting_inventory = {start} is not a multiple of order_fixed_size = {size}")
        if self.first_wakeup + self.warmup_steps * self.step_duration >= self.close:
            raise ValueError(f"warmup_steps = {self.warmup_steps} leaves no step before mkt_close")
        return self


def _check_integer_or_random(value: Any) -> Any:
    """Pydantic would report the error against only one member of the union."""
    if isinstance(value, str) and value != "random":
        raise ValueError(format_unknown_name("value", value, ["random", "an integer"]))
    if isinstance(value, float) and not value.is_integer():
        raise ValueError('expected an integer or "random"')
    return value


class ExecutionOptions(BlindOptions):
    starting_inventory: Annotated[int | Literal["random"], BeforeValidator(_check_integer_or_random)] = 700  # type: ignore[assignment]
    """The shares to liquidate: a multiple of the order size, or "random" for any such within the limit."""
    market_features: bool = False
    """Also observe the step's change of the mid and the spread, in dollars, and the book's imbalance."""


class ExecutionParams(Record):
    blind: bool
    market_features: bool
    warmup_steps: int
    order_fixed_size: int
    max_inventory: int
    running_offset: float
    running_multiplier: float
    terminal_offset: float
    terminal_reward_multiplier: float


@entry_kernel
def _act(blocks: UInt8Array, slot_params: TaskParams, slots: BoolArray, actions: Int64Array) -> None:
    for slot in range(len(slots)):
        if slots[slot]:
            market, params = get_market(blocks, slot), slot_params[slot]
            learning_agent.begin_step(market)
            if actions[slot] != WAIT and market.account.steps > params.warmup_steps:
                _replace_order(market, params, BUY if actions[slot] == BUY else SELL)


@inline_routine
def _replace_order(market: Market, params: ExecutionParams, side: int) -> None:
    """Join the best price on the order's own side. A rejected order leaves the old one resting."""
    inventory, snapshot = learning_agent.get_inventory(market.account), market.account.snapshot
    if get_sign(side) * inventory + params.order_fixed_size <= params.max_inventory:
        price = learning_agent.get_mid(snapshot) - get_sign(side) * learning_agent.get_spread(snapshot) / 2
        learning_agent.cancel_all(market)
        learning_agent.place_limit_order(market, side, int(price), params.order_fixed_size)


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
        market, params = get_market(blocks, slot), slot_params[slot]
        account, config = market.account, market.config
        position = learning_agent.get_inventory(account) / params.max_inventory
        price_change = learning_agent.get_mid_change(account) / CENTS_PER_DOLLAR

        observation[slot, 0] = (config.close - account.clock) / (config.close - config.first_wakeup)
        observation[slot, 1] = account.step_holdings / params.order_fixed_size if params.blind else position
        if params.market_features:
            observation[slot, 2] = price_change
            observation[slot, 3] = learning_agent.get_spread(account.snapshot) / CENTS_PER_DOLLAR
            observation[slot, 4] = learning_agent.get_imbalance(account.snapshot, BEST_3)
        warming_up = account.steps <= params.warmup_steps
        reward[slot] = 0.0 if warming_up else _compute_reward(params, position, price_change, market.ended)
        terminated[slot] = market.ended


@inline_routine
def _compute_reward(params: ExecutionParams, position: float, price_change: float, ended: bool) -> float:
    running = (params.running_offset**2 - position**2) * abs(price_change) * params.running_multiplier
    if not ended:
        return running
    if params.terminal_reward_multiplier == 0:
        return running + 1
    return running + (params.terminal_offset**2 - position**2) * params.terminal_reward_multiplier


class Execution(CompiledMarketTask):
    """Liquidate an inventory with limit orders before the ABIDES market closes.

    The agent observes the fraction of time left and its inventory as a fraction of the limit. It can replace
    its order by a buy (0) or a sell (1) at the best price on that side, or wait (2). Each step costs the
    squared inventory times the mid's change, and the end costs the squared inventory that is left.
    """

    Options: ClassVar[type[BlindOptions]] = ExecutionOptions
    remark = "time and inventory are observed, so it may need no memory"
    is_control: ClassVar[bool] = True
    test_episodes = 500
    blind = False
    Params = ExecutionParams
    act_kernel = _act
    observe_kernel = _observe

    def __init__(self, options: BlindOptions, size: int = 1, phase: Phase = "train") -> None:
        super().__init__(options, size, phase)
        self.warmup = options.warmup_steps
        params, running_multiplier = self.slot_params, options.running_reward_multiplier
        params["blind"] = self.blind
        params["running_multiplier"] = 1.0 if running_multiplier is None else running_multiplier
        params["running_offset"] = options.half_order * options.running_reward_offset
        params["terminal_offset"] = options.half_order * options.terminal_reward_offset

    def observes_depth(self) -> bool:
        return not self.blind and self.options.market_features

    def spaces(self) -> tuple[Box, Discrete]:
        options = self.options
        duration = options.close - options.first_wakeup
        overtime = (AFTER_HOURS + options.step_duration + MAX_ROUND_TRIP_TIME) / duration
        # Orders can fill before their cancellation arrives, and before the agent has heard of earlier fills.
        max_in_flight = 2 + MAX_ROUND_TRIP_TIME // options.step_duration
        overshoot = 1 + max_in_flight * options.order_fixed_size / options.max_inventory
        bound = max_in_flight if self.blind else overshoot
        bounds = [(-overtime, 1.0), (-bound, bound)]
        if self.observes_depth():
            bounds += [(-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)]
        low, high = np.transpose(bounds)
        return Box(low, high, dtype=np.float64), Discrete(3)

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        inventory = self.options.starting_inventory
        if inventory == "random":
            size = self.options.order_fixed_size
            max_orders = self.options.max_inventory // size
            inventory = [
                size * np.random.default_rng(seed).integers(-max_orders, max_orders + 1)
                for seed in seeds[slots]
            ]
        self.starting_inventories[slots] = inventory
        super().reset(slots, seeds)

    def scripts(self) -> dict[str, Script]:
        def liquidate(observation: Float64Array, notes: Float64Array) -> Actions:
            position, first_sign = observation[:, 1], notes[:, 0]
            np.copyto(first_sign, np.sign(position), where=first_sign == 0)
            return _trade_towards_zero(position, first_sign, self.options.half_order)

        return {"baseline": Script("trade towards zero until at most half an order is left", liquidate, 1)}

    def references(self) -> References:
        return References("random", "baseline")


class ExecutionBlind(Execution):
    """The execution task with the inventory hidden, so that the agent must add up its fills.

    The agent observes the fraction of time left, and the last step's signed fill as a fraction of one order.
    """

    Options = BlindOptions
    remark = ""
    is_control = False
    blind = True

    def scripts(self) -> dict[str, Script]:
        size, start = self.options.order_fixed_size, self.options.starting_inventory

        def count_and_liquidate(observation: Float64Array, notes: Float64Array) -> Actions:
            notes[:, 0] += np.rint(observation[:, 1] * size)
            return _trade_towards_zero(start + notes[:, 0], np.sign(start), size / 2)

        description = "count the fills, and trade towards zero until at most half an order is left"
        return {"baseline": Script(description, count_and_liquidate, 1)}


def _trade_towards_zero(position: Float64Array, first_sign: Float64Array, tolerance: float) -> Actions:
    """Like the thesis's baseline, this never trades back after an overshoot."""
    return np.where(first_sign * position > tolerance, np.where(first_sign > 0, SELL, BUY), WAIT)
