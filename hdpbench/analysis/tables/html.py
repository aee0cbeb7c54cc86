"""The table as a fragment of HTML, for a page or a notebook."""

from functools import cache
from typing import TYPE_CHECKING

from hdpbench.analysis.tables.layout import split_columns
from hdpbench.analysis.tables.model import Table

if TYPE_CHECKING:
    from jinja2 import Environment

WIDTH = 120


@cache
def _get_jinja_environment() -> Environment:
    """Every value that is put into a template is escaped."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("hdpbench.analysis"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["split_columns"] = lambda subtable: split_columns(subtable, WIDTH)
    return environment


def render_template(template: str, **values: object) -> str:
    """The output is ASCII, so it needs no charset."""
    markup = _get_jinja_environment().get_template(template).render(values)
    return markup.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def render_html(table: Table) -> str:
    return render_template("table.html", table=table)
