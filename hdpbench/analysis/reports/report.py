"""One self-contained page: the findings, then the tables, the figures, the options and the command."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.figures.plot_context import describe_undrawable
from hdpbench.analysis.figures.registry import draw_figures
from hdpbench.analysis.output import write_file
from hdpbench.analysis.provenance import collect_provenance, list_commands
from hdpbench.analysis.tables.html import render_template
from hdpbench.analysis.tables.subtables import build_table, build_task_details
from hdpbench.results.run_set import Names, RunSet
from hdpbench.results.schema import ComponentSpec

OptionListings = list[tuple[str, str]]
"""Each listing of options, after its heading."""


def write_report(results: RunSet, output_directory: Path, agents: Names = None, envs: Names = None) -> Path:
    comparison = Comparison(results.select(agents, envs))
    figures = [
        (name, caption, base64.b64encode(figure.to_bytes("svg")).decode())
        for name, caption, figure in draw_figures(results, None, agents, envs)
    ]
    details = {
        task.label: [subtable for subtable in build_task_details(comparison, task) if subtable.columns]
        for task in comparison.tasks
    }
    markup = render_template(
        "report.html",
        table=build_table(comparison, None),
        details=details,
        figures=figures,
        undrawable=describe_undrawable(comparison),
        agent_options=_list_agent_options(comparison),
        task_options=_list_task_options(comparison),
        commands=list_commands(results),
        provenance=collect_provenance(comparison.results),
    )
    return write_file(output_directory / "report.html", markup.encode())


def _list_agent_options(comparison: Comparison) -> OptionListings:
    groups: dict[str, dict[str, list[str]]] = {agent: {} for agent in comparison.agents}
    for cell in comparison.cells:
        if cell.record:
            listing = _format_component(cell.record.spec.agent)
            groups[cell.agent.label].setdefault(listing, []).append(cell.task.label)
    return [
        (agent if len(variants) == 1 else f"{agent}, on {', '.join(labels)}", listing)
        for agent, variants in groups.items()
        for listing, labels in variants.items()
    ]


def _list_task_options(comparison: Comparison) -> OptionListings:
    listings = []
    for task in comparison.tasks:
        cells = sorted(task.cells.values(), key=lambda cell: cell.is_fixed)
        if record := next((cell.record for cell in cells if cell.record), None):
            protocol = _format_fields(record.spec.protocol.model_dump(exclude_none=True))
            listings.append((task.label, f"{_format_component(record.spec.task)}\n\n{protocol}"))
    return listings


def _format_component(spec: ComponentSpec) -> str:
    return _format_fields(spec.model_dump(exclude={"options"}, exclude_none=True) | spec.options)


def _format_fields(fields: Mapping[str, Any]) -> str:
    return "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
