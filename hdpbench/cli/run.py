"""`hdpbench run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hdpbench.cli import matrix_options as shared


def run(
    matrix: shared.Matrix = "quick",
    agents: shared.Agents = None,
    envs: shared.Envs = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Runs per cell, for every agent.")] = None,
    steps: shared.Steps = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: results/<matrix name>.")] = None,
    workers: shared.Workers = None,
    device: shared.Device = "cpu",
    scheduler: shared.Scheduler = None,
    plugins: shared.Plugins = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and estimate time and disk.")
    ] = False,
) -> None:
    """Train and test every agent on every task, and print the directory's table. Stored runs are reused."""
    with shared.handle_interrupts():
        from hdpbench.api.results import load
        from hdpbench.api.run import run as run_matrix
        from hdpbench.benchmark.config.selection import create_plan
        from hdpbench.benchmark.dry_run import estimate_plan
        from hdpbench.results.store import Store

        if dry_run:
            plan = create_plan(matrix, agents, envs, seeds, steps, plugins or (), device)
            output_directory = out or plan.default_directory
            plan.resolve_revisions(Store(output_directory))
            print(estimate_plan(plan, output_directory, workers))
            return
        results = run_matrix(
            matrix,
            out,
            agents=agents,
            envs=envs,
            seeds=seeds,
            steps=steps,
            plugins=plugins or (),
            workers=workers,
            device=device,
            scheduler=scheduler,
        )
    print(load(results.all_runs[0].store.directory).table().rstrip("\n"))
    if faulty := sum(run.status in ("failed", "diverged") for run in results.all_runs):
        print(f"{faulty} of {len(results.all_runs)} runs failed or diverged.", file=sys.stderr)
        raise typer.Exit(1)
