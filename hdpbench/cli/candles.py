"""`hdpbench candles`: inspect a file of candles, or download one."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hdpbench.core.errors import UserError

app = typer.Typer(help="Inspect a file of candles, or download one from OANDA.", no_args_is_help=True)


@app.command("show")
def show_candles(
    context: typer.Context,
    file: Annotated[Path, Argument(help="A CSV or Parquet file of candles.")],
    ticker: Annotated[str | None, Option(help="Which asset to take from a file with several.")] = None,
    date_order: Annotated[str | None, Option(help="day-first, month-first or year-first.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None,
    columns: Annotated[
        list[str] | None,
        Option(help="ROLE=HEADER or ROLE=POSITION, such as close=Kurs, or ROLE=false. May be repeated."),
    ] = None,
    encoding: Annotated[str | None, Option(help="The text's encoding, if it is not UTF-8.")] = None,
    timezone: Annotated[str | None, Option(help="The IANA time zone that dates daily bars.")] = None,
    start: Annotated[str | None, Option(help="Use no bar before this ISO date or time.")] = None,
    end: Annotated[str | None, Option(help="Use only bars before this ISO date or time.")] = None,
    splits: Annotated[
        list[str] | None, Option(help="DATE=RATIO, in new shares per old share. May be repeated.")
    ] = None,
    accept_jumps: Annotated[
        list[str] | None, Option(help="The date of a real gap or spike, or true for all. May be repeated.")
    ] = None,
    adjust_volume: Annotated[bool | None, Option(help="Whether volume is adjusted for splits.")] = None,
) -> None:
    """Show how a file is parsed and adjusted. The trading task takes the same options."""
    from hdpbench.prices.adjustment import adjust_bars
    from hdpbench.prices.candles import parse_candle_file
    from hdpbench.prices.jumps import check_jumps
    from hdpbench.prices.options import AdjustOptions

    values = context.params | {
        "file": None,
        "columns": {role: False if name == "false" else name for role, name in _parse_pairs(columns).items()},
        "splits": _parse_pairs(splits),
        "accept_jumps": True if accept_jumps == ["true"] else accept_jumps,
    }
    options = AdjustOptions.parse({name: value for name, value in values.items() if value not in (None, "")})
    parsed = parse_candle_file(file, options)
    adjustment = adjust_bars(parsed, options)
    bars = parsed.bars
    summary = {"bars": f"{len(bars)}, from {bars.index[0].isoformat()} to {bars.index[-1].isoformat()}"}
    summary |= parsed.summary | {"adjustment": adjustment.description}
    try:
        check_jumps(parsed, adjustment.bars, options)
    except UserError as error:
        summary["rejected"] = f"by the trading task: {error}"
    for name, value in summary.items():
        typer.echo(f"{name + ':':<12}{value}")
    preview = bars if len(bars) <= 6 else bars.iloc[[0, 1, 2, -3, -2, -1]]
    typer.echo("\n" + preview.reset_index().to_string(index=False, float_format="{:.12g}".format))


def _parse_pairs(pairs: list[str] | None) -> dict[str, str]:
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs or ())}


@app.command("fetch")
def fetch_candles(
    instrument: Annotated[str, Argument(help="Such as EUR_USD.")],
    start: Annotated[str, Option(help="An ISO date or time, in UTC unless it has an offset.")],
    end: Annotated[str | None, Option(help="The exclusive end of the period.", show_default="now")] = None,
    granularity: Annotated[str, Option(help="S5 to S30, M1 to M30, H1 to H12, D, W or M.")] = "M5",
    price: Annotated[str, Option(help="mid, bid or ask.")] = "mid",
    out: Annotated[
        Path | None, Option(help="A .csv or .parquet file.", show_default="INSTRUMENT_GRANULARITY.csv")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
    live: Annotated[
        bool, Option("--live", help="The token belongs to a live account, not a practice one.")
    ] = False,
    url: Annotated[str | None, Option(help="Another server that implements OANDA's v20 API.")] = None,
) -> None:
    """Download complete candles from OANDA, with the API token in the environment variable OANDA_TOKEN."""
    from rich.console import Console
    from rich.progress import Progress

    from hdpbench.prices import oanda

    period = {"start": start} | ({"end": end} if end else {})
    query = oanda.Query.parse(
        {"instrument": instrument, "granularity": granularity.upper(), "price": price} | period
    )
    out = out or Path(f"{query.instrument}_{query.granularity}.csv")
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"--out must end in .csv or .parquet, unlike {out}")
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists; choose another --out, or pass --overwrite")

    url = url or (oanda.LIVE_URL if live else oanda.PRACTICE_URL)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as display:
        task_id = display.add_task(query.instrument, total=1)

        def report_progress(fraction: float, count: int) -> None:
            display.update(task_id, completed=fraction, description=f"{count:,} candles")
            if not console.is_terminal:
                typer.echo(f"{fraction:4.0%} {count:,} candles", err=True)

        count = oanda.download_candles(query, out, url, report_progress)
    typer.echo(f"wrote {count:,} candles to {out}")
