"""`hdpbench.MarketTask`: a task on the market, written in NumPy."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hdpbench.core.errors import UserError
from hdpbench.core.problem import Actions, BoolArray, Int64Array
from hdpbench.envs.market.agent_markets import MAX_OPEN_ORDERS, AgentMarkets
from hdpbench.envs.market.batch import MarketBatch
from hdpbench.envs.market.engine.options import ClosingTime, MarketOptions, StepDuration
from hdpbench.envs.market.tasks.base import BaseMarketTask


class MarketTaskOptions(MarketOptions):
    mkt_close: ClosingTime = "10:05:00"
    """When the market closes, in whole seconds. It opens at 09:30:00."""
    timestep_duration: StepDuration = "10s"
    """The time between steps."""


class MarketTask(BaseMarketTask):
    """A task on the ABIDES market. A subclass writes `spaces`, `send_orders`, `observe` and `compute_reward`.

    They use `self.market`, whose arrays have a row per slot. The results of slots that are not being stepped
    are ignored.
    """

    Options: ClassVar[type[MarketOptions]] = MarketTaskOptions

    @cached_property
    def market(self) -> AgentMarkets:
        return AgentMarkets(self.markets)

    def create_markets(self) -> MarketBatch:
        return MarketBatch(
            self.options,
            self.size,
            snapshots_have_depth=False,
            max_open_orders=MAX_OPEN_ORDERS,
            is_recorded=self.is_recorded,
        )

    @abstractmethod
    def send_orders(self, actions: Actions) -> None:
        """Place and cancel this step's orders."""

    @abstractmethod
    def observe(self) -> ArrayLike:
        """The observations, as (size, dimension)."""

    @abstractmethod
    def compute_reward(self) -> ArrayLike:
        """The reward of the step from `self.market.previous` to `self.market`."""

    def start_episodes(self, slots: BoolArray) -> None:
        """Reset any state of your own in the slots of this mask. Their markets are at the first step."""

    def is_terminal(self) -> ArrayLike:
        """Which episodes end before the market does."""
        return False

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        self.slots = slots
        """The mask of the slots that are being reset or stepped."""
        self.market.reset(slots, seeds, self.starting_inventories)
        self.start_episodes(slots)
        self._write_output("observe", self.observation, self.observe())
        self.reward[slots], self.terminated[slots] = 0, False

    def step(self, actions: Actions, slots: BoolArray) -> None:
        self.slots = slots
        self.market.begin_step(slots)
        self.send_orders(actions)
        self.market.end_step(slots)
        self._write_output("compute_reward", self.reward, self.compute_reward())
        self._write_output("is_terminal", self.terminated, self.is_terminal())
        self.terminated |= slots & self.market.has_ended
        self._write_output("observe", self.observation, self.observe())

    def _write_output(self, method: str, target: np.ndarray, values: ArrayLike) -> None:
        """Broadcasting is not allowed, since it would hide a missing column."""
        array = np.asarray(values)
        if array.dtype.kind not in "biuf" or array.shape not in (target.shape, ())[: 3 - target.ndim]:
            raise UserError(
                f"{type(self).__name__}.{method} returned {array.dtype} of shape {array.shape}; "
                f"expected numbers of shape {target.shape}"
            )
        np.copyto(target.T, array.T, "unsafe", self.slots)
