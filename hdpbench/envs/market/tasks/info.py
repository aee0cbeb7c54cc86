"""The market tasks' per-step `info` and per-episode metrics. Money is in cents."""

import math
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import Columns
from hdpbench.envs.market.engine.book import NO_PRICE
from hdpbench.envs.market.engine.state import get_market
from hdpbench.envs.market.traders import learning_agent
from hdpbench.jit.kernels import specialize_kernel
from hdpbench.jit.records import Record, UInt8Array, get_dtype
from hdpbench.jit.routines import entry_kernel, inline_routine


class Info(Record):
    """A float field is NaN where the value is absent."""

    inventory: int
    cash: int
    time: int
    last_trade: int
    best_bid: float
    best_ask: float
    order_side: float
    order_price: float
    fill_quantity: int
    fill_price: float


class Metrics(Record):
    shortfall: float
    """Implementation shortfall against the arrival mid. Remaining inventory is marked to the last mid."""
    terminal_inventory: int
    cash: int
    fills: int


INFO_DTYPE, METRICS_DTYPE = get_dtype(Info), get_dtype(Metrics)


def get_info(blocks: UInt8Array) -> Columns:
    rows = np.empty(len(blocks), INFO_DTYPE)
    _specialize_write_info()(blocks, rows)
    return _to_columns(rows)


def make_single_info_reader() -> Callable[[UInt8Array], dict[str, Any]]:
    """`get_info` for one market, as Python numbers. It avoids building ten arrays per step."""
    row, write_info, names = np.empty(1, INFO_DTYPE), _specialize_write_info(), INFO_DTYPE.names or ()
    buffer, layout = row.view(np.uint8).data, struct.Struct("".join(INFO_DTYPE[name].char for name in names))
    optional_names = [name for name in names if INFO_DTYPE[name].kind == "f"]

    def read_info(blocks: UInt8Array) -> dict[str, Any]:
        write_info(blocks, row)
        info = dict(zip(names, layout.unpack(buffer)))  # noqa: B905 (the keyword is slow)
        for name in optional_names:
            if math.isnan(info[name]):
                info[name] = None
        return info

    return read_info


def get_metrics(blocks: UInt8Array, target_inventory: int) -> Columns:
    rows = np.empty(len(blocks), METRICS_DTYPE)
    _write_metrics(blocks, target_inventory, rows)
    return _to_columns(rows)


def _to_columns(rows: NDArray[Any]) -> Columns:
    return {name: rows[name] for name in rows.dtype.names or ()}


@cache
def _specialize_write_info() -> Callable[..., None]:
    """Specialised, since Gymnasium reads `info` at every step."""
    return specialize_kernel(_write_info, np.empty((1, 1), np.uint8), np.empty(1, INFO_DTYPE))


@inline_routine
def _to_price_or_nan(price: int) -> float:
    return math.nan if price == NO_PRICE else price


@entry_kernel
def _write_info(blocks: UInt8Array, rows: NDArray[Any]) -> None:
    for slot in range(len(rows)):
        account, row = get_market(blocks, slot).account, rows[slot]
        row.inventory = learning_agent.get_inventory(account)
        row.cash = learning_agent.get_cash(account)
        row.time = account.clock
        row.last_trade = account.snapshot.last_trade
        row.best_bid = _to_price_or_nan(account.snapshot.bid)
        row.best_ask = _to_price_or_nan(account.snapshot.ask)
        row.order_side = account.order_sign if account.order_sign else math.nan
        row.order_price = _to_price_or_nan(account.order_price)
        row.fill_quantity = account.step_holdings
        row.fill_price = account.step_notional / account.step_volume if account.step_volume else math.nan


@entry_kernel
def _write_metrics(blocks: UInt8Array, target_inventory: int, rows: NDArray[Any]) -> None:
    for slot in range(len(rows)):
        account, row = get_market(blocks, slot).account, rows[slot]
        row.terminal_inventory = learning_agent.get_inventory(account)
        row.cash = learning_agent.get_cash(account)
        row.fills = account.fills
        arrival_mid, mid = learning_agent.get_arrival_mid(account), learning_agent.get_mid(account.snapshot)
        arrival_value = (account.starting_inventory - target_inventory) * arrival_mid
        remaining_value = (row.terminal_inventory - target_inventory) * mid
        row.shortfall = arrival_value - (account.cash_flow + remaining_value)
