"""`hdpbench leaderboard`."""

import typer

from hdpbench.cli import results_options as shared


def leaderboard(
    directories: shared.Directories = None,
    out: shared.OutputDirectory = None,
    agents: shared.Agents = None,
    envs: shared.Envs = None,
    with_reference: shared.WithReference = False,
) -> None:
    """Write leaderboard.md: which memory family wins on which task. Without DIR, for the reference runs."""
    results = shared.load_results(directories, with_reference or not directories, envs)

    from hdpbench.analysis.reports.leaderboard import write_leaderboard

    output_directory = out or shared.get_results_directory(directories)
    typer.echo(write_leaderboard(results.select(agents, envs), output_directory))
