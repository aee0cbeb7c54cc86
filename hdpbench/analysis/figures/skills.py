"""Each agent's profile over the skills."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hdpbench.analysis.captions import LEARNING_MARK, format_skill_header
from hdpbench.analysis.figures.plot_context import Figures, PlotContext
from hdpbench.analysis.figures.style import NotebookFigure, escape_text
from hdpbench.analysis.skills import Skill
from hdpbench.analysis.statistics.intervals import Estimate
from hdpbench.core.problem import Float64Array
from hdpbench.results.schema import FIXED

_MIN_RADAR_SKILLS = 3
_MAX_OVERLAID_LEARNERS = 4
_RADARS_PER_ROW = 4
_RADARS_PER_FIGURE = 20
_MARK_LEGEND = {
    "†": "scored between reference policies or user-supplied returns",
    LEARNING_MARK: "some rungs measure exploration or learning",
}


def plot_radar(context: PlotContext) -> Figures:
    """Each agent's mean score over each skill's ladder. One or two skills are drawn as bars."""
    comparison = context.comparison
    skills = comparison.skills
    agents = [a for a in comparison.agents if any(_get_score(skill, a) for skill in skills)]
    if not agents:
        return
    headers = [format_skill_header(comparison, skill) for skill in skills]
    notes = [f"{mark} {text}" for mark, text in _MARK_LEGEND.items() if any(mark in h for h in headers)]
    if len(skills) < _MIN_RADAR_SKILLS:
        yield _draw_bars(context, agents, headers, notes)
    elif sum(comparison.agents[agent].learner != FIXED for agent in agents) <= _MAX_OVERLAID_LEARNERS:
        yield _draw_overlaid_radars(context, agents, headers, notes)
    else:
        for batch in batched(agents, _RADARS_PER_FIGURE, strict=False):
            yield _draw_radar_grid(context, batch, headers, notes)


def _get_score(skill: Skill, agent: str) -> Estimate | None:
    cell = skill.cells.get(agent)
    return cell.get_estimate("score") if cell and cell.is_applicable else None


def _get_profile(context: PlotContext, agent: str) -> Float64Array:
    """The score on each skill, or NaN."""
    estimates = (_get_score(skill, agent) for skill in context.comparison.skills)
    return np.array([estimate.value if estimate else np.nan for estimate in estimates])


def _draw_bars(
    context: PlotContext, agents: Sequence[str], headers: Sequence[str], notes: Sequence[str]
) -> NotebookFigure:
    skills = context.comparison.skills
    labels = [escape_text(context.format_label(agent, skills)) for agent in agents]
    row_height = 0.1 + 0.14 * max(label.count("\n") + 1 for label in labels)
    height = 1.0 + row_height * len(agents) + 0.15 * len(notes)
    figure, [subplots] = context.create_figure(1, len(skills), height, sharey=True)
    for skill, header, axes in zip(skills, headers, subplots, strict=True):
        for row, agent in enumerate(agents):
            if (estimate := _get_score(skill, agent)) is None:
                axes.text(0.01, row, "no score", va="center", size="small", color="gray")
                continue
            axes.barh(row, estimate.value, 0.7, color=context.styles[agent].color, alpha=0.7, label=agent)
            axes.hlines(row, *np.clip(estimate.limits, 0, 1), color="black", linewidth=1)
        axes.set(title=escape_text(header), xlim=(0, 1.02), xlabel="Mean score, with 95% interval")
        axes.grid(False, axis="y")
    subplots[0].set_yticks(range(len(agents)), labels)
    subplots[0].set_ylim(len(agents) - 0.5, -0.5)
    if notes:
        figure.supxlabel("\n".join(notes), fontsize="small")
    return figure


def _draw_overlaid_radars(
    context: PlotContext, agents: Sequence[str], headers: Sequence[str], notes: Sequence[str]
) -> NotebookFigure:
    figure, [[axes]] = context.create_figure(1, 1, 4.4, subplot_kw={"projection": "polar"})
    angles = _format_radar_axes(axes, [escape_text(header, 22) for header in headers], "medium")
    axes.set_yticks([0, 0.5, 1], ["0", "0.5", "1"], size="small", color="dimgray")
    for agent in agents:
        _draw_profile(context, axes, agent, angles, fill_alpha=0.08)
    axes.set_xlabel("\n".join(notes), size="small", labelpad=10)
    return context.finalize_figure(figure, context.comparison.skills)


def _draw_radar_grid(
    context: PlotContext, agents: Sequence[str], headers: Sequence[str], notes: Sequence[str]
) -> NotebookFigure:
    """A radar per agent. The spokes are numbered, since names would not fit."""
    column_count = 3 if len(agents) <= 6 else _RADARS_PER_ROW
    row_count = math.ceil(len(agents) / column_count)
    numbers = [str(number) for number in range(1, len(headers) + 1)]
    key = ",  ".join(f"{n} {h}".replace(" ", "\xa0") for n, h in zip(numbers, headers, strict=True))
    caption = "\n".join([escape_text(key, 110), "Rings are at scores of 0, 0.5 and 1.", *notes])
    height = 6.8 / column_count * row_count + 0.16 * (caption.count("\n") + 2)
    figure, grid = context.create_figure(row_count, column_count, height, subplot_kw={"projection": "polar"})
    for agent, axes in zip(agents, grid.flat, strict=False):
        angles = _format_radar_axes(axes, numbers, "x-small")
        axes.set_yticks([0, 0.5, 1], [])
        _draw_profile(context, axes, agent, angles, fill_alpha=0.25, markersize=3)
        title = context.format_label(agent, context.comparison.skills)
        axes.set_title(escape_text(title, 24), size="medium", pad=4)
    for unused in grid.flat[len(agents) :]:
        unused.remove()
    figure.supxlabel(caption, fontsize="small")
    return figure


def _format_radar_axes(axes: Any, labels: Sequence[str], font_size: str) -> Float64Array:
    """Spokes run clockwise from the top. A score of 0 is a ring, so that skills at 0 stay apart."""
    angles = np.linspace(0, 2 * np.pi, len(labels), endpoint=False)
    axes.set(theta_offset=np.pi / 2, theta_direction=-1, ylim=(-0.15, 1.04))
    axes.set_rlabel_position(180 / len(labels))
    axes.spines["polar"].set_visible(False)
    axes.grid(color="#d8d8d8")
    axes.set_xticks(angles, labels, size=font_size)
    axes.tick_params(axis="x", pad=-5)
    for label, angle in zip(axes.get_xticklabels(), angles, strict=True):
        label.set_horizontalalignment(("center", "left", "right")[int(np.sign(np.sin(angle).round(1)))])
        label.set_verticalalignment(("center", "bottom", "top")[int(np.sign(np.cos(angle).round(1)))])
    return angles


def _draw_profile(
    context: PlotContext, axes: Axes, agent: str, angles: Float64Array, fill_alpha: float, **kwargs: Any
) -> None:
    """A skill without a score leaves a gap, and such a profile is not filled."""
    profile = _get_profile(context, agent)
    context.draw_line(axes, agent, _close_polygon(angles), _close_polygon(profile), **kwargs)
    is_complete, is_fixed = np.isfinite(profile).all(), context.comparison.agents[agent].learner == FIXED
    if is_fixed and not is_complete:  # its line has no markers, so an isolated score would be invisible
        axes.plot(angles, profile, ".", color=context.styles[agent].color)
    elif is_complete and not is_fixed:
        axes.fill(angles, profile, color=context.styles[agent].color, alpha=fill_alpha, linewidth=0)


def _close_polygon(values: Float64Array) -> Float64Array:
    return np.append(values, values[0])
