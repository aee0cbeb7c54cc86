"""`hdpbench table`."""

from typing import Annotated

import typer

from hdpbench.cli import results_options as shared


def table(
    directories: shared.Directories = None,
    format: Annotated[str, typer.Option(metavar="NAME", help="text, md, latex, html, csv or json.")] = "text",
    agents: shared.Agents = None,
    envs: shared.Envs = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="M,N",
            help="From return, score, solved, auc, parameters, train_steps, seconds and the tasks' own "
            "metrics. 'all' gives every task in full, with its paired differences.",
        ),
    ] = None,
    with_reference: shared.WithReference = False,
) -> None:
    """Print the comparison table of stored results."""
    results = shared.load_results(directories, with_reference, envs)
    typer.echo(results.table(format, agents, envs, metrics).encode(), nl=False)
