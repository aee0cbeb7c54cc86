"""The kinds of figure, and writing them to files."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from hdpbench.analysis.cells import TaskResults
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.figures import episodes, learning, scores, skills, trading
from hdpbench.analysis.figures.plot_context import Figures, PlotContext, describe_undrawable
from hdpbench.analysis.figures.style import FORMATS, NotebookFigure, use_theme
from hdpbench.analysis.output import write_file
from hdpbench.analysis.tables.model import create_unique_slug
from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.text import split_names
from hdpbench.results.run_set import Names, RunSet

# Each function's docstring is its figure's caption.
ACROSS_TASKS: dict[str, Callable[[PlotContext], Figures]] = {
    "radar": skills.plot_radar,
    "heatmap": scores.plot_heatmap,
    "curves": learning.plot_curves,
    "cpu": learning.plot_cpu,
    "cost": scores.plot_cost,
    "difficulty": scores.plot_difficulty,
    "profiles": scores.plot_profiles,
    "value": scores.plot_value,
}
PER_TASK: dict[str, Callable[[PlotContext, TaskResults], Figures]] = {
    "portfolio": trading.plot_portfolio,
    "training": learning.plot_training,
    "schedules": learning.plot_schedules,
    "returns": episodes.plot_returns,
    "paths": episodes.plot_paths,
    "episode": trading.plot_episode,
}
KINDS = [*ACROSS_TASKS, *PER_TASK]

_MAX_TASKS_FOR_ALL_FIGURES = 2
"""With more tasks, per-task figures are drawn by default only for order books and price histories."""


class NamedFigure(NamedTuple):
    name: str
    """Unique, and safe as a file's name."""
    caption: str
    figure: NotebookFigure


def draw_figures(
    results: RunSet, kinds: Names = None, agents: Names = None, envs: Names = None, required: bool = True
) -> Iterator[NamedFigure]:
    """Figures of these kinds, which must have data if `required`, or else those that suit the results."""
    requested = KINDS if kinds is None else list(dict.fromkeys(split_names(kinds, KINDS) or [""]))
    for kind in requested:
        if kind not in KINDS:
            raise UserError(format_unknown_name("kind of figure", kind, KINDS))
    context = PlotContext(results, agents, envs)
    tasks = context.tasks
    if kinds is None and len(tasks) > _MAX_TASKS_FOR_ALL_FIGURES:
        tasks = [task for task in tasks if task.is_order_book or task.is_price_history]
    used_slugs: set[str] = set()
    for kind in requested:
        caption, previous_count = (ACROSS_TASKS.get(kind) or PER_TASK[kind]).__doc__ or "", len(used_slugs)
        for task in [None] if kind in ACROSS_TASKS else tasks:
            with use_theme():
                figures = list(PER_TASK[kind](context, task) if task else ACROSS_TASKS[kind](context))
            for number, figure in enumerate(figures, 1):
                page = number if len(figures) > 1 else ""
                name = create_unique_slug(f"{kind} {task.label if task else ''} {page}", used_slugs)
                yield NamedFigure(name, caption, figure)
        if required and kinds is not None and len(used_slugs) == previous_count:
            message = f"these results hold nothing for a {kind!r} figure. It shows: {caption}"
            raise UserError(f"{message} {describe_undrawable(context.comparison)}".rstrip())


def write_figures(
    results: RunSet,
    output_directory: Path,
    format: str,
    kinds: Names = None,
    agents: Names = None,
    envs: Names = None,
) -> Iterator[Path]:
    if format not in FORMATS:
        raise UserError(format_unknown_name("format", format, FORMATS))
    file = None
    for name, _, figure in draw_figures(results, kinds, agents, envs):
        yield (file := write_file(output_directory / f"{name}.{format}", figure.to_bytes(format)))
    if file is None:
        reason = describe_undrawable(Comparison(results.select(agents, envs)))
        raise UserError("there is nothing to draw" + (f". {reason}" if reason else ": no run has finished"))
