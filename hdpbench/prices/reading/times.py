"""Parsing each bar's time from dates and times of day, epoch times or a spreadsheet's serial dates."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.prices.options import ReadOptions
from hdpbench.prices.reading.dates import parse_dates
from hdpbench.prices.reading.text_column import TextColumn

_SECOND = 1_000_000  # times are integer microseconds since 1970
DAY = 86_400 * _SECOND
_EPOCH_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_SERIAL_DATE_OF_EPOCH = 25_569

_COMPACT = r"^((?:1[789]|2[01])\d\d(?:0[1-9]|1[0-2])[0-3]\d)[T ]*([0-2]\d[0-5]\d(?:[0-5]\d)?)"
_REWRITE_RULES = {
    _COMPACT: r"\1 \2",
    r"^(\d{8} \d\d)(\d\d)(\d\d)": r"\1:\2:\3",
    r"^(\d{8} \d\d)(\d\d)": r"\1:\2",
    r"^(\S{8,10} \d\d?)\.(\d\d)\.(\d\d)$": r"\1:\2:\3",
    r"^(\S{8,10} \d\d?)[.h](\d\d)$": r"\1:\2",
    r"^(\d\d?:[\d:]+(?: ?[AaPp][Mm])?),? (.+)": r"\2 \1",  # 09:30 17/01/2023
    r"^(\pL[^:]* )(\d\d:[\d:]+(?: \S+)?) (\d{4})$": r"\1\3 \2",  # Tue Jan 17 09:30:00 UTC 2023
    r"^([^:]*\d{4}):(\d\d:)": r"\1 \2",  # 17JAN2023:09:30:00
    r"(?:오전|上午|午前) ?(\d[\d:]+)": r" \1 AM",
    r"(?:오후|下午|午後) ?(\d[\d:]+)": r" \1 PM",
}
_DATE_AND_CLOCK = r"^(?P<date>.*?)(?:[-T ,_]+(?P<clock>\d{1,2}(?::\d\d|[- ]?[AaPp][Mm]).*))?$"
_CLOCK = re.compile(
    r"(?P<hour>\d{1,2})(:(?P<minute>[0-5]\d)(:(?P<second>[0-5]\d([.,]\d+)?))?)?"
    r"[- ]?((?P<half>[ap])\.?m\b\.?)? *"
    r"(?P<utc>z\b|utc|gmt)? *((?P<sign>[-+])(?P<hours>\d{1,2}?):?(?P<minutes>\d\d)?\b)?[a-z_/ ()\[\]]*",
    re.IGNORECASE,
)


def parse_times(
    cells: TextColumn, clock: TextColumn | None, options: ReadOptions, infer_dates: bool
) -> tuple[pd.DatetimeIndex, str]:
    """The times, in UTC where the file fixes a zone and otherwise naive, and a description of the format."""
    if clock is not None:
        cells = replace(cells, text=pc.binary_join_element_wise(cells.text, _insert_colons(clock), " "))
    if clock is None and (numbers := _parse_numeric(cells)) is not None:
        micros, is_aware, description = _convert_numeric(cells, numbers)
        has_offsets = False
    else:
        micros, is_aware, description = _parse_iso(cells) or _parse_text(cells, options.date_order)
        has_offsets = is_aware
    cells.reject(np.abs(micros) > 250 * 365 * DAY, "is not a time between 1720 and 2220")
    description += ", in UTC" if is_aware else ", with no zone"
    if is_aware and _is_daily(micros):
        local = micros
        if options.timezone:
            utc = pd.to_datetime(micros, unit="us", utc=True)
            local = utc.tz_convert(options.timezone).tz_localize(None).as_unit("us").to_numpy("int64")
        elif has_offsets:
            local = _parse_text(cells, options.date_order, apply_offsets=False)[0]
        can_infer = infer_dates and not options.timezone and (local == micros).all()
        if can_infer and _starts_on_previous_day(micros):
            local = micros + DAY
        is_other_date = local // DAY != micros // DAY
        if is_other_date.any() and (len(micros) > 1 or local[0] % DAY == 0):
            micros = np.where(is_other_date, local // DAY * DAY, micros)
            description += ", with each daily bar on its local date"
    times = pd.DatetimeIndex(micros.astype("datetime64[us]"), name="time")
    return times.tz_localize("UTC") if is_aware else times, description


def parse_time(text: str) -> int:
    """An option's ISO date or time, in microseconds since 1970. Without an offset it counts as UTC."""
    return int(pd.Timestamp(datetime.fromisoformat(text)).as_unit("us").asm8.astype(np.int64))


def find_first_index(times: pd.DatetimeIndex, text: str) -> int:
    """The index of the first of the sorted `times` at or after the ISO time `text`."""
    return int(np.searchsorted(times.to_numpy("int64"), parse_time(text)))


def _starts_on_previous_day(micros: Int64Array) -> bool:
    """Whether UTC times lie late on Sunday to Thursday, as the starts of an eastern market's weekdays do."""
    days, clock = np.divmod(micros, DAY)
    weekday_counts = np.bincount((days + 3) % 7, minlength=7)  # 1970-01-01 was a Thursday
    is_late_start = (clock >= 10 * 3600 * _SECOND) & (clock % (900 * _SECOND) == 0)
    return bool(is_late_start.all() and weekday_counts[6] > 4 * weekday_counts[4:6].sum())


def _is_daily(micros: Int64Array) -> bool:
    """Whether bars are a day or more apart. Daylight saving time shortens a day."""
    return len(micros) < 2 or bool(np.median(np.diff(np.sort(micros))) > 0.9 * DAY)


def _parse_numeric(cells: TextColumn) -> Float64Array | None:
    """The column as numbers, unless it holds dates without separators, such as 20240131 or 310124."""
    head = TextColumn(cells.name, cells.text[:200], cells.rows[:200])
    number = r"^-?\d+([.,]\d*)?([eE]\+?\d+)?$"
    if head.match(number).mean() <= 0.5 or head.match(rf"{_COMPACT}$|^\d{{6}}$|^\d{{8}}$").mean() > 0.5:
        return None
    cells.reject(~cells.match(number), "is not a number, as the other times are")
    return pc.replace_substring(cells.text, ",", ".").cast(pa.float64()).to_numpy()


def _convert_numeric(cells: TextColumn, numbers: Float64Array) -> tuple[Int64Array, bool, str]:
    if np.abs(numbers).max() < 1e8:
        cells.reject((numbers < 10_000) | (numbers > 80_000), "is not a time")
        seconds = np.rint((numbers - _SERIAL_DATE_OF_EPOCH) * 86_400)
        return seconds.astype(np.int64) * _SECOND, False, "a spreadsheet's day numbers"
    # Joined files can change their unit midway. Only for times since 2001 does the magnitude give the unit.
    units = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers))
    if not ((seconds := numbers / 1000.0**units) > 1e9).all() or seconds.max() > 5e9:
        units[:] = units.max()
        seconds = numbers / 1000.0**units
        # A gap of decades suggests that some times have lost digits.
        if np.median(seconds) > 1e9 and not ((seconds > 1e8) & (seconds < 1e9)).any():
            cells.reject(seconds < 1e9, "is decades before the other times")
    micros = np.rint(numbers * 1000.0 ** (2 - units)).clip(-9e18, 9e18).astype(np.int64)
    return micros, True, f"{' and '.join(_EPOCH_UNITS[unit] for unit in np.unique(units))} since 1970"


def _insert_colons(clock: TextColumn) -> pa.ChunkedArray:
    """Write 93000 and 0930 as 09:30:00 and 09:30."""
    if not clock.match(r"^\d{1,6}$").all():
        return clock.text
    digits = 6 if pc.max(pc.utf8_length(clock.text)).as_py() > 4 else 4
    padded = pc.utf8_lpad(clock.text, digits, "0")
    return pc.utf8_rtrim(pc.replace_substring_regex(padded, r"(\d\d)", r"\1:"), ":")


def _parse_iso(cells: TextColumn) -> tuple[Int64Array, bool, str] | None:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            nanos = cells.text.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
            return nanos // 1000, bool(zone), "ISO dates"
    return None


def _parse_text(
    cells: TextColumn, date_order: str | None, apply_offsets: bool = True
) -> tuple[Int64Array, bool, str]:
    """Dates and clock times repeat, so each distinct one is parsed once."""
    text = pc.utf8_normalize(cells.text, "NFKC")
    for pattern, replacement in _REWRITE_RULES.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(text, _DATE_AND_CLOCK)
    days, clocks = (column.combine_chunks().dictionary_encode() for column in parts.flatten())
    day_of_row, clock_of_row = days.indices.to_numpy(), clocks.indices.to_numpy()

    first_rows = np.unique(day_of_row, return_index=True)[1]
    date_texts, clock_texts = days.dictionary.to_pylist(), clocks.dictionary.to_pylist()
    dates, description = parse_dates(date_texts, date_order, lambda day: cells.locate(first_rows[day]))
    seconds, offsets = np.array([_parse_clock(text) for text in clock_texts])[clock_of_row].T
    cells.reject(np.isnan(seconds), "has no valid time of day")
    if is_aware := not np.isnan(offsets).all():
        cells.reject(np.isnan(offsets), "has no offset from UTC, where other rows have one")
        seconds = seconds - offsets if apply_offsets else seconds
    midnights = np.array(dates, "datetime64[us]").astype(np.int64)[day_of_row]
    return midnights + np.rint(seconds * _SECOND).astype(np.int64), is_aware, description


def _parse_clock(text: str) -> tuple[float, float]:
    """Seconds since midnight, and the zone's offset. Each is NaN where it cannot be read."""
    if not (clock := _CLOCK.fullmatch(text or "0")):
        return np.nan, np.nan
    hour = int(clock["hour"])
    if hour > (12 if clock["half"] else 24):
        return np.nan, np.nan
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].lower() == "p")
    seconds = 3600 * hour + 60 * int(clock["minute"] or 0) + float((clock["second"] or "0").replace(",", "."))
    if clock["sign"]:
        offset = 3600 * int(clock["hours"]) + 60 * int(clock["minutes"] or 0)
        return seconds, offset if clock["sign"] == "+" else -offset
    return seconds, 0 if clock["utc"] else np.nan  # a name such as CST or IST fixes no offset
