"""The `hdpbench` command."""

import sys
from typing import Annotated

import typer

from hdpbench import __version__
from hdpbench.cli import candles, check, leaderboard, listing, plot, report, run, table, tune
from hdpbench.core.errors import UserError

app = typer.Typer(
    help="Compare history-dependent Q-learners. Start with: hdpbench run",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(table.table)
app.command()(plot.plot)
app.command()(report.report)
app.command()(leaderboard.leaderboard)
app.command("list")(listing.list_entries)
app.command()(check.check)
app.command()(tune.tune)
app.add_typer(candles.app, name="candles")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hdpbench {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exit with 1 if a run or a check failed, 2 on bad input or an I/O error, and 130 on Ctrl-C."""
    # Tables hold characters that cp1252 and ASCII lack, and paths may hold undecodable bytes.
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "hdpbench", standalone_mode=False))
    except (UserError, OSError, typer.TyperException) as error:
        message = getattr(error, "format_message", error.__str__)()
        if "\nOptions:\n" in message:  # a group of commands, called without one, raises with its help
            sys.exit(message)
        print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
        sys.exit(2)
