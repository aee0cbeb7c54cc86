"""Figures of training: learning curves, the training log, and the decay schedules."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from hdpbench.analysis.cells import TaskResults
from hdpbench.analysis.figures.axes_format import apply_symlog_scale, format_count_axis
from hdpbench.analysis.figures.plot_context import Curve, Figures, PlotContext, clip_for_drawing
from hdpbench.analysis.figures.style import escape_text
from hdpbench.analysis.metrics import format_name
from hdpbench.analysis.provenance import Machine, get_machine
from hdpbench.analysis.statistics.intervals import compute_t_interval

_TRAINING_TITLES = {
    "return": "Return",
    "loss": "Loss",
    "value": "Estimated value v₀",
    "cash": "Cash",
    "terminal_inventory": "Terminal inventory",
    "length": "Episode length",
    "success": "Success rate",
}
_BIN_COUNT = 60


def plot_curves(context: PlotContext) -> Figures:
    """Greedy return during training, against steps: means over seeds with 95% t bands."""
    return _plot_greedy_returns(context, "steps")


def plot_cpu(context: PlotContext) -> Figures:
    """Greedy return during training, against the CPU time of finished runs, with a subplot per machine."""
    return _plot_greedy_returns(context, "seconds")


def plot_training(context: PlotContext, task: TaskResults) -> Figures:
    """The training episodes, exploration included, against the baseline's 95% interval over test episodes."""
    log = clip_for_drawing(context.select_task(task).training)
    varying = [name for name in _TRAINING_TITLES if name in log and log[name].nunique() > 1]
    # On an order book, the market's closing time sets the length.
    names = [name for name in varying if not (name == "length" and task.is_order_book)]
    if not names:
        return
    unit = _get_budget_unit(log, task)
    baselines = _read_baseline_episodes(context, task)
    same_discount = "realised_value" in log and np.allclose(log["realised_value"], log["return"])
    figure, subplots = context.create_subplots(len(names), task.title)
    for name, axes in zip(names, subplots, strict=True):
        for agent, group in log.groupby("agent", sort=False):
            if runs := [_bin_curve(run, unit, name) for _, run in group.dropna(subset=name).groupby("seed")]:
                if name == "loss":  # over several decades, a band around the mean would reach below zero
                    grid = max((x for x, _ in runs), key=len)
                    runs = [(grid, np.median([np.interp(grid, x, y) for x, y in runs], axis=0))]
                context.draw_mean(axes, str(agent), runs)
        for label, group in baselines.items():
            if (measured := "return" if name == "value" and same_discount else name) in group:
                context.draw_horizontal_line(axes, label, compute_t_interval(group[measured].tolist()))
        if name == "loss" and (log[name].dropna() > 0).all():
            axes.set_yscale("log")
        if name == "value":
            estimates = [group for _, group in log.dropna(subset=name).groupby("agent")[name]]
            apply_symlog_scale(axes, estimates, log["return"].abs().max())
        axes.set_title(_TRAINING_TITLES[name] + (", median" if name == "loss" else ""))
        format_count_axis(axes, f"Training {unit}")
    yield context.finalize_figure(figure, [task])


def plot_schedules(context: PlotContext, task: TaskResults) -> Figures:
    """The options that decay during training, such as the learning rate and ε."""
    values = context.select_task(task).schedules
    if not (names := list(values.columns[5:])):  # after env, agent, seed, steps and episodes
        return
    unit = _get_budget_unit(values, task)
    figure, subplots = context.create_subplots(len(names), task.title)
    for name, axes in zip(names, subplots, strict=True):
        for agent, group in values.dropna(subset=name).groupby("agent", sort=False):
            context.draw_mean(axes, str(agent), _split_by_seed(group, unit, name))
        axes.set_title(escape_text(format_name(name)))
        axes.update_datalim([(1, 0)], updatex=False)
        axes.autoscale()
        format_count_axis(axes, f"Training {unit}")
    yield context.finalize_figure(figure, [])


def _read_baseline_episodes(context: PlotContext, task: TaskResults) -> dict[str, pd.DataFrame]:
    labels = [label for label, cell in task.cells.items() if cell.is_baseline]
    if not labels or task.is_price_history:
        return {}
    episodes = clip_for_drawing(context.select_task(task).select(labels).episodes)
    return {str(agent): group for agent, group in episodes.groupby("agent")}


def _plot_greedy_returns(context: PlotContext, unit: str) -> Figures:
    by_env = dict(list(clip_for_drawing(context.results.curves).groupby("env")))
    groups = [
        (task, suffix, points)
        for task in context.tasks
        if task.label in by_env
        for suffix, points in _split_by_machine(context, task, by_env[task.label], unit)
    ]
    for figure, subplots in context.paginate(groups):
        for (task, suffix, points), axes in subplots:
            for agent, group in points.groupby("agent", sort=False):
                _draw_curve(context, axes, task, str(agent), _split_by_seed(group, unit, "return"), unit)
            for label, cell in task.cells.items():
                is_constant = cell.is_fixed or (unit == "steps" and not cell.statuses["ok"])
                if is_constant and not task.is_price_history and (estimate := cell.get_estimate("return")):
                    context.draw_horizontal_line(axes, label, estimate)
            title = task.title + ", validation period" * task.is_price_history + suffix
            axes.set_title(escape_text(title))
            if unit == "steps":
                format_count_axis(axes, "Training steps")
            else:
                _format_seconds_axis(axes)
        figure.supylabel("Greedy return", fontsize="medium")
        yield context.finalize_figure(figure, list(dict.fromkeys(task for (task, _, _), _ in subplots)))


def _split_by_machine(
    context: PlotContext, task: TaskResults, points: pd.DataFrame, unit: str
) -> list[tuple[str, pd.DataFrame]]:
    """The points of each subplot, with its title's suffix. An axis of seconds holds one machine's runs."""
    if unit == "steps" or len(context.comparison.machines) < 2:
        return [("", points)]
    runs: dict[Machine, list[tuple[str, int]]] = {}
    for run in task.runs:
        if run.status == "ok":
            runs.setdefault(get_machine(run), []).append((run.agent, run.seed))
    index = pd.MultiIndex.from_frame(points[["agent", "seed"]])
    groups = {context.comparison.format_machine_suffix(m): points[index.isin(runs[m])] for m in sorted(runs)}
    return [(suffix, group) for suffix, group in groups.items() if not group.empty]


def _draw_curve(
    context: PlotContext, axes: Axes, task: TaskResults, agent: str, runs: list[Curve], unit: str
) -> None:
    if unit == "steps":
        # A diverged run's return is from the test period, which a price history's curves are not.
        cell_runs = () if task.is_price_history else task.cells[agent].runs
        diverged = [run.counted_return for run in cell_runs if run.status == "diverged"]
        x = runs[0][0]
        context.draw_mean(axes, agent, runs + [(x, np.full(len(x), y)) for y in diverged if y is not None])
    elif (min_length := min(len(x) for x, _ in runs)) > 1:  # the first point is at 0 s, off a log axis
        context.draw_mean(axes, agent, [(x[1:min_length], y[1:min_length]) for x, y in runs])


def _format_seconds_axis(axes: Axes) -> None:
    """Logarithmic, unless the times lie within a factor of ten."""
    axes.set_xlabel("CPU seconds")
    low, high = axes.dataLim.intervalx
    if high > 10 * low > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=6))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _split_by_seed(frame: pd.DataFrame, x: str, y: str) -> list[Curve]:
    return [(run[x].to_numpy(float), run[y].to_numpy(float)) for _, run in frame.groupby("seed")]


def _bin_curve(run: pd.DataFrame, x: str, y: str) -> Curve:
    starts = np.unique(np.arange(_BIN_COUNT) * len(run) // _BIN_COUNT)
    sizes = np.diff(starts, append=len(run))
    xs, ys = (np.add.reduceat(run[name].to_numpy(float), starts) / sizes for name in (x, y))
    return xs, ys


def _get_budget_unit(log: pd.DataFrame, task: TaskResults) -> str:
    record = task.cells[log["agent"].iloc[0]].record
    return "episodes" if record and record.spec.protocol.episodes else "steps"
