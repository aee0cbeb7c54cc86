"""Figures of final results: heat map, profiles, cost, difficulty sweeps, and estimated values."""

import json
from collections.abc import Sequence
from itertools import batched, product
from typing import Any, NamedTuple

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hdpbench.analysis import captions, number_format
from hdpbench.analysis.cells import TaskResults
from hdpbench.analysis.figures.axes_format import add_legend, apply_symlog_scale
from hdpbench.analysis.figures.plot_context import Figures, PlotContext, is_drawable
from hdpbench.analysis.figures.style import escape_text
from hdpbench.analysis.metrics import format_name
from hdpbench.analysis.statistics.intervals import Estimate
from hdpbench.analysis.tables.formatting import format_cell
from hdpbench.analysis.tables.model import MIXED, NEVER_UPDATED, RISING, WINNER
from hdpbench.results.schema import CONTROL

_AGENTS_PER_MAP = 14
_TASKS_PER_MAP = 32
_MAX_LADDER_BANDS = 6
_MARK_LEGEND = {
    WINNER: "winner",
    RISING: "perhaps still learning",
    "!": "has failed or diverged runs",
    NEVER_UPDATED: "has runs with no update",
    MIXED: "mixes machines or versions",
    "?": "has missing runs",
    "†": "scored between reference policies",
    captions.LEARNING_MARK: "measures exploration or learning",
}
_TWIN_STYLE: dict[str, Any] = {
    "color": "black",
    "linestyle": "",
    "marker": "x",
    "markeredgewidth": 1,
    "markersize": 6,
    "zorder": 3,
}
_USER_SCALE_LEGEND = "user-supplied or policy-based scale"


class Sweep(NamedTuple):
    """The variants of one task, by increasing value of `option`."""

    title: str
    option: str
    tasks: list[tuple[float, TaskResults]]
    tick_labels: list[str] | None = None
    """For a ladder whose sizes are not numbers. Its levels are then positions."""


def plot_heatmap(context: PlotContext) -> Figures:
    """The mean score of each agent on each task."""
    scored = [task for task in context.tasks if task.is_scored and not task.entry.is_twin]
    task_batches = batched(scored, _TASKS_PER_MAP, strict=False)
    agent_batches = batched(context.comparison.list_agents(scored), _AGENTS_PER_MAP, strict=False)
    for tasks, agents in product(task_batches, agent_batches):
        marks = [captions.format_task_marks(context.comparison, task) for task in tasks]
        row_labels = [escape_text(task.title + mark, 28) for task, mark in zip(tasks, marks, strict=True)]
        annotations = [_annotate_cell(context, task, agent) for task, agent in product(tasks, agents)]
        scores, texts = (np.reshape(values, (len(tasks), -1)) for values in zip(*annotations, strict=True))
        column_labels = [escape_text(agent, 30) for agent in agents]
        max_length = max(len(line) for label in column_labels for line in label.splitlines() or [""])
        row_height = 0.1 + 0.14 * max(label.count("\n") + 1 for label in row_labels)
        height = max(1.4, row_height * len(tasks)) + 0.6 + 0.06 * max_length
        figure, [[axes]] = context.create_figure(1, 1, height)
        sns.heatmap(
            scores,
            annot=texts,
            fmt="",
            annot_kws={"size": 6 if len(agents) > 9 else 8},
            vmin=0,
            vmax=1,
            cmap="YlGnBu",
            cbar_kws={"label": "Score", "extend": "both", "aspect": 8 * height, "pad": 0.02},
            linewidths=0.5,
            xticklabels=False,
            yticklabels=False,
            ax=axes,
        )
        for row, column in np.argwhere(np.isnan(scores)):
            axes.text(column + 0.5, row + 0.5, texts[row, column], ha="center", va="center", size=6)
        rotation = 90 if len(agents) * (max_length + 2) > 60 else 0
        axes.set_xticks(np.arange(len(agents)) + 0.5, column_labels, rotation=rotation)
        axes.set_yticks(np.arange(len(tasks)) + 0.5, row_labels)
        axes.grid(False)
        used = {*"".join(texts.flat), *"".join(marks)}
        meanings = _MARK_LEGEND | ({"†": _USER_SCALE_LEGEND} if any(t.entry.scale for t in tasks) else {})
        legend = [f"{mark} {meaning}" for mark, meaning in meanings.items() if mark in used]
        axes.set_xlabel("\n".join(map("    ".join, batched(legend, 3, strict=False))), size="small")
        yield figure


def plot_profiles(context: PlotContext) -> Figures:
    """Performance profiles: the fraction of runs that reach each score, with 95% bootstrap bands."""
    comparison = context.comparison
    if not (comparison.pooled_agents and comparison.pooled_tasks):
        return
    cells = [cell for agent in comparison.pooled_agents for cell in comparison.get_pooled_cells(agent)]
    scores = [score for cell in cells for score in cell.get_values("score")]
    first = round(100 * np.clip(min(scores) - 0.1, -1, -0.1))
    last = round(100 * np.clip(max(scores) + 0.1, 1.1, 2))
    thresholds = np.arange(first, last + 1) / 100 - 1e-9  # a score of exactly 1 counts at τ = 1
    figure, [axes] = context.create_subplots(1, " ".join(captions.describe_invalid_agents(comparison)))
    for agent in comparison.pooled_agents:
        fractions = comparison.create_bootstrap(agent).estimate_performance_profile(thresholds)
        _draw_estimates(context, axes, agent, thresholds, fractions, markevery=len(fractions) // 10)
    axes.set(xlabel="Score τ", ylabel="Share of runs that reach τ", ylim=(-0.02, 1.02), xmargin=0)
    yield context.finalize_figure(figure, comparison.pooled_tasks)


def plot_cost(context: PlotContext) -> Figures:
    """Each learner's IQM score over the scored tasks, with its 95% interval, against CPU time by machine."""
    comparison = context.comparison
    tasks = comparison.pooled_tasks
    if not (costs := comparison.learner_seconds) or not all(map(is_drawable, tasks)):
        return
    notes = [*captions.describe_machine_numbers(comparison), *captions.describe_invalid_agents(comparison)]
    figure, subplots = context.create_subplots(len(costs), " ".join(notes))
    for (machine, by_agent), axes in zip(costs.items(), subplots, strict=True):
        for agent, seconds in by_agent.items():
            iqm = comparison.aggregates[agent].iqm
            context.draw_line(axes, agent, seconds, iqm.value, markersize=7)
            if iqm.half_width is not None:
                axes.vlines(seconds, *iqm.limits, color=context.styles[agent].color)
        if axes is not subplots[0]:
            axes.sharey(subplots[0])
        axes.set_xlim(left=0)
        axes.set_xlabel(f"CPU seconds per run{comparison.format_machine_suffix(machine)}")
        axes.set_ylabel(f"IQM score over {len(tasks)} tasks")
    yield context.finalize_figure(figure, tasks)


def plot_difficulty(context: PlotContext) -> Figures:
    """Score (or return) against difficulty, with any bands at 95%. Each level has its own training budget."""
    standalone = [
        t for t in context.tasks if t in context.comparison.standalone_tasks and not t.entry.is_twin
    ]
    for figure, subplots in context.paginate([*_list_ladders(context), *_find_sweeps(standalone)]):
        twin_lines = []
        for (title, option, sweep, tick_labels), axes in subplots:
            is_scored = all(
                (task.scale or task in context.comparison.rungs) and not task.is_price_history
                for _, task in sweep
            )
            agent_count = len(context.comparison.list_agents(task for _, task in sweep))
            omits_bands = sweep[0][1] in context.comparison.rungs and agent_count > _MAX_LADDER_BANDS
            name = "score" if is_scored else sweep[0][1].ranking_metric
            for agent in context.comparison.agents:
                cells = ((level, task.cells.get(agent)) for level, task in sweep)
                if points := [(x, mean) for x, cell in cells if cell and (mean := cell.get_estimate(name))]:
                    if omits_bands:
                        context.draw_line(axes, agent, [x for x, _ in points], [y.value for _, y in points])
                    else:
                        _draw_estimates(context, axes, agent, *zip(*points, strict=True))
            evidence = context.comparison.twin_evidence
            if is_scored and any(task in evidence for _, task in sweep):
                twin_scores = [evidence[task].score if task in evidence else np.nan for _, task in sweep]
                twin_lines += axes.plot([level for level, _ in sweep], twin_scores, **_TWIN_STYLE)
            levels = [level for level, _ in sweep]
            if levels[0] > 0 and levels[-1] >= 4 * levels[0]:
                axes.set_xscale("log")
                axes.minorticks_off()
            ticks = levels[:: (len(levels) + 5) // 6]
            axes.set_xticks(ticks, [tick_labels[int(x)] if tick_labels else f"{x:g}" for x in ticks])
            axes.set(
                title=escape_text(title), xlabel=escape_text(format_name(option)), ylabel=format_name(name)
            )
        tasks = [task for sweep, _ in subplots for _, task in sweep.tasks]
        yield context.finalize_figure(figure, tasks, {f"{CONTROL} on the twin": line for line in twin_lines})


def plot_value(context: PlotContext) -> Figures:
    """Each run's estimate of an episode's value, against the discounted return that it then earned."""
    tasks = [task for task in context.tasks if task.has_metric("value")]
    for figure, subplots in context.paginate(tasks):
        handles: dict[str, Any] = {}
        for task, axes in subplots:
            estimates = {a: values for a, cell in task.cells.items() if (values := cell.get_values("value"))}
            for agent, values in estimates.items():
                style, realised = context.styles[agent], task.cells[agent].get_values("realised_value")
                [handles[agent]] = axes.plot(realised, values, **style._replace(linestyle="")._asdict())
            exact = np.linspace(*axes.get_xlim())
            [diagonal] = axes.plot(exact, exact, color="black", linewidth=0.7, zorder=1, scalex=False)
            apply_symlog_scale(axes, estimates.values(), np.abs(exact).max())
            axes.set(title=escape_text(task.title), xlabel="Realised value")
            axes.xaxis.set_major_locator(MaxNLocator(3))
        figure.supylabel("Estimated value v₀", fontsize="medium")
        agents = [agent for agent in context.comparison.agents if agent in handles]
        names = [context.format_label(agent, [task for task, _ in subplots]) for agent in agents]
        add_legend(figure, [*(handles[agent] for agent in agents), diagonal], [*names, "exact estimate"])
        yield figure


def _draw_estimates(
    context: PlotContext, axes: Axes, agent: str, x: Any, estimates: Sequence[Estimate], **kwargs: Any
) -> None:
    context.draw_line(axes, agent, x, [estimate.value for estimate in estimates], **kwargs)
    context.draw_band(axes, agent, x, *zip(*(estimate.limits for estimate in estimates), strict=True))


def _annotate_cell(context: PlotContext, task: TaskResults, agent: str) -> tuple[float, str]:
    """The score, or NaN, and its annotation in the heat map."""
    formatted = format_cell(context.comparison, task.cells.get(agent), "score")
    marks = "".join(mark for mark in formatted.marks if mark in _MARK_LEGEND)
    if (score := formatted.sort_key) is None:
        return np.nan, formatted.text + marks
    return score, (f"{score:z.2f}" if abs(score) < 10 else number_format.format_number(score)) + marks


def _list_ladders(context: PlotContext) -> list[Sweep]:
    sweeps = []
    for skill in context.comparison.skills:
        if not (
            skill.ladder
            and any(rung.has_metric("score") for rung in skill.rungs)
            and all(map(is_drawable, skill.rungs))
        ):
            continue
        sizes, title = skill.ladder.sizes, skill.label
        if all(type(size) in (int, float) for size in sizes):
            levels = sorted(zip(sizes, skill.rungs, strict=True), key=lambda level: level[0])
            sweeps.append(Sweep(title, skill.ladder.option, levels))
        else:
            labels = [escape_text(number_format.format_size(size), 10) for size in sizes]
            sweeps.append(Sweep(title, skill.ladder.option, list(enumerate(skill.rungs)), labels))
    return sweeps


def _find_sweeps(tasks: Sequence[TaskResults]) -> list[Sweep]:
    """Variants of one task form a sweep. Where they repeat a difficulty, the other options split them."""
    by_name: dict[str, list[tuple[float, dict[str, Any], TaskResults]]] = {}
    for task in tasks:
        options = dict(task.record.spec.task.options) if task.record else {}
        if isinstance(level := options.pop(task.entry.difficulty or "", None), int | float):
            by_name.setdefault(task.entry.name, []).append((level, options, task))
    sweeps: dict[str, list[tuple[float, TaskResults]]] = {}
    for name, variants in by_name.items():
        first = variants[0][1]
        varied = [key for key in first if any(options.get(key) != first[key] for _, options, _ in variants)]
        categorical = [key for key in varied if isinstance(first[key], bool | str)]
        distinct = {
            (level, *(str(options.get(key)) for key in categorical)) for level, options, _ in variants
        }
        keys = categorical if len(distinct) == len(variants) else varied
        for level, options, task in sorted(variants, key=lambda variant: variant[0]):
            title = " ".join([name, *(f"{key}={json.dumps(options.get(key))}" for key in keys)])
            sweeps.setdefault(title, []).append((level, task))
    return [
        Sweep(title, sweep[0][1].entry.difficulty or "", sweep)
        for title, sweep in sweeps.items()
        if len({level for level, _ in sweep}) > 1
    ]
