"""Axis limits, scales and legends that several figures share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator, MaxNLocator, StrMethodFormatter

from hdpbench.analysis.figures.style import escape_text

_OUTLIER_FACTOR = 30


def expand_limits_for_bands(axes: Axes) -> None:
    """By at most half the range on each side, as wide bands would make the means unreadable."""
    heights = [np.asarray(path.vertices)[:, 1] for band in axes.collections for path in band.get_paths()]
    if heights:
        low, high = axes.dataLim.intervaly
        margin = (high - low) / 2 or math.inf
        clipped = np.clip(np.concatenate(heights), low - margin, high + margin)
        axes.update_datalim([(1, clipped.min()), (1, clipped.max())], updatex=False)
        axes.autoscale_view()


def apply_symlog_scale(axes: Axes, values: Iterable[Any], typical: float) -> None:
    """Use a symlog y axis if only some agents' `values` are outliers against the `typical` magnitude."""
    magnitudes = np.array([np.nanmax(np.abs(series)) for series in values])
    inliers = magnitudes[magnitudes <= _OUTLIER_FACTOR * typical]
    if typical and 0 < len(inliers) < len(magnitudes):
        threshold = float(f"{1.5 * max(inliers.max(), typical):.1g}")
        decades = max(1, math.log10(magnitudes.max() / threshold))
        axes.set_yscale("symlog", linthresh=threshold, linscale=decades)
        ticks = np.array([threshold, 10.0 ** math.ceil(math.log10(magnitudes.max()))])
        axes.yaxis.set_major_locator(FixedLocator(sorted({0, *ticks, *-ticks})))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.minorticks_off()


def add_legend(figure: Figure, handles: Sequence[Any], labels: Iterable[str]) -> None:
    texts = [escape_text(label, 26) for label in labels]
    if not texts:
        return
    max_length = max(len(line) for text in texts for line in text.splitlines() or [""])
    column_count = max(1, min(len(texts), 110 // (max_length + 9)))
    line_count = math.ceil(len(texts) / column_count) + max(text.count("\n") for text in texts)
    figure.set_figheight(figure.get_figheight() + 0.18 * line_count)
    figure.legend(handles, texts, loc="outside lower center", ncols=column_count, handlelength=2.6)


def format_count_axis(axes: Axes, label: str) -> None:
    """An x axis of counts, written as 20k or 1.5M."""
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
