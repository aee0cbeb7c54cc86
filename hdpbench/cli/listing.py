"""`hdpbench list`."""

from typing import Annotated

import typer

from hdpbench.cli.matrix_options import Plugins


def list_entries(
    name: Annotated[str | None, typer.Argument(help="An agent, task or matrix to show in full.")] = None,
    plugins: Plugins = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print all built-in options as a page.")
    ] = False,
) -> None:
    """List the agents, tasks and matrices, or show the options of one."""
    from hdpbench.benchmark.plugins.loader import PluginRegistry
    from hdpbench.cli import descriptions

    if markdown:
        print(descriptions.render_options_page(), end="")
        return
    registry = PluginRegistry(plugins or ())
    print(descriptions.describe_entry(registry, name) if name else descriptions.format_overview(registry))
