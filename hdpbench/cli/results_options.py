"""The arguments that the commands on results share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hdpbench.core.errors import UserError

if TYPE_CHECKING:
    from hdpbench.api.results import Results

Directories = Annotated[
    list[Path] | None,
    typer.Argument(metavar="DIR...", help="Results directories. Several are merged.", show_default=False),
]
OutputDirectory = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The output directory. Default: the first DIR.")
]
Agents = Annotated[str | None, typer.Option(metavar="A,B", help="Only these agents, in this order.")]
Envs = Annotated[str | None, typer.Option(metavar="X,Y", help="Only these tasks, in this order.")]
WithReference = Annotated[
    bool,
    typer.Option(
        "--with-reference",
        help="Add the shipped reference runs of the same tasks. Without DIR, show all of those.",
    ),
]


def load_results(directories: list[Path] | None, with_reference: bool, envs: str | None) -> Results:
    from hdpbench.api.results import load, load_reference

    if not directories:
        if not with_reference:
            raise UserError("name a results directory, or pass --with-reference for the shipped results")
        return load_reference()
    return load(*directories).select(envs=envs).with_reference() if with_reference else load(*directories)


def get_results_directory(directories: list[Path] | None) -> Path:
    """The default of --out."""
    if not directories:
        return Path()
    return directories[0].parent if directories[0].is_file() else directories[0]
