"""`hdpbench plot`."""

from pathlib import Path
from typing import Annotated

import typer

from hdpbench.cli import results_options as shared


def plot(
    directories: shared.Directories = None,
    kind: Annotated[
        str | None,
        typer.Option(
            metavar="K,L",
            help="From radar, curves, cpu, cost, difficulty, heatmap, profiles, value, training, schedules, "
            "returns, paths, episode and portfolio. By default, those that suit the results.",
        ),
    ] = None,
    format: Annotated[str, typer.Option(metavar="NAME", help="pdf, png or svg.")] = "pdf",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: figures/ in the first DIR.")
    ] = None,
    agents: shared.Agents = None,
    envs: shared.Envs = None,
    with_reference: shared.WithReference = False,
) -> None:
    """Draw figures of stored results, and print their paths."""
    results = shared.load_results(directories, with_reference, envs)

    from hdpbench.analysis.figures.registry import write_figures

    output_directory = out or shared.get_results_directory(directories) / "figures"
    for file in write_figures(results, output_directory, format, kind, agents, envs):
        typer.echo(file)
