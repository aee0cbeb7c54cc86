"""A batch of markets: memory layout and growth, reset and simulation."""

import mmap
from collections.abc import Callable
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Int64Array
from hdpbench.envs.market.engine.event_log import DRAIN_COUNT, Event
from hdpbench.envs.market.engine.options import MarketOptions, parse_duration
from hdpbench.envs.market.engine.order_sizes import get_size_table
from hdpbench.envs.market.engine.state import AGENT, VALUE, Market
from hdpbench.envs.market.engine.streams import TwisterState
from hdpbench.envs.market.initialization import reset_markets
from hdpbench.envs.market.simulation import begin_steps, run_markets
from hdpbench.jit.kernels import specialize_kernel
from hdpbench.jit.pickling import KernelPickleMixin
from hdpbench.jit.records import UInt8Array, get_dtype, link_tables

INITIAL_CAPACITY = 2048
"""The rows of the order table, a power of two. All tables double whenever one of them is half full."""
MAX_CAPACITY = 2**20
MAX_BYTES = 2**34

MARKET_DTYPE = get_dtype(Market)
MARKET_STREAMS = ("master_stream", "latency_stream", "fundamental.stream")


class MarketBatch(KernelPickleMixin):
    """`size` markets with the same options. Kernels access one with `get_market(blocks, slot)`."""

    def __init__(
        self,
        options: MarketOptions,
        size: int,
        *,
        cash: int = 0,
        snapshots_have_depth: bool = True,
        max_open_orders: int = 0,
        is_recorded: bool = False,
        is_standalone: bool = False,
    ) -> None:
        self._max_open_orders, self._is_recorded = max_open_orders, is_recorded
        self._events: list[list[NDArray[Any]]] = [[] for _ in range(size)]
        # By role, from the exchange to the learning agent.
        self._trader_counts = [
            1,
            options.num_noise_agents,
            options.num_value_agents,
            options.num_market_makers,
            options.num_momentum_agents,
            1,
        ]
        self.capacity = INITIAL_CAPACITY
        self.blocks: UInt8Array = self._allocate(size, self.capacity)
        self._link_tables()
        self._configure(options, cash, snapshots_have_depth, is_standalone)

    def reset(self, slots: BoolArray, seeds: Int64Array, inventories: Int64Array) -> None:
        """Reset the markets in `slots` from `seeds`, and run them to the learning agent's first wake-up."""
        reset_markets(self.blocks, slots, seeds, inventories)
        for slot in slots.nonzero()[0] if self._is_recorded else ():
            self._events[slot].clear()
        self.run(slots)

    def begin_step(self, slots: BoolArray) -> None:
        """Call this before the learning agent's orders, unless a kernel calls `learning_agent.begin_step`."""
        begin_steps(self.blocks, slots)

    def run(self, slots: BoolArray) -> None:
        """Run the markets in `slots` to the learning agent's next wake-up, or to their end."""
        while not self._run(self.blocks, slots, get_size_table()):
            if not self._drain_logs():
                self._grow()

    def get_events(self, slot: int) -> NDArray[Any]:
        """The `Event` records of the slot's episode so far, if the batch is recorded."""
        self._drain_logs()
        return np.concatenate([np.empty(0, get_dtype(Event)), *self._events[slot]])

    def _drain_logs(self) -> bool:
        """Move the logged events to `_events`, and return whether there were any."""
        blocks = self.view_blocks()
        counts = blocks["market"]["log"]["count"]
        for slot in (slots := counts.nonzero()[0]):
            self._events[slot].append(blocks["log.events"][slot, : counts[slot]].copy())
        counts[:] = 0
        return len(slots) > 0

    @cached_property
    def _run(self) -> Callable[..., bool]:
        return specialize_kernel(run_markets, self.blocks, np.ones(1, np.bool_), get_size_table())

    def _get_table_lengths(self, capacity: int) -> dict[str, int]:
        _, _, value, makers, momentum, agent = self._trader_counts
        traders = sum(self._trader_counts)
        return {
            "exchange.snapshots": 2,
            "exchange.last_messages": makers + momentum + agent,
            "account.orders": self._max_open_orders,
            # One event can fill every resting order, and a ladder has up to 400 orders.
            "log.events": self._is_recorded * (DRAIN_COUNT + 2 * capacity),
            "market_makers": makers,
            "value_traders": value,
            "momentum_traders": momentum,
            "traders": traders,
            "wakeups": 2 * traders,
            "volume.trades": capacity,
            **dict.fromkeys(("book.orders", "book.order_pool.stack"), capacity),
            **dict.fromkeys(("book.levels", "book.level_pool.stack"), capacity),
            # A sweep of the book can send two messages for every resting order.
            **dict.fromkeys(("queue.heap", "queue.pool.stack", "queue.messages"), 2 * capacity),
            **{f"{stream}.state": 1 for stream in MARKET_STREAMS},
        }

    def _get_block_dtype(self, capacity: int) -> np.dtype[Any]:
        tables = [
            (path, _get_field(MARKET_DTYPE, path)["rows"].base, (length,))
            for path, length in self._get_table_lengths(capacity).items()
        ]
        trader_states = ("trader_states", get_dtype(TwisterState), (1 + sum(self._trader_counts[VALUE:]), 1))
        return np.dtype([("market", MARKET_DTYPE), *tables, trader_states], align=True)

    def _allocate(self, size: int, capacity: int) -> UInt8Array:
        """An anonymous memory map, so that pages that are never written use no physical memory."""
        byte_count = size * self._get_block_dtype(capacity).itemsize
        if byte_count > MAX_BYTES:
            hint = " or the traders' order rates" if capacity > self.capacity else ""
            raise UserError(f"{size:,} markets need over {MAX_BYTES >> 30} GB; lower the batch size{hint}")
        return np.frombuffer(mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY), np.uint8).reshape(size, -1)

    def view_blocks(self) -> NDArray[Any]:
        """A structured view with the field `market` and one per table. Growth in `run` invalidates it."""
        return self.blocks.view(self._get_block_dtype(self.capacity))[:, 0]

    def _link_tables(self) -> None:
        blocks = self.view_blocks()
        for path in self._get_table_lengths(self.capacity):
            link_tables(_get_field(blocks["market"], path), blocks[path])
        first_value_id = sum(self._trader_counts[:VALUE])
        noise, others = np.split(blocks["traders"]["stream"]["state"], [first_value_id], axis=1)
        # A noise trader finishes its draws within one event, so one state can serve them all.
        link_tables(noise, blocks["trader_states"][:, :1])
        link_tables(others, blocks["trader_states"][:, 1:])

    def _configure(
        self, options: MarketOptions, cash: int, snapshots_have_depth: bool, is_standalone: bool
    ) -> None:
        _, first_value, first_maker, first_momentum, agent, traders = np.cumsum(self._trader_counts)
        maker_interval = parse_duration(options.mm_wake_up_freq)
        values = {
            "config.snapshots_have_depth": snapshots_have_depth,
            "config.is_standalone": is_standalone,
            "log.is_enabled": self._is_recorded,
            "config.first_value_id": first_value,
            "config.first_maker_id": first_maker,
            "config.first_momentum_id": first_momentum,
            "config.agent_id": agent,
            "config.value_interval": 1.0 / options.lambda_a,
            "config.maker_interval": maker_interval,
            "account.starting_cash": cash,
            "volume.lookback": maker_interval,
            "fundamental.volatility": options.fund_vol,
            "fundamental.mean_megashock_interval": 1.0 / options.megashock_lambda_a,
        }
        blocks = self.view_blocks()
        options.copy_to_fields(blocks["market"]["config"])
        for path, value in values.items():
            _get_field(blocks["market"], path)[:] = value
        blocks["traders"]["id"] = np.arange(traders)
        blocks["traders"]["role"] = np.repeat(np.arange(AGENT + 1), self._trader_counts)

    def _grow(self) -> None:
        if self.capacity >= MAX_CAPACITY:
            raise UserError(
                f"the market diverged: over {MAX_CAPACITY // 2:,} open orders, messages or recent trades; "
                "lower the traders' order rates"
            )
        old = self.view_blocks()
        self.blocks = self._allocate(len(old), 2 * self.capacity)
        self.capacity *= 2
        new = self.view_blocks()
        for name in old.dtype.fields or ():
            _copy_nonzero_prefix(old[name], new[name])
        # With the doubled length, a trade's index can fall in either half of the ring buffer.
        _copy_nonzero_prefix(old["volume.trades"], new["volume.trades"][:, self.capacity // 2 :])
        self._link_tables()


def _copy_nonzero_prefix(old: NDArray[Any], zeroed: NDArray[Any]) -> None:
    """Copy each market's rows up to its last nonzero word, so that unused pages stay unmapped."""
    for slot in range(len(old)):
        source, target = (rows[slot : slot + 1].reshape(-1).view(np.uint32) for rows in (old, zeroed))
        if source.any():
            end = len(source) - (source[::-1] != 0).argmax()
            target[:end] = source[:end]


def _get_field(record: Any, path: str) -> Any:
    return reduce(getitem, path.split("."), record)
