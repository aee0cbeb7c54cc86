"""The base classes of the market tasks. A step sends orders, runs the market and observes the result."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hdpbench.core.errors import UserError
from hdpbench.core.problem import Actions, BoolArray, Columns, Int64Array
from hdpbench.envs.base import Phase, Task
from hdpbench.envs.market.batch import MarketBatch
from hdpbench.envs.market.engine.clock import AFTER_HOURS
from hdpbench.envs.market.engine.options import MarketOptions
from hdpbench.envs.market.tasks.info import get_info, get_metrics, make_single_info_reader
from hdpbench.envs.seed_series import GeneratedSeries, SeedSeries
from hdpbench.jit.kernels import specialize_kernel
from hdpbench.jit.pickling import KernelPickleMixin
from hdpbench.jit.records import Record, UInt8Array, get_dtype

TaskParams = NDArray[Any]
"""A record per slot: the task's options as its kernels read them, and any per-episode state."""
OrderSize = Annotated[int, Field(ge=1, le=1_000_000)]
Cash = Annotated[int, Field(ge=0, le=10**15)]


class BaseMarketTask(Task, KernelPickleMixin):
    """A task on the ABIDES market. An episode's seed is its market seed."""

    task_kind = "order book"
    has_goal = False
    test_width = 64  # larger batches exceed the CPU cache, and run at half the speed
    target_inventory = 0
    """The inventory that the agent should hold at the end."""
    is_recorded = False
    """Whether `markets` keeps an event log. Set it before `markets` is first used."""

    def __init__(self, options: MarketOptions, size: int = 1, phase: Phase = "train") -> None:
        if not isinstance(options, MarketOptions):
            raise UserError("the Options of a market task must be a subclass of hdpbench.MarketTask.Options")
        super().__init__(options, size, phase)
        # The agent may wake once after hours, and the step that follows that finds the market ended.
        step_count = (options.close + AFTER_HOURS - options.first_wakeup) // options.step_duration + 2
        self.horizon = self.horizon or step_count
        self.starting_inventories: Int64Array = np.zeros(size, np.int64)

    @abstractmethod
    def create_markets(self) -> MarketBatch: ...

    @cached_property
    def markets(self) -> MarketBatch:
        return self.create_markets()

    def info(self) -> Columns:
        return get_info(self.markets.blocks)

    def get_single_info(self) -> dict[str, Any]:
        return self._single_info(self.markets.blocks)

    @cached_property
    def _single_info(self) -> Callable[[UInt8Array], dict[str, Any]]:
        return make_single_info_reader()

    def metrics(self) -> Columns:
        return get_metrics(self.markets.blocks, self.target_inventory)

    def make_seed_series(self) -> SeedSeries:
        return GeneratedSeries(self.size, generate_market_seeds)


class CompiledMarketTask(BaseMarketTask):
    """A market task whose steps are two kernels."""

    Params: ClassVar[type[Record]]
    """The record type of `slot_params`. A field with the name of an option gets that option's value."""
    act_kernel: ClassVar[Callable[..., None]]
    """(blocks, slot_params, slots, actions): begin a step, and send the actions' orders."""
    observe_kernel: ClassVar[Callable[..., None]]
    """(blocks, slot_params, slots, observation, reward, terminated): write a reset's or a step's result."""

    def __init__(self, options: MarketOptions, size: int = 1, phase: Phase = "train") -> None:
        super().__init__(options, size, phase)
        self.slot_params: TaskParams = np.zeros(size, get_dtype(self.Params))
        options.copy_to_fields(self.slot_params)

    def observes_depth(self) -> bool:
        return True

    def create_markets(self) -> MarketBatch:
        cash, depth = self.options.starting_cash, self.observes_depth()
        return MarketBatch(
            self.options, self.size, cash=cash, snapshots_have_depth=depth, is_recorded=self.is_recorded
        )

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        self.markets.reset(slots, seeds, self.starting_inventories)
        blocks = self.markets.blocks
        self._observe(blocks, self.slot_params, slots, self.observation, self.reward, self.terminated)

    def step(self, actions: Actions, slots: BoolArray) -> None:
        markets = self.markets
        self._act(markets.blocks, self.slot_params, slots, actions)
        markets.run(slots)
        self._observe(markets.blocks, self.slot_params, slots, self.observation, self.reward, self.terminated)

    @cached_property
    def _act(self) -> Callable[..., None]:
        slots, actions = self.terminated, np.zeros(self.size, np.int64)
        return specialize_kernel(type(self).act_kernel, self.markets.blocks, self.slot_params, slots, actions)

    @cached_property
    def _observe(self) -> Callable[..., None]:
        slots, outputs = self.terminated, (self.observation, self.reward, self.terminated)
        inputs = self.markets.blocks, self.slot_params, slots
        return specialize_kernel(type(self).observe_kernel, *inputs, *outputs)


def generate_market_seeds(seed: int) -> Iterator[int]:
    """The market seeds that ABIDES-Gym, on gym 0.18, derives from `seed`."""
    digest = hashlib.sha512(str(seed % 2**64).encode()).digest()
    low, high = np.frombuffer(digest, "<u4", count=2).tolist()
    stream = np.random.RandomState([low, high] if high else [low])
    while True:
        yield from stream.randint(2**32, size=64, dtype=np.uint32).tolist()
