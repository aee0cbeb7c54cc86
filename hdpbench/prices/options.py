"""The options of reading and adjusting a file of candles."""

from datetime import date, datetime
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator

from hdpbench.core.options import Options

Role = Literal[
    "time", "clock", "open", "high", "low", "close", "volume",
    "adjusted", "factor", "split", "dividend", "ticker",
]  # fmt: skip


def _validate_time(time: Any) -> Any:
    """Accept an ISO string, or a date or time of TOML's own types."""
    if isinstance(time, str):
        datetime.fromisoformat(time)
    return time.isoformat() if isinstance(time, date) else time


IsoTime = Annotated[str, BeforeValidator(_validate_time)]


class ReadOptions(Options):
    ticker: str | None = None
    """Which asset of a file with several. The shipped file has AAPL (the default), FB, GOOG, IBM and MSFT."""
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read a date such as 01/02/03. Needed only where the file is ambiguous."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where the file is ambiguous."""
    columns: dict[Role, str | int | Literal[False]] = Field(default_factory=dict)
    """Columns that are not recognised, by header or by position from 1: `{ close = "Kurs", time = 2 }`.
    False ignores an optional column: `{ adjusted = false }`."""
    encoding: str = "utf-8-sig"
    """The text file's encoding, such as "utf-16" or "cp1252". Decoding is strict."""
    timezone: str | None = None
    """The IANA time zone whose calendar dates daily bars. Unless set, the file's own UTC offsets."""
    start: IsoTime | None = None
    """Use no bar before this ISO date or time."""
    end: IsoTime | None = None
    """Use only bars before this ISO date or time."""

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[Role, str | int]) -> dict[Role, str | int]:
        for role in ("time", "open", "high", "low", "close"):
            if columns.get(role) is False:
                raise ValueError(f"{role} is required, and cannot be ignored")
        return columns

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, timezone: str | None) -> str | None:
        if timezone not in (None, "UTC") and timezone not in available_timezones():
            raise ValueError('expected an IANA time zone, such as "Asia/Tokyo"')
        return timezone


class AdjustOptions(ReadOptions):
    splits: dict[IsoTime, PositiveFloat] = Field(default_factory=dict)
    """Splits that the file does not state, as new shares per old share from a date: `{ 2005-02-28 = 2 }`."""
    accept_jumps: bool | list[str] = False
    """The dates or times of split-sized gaps and one-bar spikes that are real moves, or true for all."""
    adjust_volume: bool | None = None
    """Whether volume is adjusted for splits. Unless set, it is, except where it clearly already was."""

    @field_validator("accept_jumps", mode="before")
    @classmethod
    def _validate_accept_jumps(cls, times: Any) -> Any:
        """The union's own error would only say that a boolean is expected."""
        if not isinstance(times, bool | list | tuple):
            raise ValueError("expected true, false or a list of ISO dates or times")
        return times if isinstance(times, bool) else list(map(_validate_time, times))
