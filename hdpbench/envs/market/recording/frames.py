"""One market's event log as DataFrames, and as LOBSTER files."""

import os
from functools import cached_property
from io import BytesIO
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray
from pyarrow import csv

from hdpbench.core.atomic_io import write_atomic
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Int64Array
from hdpbench.envs.market.batch import MarketBatch
from hdpbench.envs.market.engine import event_log
from hdpbench.envs.market.engine.book import BUY, SELL
from hdpbench.envs.market.engine.clock import OPEN, SECOND
from hdpbench.envs.market.recording.book_history import PRICE, SIZE, replay_book

DEFAULT_LEVELS, MAX_LEVELS = 10, 200
MAX_BOOK_VALUES = 2**28
ROLES = ["exchange", "noise", "value", "market maker", "momentum", "agent"]
_ORDER_TYPES = {
    event_log.LIMIT_RECEIVED: "limit",
    event_log.MARKET_RECEIVED: "market",
    event_log.CANCELLED: "cancel",
}
_LOBSTER_PREFIX = "ABM_2021-02-05"
"""ABIDES's ticker and date."""
_LOBSTER_UNITS_PER_CENT, _LOBSTER_NO_PRICE = 100, 9_999_999_999


def validate_levels(levels: Any) -> None:
    if isinstance(levels, bool) or not (isinstance(levels, Integral) and 1 <= int(levels) <= MAX_LEVELS):
        raise UserError(f"levels = {levels!r}: input should be an integer from 1 to {MAX_LEVELS}")


class MarketRecording:
    """Times are nanoseconds since midnight, prices are cents, and a side is 1 to buy and −1 to sell."""

    def __init__(self, markets: MarketBatch, levels: int) -> None:
        """Of the first market of a batch that records."""
        blocks = markets.view_blocks()
        self.levels = levels
        self._events, self._roles = markets.get_events(0), blocks["traders"]["role"][0].copy()
        self._close = int(blocks["market"]["config"]["close"][0])

    def __repr__(self) -> str:
        return f"<MarketRecording of {len(self.trades):,} trades: see .trades, .orders and .book>"

    @cached_property
    def trades(self) -> pd.DataFrame:
        """A row per match. `side` is that of the incoming order, the taker."""
        kinds = self._events["kind"]
        received, executed = (
            (kinds >= event_log.LIMIT_RECEIVED).nonzero()[0],
            (kinds == event_log.EXECUTED).nonzero()[0],
        )
        makers, takers = self._events[executed], self._events[received[received.searchsorted(executed) - 1]]
        columns = {name: makers[name].astype(np.int64) for name in ("time", "price", "quantity")}
        return pd.DataFrame(
            columns
            | {"side": _get_signs(takers)}
            | self._identify(takers, "taker_")
            | self._identify(makers, "maker_")
        )

    @cached_property
    def orders(self) -> pd.DataFrame:
        """A row per order that reached the exchange, and per cancellation of one that was still resting."""
        events = self._events[np.isin(self._events["kind"], list(_ORDER_TYPES))]
        types = pd.Categorical(pd.Series(events["kind"]).map(_ORDER_TYPES), list(_ORDER_TYPES.values()))
        prices = np.where(events["kind"] == event_log.MARKET_RECEIVED, np.nan, events["price"])
        columns = {"time": events["time"], "type": types, "side": _get_signs(events), "price": prices}
        return pd.DataFrame(
            columns | {"quantity": events["quantity"].astype(np.int64)} | self._identify(events)
        )

    @cached_property
    def book(self) -> pd.DataFrame:
        """A row after every change of the book. An absent level has the price NaN and the size 0."""
        events, history = self._replay_book()
        columns: dict[str, NDArray[Any]] = {"time": events["time"]}
        for level in range(self.levels):
            for side, name in ((BUY, "bid"), (SELL, "ask")):
                prices, sizes = history[:, level, side].T
                columns[f"{name}_price_{level + 1}"] = np.where(sizes, prices, np.nan)
                columns[f"{name}_size_{level + 1}"] = sizes
        return pd.DataFrame(columns)

    def to_lobster(self, directory: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write LOBSTER's message file and order book file, and return their paths."""
        events, history = self._replay_book()
        seconds = [f"{time // SECOND}.{time % SECOND:09}" for time in events["time"].tolist()]
        prices = events["price"].astype(np.int64) * _LOBSTER_UNITS_PER_CENT
        messages = [
            seconds,
            events["kind"],
            events["order_id"],
            events["quantity"],
            prices,
            _get_signs(events),
        ]
        absent = [-_LOBSTER_NO_PRICE, _LOBSTER_NO_PRICE]
        history[..., PRICE] = np.where(
            history[..., SIZE], history[..., PRICE] * _LOBSTER_UNITS_PER_CENT, absent
        )
        levels = list(history[:, :, ::-1].reshape(len(events), 4 * self.levels).T)  # the ask comes first

        stem = f"{_LOBSTER_PREFIX}_{OPEN * 1000 // SECOND}_{self._close * 1000 // SECOND}"
        contents = {
            Path(directory, f"{stem}_{name}_{self.levels}.csv").expanduser(): _format_csv(columns)
            for name, columns in (("message", messages), ("orderbook", levels))
        }
        try:
            for file, content in contents.items():  # the names do not tell seeds apart
                if file.exists() and file.read_bytes() != content:
                    raise UserError(f"{file} holds another recording; choose another directory")
            for file, content in contents.items():
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomic(file, content)
        except OSError as error:
            raise UserError(f"cannot write to {directory}: {error.strerror}") from None
        message_file, book_file = contents
        return message_file, book_file

    def _identify(self, events: NDArray[Any], prefix: str = "") -> dict[str, Any]:
        roles = pd.Categorical.from_codes(self._roles[events["trader"]] - 1, pd.Index(ROLES[1:]))
        columns = {name: events[name].astype(np.int64) for name in ("order_id", "trader")} | {"role": roles}
        return {prefix + name: values for name, values in columns.items()}

    def _replay_book(self) -> tuple[NDArray[Any], Int64Array]:
        """The events that change the book, and its levels after each."""
        events = self._events[self._events["kind"] < event_log.LIMIT_RECEIVED]
        if (count := 4 * self.levels * len(events)) > MAX_BOOK_VALUES:
            raise UserError(
                f"{self.levels} levels after {len(events):,} events are {count:,} values, "
                f"and the limit is {MAX_BOOK_VALUES:,}; lower levels or mkt_close"
            )
        sides, prices, quantities = (events[name].astype(np.int64) for name in ("side", "price", "quantity"))
        changes = np.where(events["kind"] == event_log.ENTERED, quantities, -quantities)
        return events, replay_book(sides, prices, changes, int(self.levels))


def _get_signs(events: NDArray[Any]) -> Int64Array:
    return np.where(events["side"] == BUY, 1, -1)


def _format_csv(columns: list[Any]) -> bytes:
    table, buffer = pyarrow.table({str(index): column for index, column in enumerate(columns)}), BytesIO()
    csv.write_csv(table, buffer, csv.WriteOptions(include_header=False, quoting_style="none"))
    return buffer.getvalue()
