"""Results as a table in any format."""

from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.metrics import select_metrics
from hdpbench.analysis.tables.export import export_csv, export_json
from hdpbench.analysis.tables.html import render_html
from hdpbench.analysis.tables.latex import render_latex
from hdpbench.analysis.tables.markdown import render_markdown
from hdpbench.analysis.tables.subtables import build_table
from hdpbench.analysis.tables.text import render_text
from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.results.run_set import Names, RunSet

TABLE_RENDERERS = {"text": render_text, "md": render_markdown, "latex": render_latex, "html": render_html}
DATA_EXPORTERS = {"csv": export_csv, "json": export_json}


class RenderedTable(str):
    """A string that a prompt or a notebook shows as a table, and not as one quoted line."""

    is_html = False

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str | None:
        return str(self) if self.is_html else None


def render_table(results: RunSet, format: str, metrics: Names) -> RenderedTable:
    if format not in TABLE_RENDERERS | DATA_EXPORTERS:
        raise UserError(format_unknown_name("format", format, [*TABLE_RENDERERS, *DATA_EXPORTERS]))
    comparison, names = Comparison(results), select_metrics(results, metrics)
    if format in DATA_EXPORTERS:
        return RenderedTable(DATA_EXPORTERS[format](comparison, names))
    rendered = RenderedTable(
        TABLE_RENDERERS[format](build_table(comparison, None if metrics is None else names))
    )
    rendered.is_html = format == "html"
    return rendered
