"""Download candles from OANDA's v20 REST API."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

import httpx
import pyarrow as pa
from pyarrow.csv import CSVWriter
from pyarrow.parquet import ParquetWriter
from pydantic import AwareDatetime, BaseModel, Field, ValidationError, field_validator, model_validator

from hdpbench.core.atomic_io import open_atomic
from hdpbench.core.errors import UserError
from hdpbench.core.options import Options

PRACTICE_URL = "https://api-fxpractice.oanda.com"
LIVE_URL = "https://api-fxtrade.oanda.com"
TOKEN_VARIABLE = "OANDA_TOKEN"
GRANULARITIES = (
    *("S5", "S10", "S15", "S30", "M1", "M2", "M4", "M5", "M10", "M15", "M30"),
    *("H1", "H2", "H3", "H4", "H6", "H8", "H12", "D", "W", "M"),
)
PAGE_SIZE = 5000
MAX_ATTEMPTS = 6
MAX_BACKOFF_SECONDS = 60.0
MAX_CLOCK_SKEW = timedelta(minutes=10)

_SCHEMA = pa.schema(
    [("time", pa.timestamp("s", "UTC"))]
    + [(name, pa.float64()) for name in ("open", "high", "low", "close")]
    + [("volume", pa.int64())]
)


class Query(Options):
    """The complete candles that start in [start, end). Times without a zone are in UTC."""

    instrument: str
    granularity: str = "M5"
    start: datetime
    end: datetime = Field(default_factory=lambda: datetime.now(UTC))
    price: Literal["mid", "bid", "ask"] = "mid"

    @field_validator("instrument")
    @classmethod
    def _normalize_instrument(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9]+([_/][A-Za-z0-9]+)*", name):
            raise ValueError("instruments have names such as EUR_USD")
        return name.upper().replace("/", "_")

    @field_validator("start", "end", mode="before")
    @classmethod
    def _convert_to_utc(cls, timestamp: str | datetime) -> datetime:
        timestamp = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)

    @model_validator(mode="after")
    def _validate_query(self) -> Self:
        if self.granularity not in GRANULARITIES:
            raise ValueError(
                f"unknown granularity {self.granularity!r}; choose from {', '.join(GRANULARITIES)}"
            )
        if self.start >= self.end:
            raise ValueError(f"start {_format_time(self.start)} is not before end {_format_time(self.end)}")
        return self


class _Prices(BaseModel):
    o: float
    h: float
    l: float  # noqa: E741 (OANDA's name)
    c: float


class _Candle(BaseModel):
    time: AwareDatetime
    complete: bool
    volume: int
    mid: _Prices | None = None
    bid: _Prices | None = None
    ask: _Prices | None = None


class _Page(BaseModel):
    candles: list[_Candle]


def download_candles(
    query: Query,
    file: Path,
    url: str = PRACTICE_URL,
    progress: Callable[[float, int], None] = lambda fraction, candles: None,
) -> int:
    """Write the candles as CSV, or as Parquet if the name says so, and return their number.

    The write is atomic. `progress` receives the completed fraction of the period and the candle count.
    """
    writer_class = ParquetWriter if file.suffix.lower() == ".parquet" else CSVWriter
    count, period = 0, f"{_format_time(query.start)} to {_format_time(query.end)}"
    try:
        with _connect(url) as client, open_atomic(file) as stream, writer_class(stream, _SCHEMA) as writer:
            for candles in _iterate_pages(client, query):
                writer.write_table(_to_table(candles, query.price))
                count += len(candles)
                progress((candles[-1].time - query.start) / (query.end - query.start), count)
            if not count:
                raise UserError(
                    f"{query.instrument} has no complete {query.granularity} candles from {period}; "
                    "there are none at weekends and on holidays"
                )
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
    return count


def _connect(url: str) -> httpx.Client:
    if not _get_token():
        raise UserError(f"set the environment variable {TOKEN_VARIABLE} to your OANDA API token")
    if not re.fullmatch(r"[!-~]+", _get_token()):
        raise UserError(f"{TOKEN_VARIABLE} contains a space or another invalid character")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise UserError(f"invalid url: {error}") from None
    is_local = address.host in ("localhost", "127.0.0.1", "::1")
    if address.scheme != "https" and not (is_local and address.scheme == "http"):
        raise UserError("the url must start with https://, or the token would be sent unencrypted")
    return httpx.Client(
        base_url=address,
        headers={"Authorization": f"Bearer {_get_token()}", "Accept-Datetime-Format": "RFC3339"},
        timeout=httpx.Timeout(30, connect=10),
        trust_env=not is_local,  # a proxy would see the token
    )


def _get_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


def _iterate_pages(client: httpx.Client, query: Query) -> Iterator[list[_Candle]]:
    """New candles, page by page. A short or empty page is not the end, and `to` is never sent: OANDA rejects
    a value ahead of its own clock."""
    cursor: datetime | None = None
    while page := _find_next_page(client, query, cursor):
        complete = {candle.time: candle for candle in page if candle.complete}
        if selected := [candle for candle in complete.values() if query.start <= candle.time < query.end]:
            yield selected
        if not page[-1].complete or page[-1].time + _get_duration(query.granularity) >= query.end:
            return
        cursor = page[-1].time


def _find_next_page(client: httpx.Client, query: Query, cursor: datetime | None) -> list[_Candle]:
    """The first candles after `cursor`, or none if there are none up to `query.end`.

    After an empty page the requested time moves forward by a doubling stride. A longer stride can skip
    candles, so only a stride of one candle ends the search.
    """

    def request_new_candles(start: datetime, include_first: bool = True) -> list[_Candle]:
        page = _request_page(client, query, start, include_first)
        if any(earlier.time > later.time for earlier, later in pairwise(page)):
            raise UserError(f"OANDA sent candles out of order, after {_format_time(start)}")
        return [candle for candle in page if cursor is None or candle.time > cursor]

    origin = cursor or query.start
    if page := request_new_candles(origin, include_first=cursor is None):
        return page
    duration = _get_duration(query.granularity)
    limit = min(query.end, datetime.now(UTC) - MAX_CLOCK_SKEW)
    start, stride = origin, 1
    while start < limit:
        probe = min(start + stride * duration, limit)
        if not (page := request_new_candles(probe)):
            start, stride = probe, min(2 * stride, PAGE_SIZE - 1)
        elif stride > 1:
            stride = 1
        else:
            break
    # If the empty pages were a transient fault, the search has moved past candles.
    return request_new_candles(origin, include_first=cursor is None) or page


def _get_duration(granularity: str) -> timedelta:
    """The shortest interval between two candles."""
    if days := {"D": 1, "W": 7, "M": 28}.get(granularity):
        return timedelta(days)
    return timedelta(seconds={"S": 1, "M": 60, "H": 3600}[granularity[0]] * int(granularity[1:]))


def _request_page(client: httpx.Client, query: Query, start: datetime, include_first: bool) -> list[_Candle]:
    parameters = {
        "granularity": query.granularity,
        "price": query.price[0].upper(),
        "from": _format_time(start),
        "count": str(PAGE_SIZE),
        "includeFirst": "true" if include_first else "false",
    }
    backoff = 0.0
    for attempt in range(MAX_ATTEMPTS):
        time.sleep(backoff)
        backoff = 0.5 * 2**attempt  # OANDA allows two new connections a second
        try:
            response = client.get(f"/v3/instruments/{query.instrument}/candles", params=parameters)
            if response.status_code == httpx.codes.OK:
                return _Page.model_validate_json(response.content).candles
        except httpx.RequestError as error:
            cause = f"{type(error).__name__}: {_sanitize(str(error))}"
        except ValidationError:
            cause = "the response contained no valid candles"
        else:
            cause = _describe_error(response)
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS and not response.is_server_error:
                raise UserError(f"OANDA rejected the request: {cause}")
            if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                backoff = min(max(backoff, float(retry_after)), MAX_BACKOFF_SECONDS)
    raise UserError(f"no candles from {parameters['from']} after {MAX_ATTEMPTS} attempts: {cause}")


def _describe_error(response: httpx.Response) -> str:
    message = response.reason_phrase
    with suppress(ValueError, KeyError, TypeError):
        message = str(response.json()["errorMessage"])
    cause = f"{response.status_code} {_sanitize(message)}"
    if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        return f"{cause}; check {TOKEN_VARIABLE}, and use --live for a live account's token"
    if "'instrument'" in message:
        return f"{cause}; OANDA has pairs such as EUR_USD and no single stocks, so use a CSV file for those"
    return cause


def _sanitize(text: str) -> str:
    """One short printable line, without the token, which a server or a proxy may echo."""
    redacted = text.replace(_get_token(), "[token]")
    return "".join(c if c.isprintable() else " " for c in redacted)[:200].rstrip(". ")


def _to_table(candles: list[_Candle], price: str) -> pa.Table:
    prices = [getattr(candle, price) for candle in candles]
    if not all(prices):
        raise UserError(f"OANDA sent candles without {price} prices")
    rows = [(c.time, p.o, p.h, p.l, p.c, c.volume) for c, p in zip(candles, prices, strict=True)]
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=_SCHEMA)


def _format_time(timestamp: datetime) -> str:
    return timestamp.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
