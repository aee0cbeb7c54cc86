"""Figures of the test episodes: how returns are distributed, and the agents' trajectories."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hdpbench.analysis.cells import TaskResults
from hdpbench.analysis.figures.axes_format import format_count_axis
from hdpbench.analysis.figures.plot_context import Figures, PlotContext, clip_for_drawing
from hdpbench.analysis.figures.style import escape_text
from hdpbench.analysis.metrics import format_name

_BIN_COUNT = 40
_AGENTS_PER_FIGURE = 14
_MAX_STEPS = 2000


def plot_returns(context: PlotContext, task: TaskResults) -> Figures:
    """All test episodes, as box plots (whiskers at 5% and 95%, a dot per seed's mean) and histograms."""
    episodes = clip_for_drawing(context.select_task(task).episodes)
    if episodes.empty:
        return
    agents = list(episodes["agent"].unique())
    names = ["return"] + ["terminal_inventory"] * (task.is_order_book and "terminal_inventory" in episodes)
    labels = [escape_text(context.format_label(agent, [task]), 24) for agent in agents]
    row_height = 0.16 + 0.14 * max(label.count("\n") + 1 for label in labels)
    height = 0.7 + max(1.2, row_height * len(agents))
    figure, [subplots] = context.create_figure(1, 1 + len(names), height, task.title, sharey=True)
    figure.set_layout_engine("constrained", wspace=0.05)  # or the ticks of adjacent subplots overlap
    for row, (agent, group) in enumerate(episodes.groupby("agent", sort=False)):
        _draw_boxplot(subplots[0], row, group, context.styles[str(agent)].color)
    for name, axes in zip(names, subplots[1:], strict=True):
        _draw_histograms(context, axes, episodes, name)
    subplots[0].set(xlabel="Return", ylabel="", ylim=(len(agents) - 0.5, -0.5))
    subplots[0].set_yticks(range(len(agents)), labels)
    for axes in subplots:
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(False, axis="y")
    yield figure


def plot_paths(context: PlotContext, task: TaskResults) -> Figures:
    """Actions, and inventory or summed reward, in the first test episodes of each agent's first seed."""
    steps = read_first_seed_steps(context, task)
    if steps.empty or "reward" not in steps:  # the reference keeps only a price history's account values
        return
    steps = steps[steps.groupby("agent")["reward"].transform("count") > 0]
    action = "action" if "action" in steps else "action_0"
    position = "inventory" if task.is_order_book else "units" if task.is_price_history else ""
    outcome = position if position in steps else "summed_reward"
    agents = list(steps["agent"].unique())
    for batch in itertools.batched(agents, _AGENTS_PER_FIGURE, strict=False):
        height = 0.7 + len(batch) * (1.1 if len(batch) < 7 else 0.65)
        figure, grid = context.create_figure(len(batch), 2, height, task.title, sharex=True, sharey="col")
        for agent, (left, right) in zip(batch, grid, strict=True):
            color = context.styles[agent].color
            for number, (_, all_steps) in enumerate(steps[steps["agent"] == agent].groupby("episode")):
                summed_reward = all_steps["reward"].fillna(0).cumsum()
                episode = subsample_steps(all_steps.assign(summed_reward=summed_reward))
                alpha = 1 / (1 + number)
                step, offset = episode["step"], 0.12 * number * (action == "action")
                left.plot(step, episode[action] + offset, ".", color=color, alpha=alpha)
                right.plot(step, episode[outcome], color=color, alpha=alpha, drawstyle="steps-post")
            left.set_ylabel(escape_text(agent, 18), rotation=0, ha="right", va="center")
            left.yaxis.set_major_locator(MaxNLocator(3, integer=True))
            right.yaxis.set_major_locator(MaxNLocator(3))
        for top, bottom, title in zip(grid[0], grid[-1], ("action", outcome), strict=True):
            top.set_title(format_name(title))
            format_count_axis(bottom, "Step")
        yield figure


def read_first_seed_steps(context: PlotContext, task: TaskResults) -> pd.DataFrame:
    """The recorded steps of each agent's first finished run."""
    steps = clip_for_drawing(context.select_task(task).steps)
    return steps[steps["seed"] == steps.groupby("agent")["seed"].transform("min")]


def subsample_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """At most `_MAX_STEPS` evenly spaced steps, the last one included."""
    return steps.iloc[np.linspace(0, len(steps) - 1, min(len(steps), _MAX_STEPS)).round().astype(int)]


def _draw_boxplot(axes: Axes, row: int, episodes: pd.DataFrame, color: str) -> None:
    artists = axes.boxplot(
        episodes["return"],
        positions=[row],
        orientation="horizontal",
        whis=(5, 95),
        widths=0.6,
        showfliers=False,
    )
    for line in itertools.chain(*artists.values()):
        line.set_color(color)
    means = episodes.groupby("seed")["return"].mean()
    axes.plot(means, np.full(len(means), row), "o", color=color, alpha=0.6)


def _draw_histograms(context: PlotContext, axes: Axes, episodes: pd.DataFrame, name: str) -> None:
    """One row per agent, each scaled to its maximum. The outer bins hold the extreme 0.5% at each end."""
    low, high = episodes[name].quantile([0.005, 0.995])
    if high - low <= 1e-9 * abs(low):  # NumPy's own padding of 0.5 is lost in the rounding of large values
        padding = max(0.5, 1e-3 * abs(low))
        low, high = low - padding, high + padding
    edges = np.linspace(low, high, _BIN_COUNT + 1)
    for row, (agent, group) in enumerate(episodes.groupby("agent", sort=False)):
        counts, _ = np.histogram(group[name].dropna().clip(low, high), edges)
        tops = row + 0.4 - 0.8 * counts / counts.max(initial=1)
        color = context.styles[str(agent)].color
        axes.stairs(tops, edges, baseline=row + 0.4, fill=True, color=color, linewidth=0)
    axes.set_xlabel(format_name(name))
