import gzip
from datetime import date

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow.parquet import write_table
from typer.testing import CliRunner

from hdpbench import UserError, read_candles
from hdpbench.cli.candles import app
from hdpbench.prices.candles import parse_candle_file
from hdpbench.prices.options import ReadOptions
from hdpbench.prices.reading import dates, tables

HEADER = "Date,Open,High,Low,Close,Volume"
BARS = [[1010.5, 1030.5, 1000.5, 1020.5, 1500], [1020.5, 1040.5, 1015.5, 1025.5, 2500000]]
DAYS = ["2024-01-12T00:00:00", "2024-01-15T00:00:00"]


@pytest.fixture
def read_lines(tmp_path):
    def read_lines(*lines, **options):
        (tmp_path / "bars.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_candles(tmp_path / "bars.csv", **options)

    return read_lines


def format_times(frame):
    return [time.isoformat() for time in frame.index]


def format_rows(row, days=("2024-01-12", "2024-01-15")):
    return [
        row.format(t=day, **dict(zip("ohlcv", bar, strict=True))) for day, bar in zip(days, BARS, strict=True)
    ]


ROWS = format_rows("{t},{o},{h},{l},{c},{v}")


def test_real_exports(shared):
    directory = shared / "trading/exports/public"
    expected = pd.read_csv(directory / "expected.csv")
    assert len(expected) == 9
    for case in expected.itertuples():
        parsed = parse_candle_file(directory / case.file, ReadOptions())
        bars = parsed.bars
        assert list(bars) == ["open", "high", "low", "close", "volume"] and bars.index.is_monotonic_increasing
        dropped = int(parsed.summary.get("dropped", "0").split()[0].replace(",", ""))
        assert (len(bars), dropped) == (case.rows, case.dropped_rows)
        assert format_times(bars.iloc[[0, -1]]) == [pd.Timestamp(t).isoformat() for t in case[4:6]]
        assert bars.close.iloc[[0, -1]].tolist() == [case.first_close, case.last_close]
        open_and_close = bars[["open", "close"]]
        is_outside = (open_and_close.max(axis=1) > bars.high) | (open_and_close.min(axis=1) < bars.low)
        assert is_outside.sum() == case.rows_with_open_or_close_outside_high_low
        assert bars.volume.median() > 0


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (HEADER, "{t},{o},{h},{l},{c},{v}"),
        ("", "{t},{o},{h},{l},{c},{v}"),
        ("", "{t},{l},{h},{o},{c},{v}"),
        (",0,1,2,3,4,5", "7,{t},{o},{h},{l},{c},{v}"),
        ("", "7,ABC,{t},{o},{h},{l},{c},{v},0"),
        ("", "{t} {o}   {h} {l} {c} {v}"),
        ("Prices of ABC\nExported,2024-02-01\n\n" + HEADER + "\n,USD,USD,USD,USD,shares",
         "{t},{o},{h},{l},{c},{v}"),
        ("sep=|\ndate|close|low|high|open|volume|", "{t}|{c}|{l}|{h}|{o}|{v}|"),
        ("Date, Open, High, Low, Close*, Adj Close**, Volume", '{t}, "{o:,}", {h}, {l}, {c}, 3, "{v:,}"'),
        (",ABC.Open,ABC.High,ABC.Low,ABC.Close,ABC.Volume,ABC.Adjusted", "{t},{o},{h},{l},{c},{v},3"),
        ("Open,High,Low,Close,Volume", "{t},{o},{h},{l},{c},{v}"),
        (",date,1. open,2. high,3. low,4. close,5. volume", "0,{t},{o},{h},{l},{c},{v}"),
        ("v,vw,o,c,h,l,t,n", "{v},1,{o},{c},{h},{l},{t},9"),
        ("date,adjOpen,adjClose,adjVolume,close,high,low,open,volume", "{t},2,3,4,{c},{h},{l},{o},{v}"),
        ("Date,Prev Close,Open Price,High Price,Low Price,Last Price,Close Price,52W H,Total Traded Quantity",
         "{t},9,{o},{h},{l},9,{c},9,{v}"),
        ("Date,Open Interest,PX_OPEN,PX_HIGH,PX_LOW,PX_LAST,PX_VOLUME", "{t},5,{o},{h},{l},{c},{v}"),
        ("timeOpen,timeClose,open,high,low,close,volume", "{t},{t}T23:59:59,{o},{h},{l},{c},{v}"),
        ("time,bid_o,bid_c,mid_o,mid_h,mid_l,mid_c,volume", "{t},1,1,{o},{h},{l},{c},{v}"),
        ("Data\tOtwarcie\tNajwyższy\tNajniższy\tZamknięcie\tWolumen", "{t}\t{o}\t{h}\t{l}\t{c}\t{v}"),
        ("Date;Dernier;Ouv.;Plus Haut;Plus Bas;Vol.", "{t};{c} €;{o} €;{h} €;{l} €;{v}"),
        (",MA.Open,MA.High,MA.Low,MA.Close,MA.Volume,MA.Adjusted", "{t},{o},{h},{l},{c},{v},3"),
        ("Date,Adj. Open,Adj. High,Adj. Low,Adj. Close,Adj. Volume", "{t},{o},{h},{l},{c},{v}"),
        ("TRADEDATE,PREVCLOSE,OPENPRICE,HIGHPRICE,LOWPRICE,LASTPRICE,ADJCLOSE,TOTALVOLUME",
         "{t},9,{o},{h},{l},{c},3,{v}"),
        ("timeOpen,open,high,low,close,volume,timestamp", "{t},{o},{h},{l},{c},{v},{t}T23:59:59"),
        ("Date\tOpen\tHigh\tLow\tClose Close price adjusted for splits.\t"
         "Adj Close Adjusted close price adjusted for dividends.\tVolume", "{t}\t{o}\t{h}\t{l}\t{c}\t3\t{v}"),
        ("High,1040.5,2024-01-15,Most,2500000,2024-01-15\n" + HEADER, "{t},{o},{h},{l},{c},{v}"),
        ("", "{t},{o},{h},{l},{c},1020,{v}"),
        ("日期,开盘,收盘,最高,最低,成交量", "{t},{o},{c},{h},{l},{v}"),
    ],
)  # fmt: skip
def test_layouts(read_lines, header, row):
    frame = read_lines(header, *format_rows(row))
    assert (format_times(frame), frame.to_numpy().tolist()) == (DAYS, BARS)


@pytest.mark.parametrize("days", [("12 Jan 2024", "15 Jan 2024"), ("45303", "45306")])
def test_times_under_a_header_that_belongs_to_the_prices(read_lines, days):
    headers = ["Price,Open,High,Low,Close,Volume", "Ticker" + ",ABC" * 5, "Date,,,,,"]
    assert format_times(read_lines(*headers, *format_rows("{t},{o},{h},{l},{c},{v}", days))) == DAYS


@pytest.mark.parametrize(
    "extra", ["", "   ", ",,,,,", HEADER, "2024-01-13,null,null,null,null,null", "2024-01-13,0.24 Dividend"]
)
def test_rows_that_are_not_bars(read_lines, extra):
    frame = read_lines(HEADER, extra, ROWS[1], extra, ROWS[0], extra, "Total,1,2,3,4,5", "Source: my broker")
    assert (format_times(frame), frame.to_numpy().tolist()) == (DAYS, BARS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20240115", "2024-01-15T00:00:00"),
        ("15.01.2024", "2024-01-15T00:00:00"),
        ("1/15/2024 4:05 PM", "2024-01-15T16:05:00"),
        ("1/15/2024 12:05:09 a.m.", "2024-01-15T00:05:09"),
        ("Monday, January 15th, 2024", "2024-01-15T00:00:00"),
        ("Jan 02, 2024", "2024-01-02T00:00:00"),
        ("2. März 2024", "2024-03-02T00:00:00"),
        ("02-Jan-2024", "2024-01-02T00:00:00"),
        ("2024年1月2日", "2024-01-02T00:00:00"),
        ("2024-02", "2024-02-01T00:00:00"),
        ("Feb 2024", "2024-02-01T00:00:00"),
        ("15/01/2024 16.05.09", "2024-01-15T16:05:09"),
        ("4:05 PM 15/01/2024", "2024-01-15T16:05:00"),
        ("15JAN2024:16:05:09", "2024-01-15T16:05:09"),
        ("2024-01-15-16:05", "2024-01-15T16:05:00"),
        ("2024. 1. 15 오후 3:30:00", "2024-01-15T15:30:00"),
        ("Mon Jan 15 09:30:00 UTC 2024", "2024-01-15T09:30:00+00:00"),
        ("2024-01-15T09:30+01:00[Europe/Paris]", "2024-01-15T08:30:00+00:00"),
        ("2024-01-15 08-PM", "2024-01-15T20:00:00"),
        ("20240115 170500", "2024-01-15T17:05:00"),
        ("202401151705", "2024-01-15T17:05:00"),
        ("20240115  09:30:00 US/Eastern", "2024-01-15T09:30:00"),
        ("2024-01-15T09:30:00.000000000Z", "2024-01-15T09:30:00+00:00"),
        ("2024-01-15 09:30:00+05:30", "2024-01-15T04:00:00+00:00"),
        ("2024-01-15 09:30:00 UTC", "2024-01-15T09:30:00+00:00"),
        ("15.01.2024 09:30:00.500 GMT+0100", "2024-01-15T08:30:00.500000+00:00"),
        ("Mon Jan 15 2024 09:30:00 GMT-0500 (EST)", "2024-01-15T14:30:00+00:00"),
        ("1705311000", "2024-01-15T09:30:00+00:00"),
        ("1705311000.000000000", "2024-01-15T09:30:00+00:00"),
        ("1705311000000000000", "2024-01-15T09:30:00+00:00"),
        ("-315619200", "1960-01-01T00:00:00+00:00"),
        ("45306.25", "2024-01-15T06:00:00"),
    ],
)
def test_times(read_lines, text, expected):
    assert format_times(read_lines(HEADER, f'"{text}",2,3,1,2,5')) == [expected]


@pytest.mark.parametrize(
    "lines",
    [
        ["<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>", "ABC,5,20240115,93000,2,3,1,2"],
        ["Time,Date,Open,High,Low,Close", "9:30 AM,01/15/2024,2,3,1,2"],
        ["Fecha;Hora;Apertura;Máximo;Mínimo;Cierre", "15/01/2024;093000;2;3;1;2"],
        ["2024.01.15,09:30,2,3,1,2,7"],
        ["20240115,0930,2,3,1,2,7"],
    ],
)
def test_the_time_of_day_in_a_column_of_its_own(read_lines, lines):
    assert format_times(read_lines(*lines)) == ["2024-01-15T09:30:00"]


def test_prices_that_resemble_a_time_of_day(read_lines):
    assert read_lines("20240115,1230,1250,1210,1240,7").iloc[0].tolist() == [1230, 1250, 1210, 1240, 7]


@pytest.mark.parametrize("clocks", [("09:01:00", "09:02:00"), ("9:01 AM", "9:02 AM"), ("090100", "090200")])
def test_clock_column_without_a_header(read_lines, clocks):
    frame = read_lines(HEADER + ",OpenInterest", *format_rows("2024-03-04,{t},{o},{h},{l},{c},{v},0", clocks))
    assert (format_times(frame), frame.to_numpy().tolist()) == (
        ["2024-03-04T09:01:00", "2024-03-04T09:02:00"],
        BARS,
    )


def test_missing_header_is_reported_with_the_field_count(read_lines):
    with pytest.raises(UserError, match="7 fields have 6 headers"):
        read_lines(HEADER, *format_rows("ABC,{t},{o},{h},{l},{c},{v}"))


@pytest.mark.parametrize(
    "timestamps",
    [
        ("2024-03-29 00:00:00+01:00", "2024-04-02 00:00:00+02:00"),
        ("29.03.2024 00:00 GMT+0900", "02.04.2024 00:00 GMT+0900"),
        ("2024-03-29T20:00-04:00", "2024-04-02T20:00-04:00"),
    ],
)
def test_daily_bars_keep_their_local_dates(read_lines, timestamps):
    lines = [HEADER, *format_rows("{t},{o},{h},{l},{c},{v}", timestamps)]
    assert read_lines(*lines).index.strftime("%F").tolist() == ["2024-03-29", "2024-04-02"]
    assert read_lines(*lines, start="2024-03-29", end="2024-04-02").to_numpy().tolist() == BARS[:1]


def test_intraday_bars_keep_their_instants(read_lines):
    frame = read_lines(HEADER, "2024-03-04 00:00+01:00,2,3,1,2,5", "2024-03-04 04:00+01:00,2,3,1,2,5")
    assert format_times(frame) == ["2024-03-03T23:00:00+00:00", "2024-03-04T03:00:00+00:00"]


def test_timezone_dates_daily_epoch_times(read_lines):
    rows = [f"{day.timestamp():.0f},2,3,1,2,5" for day in pd.date_range("2024-03-04", periods=7, tz="Japan")]
    assert read_lines(*rows, timezone="Asia/Tokyo").index.day.tolist() == list(range(4, 11))
    with pytest.raises(UserError, match="timezone = 'Tokyo': expected an IANA time zone"):
        read_lines(*rows, timezone="Tokyo")


@pytest.mark.parametrize("years", [range(1962, 2032), range(1928, 2025)])
@pytest.mark.parametrize("current_year", [2010, 2070])
def test_two_digit_years_are_independent_of_the_current_date(read_lines, monkeypatch, years, current_year):
    class FixedDate(date):
        @classmethod
        def today(cls):
            return cls(current_year, 1, 1)

    monkeypatch.setattr(dates, "date", FixedDate)
    rows = [f"15/06/{year % 100:02},2,3,1,2,5" for year in years]
    assert read_lines(HEADER, *rows, date_order="day-first").index.year.tolist() == list(years)


@pytest.mark.parametrize(
    "bad_row",
    ["{},2,3,1,-2,5", "{},2,3,1,,5", "{},2,x,1,2,5", "{},2,3,1,2,-5", '{},"2,5",3,1,2,5', "{},2,3",
     "{0},2,3,1,2,5\n{0},2,3,1,2,5"],
)  # fmt: skip
def test_bad_rows_outside_the_period_are_ignored(read_lines, bad_row):
    before = [bad_row.format("2024-01-02"), "2024-01-03,2,3,1,2,5"]
    lines = [HEADER, *before, *ROWS, "2024-02-01,2,3,1,2,5", bad_row.format("2024-02-02")]
    assert read_lines(*lines, start="2024-01-10", end="2024-02-01").to_numpy().tolist() == BARS
    with pytest.raises(UserError, match=r"row \d+"):
        read_lines(*lines, start="2024-01-10")


def test_bad_volume_column_can_be_ignored(read_lines):
    lines = [HEADER, "2024-01-15,2,3,1,2,-5"]
    with pytest.raises(UserError, match=r"columns = \{ volume = false \}"):
        read_lines(*lines)
    assert read_lines(*lines, columns={"volume": False}).volume.item() == 0
    with pytest.raises(UserError, match="close is required"):
        read_lines(*lines, columns={"close": False})


def test_an_epoch_that_changes_its_unit(read_lines):
    frame = read_lines("1735686000000,2,3,1,2,5", "1735689600000000,2,3,1,2,5")
    assert format_times(frame) == ["2024-12-31T23:00:00+00:00", "2025-01-01T00:00:00+00:00"]


@pytest.mark.parametrize("time_format", ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%b-%y", "%y%m%d", "%d%m%Y"])
def test_years_of_two_digits(read_lines, time_format):
    days = pd.bdate_range("1999-12-01", periods=20).append(pd.bdate_range("2012-01-01", periods=20))
    for part in (days, days[20:]):
        assert list(read_lines(HEADER, *(f"{day:{time_format}},2,3,1,2,5" for day in part)).index) == list(
            part
        )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.dates(date(1960, 1, 1), date(2025, 1, 1)), min_size=1, max_size=4, unique=True),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%Y.%m.%d", "%d %b %Y"]),
    st.integers(1, 10**9),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.integers(0, 4),
)
def test_values_round_trip_or_are_rejected_as_ambiguous(
    read_lines, days, time_format, mantissa, marks, decimal_count
):
    price = mantissa / 10**decimal_count
    text = f"{price:,.{decimal_count}f}".translate(str.maketrans(",.", marks))
    lines = [
        HEADER.replace(",", ";"),
        *(f"{day:{time_format}};{text};{text};{text};{text};1" for day in days),
    ]
    try:
        frame = read_lines(*lines)
    except UserError as error:
        assert "ambiguous" in str(error)
        frame = read_lines(
            *lines, decimal=marks[1], date_order="day-first" if time_format[1] == "d" else "month-first"
        )
    assert (list(frame.index.date), set(frame.close)) == (sorted(days), {price})


@pytest.mark.parametrize(
    ("text", "volume"),
    [("1.5K", 1500), ("8.2 M", 8_200_000), ("1B", 1e9), ("1,23,456", 123_456), ("1\u202f234.5", 1234.5),
     ("US$1,200", 1200), ("1.5e+3", 1500), ("１２", 12), ("-", 0), ("", 0), ("N/A", 0)],
)  # fmt: skip
def test_numbers(read_lines, text, volume):
    assert read_lines(HEADER, f'2024-01-15,2.5,3,1,2,"{text}"').volume.item() == volume


@pytest.mark.parametrize(
    ("separator", "day", "rest"),
    [(",", "15/01/2024", "5,"), ("\t", "15/01/2024", "1234,"), ("\t", "2024.01.15", "5,"),
     (";", "15/01/2024", "5,0.31%")],
)  # fmt: skip
def test_three_decimals_where_the_file_rules_out_thousands(read_lines, separator, day, rest):
    lines = [f"{HEADER},Change", f"{day},151.234,151.234,151.234,151.234,{rest}"]
    assert read_lines(*(line.replace(",", separator) for line in lines)).close.item() == 151.234


@pytest.mark.parametrize(("separator", "day"), [("\t", "15.01.2024"), (";", "2024-01-15")])
def test_three_decimals_are_otherwise_ambiguous(read_lines, separator, day):
    with pytest.raises(UserError, match="ambiguous"):
        read_lines(separator.join([day, *["151.234"] * 4]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            ["01/01/2024,2,3,1,2,5", "01/02/2024,2,3,1,2,5"],
            "row 3: Date '01/02/2024' is ambiguous.*date_order",
        ),
        (["13/01/2024,2,3,1,2,5", "01/14/2024,2,3,1,2,5"], "row 3: .* is not day-first, unlike row 2"),
        ([ROWS[0], "2024-02-30,2,3,1,2,5"], "row 3: Date '2024-02-30' is not a date"),
        ([ROWS[0], "2024-02-03 25:00,2,3,1,2,5"], "row 3: .* no valid time of day"),
        ([ROWS[0], "2024-02-03 10:00Z,2,3,1,2,5"], "row 2: .* no offset from UTC"),
        ([ROWS[0], ",2,3,1,2,5", ROWS[1]], "row 3: Date '' is not a date"),
        (['2024-01-15,"1,234","1,234","1,234","1,234",5'], "row 2: Open '1,234' is ambiguous.*decimal"),
        ([ROWS[0], '2024-01-15,"2,5",3,1,2,5'], "row 2: .* decimal point, but row 3: .* decimal comma"),
        ([*ROWS, "", "note", ROWS[0]], "row 6: Date '2024-01-12' is a duplicate of the time in row 2"),
        ([ROWS[0], "2024-01-15,2,3,0,2,5"], "row 3: Low '0' is not a positive price"),
        ([ROWS[0], "2024-01-15,2,3,1,-$2,5"], r"row 3: Close '-\$2' is not a positive price"),
        ([ROWS[0], "2024-01-15,2,3,1,,5"], "row 3: Close '' is missing"),
        ([ROWS[0], "2024-01-15,2,inf,1,2,5"], "row 3: High 'inf' is not finite"),
        ([ROWS[0], "2024-01-15,about 2,3,1,2,5"], "row 3: Open 'about 2' is not a number"),
        ([ROWS[0], "2024-01-15,2,3,1,2,-5"], "row 3: .* negative volume"),
        ([*ROWS, "2024-01-16,2,3,1,2,5,000"], "row 4 has 7 fields, where the others have 6"),
        ([*ROWS, "2024-01-16,2,3"], "row 4 has 3 fields"),
        ([*ROWS, "x,2,3,1,2,5,6"], "row 4 has 7 fields"),
        ([f"{t},2,3,1,2,5" for t in (1704171600, 17041716, 1704171720)], "row 3: .* decades before"),
        ([ROWS[0], '2024-01-13,2,3,1,2,"5', ROWS[1]], "row 3 opens a quote"),
        (format_rows("{t},{o},{l},{h},{c},{v}"), "in most rows the open or close is outside"),
        ([], "too few rows"),
    ],
)
def test_errors_name_their_row(read_lines, rows, message):
    with pytest.raises(UserError, match=f"bars.csv: {message}"):
        read_lines(HEADER, *rows)


def test_rows_keep_their_numbers_across_chunks(read_lines, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK_SIZE", 4096)
    rows = [f"{1_700_000_000 + 60 * index},2,3,1,2,5" if index % 50 else "a note" for index in range(1, 1000)]
    assert len(read_lines(HEADER, *rows)) == 980
    with pytest.raises(UserError, match="row 1001: Close '0'"):
        read_lines(HEADER, *rows, "1800000000,2,3,1,0,5")
    monkeypatch.setattr(tables, "MAX_ROWS", 500)
    with pytest.raises(UserError, match="more than 500 rows"):
        read_lines(HEADER, *rows)


def test_unknown_headers_can_be_named(read_lines):
    lines = ["Tag,A,B,D,E,F", *ROWS]
    with pytest.raises(UserError, match="no column for open, high, low, close among Tag, A, B"):
        read_lines(*lines)
    columns = {"open": "A", "high": "B", "low": 4, "close": "E", "volume": 6}
    assert read_lines(*lines, columns=columns).to_numpy().tolist() == BARS


def test_without_headers_a_close_before_the_open_is_noticed(read_lines):
    rows = [f"{1_700_000_000 + 60 * n},{101 + n},{102 + n},{99 + n},{100 + n}" for n in range(30)]
    with pytest.raises(UserError, match="the close seems to precede the open"):
        read_lines(*rows)


def test_without_headers_an_adjusted_close_is_not_a_volume(read_lines, walk):
    rows = [f"{1_700_000_000 + 60 * n},{c},{c},{c},{c},{0.9 * c:.2f},{n}" for n, c in enumerate(walk[:30])]
    assert read_lines(*rows).volume.tolist() == list(range(30))


def test_without_headers_a_volume_is_not_a_price(read_lines):
    with pytest.raises(UserError, match="not all prices"):
        read_lines(*format_rows("{t},{v},{c},{h},{l},{o}"))


def test_bars_above_the_first_headers_are_kept(read_lines):
    assert read_lines(ROWS[0], HEADER, ROWS[1]).to_numpy().tolist() == BARS


def test_closes_alone_can_supply_all_prices(read_lines):
    columns = dict.fromkeys(("open", "high", "low", "close"), "SP500")
    assert read_lines("Date,SP500", "2024-01-15,2.5", columns=columns).iloc[0].tolist() == [2.5] * 4 + [0]


def test_bid_or_ask_is_chosen_like_a_ticker(read_lines):
    header = "Date,AskOpen,AskHigh,AskLow,AskClose,BidOpen,BidHigh,BidLow,BidClose,Volume"
    assert (
        read_lines(header, *format_rows("{t},2,3,1,2,{o},{h},{l},{c},{v}"), ticker="Bid").to_numpy().tolist()
        == BARS
    )


def test_a_file_of_another_ticker_is_rejected(read_lines):
    with pytest.raises(UserError, match="unknown ticker 'XYZ'; choose from ABC"):
        read_lines(HEADER, "Ticker" + ",ABC" * 5, *ROWS, ticker="XYZ")


@pytest.mark.parametrize(
    "lines",
    [
        [f"Symbol,{HEADER}", *(f"AB,{row}" for row in ROWS), "ABC,2024-01-12,2,3,1,2,5"],
        ["Price,Close,Close,High,High,Low,Low,Open,Open,Volume,Volume",
         "Ticker" + ",ABC,AB" * 5, "Date" + "," * 10,
         *format_rows("{t},2,{c},3,{h},1,{l},2,{o},5,{v}")],
    ],
)  # fmt: skip
def test_one_of_several_tickers_must_be_chosen(read_lines, lines):
    with pytest.raises(UserError, match=r"ABC.*choose.*ticker"):
        read_lines(*lines)
    assert read_lines(*lines, ticker="AB").to_numpy().tolist() == BARS


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("name", ["Date", None])
def test_parquet(tmp_path, zone, name):
    index = pd.DatetimeIndex(DAYS, name=name, tz=zone)
    columns = pd.MultiIndex.from_product([HEADER.split(",")[1:], ["ABC"]])
    pd.DataFrame(np.float32(BARS), index, columns).to_parquet(tmp_path / "bars.parquet")
    frame = read_candles(tmp_path / "bars.parquet")
    assert (format_times(frame.tz_localize(None)), frame.to_numpy().tolist()) == (DAYS, BARS)


def test_compression_encodings_and_unsupported_files(tmp_path):
    text = "\r\n".join([HEADER, *ROWS])
    files = {
        "a.csv.gz": gzip.compress(text.encode()),
        "wide.csv": text.encode("utf-16"),
        "latin.csv": text.replace("Open", "Eröffnung").encode("cp1252"),
        "a.xlsx": b"PK\x03\x04",
    }
    for name, content in (files | {"cut.parquet": b"PAR1...", "cut.gz": files["a.csv.gz"][:30]}).items():
        (tmp_path / name).write_bytes(content)
    assert read_candles(tmp_path / "a.csv.gz").to_numpy().tolist() == BARS
    assert read_candles(tmp_path / "wide.csv", encoding="utf-16").to_numpy().tolist() == BARS
    messages = {
        "wide.csv": "set encoding",
        "a.xlsx": "as CSV",
        "cut.parquet": "cannot read",
        "cut.gz": "cannot read",
        "latin.csv": "cannot decode .* byte 0xf6 .* set encoding",
    }
    for name, message in (messages | {"absent.csv": "No such file", ".": "directory"}).items():
        with pytest.raises(UserError, match=message):
            read_candles(tmp_path / name)


def test_an_undecodable_byte_after_the_sample_is_rejected(tmp_path):
    rows = [f"{1_700_000_000 + 60 * index},2,3,1,2,5" for index in range(20_000)]
    (tmp_path / "bars.csv").write_text("\n".join([HEADER, *rows, "Quelle: Börse"]), encoding="cp1252")
    with pytest.raises(UserError, match=r"cannot decode .* set encoding"):
        read_candles(tmp_path / "bars.csv")
    assert len(read_candles(tmp_path / "bars.csv", encoding="cp1252")) == len(rows)


def test_show_reports_how_a_file_was_read(tmp_path):
    (tmp_path / "a.csv").write_text("Datum;Erster;Hoch;Tief;Ende\n03.01.2024;2;3;1;2,5\n02.01.2024;-;-;-;-\n")
    options = ["--date-order", "day-first", "--columns", "close=Ende"]
    output = CliRunner().invoke(app, ["show", str(tmp_path / "a.csv"), *options]).stdout
    for expected in (
        "1, from 2024-01-03",
        "semicolons",
        "mark ','",
        "close = Ende",
        "1 row without prices, from row 3",
    ):
        assert expected in output


def test_rows_of_a_long_parquet_file_are_counted_throughout(tmp_path):
    bars = pd.DataFrame(
        1.0, pd.date_range("2020", periods=70_000, freq="min"), ["open", "high", "low", "close"]
    )
    bars.iloc[69_000, 3] = -1
    bars.rename_axis("time").to_parquet(tmp_path / "long.parquet")
    with pytest.raises(UserError, match="row 69001: close"):
        read_candles(tmp_path / "long.parquet")


def test_parquet_columns_that_share_a_name_are_rejected(tmp_path):
    names = ["time", "open", "high", "low", "close", "volume", "volume"]
    write_table(pyarrow.table([["2024-01-02"], *[[1.5]] * 6], names), tmp_path / "twice.parquet")
    with pytest.raises(UserError, match="several of its columns are named 'volume'"):
        read_candles(tmp_path / "twice.parquet")
