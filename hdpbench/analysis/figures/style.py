"""The theme, each agent's line style, and text escaping."""

import io
import textwrap
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import cycle, repeat
from typing import Any, NamedTuple

import matplotlib
import seaborn as sns
from matplotlib.figure import Figure

from hdpbench.analysis.tables.model import sanitize_text
from hdpbench.results.schema import FIXED, AgentEntry

FORMATS: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "png": {}, "svg": {"Date": None}}
"""Each with the metadata to omit, so that the same results give the same file."""

_OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
_TOL = ["#332288", "#882255", "#999933", "#117733", "#AA4499", "#661100", "#CC6677"]
_GRAYS = ["#000000", "#606060", "#999999"]
_MARKERS = "os^DvPX<>*h"
_DASHES = ["--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))]


class LineStyle(NamedTuple):
    """Markers and dashes duplicate the colour, for print and for many agents."""

    color: str
    marker: str
    linestyle: Any


class NotebookFigure(Figure):
    """A figure that a notebook can show without pyplot."""

    def to_bytes(self, format: str) -> bytes:
        stream = io.BytesIO()
        with use_theme():
            self.savefig(stream, format=format, dpi=150, metadata=FORMATS[format])
        return stream.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png")


def use_theme() -> AbstractContextManager[None]:
    overrides: dict[Any, Any] = {
        "font.family": ["DejaVu Sans"],
        "grid.color": "#e8e8e8",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
        "legend.frameon": False,
        "lines.markersize": 4,
        "lines.markeredgewidth": 0,
        "pdf.fonttype": 42,  # publishers reject Type 3 fonts
        "svg.hashsalt": "hdpbench",
        "text.usetex": False,
    }
    seaborn_style = {**sns.axes_style("whitegrid"), **sns.plotting_context("paper", 0.9)}
    return matplotlib.rc_context(seaborn_style | overrides)


def assign_styles(agents: Iterable[AgentEntry]) -> dict[str, LineStyle]:
    """Learners take colour-blind-safe colours in turn. Fixed policies are grey and dashed."""
    learners = map(LineStyle, cycle(_OKABE_ITO + _TOL), cycle(_MARKERS), repeat("-"))
    fixed = map(LineStyle, cycle(_GRAYS), repeat(""), cycle(_DASHES))
    return {agent.label: next(fixed if agent.learner == FIXED else learners) for agent in agents}


def escape_text(text: str, width: int = 30) -> str:
    """Wrapped text in which dollar signs do not start mathtext."""
    return textwrap.fill(sanitize_text(text), width).replace("$", r"\$")
