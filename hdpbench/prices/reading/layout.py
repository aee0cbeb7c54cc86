"""Assigning a role to each column: by header where there is one, and otherwise by content and position."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.problem import Float64Array
from hdpbench.prices.options import ReadOptions
from hdpbench.prices.reading.headers import (
    ADJUSTMENTS,
    PRICES,
    TIME_WORDS,
    Rank,
    count_prices,
    rank_header,
    strip_prefix,
)
from hdpbench.prices.reading.tables import Table
from hdpbench.prices.reading.text_column import CLOCK, looks_like_time, looks_like_value, tokenize
from hdpbench.prices.returns import compute_tracking_error

_SERIAL_DAY = re.compile(r"[2-7]\d{4}([.,]\d+)?")
_NONZERO = re.compile("[1-9]")
_LABEL = re.compile(r"(?i)(?!null|none|nan?$)[a-z_]+")


class ColumnLayout:
    """`roles` maps each role that is found to a column's index."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.ticker = table, options.ticker
        self.width = len(table.sample[0])
        self.header_rows = [self._align_header_row(row) for row in table.header_rows if len(row) > 1]
        self.headers = self._select_headers()
        self.ignored_roles = {role for role, name in options.columns.items() if name is False}
        self.roles: dict[str, int] = {
            role: self._find_index(name) for role, name in options.columns.items() if name is not False
        }
        self.by_position = not any(self.headers) and not self.roles.keys() & set(PRICES)
        self._assign_time()
        if self.by_position:
            self._assign_by_position()
        else:
            self._assign_by_header()
        self.roles = {role: index for role, index in self.roles.items() if role not in self.ignored_roles}
        if missing := [role for role in PRICES if role not in self.roles]:
            raise self._make_missing_error(f"for {', '.join(missing)}")
        self._check_ticker()

    def get_name(self, index: int) -> str:
        header = self.headers[index]
        return header[:40] if header and header.isprintable() else f"column {index + 1}"

    def get_unused_indices(self) -> list[int]:
        """The columns that have a header or content, and no role."""
        return [i for i in self._list_free() if self.headers[i] or any(row[i] for row in self.table.sample)]

    def has_yfinance_layout(self) -> bool:
        """Whether the headers are those of yfinance's `history()`, which adjusts prices itself."""
        return {("dividends",), ("stock", "splits")} <= set(map(tokenize, self.headers))

    def _make_missing_error(self, subject: str) -> UserError:
        listed = ", ".join(map(self.get_name, range(min(self.width, 20))))
        advice = "name yours in the option columns"
        header_count = sum(map(bool, self.headers))
        if header_count and not self.headers[-1] and self.table.sample[0][-1]:
            advice = f"{self.width} fields have {header_count} headers, so add the missing one or {advice}"
        return UserError(f"no column {subject} among {listed}; {advice}")

    def _check_ticker(self) -> None:
        """A row of tickers among the headers must contain the option `ticker`."""
        for label, *tickers in self.header_rows:
            is_ticker_row = rank_header(label, "ticker") == (0, False) and [label, *tickers] != self.headers
            if self.ticker and is_ticker_row:
                present = list(dict.fromkeys(filter(None, tickers)))
                if not any(self._mentions_ticker(name) for name in present):
                    raise UserError(format_unknown_name("ticker", self.ticker, present))

    def _align_header_row(self, row: list[str]) -> list[str]:
        """Some programs omit the header of the first column, or of the time of day that follows the date."""
        if (clock_index := self._find_unnamed_clock(row)) is not None:
            row = [*row[:clock_index], "", *row[clock_index:]]
        is_one_short = len(row) == self.width - 1 and self.table.sample[0][-1]
        lacks_first = is_one_short and rank_header(row[0], "time") is None
        return ([""] * bool(lacks_first) + row + [""] * self.width)[: self.width]

    def _find_unnamed_clock(self, row: list[str]) -> int | None:
        if sum(map(bool, row)) >= self.width:
            return None
        for index in range(1, min(len(row), self.width)):
            is_bar_value = any(rank_header(row[index], role) for role in (*PRICES, "volume"))
            if is_bar_value and rank_header(row[index - 1], "time"):
                has_repeated_dates = 2 * self._count_distinct(index - 1) <= len(self.table.sample)
                is_short = len(row) < self.width and self.table.sample[0][-1]
                digits = r"|[0-2]?\d[0-5]\d([0-5]\d)?" if has_repeated_dates and is_short else ""
                if self._is_mostly(index, re.compile(rf"{CLOCK}.*{digits}").fullmatch):
                    return index
        return None

    def _select_headers(self) -> list[str]:
        min_count = min(4, self.width)
        full = [r for r in self.header_rows if count_prices(r) > 1 or sum(map(bool, r)) >= min_count]
        return max(reversed(full), key=count_prices, default=[""] * self.width)

    def _find_index(self, name: str | int) -> int:
        if name in self.headers:
            return self.headers.index(str(name))
        if not str(name).isdecimal():
            raise UserError(format_unknown_name("column", name, filter(None, self.headers)))
        if not 1 <= int(name) <= self.width:
            raise UserError(f"there is no column {name}: they run from 1 to {self.width}")
        return int(name) - 1

    def _is_mostly(self, index: int, predicate: Callable[[str], object]) -> bool:
        """Whether most of the column's sample satisfies `predicate`."""
        return 2 * sum(bool(predicate(row[index])) for row in self.table.sample) > len(self.table.sample)

    def _list_free(self) -> list[int]:
        return [index for index in range(self.width) if index not in self.roles.values()]

    def _find_free(self, predicate: Callable[[str], object]) -> list[int]:
        return [index for index in self._list_free() if self._is_mostly(index, predicate)]

    def _rank_columns(self, role: str) -> list[tuple[Rank, int]]:
        headers = strip_prefix(self.headers)
        return sorted((rank, i) for i in self._list_free() if (rank := rank_header(headers[i], role)))

    def _assign_time(self) -> None:
        if "time" not in self.roles:
            free = self._list_free()
            named = [index for _, index in self._rank_columns("time")]
            named += [i for i in free if any(rank_header(row[i], "time") for row in self.header_rows)]
            unnamed = [i for i in free if not rank_header(self.headers[i], "volume")]
            candidates = [
                *(i for i in named if self._is_mostly(i, looks_like_time)),
                *(i for i in named if self._is_mostly(i, _SERIAL_DAY.fullmatch)),
                *(i for i in unnamed if self._is_mostly(i, looks_like_time)),
                *named,
            ]
            if not candidates:
                raise self._make_missing_error("of times")
            # A repeated date does not identify a bar, so a column with more distinct times is preferred.
            finest = max(candidates, key=self._count_distinct)
            is_finer = finest in named and self._is_mostly(finest, looks_like_time)
            self.roles["time"] = finest if is_finer else candidates[0]
        time = self.roles["time"]
        if "clock" not in self.roles and not self._is_mostly(time, re.compile(rf"{CLOCK}|\d{{9}}").search):
            for index in sorted(self._list_free(), key=lambda index: abs(index - time - 0.5)):
                if self._is_clock(index, is_adjacent=abs(index - time) == 1):
                    self.roles["clock"] = index
                    break

    def _count_distinct(self, index: int) -> int:
        return len({row[index] for row in self.table.sample})

    def _is_clock(self, index: int, is_adjacent: bool) -> bool:
        if rank_header(self.headers[index], "time"):
            has_time_word = bool(TIME_WORDS & set(tokenize(self.headers[index])))
            return has_time_word and self._is_mostly(index, re.compile(rf"{CLOCK}.*|\d{{1,6}}").fullmatch)
        if not is_adjacent:
            return False
        # Without a header, 1230 may be a price. It is a time of day where the dates repeat.
        is_intraday = self.by_position and self._count_distinct(self.roles["time"]) < len(self.table.sample)
        digits = r"|[0-2]?\d[0-5]\d(00)?" if is_intraday else r"|0\d{3}(00)?"
        return self._is_mostly(index, re.compile(rf"{CLOCK}.*{digits}").fullmatch)

    def _assign_by_position(self) -> None:
        after = [index for index in self._find_free(looks_like_value) if index > self.roles["time"]]
        self.roles = dict(zip(PRICES, after, strict=False)) | self.roles
        if others := after[4:6]:
            errors = {index: self._compute_tracking_error(index) for index in others}
            # An average of a bar's prices has a tracking error of about 0.5 or more.
            if adjusted := [index for index in others if errors[index] < 0.25]:
                self.roles.setdefault("adjusted", adjusted[0])
            fifth = others[0]
            is_price = fifth in adjusted or (
                len(others) > 1 and (errors[fifth] < 0.5 or self._is_within_bar(fifth))
            )
            if volumes := others[is_price:]:
                self.roles.setdefault("volume", volumes[0])
        if labels := self._find_free(re.compile(r"[A-Z^][\w./^=-]+").fullmatch):
            self.roles.setdefault("ticker", labels[0])

    def _compute_tracking_error(self, index: int) -> float:
        """Relative to the nearest price column, since the close is not yet identified."""
        values = self.parse_sample(index)
        return float(np.fmin.reduce([compute_tracking_error(values, p) for p in self.parse_price_sample()]))

    def _is_within_bar(self, index: int) -> bool:
        values, prices = self.parse_sample(index), self.parse_price_sample()
        return bool(((prices.min(0) <= values) & (values <= prices.max(0))).mean() > 0.5)

    def parse_price_sample(self) -> Float64Array:
        return np.array([self.parse_sample(self.roles[role]) for role in PRICES])

    def parse_sample(self, index: int) -> Float64Array:
        cells = pd.Series([row[index].replace(",", ".") for row in self.table.sample])
        return pd.to_numeric(cells, errors="coerce").to_numpy(float)

    def _assign_by_header(self) -> None:
        for role in (*PRICES, *ADJUSTMENTS, "volume", "ticker"):
            if role in self.roles or role in self.ignored_roles or not (ranked := self._rank_columns(role)):
                continue
            if role == "volume":  # some exports hold zeros in the real volume, beside a count of ticks
                ranked = [pair for pair in ranked if self._is_mostly(pair[1], _NONZERO.search)] or ranked
            if role in ("factor", "split"):  # a column "split" can also hold labels, such as train and test
                ranked = [pair for pair in ranked if not self._is_mostly(pair[1], _LABEL.fullmatch)]
                if not ranked:
                    continue
            tied = [index for header_rank, index in ranked if header_rank == ranked[0][0]]
            if len(tied) > 1 and self.ticker:
                tied = [index for index in tied if self._mentions_ticker(self._join_headers(index))] or tied
            if len(tied) > 1 and role not in ("volume", "ticker", "factor", "split", "dividend"):
                labels = " or ".join(repr(self._join_headers(index)) for index in tied[:5])
                raise UserError(f"{role} could be {labels}; choose with the option ticker or columns")
            self.roles[role] = tied[0]

    def _join_headers(self, index: int) -> str:
        return " ".join(filter(None, (row[index] for row in self.header_rows)))

    def _mentions_ticker(self, label: str) -> bool:
        ending = r"(?![^\W_]|[-.][A-Z]{1,2}\b)|(?=[A-Z][a-z])"  # BRK is not in BRK-B, and Bid is in BidOpen
        return bool(re.search(rf"(?<![^\W_]){re.escape(self.ticker or '')}({ending})", label))
