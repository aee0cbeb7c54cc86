"""A Markdown page with its figures: which memory family wins where, and at what cost."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hdpbench.analysis import captions
from hdpbench.analysis.cells import Cell, TaskResults
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.families import LARGE_LEAD, MIN_LEAD, FamilyComparison, compare_families
from hdpbench.analysis.figures.registry import draw_figures
from hdpbench.analysis.number_format import format_cost, format_interval, format_mean
from hdpbench.analysis.output import write_file
from hdpbench.analysis.provenance import describe_provenance
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE
from hdpbench.analysis.tables.markdown import escape_markdown, render_bullets, render_subtable
from hdpbench.analysis.tables.skills import tabulate_ladders, tabulate_skills
from hdpbench.analysis.tables.subtables import (
    tabulate_agents,
    tabulate_aggregates,
    tabulate_metric,
    tabulate_task,
)
from hdpbench.results.run_set import RunSet

_FIGURE_KINDS = ("radar", "heatmap", "cost", "difficulty", "curves")
_METHOD_NOTE = (
    "Numbers are scores with 95% intervals: 0 is the best memoryless return and 1 the optimal one, except on "
    "the tasks marked †. A memory family wins a task when one of its agents beats every agent of the other "
    f"family in Holm-corrected paired t tests, by at least {MIN_LEAD} in score. Agents may differ in "
    "their learner too, as the table of agents shows, and a dash in the heat map was not run."
)
_MEMORYLESS_NOTE = (
    f"Here no agent with a memory is shown to beat all those without by {MIN_LEAD} in score, or "
    "at all where there is no score. Either the task needs no memory, or no agent learned to use it. Except "
    "on the tasks marked †, the baseline counts as memoryless."
)


def write_leaderboard(results: RunSet, output_directory: Path) -> Path:
    comparison = Comparison(results)
    images: dict[str, list[str]] = {kind: [] for kind in _FIGURE_KINDS}
    for name, caption, figure in draw_figures(results, _FIGURE_KINDS, required=False):
        file = f"figures/leaderboard-{name}.png"
        write_file(output_directory / file, figure.to_bytes("png"))
        images[name.partition("-")[0]].append(f"![{escape_markdown(caption)}]({file})")
    return write_file(output_directory / "leaderboard.md", render_page(comparison, images).encode())


def render_page(comparison: Comparison, images: dict[str, list[str]]) -> str:
    """`images` holds the Markdown of the figures, by kind."""
    results, tasks = comparison.results, comparison.listed_tasks
    unscored = [task.label for task in tasks if not task.is_scored]
    agents = comparison.list_agents(task for task in tasks if task.is_scored)
    subtables = []
    if agents:
        scored = Comparison(results.select(agents))
        subtables += [
            tabulate_metric(scored, "score", [t for t in scored.listed_tasks if not t.entry.is_control])
        ]
    subtables += [tabulate_metric(Comparison(results.select(envs=unscored)), "return")] if unscored else []
    subtables += [
        tabulate_task(comparison, t, t.default_metrics)
        for t in tasks
        if t.is_price_history or t.entry.is_control
    ]
    pooled_labels = [task.label for task in comparison.pooled_tasks]
    pooled = Comparison(results.select(envs=pooled_labels)) if comparison.aggregates else comparison
    cost_notes = [*captions.describe_invalid_agents(comparison), *captions.describe_cost_caveats(pooled)]
    introduction = f"{captions.describe_missing_runs(results)} {_METHOD_NOTE}"
    paragraphs = [
        "# Leaderboard",
        "Written by `hdpbench leaderboard`. " + escape_markdown(introduction).strip(),
        *_render_skills(comparison, images.get("radar", [])),
        *images["heatmap"],
        *_render_family_sections(comparison),
        "## At what cost",
        render_bullets([*_describe_pareto_fronts(pooled), *cost_notes]),
        *images["cost"],
        *render_subtable(tabulate_aggregates(comparison)),
        *render_subtable(replace(tabulate_agents(pooled), notes=())),
        "## Every task",
        escape_markdown(captions.describe_protocol(comparison, tasks)),
        *images["difficulty"],
        *images["curves"],
        *(paragraph for subtable in subtables for paragraph in render_subtable(subtable)),
        escape_markdown(describe_provenance(results)),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _render_skills(comparison: Comparison, radars: list[str]) -> list[str]:
    if not comparison.skills:
        return []
    return [
        *render_subtable(tabulate_skills(comparison)),
        *radars,
        *render_subtable(tabulate_ladders(comparison)),
    ]


def _render_family_sections(comparison: Comparison) -> Iterator[str]:
    tasks = comparison.ranked_tasks
    scored = [task for task in tasks if task.is_scored]
    signatures = compare_families(scored, ["signature"], ["recurrent"])
    recurrent = compare_families(scored, ["recurrent"], ["signature"])
    if signatures:
        yield from ("## Where signatures win", _render_outcomes(signatures, won=True))
        yield from ("## Where recurrent memories win", _render_outcomes(recurrent, won=True))
        if tied := [env for env in signatures if not (signatures[env].won or recurrent[env].won)]:
            yield escape_markdown(f"Neither family is shown to beat the other on {', '.join(tied)}.")
        if omitted := ", ".join(task.label for task in tasks if task.label not in signatures):
            yield escape_markdown(
                f"Not compared, as controls or for lack of a score or of valid runs: {omitted}."
            )
    if others := compare_families(scored, ["other"], ["signature", "recurrent"]):
        yield from ("## Where another memory beats both", _render_outcomes(others, won=True))
    if memories := compare_families(tasks, ["signature", "recurrent", "other"], ["none"]):
        decided = {env: outcome for env, outcome in memories.items() if not outcome.is_inconclusive}
        yield from ("## Where memory does not help", _MEMORYLESS_NOTE, _render_outcomes(decided, won=False))
        if envs := ", ".join(env for env in memories if env not in decided):
            yield escape_markdown(f"A memory leads by {LARGE_LEAD} or more, but does not win, on {envs}.")
    if invalid := [f"{c.task.label}: {c.invalid_reason}." for c in comparison.cells if c.invalid_reason]:
        note = "No comparison includes these agents' memory families there."
        yield from ("## Where runs are invalid", note, render_bullets(invalid))
    if unsolved := list(_describe_unsolved(tasks)):
        yield from (f"## Where no learner averages {SOLVED_SCORE}", render_bullets(unsolved))


def _render_outcomes(outcomes: Mapping[str, FamilyComparison], won: bool) -> str:
    sentences = [_describe_outcome(outcome) for outcome in outcomes.values() if outcome.won == won]
    return render_bullets(sentences) or "On none of these tasks."


def _describe_outcome(outcome: FamilyComparison) -> str:
    candidate, rival, _, matched = outcome
    text = f"{_describe_task(rival.task)}: {_describe_cell(candidate)}, against {_describe_cell(rival)}."
    if matched:
        text += f" With the same learner as {rival.agent.label}, {_describe_cell(matched, 'has')}."
    return text


def _describe_unsolved(tasks: Iterable[TaskResults]) -> Iterator[str]:
    for task in tasks:
        scores = {cell: score.value for cell in task.learner_cells if (score := cell.get_estimate("score"))}
        is_complete = not any(cell.invalid_reason or cell.missing_count for cell in task.learner_cells)
        if (
            task.is_scored
            and scores
            and is_complete
            and not task.is_price_history
            and max(scores.values()) < SOLVED_SCORE
        ):
            best = max(scores, key=scores.__getitem__)
            yield f"{_describe_task(task)}: the best is {_describe_cell(best)}."


def _describe_pareto_fronts(comparison: Comparison) -> Iterator[str]:
    """For each machine, the learners that no other beats in both IQM and CPU time, and then the rest."""
    for machine, seconds in comparison.learner_seconds.items():
        suffix = comparison.format_machine_suffix(machine)
        prefix = f"On {suffix.removeprefix(', ')}: " if suffix else ""
        best_iqm, dominated = -math.inf, []
        for agent in sorted(seconds, key=seconds.__getitem__):
            if (iqm := comparison.aggregates[agent].iqm).value <= best_iqm:
                dominated.append(agent)
                continue
            best_iqm = iqm.value
            score, cost = "".join(format_interval(iqm)), format_cost(seconds[agent])
            yield f"{prefix}{agent} reaches an IQM score of {score} for {cost} CPU seconds a run."
        if dominated:
            text = f"The rest cost more than one of those, and have no higher IQM: {', '.join(dominated)}."
            yield f"{prefix}{text} The order is untested."


def _describe_task(task: TaskResults) -> str:
    if task.is_price_history:
        return f"{task.title}, in total return"
    return task.title + ("" if task.has_exact_scale else " †" if task.is_scored else " (returns)")


def _describe_cell(cell: Cell, link: str = "with") -> str:
    task = cell.task
    estimate = cell.get_estimate(
        "score" if cell.scale and task.is_scored and not task.is_price_history else task.ranking_metric
    )
    assert estimate is not None
    value, interval = format_mean(estimate)
    if task.is_price_history:  # two intervals over seeds would be misread as a comparison's
        interval = ""
    elif cell.is_solve_or_fail and task.is_scored:
        interval += f", {cell.format_solved_count()} solved"
    return f"{cell.agent.label} {link} {value}{interval}" + " (perhaps still learning)" * cell.is_rising
