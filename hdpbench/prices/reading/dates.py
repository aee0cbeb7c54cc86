"""Parsing dates. A whole file has one order of day, month and year, which is never guessed."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from itertools import pairwise

from hdpbench.core.errors import UserError
from hdpbench.prices.reading.text_column import tokenize

DATE_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
"""The field indices of the year, the month and the day."""
_MONTHS = (
    "jan janv january januar janvier ene enero gen janeiro",
    "feb february februar fév févr février febrero fevereiro",
    "mar march märz mär mrz mars marzo março",
    "apr april avr avril abr abril",
    "may mai mayo mag maio",
    "jun june juni juin junio giu junho",
    "jul july juli juil juillet julio lug julho",
    "aug august août ago agosto",
    "sep sept september septembre septiembre set setembro",
    "oct october okt oktober octobre octubre ott out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember décembre dic diciembre dezembro",
)
MONTHS = {name: number for number, names in enumerate(_MONTHS, 1) for name in tokenize(names)}


def parse_dates(texts: list[str], order: str | None, locate: Callable[[int], str]) -> tuple[list[date], str]:
    """The dates of distinct texts, which come in the file's order, and a description of the format."""
    parses = [_parse_each_order(text) for text in texts]
    orders = [order] if order else list(DATE_ORDERS)
    evidence = "date_order"
    for index, parse in enumerate(parses):
        if not parse:
            raise UserError(f"{locate(index)} is not a date")
        if not (remaining := [name for name in orders if name in parse]):
            raise UserError(f"{locate(index)} is not {' or '.join(orders)}, unlike {evidence}")
        if remaining != orders:
            orders, evidence = remaining, locate(index)

    def is_ambiguous(parse: dict[str, date]) -> bool:
        return len({parse[name] for name in orders}) > 1

    if "year-first" in orders and any(map(is_ambiguous, parses)):
        # With two-digit years either end may be the year. It is the one that changes far less often.
        changes = {name: sum(a[name].year != b[name].year for a, b in pairwise(parses)) for name in orders}
        orders = [name for name in orders if changes[name] <= 2 * min(changes.values()) + 2]
    for index, parse in enumerate(parses):
        if is_ambiguous(parse):
            choices = " or ".join(f"{parse[name]} ({name})" for name in orders)
            raise UserError(f"{locate(index)} is ambiguous: it may be {choices}; set date_order")
    description = f"{orders[0]} dates" if len(orders) == 1 else "dates"
    dates = [parse[orders[0]] for parse in parses]
    has_short_years = all(len(field) <= 2 for text in texts for field in _split_fields(text)[0])
    return _join_centuries(dates) if has_short_years else dates, description


def _join_centuries(dates: list[date]) -> list[date]:
    """Move the years after the widest gap back a century if that shortens the span, as for 1928 to 2024."""
    years = sorted({day.year for day in dates})
    gaps = {later: later - earlier for earlier, later in pairwise(years) if later > 2000}
    pivot_year = max(gaps, key=gaps.__getitem__, default=None)
    if pivot_year is None or gaps[pivot_year] <= years[0] + 100 - years[-1]:
        return dates
    return [day.replace(year=day.year - 100) if day.year >= pivot_year else day for day in dates]


def _parse_each_order(text: str) -> dict[str, date]:
    """The date under each order that gives one. A date that shows its own order holds under all."""
    fields, month_index = _split_fields(text)
    if len(fields) != 3:
        return {}
    parses = {}
    for name, indices in DATE_ORDERS.items():
        year, month, day = (fields[index] for index in indices)
        if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2 and month_index in (None, indices[1]):
            with suppress(ValueError):
                parses[name] = date(_expand_year(year), int(month), int(day))
    if len(parses) == 1 and (len(fields[0]) == 4 or (month_index is not None and len(fields[2]) == 4)):
        return dict.fromkeys(DATE_ORDERS, *parses.values())
    return parses


def _split_fields(text: str) -> tuple[list[str], int | None]:
    """The numbers in a date, and the index of a month that is given by name. Other words are ignored."""
    if compact := re.fullmatch(
        r"((?:1[789]|2[01])\d\d|\d\d)(0\d|1[0-2])(\d\d)|(\d\d)(\d\d)(\d\d|\d{4})", text
    ):
        return [field for field in compact.groups() if field], None
    fields: list[str] = []
    month_index = None
    for digits, word in re.findall(r"(\d+)|([^\W\d]+)", text):
        if digits:
            fields.append(digits)
        elif month := MONTHS.get("".join(tokenize(word))):
            month_index = len(fields)
            fields.append(str(month))
    if len(fields) == 2 and len(fields[0]) == 4:  # monthly bars
        fields.append("1")
    elif len(fields) == 2 and len(fields[1]) == 4 and month_index == 0:
        return [fields[1], fields[0], "1"], 1
    return fields, month_index


def _expand_year(year: str) -> int:
    """A two-digit year is in 1950 to 2049."""
    return int(year) if len(year) == 4 else 1950 + (int(year) - 50) % 100
