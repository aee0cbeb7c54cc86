"""The data, layouts and drawing primitives that all figures share."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hdpbench.analysis.cells import TaskResults, get_cells
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.figures.axes_format import add_legend, expand_limits_for_bands
from hdpbench.analysis.figures.style import NotebookFigure, assign_styles, escape_text
from hdpbench.analysis.statistics.intervals import Estimate, compute_t_quantile, get_binary_scale
from hdpbench.core.problem import Float64Array
from hdpbench.results.run_set import Names, RunSet

Curve = tuple[Float64Array, Float64Array]
"""One run's x and y."""
Figures = Iterator[NotebookFigure]

WIDTH = 7.0
"""In inches: the text of a two-column paper."""
_SUBPLOTS_PER_FIGURE = 12
_TITLE_WIDTH = 90
MAX_MAGNITUDE = 1e300
"""Matplotlib overflows when it scales an axis near the largest float."""


def is_drawable(task: TaskResults) -> bool:
    names = ("return", "score", "auc", "value", "realised_value")
    cells = task.cells.values()
    return all(abs(x) <= MAX_MAGNITUDE for cell in cells for name in names for x in cell.get_values(name))


def describe_undrawable(comparison: Comparison) -> str:
    envs = ", ".join(task.label for task in comparison.tasks if not is_drawable(task))
    return envs and f"Not drawn, as their returns exceed {MAX_MAGNITUDE:g} in magnitude: {envs}."


def clip_for_drawing(frame: pd.DataFrame) -> pd.DataFrame:
    """Single episodes and evaluations can exceed `MAX_MAGNITUDE` where the test's mean does not."""
    return frame.assign(**frame.select_dtypes(float).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))


class PlotContext:
    def __init__(self, results: RunSet, agents: Names = None, envs: Names = None) -> None:
        self.styles = assign_styles(results.agents.values())
        """Colours are assigned before any selection, so that an agent keeps its own."""
        self.results = results.select(agents, envs)
        self.comparison = Comparison(self.results)
        self.tasks = [task for task in self.comparison.tasks if is_drawable(task)]

    def select_task(self, task: TaskResults) -> RunSet:
        """One task's results. Frames are read a task at a time, to bound the memory."""
        return self.results.select(envs=[task.label])

    def create_figure(
        self, nrows: int, ncols: int, height: float, title: str = "", **kwargs: Any
    ) -> tuple[NotebookFigure, Any]:
        figure = NotebookFigure((WIDTH, height + 0.3 * bool(title)), layout="constrained")
        headings = [title, "" if self.results.complete else "(incomplete results)"]
        if heading := " ".join(filter(None, headings)):
            is_note = len(heading) > _TITLE_WIDTH
            figure.suptitle(escape_text(heading, _TITLE_WIDTH), **({"fontsize": "small"} if is_note else {}))
        return figure, figure.subplots(nrows, ncols, squeeze=False, **kwargs)

    def create_subplots(self, count: int, title: str = "") -> tuple[NotebookFigure, list[Axes]]:
        ncols = 2 if count == 4 else min(count, 3)
        nrows = math.ceil(count / ncols)
        figure, grid = self.create_figure(nrows, ncols, nrows * {1: 3.4, 2: 2.5, 3: 2.0}[ncols], title)
        for unused in grid.flat[count:]:
            unused.remove()
        return figure, list(grid.flat[:count])

    def paginate[Item](
        self, items: Sequence[Item]
    ) -> Iterator[tuple[NotebookFigure, list[tuple[Item, Axes]]]]:
        """A subplot for each item, on as few figures as stay legible."""
        for batch in batched(items, _SUBPLOTS_PER_FIGURE, strict=False):
            figure, subplots = self.create_subplots(len(batch))
            yield figure, list(zip(batch, subplots, strict=True))

    def format_label(self, agent: str, tasks: Iterable[TaskResults]) -> str:
        """The agent's label, with how many of its runs on these tasks failed, diverged or made no update."""
        cells = [cell for cell in get_cells(tasks, agent) if cell.is_applicable]
        counts = {
            "failed": sum(cell.failure_count for cell in cells),
            "never updated": sum(cell.never_updated_count for cell in cells),
        }
        run_count = sum(len(cell.runs) for cell in cells)
        notes = [f"{count}/{run_count} {status}" for status, count in counts.items() if count]
        notes += ["mixed machines or versions"] * any(cell.mixed_provenance for cell in cells)
        return f"{agent} ({', '.join(notes)})" if notes else agent

    def finalize_figure(
        self,
        figure: NotebookFigure,
        tasks: Sequence[TaskResults],
        extra_handles: Mapping[str, Line2D] | None = None,
    ) -> NotebookFigure:
        """Add one legend, for the agents that label an artist in this figure of `tasks`."""
        drawn = {artist.get_label() for axes in figure.axes for artist in axes.get_children()}
        agents = [agent for agent in self.comparison.agents if agent in drawn]
        handles = [Line2D([], [], **self.styles[agent]._asdict()) for agent in agents]
        labels, extra = [self.format_label(agent, tasks) for agent in agents], extra_handles or {}
        add_legend(figure, [*handles, *extra.values()], [*labels, *extra])
        for axes in figure.axes:
            expand_limits_for_bands(axes)
        return figure

    def draw_line(self, axes: Axes, agent: str, x: Any, y: Any, **kwargs: Any) -> None:
        axes.plot(x, y, label=agent, **self.styles[agent]._asdict(), **kwargs)

    def draw_mean(self, axes: Axes, agent: str, runs: Sequence[Curve]) -> None:
        """The mean over runs with its 95% t band: point by point, or else where all runs have values."""
        point_count = max(len(x) for x, _ in runs)
        if all(len(x) == point_count for x, _ in runs):
            grid, values = np.mean([x for x, _ in runs], axis=0), np.array([y for _, y in runs])
        else:
            grid = np.linspace(max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs), point_count)
            values = np.array([np.interp(grid, x, y) for x, y in runs])
        mean = values.mean(axis=0)
        self.draw_line(axes, agent, grid, mean, markevery=max(1, point_count // 6))
        if len(runs) > 1:
            scale = get_binary_scale(float(np.nanmax(np.abs(values))))
            deviation = (values / scale).std(axis=0, ddof=1)
            half_width = compute_t_quantile(len(runs) - 1) * deviation * scale / math.sqrt(len(runs))
            self.draw_band(axes, agent, grid, mean - half_width, mean + half_width)

    def draw_band(self, axes: Axes, agent: str, x: Any, low: Any, high: Any) -> None:
        """The band does not change the data limits until `finalize_figure`."""
        data_limits = axes.dataLim.frozen()
        alpha = 0.18 if len(self.comparison.agents) <= 6 else 0.08
        axes.fill_between(x, low, high, color=self.styles[agent].color, alpha=alpha, linewidth=0)
        axes.dataLim.set(data_limits)

    def draw_horizontal_line(self, axes: Axes, agent: str, estimate: Estimate) -> None:
        """A fixed policy's mean as a horizontal line, with its interval."""
        style = self.styles[agent]
        axes.axhline(estimate.value, label=agent, linewidth=1, **style._asdict())
        if estimate.low is not None and estimate.high is not None:
            data_limits = axes.dataLim.frozen()
            axes.axhspan(estimate.low, estimate.high, color=style.color, alpha=0.15, linewidth=0)
            axes.dataLim.set(data_limits)
        axes.autoscale()
