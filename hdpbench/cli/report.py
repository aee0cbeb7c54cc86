"""`hdpbench report`."""

import typer

from hdpbench.cli import results_options as shared


def report(
    directories: shared.Directories = None,
    out: shared.OutputDirectory = None,
    agents: shared.Agents = None,
    envs: shared.Envs = None,
    with_reference: shared.WithReference = False,
) -> None:
    """Write report.html, a self-contained page of findings, tables and figures, and print its path."""
    results = shared.load_results(directories, with_reference, envs)

    from hdpbench.analysis.reports.report import write_report

    typer.echo(write_report(results, out or shared.get_results_directory(directories), agents, envs))
