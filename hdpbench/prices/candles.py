"""Read candles from CSV or Parquet files as users export them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.core.text import format_count
from hdpbench.prices.options import ReadOptions
from hdpbench.prices.reading.headers import ADJUSTMENTS, PRICES
from hdpbench.prices.reading.layout import ColumnLayout
from hdpbench.prices.reading.numbers import detect_decimal_mark, parse_numbers
from hdpbench.prices.reading.tables import open_table
from hdpbench.prices.reading.text_column import TextColumn
from hdpbench.prices.reading.times import parse_time, parse_times


@dataclass(frozen=True)
class ParsedFile:
    file: Path
    bars: pd.DataFrame
    """Unadjusted, between `start` and `end`, and oldest first."""
    rows: Int64Array
    """Each bar's row in the file."""
    adjustment_columns: dict[str, TextColumn]
    """By role, in the order of `bars`. They are parsed only where they are applied."""
    decimal: str
    summary: dict[str, str]
    """How the file was parsed, as `candles show` prints it."""
    has_yfinance_layout: bool

    def format_time(self, index: int) -> str:
        """The bar's time as options take it: its date, unless other bars have the same date."""
        times = pd.DatetimeIndex(self.bars.index)
        is_only_bar_of_date = np.count_nonzero(times.normalize() == times[index].normalize()) == 1
        return times[index].date().isoformat() if is_only_bar_of_date else times[index].isoformat()

    def locate_bar(self, index: int) -> str:
        return f"{self.file}: row {self.rows[index]} ({self.format_time(index)})"


def read_candles(file: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """The file's `open, high, low, close, volume`, unadjusted, indexed by time and oldest first.

    Times are in UTC where the file fixes a zone, a daily bar keeps its local date, and a missing volume is 0.
    An ambiguous file raises `UserError`, and is resolved by the options `ticker`, `date_order`,
    `decimal`, `columns`, `encoding` and `timezone`. `start` and `end` select bars.
    """
    if not isinstance(file, str | os.PathLike):
        raise UserError(f"file must be the path of a CSV or Parquet file, not {type(file).__name__}")
    return parse_candle_file(Path(file).expanduser(), ReadOptions.parse(options), infer_dates=False).bars


def parse_candle_file(file: Path, options: ReadOptions, infer_dates: bool = True) -> ParsedFile:
    """With `infer_dates`, daily bars with only UTC times get the local dates that their weekdays imply."""
    with report_read_errors(file):
        return _parse_file(file, options, infer_dates)


@contextmanager
def report_read_errors(file: Path) -> Iterator[None]:
    """Raise any failure to read `file` as a `UserError` that names it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    except UnicodeError as error:
        raise UserError(f'cannot decode {file}: {error}; set encoding, for example to "cp1252"') from None
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UserError(f"cannot read {file}: {cause}") from None
    finally:
        release_memory()


@contextmanager
def suggest_ignoring(role: str) -> Iterator[None]:
    """Add to an error about an optional column the option that ignores the column."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{error}; to ignore this column, set columns = {{ {role} = false }}") from None


def release_memory() -> None:
    """Arrow's allocator and NumPy's each keep what was freed, and neither can use the other's."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def _parse_file(file: Path, options: ReadOptions, infer_dates: bool) -> ParsedFile:
    table = open_table(file, options.encoding)
    layout = ColumnLayout(table, options)
    texts, rows = table.read(list(layout.roles.values()))
    columns = {
        role: TextColumn(layout.get_name(index), text, rows)
        for (role, index), text in zip(layout.roles.items(), texts, strict=True)
    }
    del texts
    if not (options.start or options.end) and table.malformed_rows:
        raise UserError(next(iter(table.malformed_rows.values())))
    is_bar, is_dropped, is_total = _classify_rows(columns)
    if ticker := columns.pop("ticker", None):
        is_ticker = _select_ticker(ticker, is_bar, options.ticker)
        is_bar, is_dropped = is_bar & is_ticker, is_dropped & is_ticker
    if not is_bar.any():
        raise UserError("too few rows: none has a time and prices")
    columns = {role: cells.filter(is_bar) for role, cells in columns.items()}

    time_cells = columns.pop("time")
    times, time_format = parse_times(time_cells, columns.pop("clock", None), options, infer_dates)
    is_selected = _select_period(times, options)
    _check_malformed_rows(table.malformed_rows, time_cells.rows, is_selected)
    times, time_cells = times[is_selected], time_cells.filter(is_selected)
    order = _argsort_times(times, time_cells)
    amounts = {role: cells for role, cells in columns.items() if role not in ("factor", "split", "dividend")}
    decimal = options.decimal or detect_decimal_mark(amounts, is_selected, table)
    columns = {role: cells.filter(is_selected) for role, cells in columns.items()}
    adjustments = {role: columns.pop(role).take(order) for role in ADJUSTMENTS if role in columns}
    numbers = _parse_bars(columns, decimal)
    bar_rows = time_cells.rows[order]
    del columns, amounts, time_cells
    release_memory()
    for role in numbers:
        numbers[role] = numbers[role][order]
    sources = {role: layout.get_name(index) for role, index in layout.roles.items()}
    if layout.by_position:
        price_roles = _identify_prices(numbers)
        numbers |= {role: numbers[source] for role, source in price_roles.items()}
        sources |= {role: sources[source] for role, source in price_roles.items()}
    is_outside = _find_outside_range(numbers, sources)

    volume = numbers.get("volume", np.full(len(times), np.nan))
    bars = pd.DataFrame(
        {name: numbers[name] for name in PRICES} | {"volume": np.nan_to_num(volume)}, times[order], copy=False
    )
    summary = {
        "format": f"{table.description}, with the decimal mark {decimal!r}",
        "columns": ", ".join(f"{role} = {name}" for role, name in sources.items()),
        "unused": ", ".join(map(layout.get_name, layout.get_unused_indices())),
        "times": time_format,
        "order": _describe_order(order),
        "dropped": _describe_rows(rows[is_dropped], "without prices"),
        "skipped": _describe_rows(rows[is_total], "without a time, below the table"),
        "no volume": _describe_rows(bar_rows[np.isnan(volume)], "counted as 0"),
        "outside": _describe_rows(bar_rows[is_outside], "whose open or close is outside low..high, kept"),
    }
    summary = {name: fact for name, fact in summary.items() if fact}
    return ParsedFile(file, bars, bar_rows, adjustments, decimal, summary, layout.has_yfinance_layout())


def _select_period(times: pd.DatetimeIndex, options: ReadOptions) -> BoolArray:
    is_selected = np.ones(len(times), np.bool_)
    if options.start:
        is_selected &= times.to_numpy("int64") >= parse_time(options.start)
    if options.end:
        is_selected &= times.to_numpy("int64") < parse_time(options.end)
    if not is_selected.any():
        raise UserError("too few rows: 0 bars between start and end")
    return is_selected


def _check_malformed_rows(messages: dict[int, str], bar_rows: Int64Array, is_selected: BoolArray) -> None:
    """A row of the wrong length is outside the period if the bars above and below it are."""
    for row, message in messages.items():
        index = int(np.searchsorted(bar_rows, row))
        if is_selected[max(index - 1, 0) : index + 1].any():
            raise UserError(message)


def _classify_rows(columns: dict[str, TextColumn]) -> tuple[BoolArray, BoolArray, BoolArray]:
    """The bars, the rows with a time but no prices, and totals below the table. The rest are notes."""
    has_time = columns["time"].match(r"\d")
    has_price = np.zeros_like(has_time)
    for name in PRICES:
        rest = columns[name].filter(~has_price)
        has_price[~has_price] = rest.match(r"\p{Nd}") & ~rest.match(r"\pL{4}")  # not "0.24 Dividend"
    is_above_bar = np.logical_or.accumulate((has_time & has_price)[::-1])[::-1]
    return has_price & is_above_bar, has_time & ~has_price, has_price & ~is_above_bar


def _select_ticker(cells: TextColumn, is_bar: BoolArray, ticker: str | None) -> BoolArray:
    present = pc.unique(cells.filter(is_bar).text).to_pylist()
    if ticker is None and len(present) > 1:
        listed = ", ".join(map(repr, present[:10])) + (" and more" if len(present) > 10 else "")
        raise UserError(f"its column {cells.name} holds {listed}; choose one with the option ticker")
    if ticker is None:
        return np.ones_like(is_bar)
    if ticker not in present:
        raise UserError(format_unknown_name("ticker", ticker, present[:100]))
    return pc.equal(cells.text, ticker).to_numpy(zero_copy_only=False)


def _parse_bars(columns: dict[str, TextColumn], decimal: str) -> dict[str, Float64Array]:
    numbers = {}
    for role, cells in columns.items():
        if role == "volume":
            with suggest_ignoring(role):
                numbers[role] = parse_numbers(cells, decimal)
                cells.reject(numbers[role] < 0, "is a negative volume")
        else:
            numbers[role] = parse_numbers(cells, decimal)
            cells.reject(np.isnan(numbers[role]), "is missing, in a row that has other prices")
            cells.reject(numbers[role] <= 0, "is not a positive price")
    return numbers


def _argsort_times(times: pd.DatetimeIndex, cells: TextColumn) -> Int64Array:
    micros = times.to_numpy("int64")
    order = np.argsort(micros, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(micros[order]) == 0)):
        earlier, later = order[repeats[0] : repeats[0] + 2]
        raise UserError(f"{cells.locate(later)} is a duplicate of the time in row {cells.rows[earlier]}")
    return order


def _identify_prices(numbers: dict[str, Float64Array]) -> dict[str, str]:
    """Without headers, the highest of the four prices is the high, and the lowest the low."""
    low, *_, high = sorted(("low", "open", "close", "high"), key=lambda name: numbers[name].mean())
    open_, close = (name for name in PRICES if name not in (low, high))

    def sum_gaps(opening: str, closing: str) -> float:
        return np.abs(numbers[opening][1:] - numbers[closing][:-1]).sum()

    if np.median(numbers[high] / numbers[low]) > 10:
        raise UserError("it has no headers, and its first four numbers are not all prices; set columns")
    if len(numbers[low]) >= 20 and 1.5 * sum_gaps(close, open_) < sum_gaps(open_, close):
        raise UserError("it has no headers, and the close seems to precede the open; set columns")
    return {"open": open_, "high": high, "low": low, "close": close}


def _find_outside_range(numbers: dict[str, Float64Array], sources: dict[str, str]) -> BoolArray:
    """Flag the bars whose open or close is outside low..high. A majority means misassigned columns."""
    open_, high, low, close = (numbers[name] for name in PRICES)
    is_outside = (np.maximum(open_, close) > high) | (np.minimum(open_, close) < low)
    if is_outside.mean() > 0.5:
        names = ", ".join(f"{role} = {sources[role]}" for role in PRICES)
        raise UserError(f"in most rows the open or close is outside low..high ({names}); set columns")
    return is_outside


def _describe_order(order: Int64Array) -> str:
    steps = np.diff(order)
    return "oldest first" if (steps > 0).all() else "newest first" if (steps < 0).all() else "shuffled"


def _describe_rows(rows: Int64Array, description: str) -> str:
    return f"{format_count(len(rows), 'row')} {description}, from row {rows.min()}" if len(rows) else ""
