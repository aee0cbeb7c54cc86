"""The client against a local server that behaves as OANDA documents, and as its users report."""

import json
import logging
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest
from typer.testing import CliRunner

from hdpbench import UserError, read_candles
from hdpbench.cli.candles import app
from hdpbench.prices import oanda

TOKEN = "0123456789abcdef-fedcba9876543210"


def make_candles(start, end, step):
    """Candles without the weekend, which lasts from Friday 22:00 to Sunday 22:00 UTC."""
    times = pd.date_range(start, end, freq=step, tz="UTC", inclusive="left")
    times = times[(times + pd.Timedelta("2h")).day_of_week < 5]
    return [
        {
            "time": f"{time}.000000000Z",
            "complete": True,
            "volume": index,
            "mid": {"o": "151.200", "h": "159.999", "l": "150.000", "c": f"151.{index % 1000:03}"},
        }
        for index, time in enumerate(times.strftime("%Y-%m-%dT%H:%M:%S"))
    ]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        mock, address = self.server, urlsplit(self.path)
        parameters = dict(parse_qsl(address.query))
        mock.requests.append(parameters)
        mock.ports.add(self.client_address[1])
        fault = mock.faults.pop(0) if mock.faults else None
        status, body, headers = (
            fault if isinstance(fault, tuple) else (*self.build_response(address.path, parameters), {})
        )
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = fault == "cut"
        self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    def build_response(self, path, parameters):
        mock = self.server
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"errorMessage": "Insufficient authorization to perform request."}
        if path != f"/v3/instruments/{mock.instrument}/candles":
            return 400, {"errorMessage": "Invalid value specified for 'instrument'"}
        if int(parameters.get("count", 500)) > 5000:
            return 400, {"errorMessage": "Maximum value for 'count' exceeded"}
        if {"from", "to", "count"} <= parameters.keys():
            return 400, {
                "errorMessage": "'count' cannot be specified when 'to' and 'from' parameters are set"
            }
        for name in parameters.keys() & {"from", "to"}:
            if datetime.fromisoformat(parameters[name]) > mock.now:
                return 400, {"errorMessage": f"Invalid value specified for '{name}'. Time is in the future"}
        start_index = sum(candle["time"][:19] <= parameters["from"][:19] for candle in mock.candles) - 1
        first = max(start_index + (parameters["includeFirst"] == "false") - mock.overlap, 0)
        page = mock.candles[first : first + min(int(parameters["count"]), mock.page_size)]
        if mock.window:
            window_end = (datetime.fromisoformat(parameters["from"]) + mock.window).isoformat()
            page = [candle for candle in page if candle["time"] < window_end]
        keys = {
            "time",
            "complete",
            "volume",
            *({"M": "mid", "B": "bid", "A": "ask"}[p] for p in parameters["price"]),
        }
        candles = [{key: candle[key] for key in candle.keys() & keys} for candle in page]
        return 200, {
            "instrument": mock.instrument,
            "granularity": parameters["granularity"],
            "candles": candles,
        }

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.instrument, server.candles = "USD_JPY", make_candles("2024-01-04", "2024-01-10", "1h")
        server.now, server.page_size, server.overlap = datetime.now(UTC), 5000, 0
        server.window = None
        server.requests, server.faults, server.delays, server.ports = [], [], [], set()
        monkeypatch.setenv("OANDA_TOKEN", TOKEN)
        monkeypatch.setattr(oanda, "time", SimpleNamespace(sleep=server.delays.append))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch_candles(mock, tmp_path):
    def fetch_candles(name="out.csv", **query):
        query = {"instrument": mock.instrument, "granularity": "H1", "start": "2024-01-04"} | query
        oanda.download_candles(oanda.Query.parse(query), tmp_path / name, mock.url)
        return read_candles(tmp_path / name)

    return fetch_candles


def assert_candles_equal(frame, candles, price="mid"):
    assert list(frame.index) == [pd.Timestamp(candle["time"]) for candle in candles]
    expected = [[*(float(candle[price][key]) for key in "ohlc"), candle["volume"]] for candle in candles]
    assert frame.to_numpy().tolist() == expected


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_full_pages_over_one_connection(mock, fetch_candles, name):
    mock.candles = make_candles("2024-01-04", "2024-01-10", "30s")
    assert_candles_equal(fetch_candles(name, granularity="S30", end="2024-01-10"), mock.candles)
    assert [parameters["includeFirst"] for parameters in mock.requests] == ["true", "false", "false"]
    assert len(mock.ports) == 1


@pytest.mark.parametrize(("page", "overlap"), [(1, 0), (9, 0), (9, 3)])
def test_short_and_overlapping_pages_over_a_weekend(mock, fetch_candles, page, overlap):
    mock.page_size, mock.overlap = page, overlap
    frame = fetch_candles(start="2024-01-05T19:30", end="2024-01-08T02:00+01:00")
    assert frame.index.strftime("%a %H").tolist() == ["Fri 20", "Fri 21", "Sun 22", "Sun 23", "Mon 00"]


def test_a_weekend_alone_has_no_candles(fetch_candles, tmp_path):
    with pytest.raises(UserError, match=r"no complete H1 candles from 2024-01-06.*weekends"):
        fetch_candles(start="2024-01-06", end="2024-01-07T09:00")
    assert not list(tmp_path.iterdir())


def test_a_server_that_repeats_itself_ends_the_download(mock, fetch_candles):
    mock.overlap = 10**6
    assert_candles_equal(fetch_candles(end="2024-01-11"), mock.candles)
    assert len(mock.requests) < 15


@pytest.mark.parametrize("empty_count", [1, 2, 4])
@pytest.mark.parametrize("page_index", [0, 1, 3])
def test_download_continues_after_empty_pages(mock, fetch_candles, page_index, empty_count):
    mock.page_size = 20
    mock.faults = [None] * page_index + [(200, {"candles": []}, {})] * empty_count
    assert_candles_equal(fetch_candles(end="2024-01-10"), mock.candles)


@pytest.mark.parametrize("window_hours", [2, 30, 500])
def test_download_crosses_a_period_without_candles(mock, fetch_candles, window_hours):
    mock.window = timedelta(hours=window_hours)
    mock.candles += make_candles("2024-03-05 07:00", "2024-03-07", "1h")
    assert_candles_equal(fetch_candles(end="2024-04-01"), mock.candles)


def test_a_slow_clock_and_an_end_tomorrow(mock, fetch_candles):
    mock.now -= timedelta(seconds=60)
    mock.candles[-1]["complete"] = False
    assert_candles_equal(fetch_candles(end=datetime.now(UTC) + timedelta(days=1)), mock.candles[:-1])


@pytest.mark.parametrize(
    ("name", "price", "complete"), [("GBP_USD_D_ask", "ask", 99), ("AUD_JPY_M1_bid_ask", "bid", 3)]
)
def test_recorded_responses(shared, mock, fetch_candles, name, price, complete):
    recorded = json.loads((shared / f"trading/oanda/candles_{name}.json").read_text())
    mock.instrument, mock.candles, mock.page_size = recorded["instrument"], recorded["candles"], 30
    frame = fetch_candles(start="2018-01-01", granularity=recorded["granularity"], price=price)
    assert_candles_equal(frame, mock.candles[:complete], price)


def test_transient_errors_are_retried_with_exponential_backoff(mock, fetch_candles):
    mock.page_size = 50
    mock.faults = [None, (503, "<html>busy", {}), "cut", (200, "{", {}), (429, {}, {"Retry-After": 7})]
    mock.faults += [(429, {}, {"Retry-After": 86_400})]
    assert_candles_equal(fetch_candles(), mock.candles)
    assert [delay for delay in mock.delays if delay] == [0.5, 1, 2, 7, 60]


@pytest.mark.parametrize(
    ("fault", "cause"), [((500, "oops", {}), "500"), ((429, {}, {}), "429"), ("cut", "RemoteProtocolError")]
)
def test_a_page_that_keeps_failing_leaves_the_old_file(mock, fetch_candles, tmp_path, fault, cause):
    (tmp_path / "out.csv").write_text("old")
    mock.page_size, mock.faults = 50, [None] + [fault] * 100
    with pytest.raises(UserError, match=f"after 6 attempts: {cause}"):
        fetch_candles()
    assert len(mock.requests) == 7
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.csv": "old"}


@pytest.mark.parametrize(
    ("query", "token", "cause", "request_count"),
    [
        ({"instrument": "AAPL"}, TOKEN, "400 Invalid value .* use a CSV file", 1),
        ({"start": "2999-01-01", "end": "2999-02-01"}, TOKEN, "400 .* in the future", 1),
        ({}, "wrong", "401 Insufficient .* check OANDA_TOKEN", 1),
        ({"price": "ask"}, TOKEN, "without ask prices", 1),
        ({}, "", "set the environment variable OANDA_TOKEN", 0),
        ({}, "two\nlines", "^OANDA_TOKEN contains a space", 0),
        ({"granularity": "1D"}, TOKEN, "choose from S5", 0),
        ({"instrument": "../accounts"}, TOKEN, "names such as EUR_USD", 0),
        ({"start": "01/02/2024"}, TOKEN, "start = '01/02/2024'", 0),
        ({"end": "2020-01-01"}, TOKEN, "is not before end", 0),
        ({"name": "absent/out.csv"}, TOKEN, "cannot write", 0),
    ],
)
def test_client_errors_are_not_retried(mock, fetch_candles, monkeypatch, query, token, cause, request_count):
    monkeypatch.setenv("OANDA_TOKEN", token)
    with pytest.raises(UserError, match=cause):
        fetch_candles(**query)
    assert len(mock.requests) == request_count


def test_candles_out_of_order_fail_the_download(mock, fetch_candles):
    mock.candles[5], mock.candles[6] = mock.candles[6], mock.candles[5]
    with pytest.raises(UserError, match="out of order"):
        fetch_candles()


def test_a_redirect_is_not_followed(mock, fetch_candles):
    mock.faults = [(302, "", {"Location": f"{mock.url}/elsewhere"})]
    with pytest.raises(UserError, match="302"):
        fetch_candles()
    assert len(mock.requests) == 1


def test_the_token_reaches_no_log_or_error(mock, fetch_candles, caplog):
    caplog.set_level(logging.DEBUG)
    mock.faults = ["cut", (401, {"errorMessage": f"Bad header:\nBearer {TOKEN}"}, {})]
    with pytest.raises(UserError, match=r"Bad header: Bearer \[token\]") as raised:
        fetch_candles()
    assert "HTTP Request" in caplog.text
    assert TOKEN not in caplog.text + str(raised.getrepr(showlocals=True))


def test_the_command_reports_progress_and_keeps_an_existing_file(mock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mock.page_size = 50
    command = ["fetch", "usd/jpy", "--start", "2024-01-04", "--end", "2024-01-10", "--granularity", "h1"]
    command += ["--url", mock.url]
    result = CliRunner().invoke(app, command)
    assert result.stdout == "wrote 96 candles to USD_JPY_H1.csv\n"
    assert result.stderr.splitlines() == [" 67% 50 candles", " 99% 96 candles"]
    assert_candles_equal(read_candles("USD_JPY_H1.csv"), mock.candles)
    assert "pass --overwrite" in str(CliRunner().invoke(app, command).exception)
    assert CliRunner().invoke(app, [*command, "--overwrite"]).exit_code == 0


def test_the_token_is_not_sent_unencrypted(mock, tmp_path, monkeypatch):
    monkeypatch.setattr(oanda.httpx, "Client", lambda **_: pytest.fail("a client was made"))
    query = oanda.Query.parse({"instrument": "USD_JPY", "start": "2024-01-04"})
    with pytest.raises(UserError, match="https://"):
        oanda.download_candles(query, tmp_path / "out.csv", "http://mock.invalid")
