"""`hdpbench tune`."""

from pathlib import Path
from typing import Annotated

import typer

from hdpbench.cli import matrix_options as shared


def tune(
    matrix: shared.Matrix = "quick",
    trials: Annotated[int, typer.Option(metavar="N", help="Trials for every agent on every task.")] = 20,
    seeds: Annotated[int, typer.Option(metavar="N", help="Tuning runs per trial and task.")] = 2,
    joint: Annotated[
        bool, typer.Option("--joint", help="Find one set of options per agent for all the tasks.")
    ] = False,
    parameters: Annotated[
        int | None,
        typer.Option(metavar="N", help="Every network's parameter count. Default: gru-q's on each task."),
    ] = None,
    free_capacity: Annotated[
        bool, typer.Option("--free-capacity", help="Search the networks' sizes too, and do not match them.")
    ] = False,
    agents: shared.Agents = None,
    envs: shared.Envs = None,
    steps: shared.Steps = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: results/<matrix name>-tuning.")
    ] = None,
    workers: shared.Workers = None,
    device: shared.Device = "cpu",
    scheduler: shared.Scheduler = None,
    plugins: shared.Plugins = None,
) -> None:
    """Search each agent's options on tuning seeds, and write a matrix that is ready to run."""
    with shared.handle_interrupts():
        from hdpbench.benchmark.tuning import search

        tuned = search.tune(
            matrix,
            out,
            trials=trials,
            seeds=seeds,
            joint=joint,
            parameters=parameters,
            free_capacity=free_capacity,
            agents=agents,
            envs=envs,
            steps=steps,
            plugins=plugins or (),
            workers=workers,
            device=device,
            scheduler=scheduler,
        )
    print(tuned)
