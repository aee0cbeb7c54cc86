"""The options and signal handling of the commands that run a matrix."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

Matrix = Annotated[str, typer.Argument(help="A TOML file, or a built-in name (see: hdpbench list).")]
Agents = Annotated[str | None, typer.Option(metavar="A,B", help="Agents, in place of the matrix's.")]
Envs = Annotated[
    str | None, typer.Option(metavar="X,Y", help="Tasks or Gymnasium ids, in place of the matrix's.")
]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Training steps per run, on every task.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Parallel runs. Default: one per core.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="The device of the torch agents.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="A file of agents or tasks. Repeatable."),
]


@contextmanager
def handle_interrupts() -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # batch schedulers stop a job with SIGTERM
    try:
        yield
    except KeyboardInterrupt:
        print("\nStopped. Finished runs are kept: run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
