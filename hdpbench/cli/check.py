"""`hdpbench check`."""

from typing import Annotated

import typer

from hdpbench.cli.matrix_options import Plugins


def check(
    name: Annotated[
        str,
        typer.Argument(help="An agent's or a task's name, or a plug-in file to check all that it defines."),
    ],
    plugins: Plugins = None,
) -> None:
    """Check an agent, a memory or a task for faults that would invalidate its scores."""
    from hdpbench.benchmark.checks import iterate_results

    passed = True
    for result in iterate_results(name, plugins or ()):
        print(result, flush=True)
        passed &= result.verdict != "FAIL"
    if not passed:
        raise typer.Exit(1)
