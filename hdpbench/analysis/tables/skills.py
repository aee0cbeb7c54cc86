"""The subtables of skills: scores by agent, and the ladders with their twins."""

import math
from typing import Any

from hdpbench.analysis import captions
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.number_format import format_size, format_twin_score
from hdpbench.analysis.skills import Skill, SkillCell
from hdpbench.analysis.statistics.intervals import Estimate
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE
from hdpbench.analysis.tables import formatting
from hdpbench.analysis.tables.formatting import create_text_column
from hdpbench.analysis.tables.model import RISING, WINNER, FormattedValue, Subtable, TableColumn
from hdpbench.results.schema import CONTROL

_METHOD_NOTE = (
    "A run's score is clipped to [0, 1]. The largest size solved is the last rung up to which every rung "
    f"has a mean score of {SOLVED_SCORE} or more; [-] means none."
)
_MARK_MEANINGS = {
    "!": "Has failed or diverged runs. A failed run counts as 0, and blocks the verdict. A diverged run "
    "counts at the random policy's return.",
    "?": "Has runs that are missing or damaged. They count as 0, and block the verdict.",
}


def tabulate_skills(comparison: Comparison) -> Subtable:
    """A row per agent and a column per skill, after the overall mean."""
    rungs = comparison.rungs
    agents = comparison.list_agents(rungs)
    columns = [
        TableColumn(
            captions.format_skill_header(comparison, skill),
            [_format_skill_cell(comparison, skill.skill_cells.get(agent)) for agent in agents],
        )
        for skill in comparison.skill_verdicts
    ]
    notes = [_METHOD_NOTE, *formatting.describe_marks(columns, False, _MARK_MEANINGS)]
    if any(formatting.EMPTY in column.values for column in columns):
        notes.append("A dash: the agent was not run on every rung.")
    notes += captions.describe_twin_failures(comparison, rungs)
    notes += captions.describe_scales(comparison, rungs, False)
    notes += captions.describe_statuses(comparison, rungs) + captions.describe_remarks(comparison, rungs)
    return Subtable(
        "Skills",
        "mean score over the ladder ± 95% interval over seeds [largest size solved]",
        captions.describe_protocol(comparison, rungs),
        create_text_column("Agent", agents),
        columns if rungs else [],
        notes,
    )


def tabulate_ladders(comparison: Comparison) -> Subtable:
    """A row per skill: its task, its sizes, and the control's score on each twin."""
    skills, evidence = comparison.skills, comparison.twin_evidence
    ladders = [skill.ladder for skill in skills if skill.ladder]
    columns = [
        create_text_column("Task", map(_get_task_label, skills)),
        create_text_column("Rungs", (f"{r.option} {', '.join(map(format_size, r.sizes))}" for r in ladders)),
    ]
    notes = []
    if any(rung in evidence for rung in comparison.rungs):
        scores = (
            " ".join(format_twin_score(evidence[r].score) if r in evidence else "-" for r in skill.rungs)
            for skill in skills
        )
        columns.append(create_text_column("Twins", scores))
        notes.append(
            f"Twins: the mean score of {CONTROL}, which has no memory, on each rung with its state observed."
        )
    if any(rung not in evidence for rung in comparison.rungs):
        notes.append(
            f"Where {CONTROL} has no complete runs on a rung's twin, the cause of a failure is not known."
        )
    return Subtable(
        "Ladders",
        "each skill's task and sizes, from the lowest rung",
        captions.describe_protocol(comparison, comparison.rungs),
        create_text_column("Skill", (skill.label for skill in skills)),
        columns if skills else [],
        notes,
    )


def _get_task_label(skill: Skill) -> str:
    """The entry's label, without the swept value."""
    assert skill.ladder is not None
    return skill.rungs[0].label.partition(f" {skill.ladder.option}=")[0]


def _format_skill_cell(comparison: Comparison, cell: SkillCell | None) -> FormattedValue:
    if cell is None:
        return formatting.EMPTY
    if not cell.is_applicable:
        return FormattedValue("n/a")
    marks = RISING * cell.is_rising + formatting.format_status_marks([cell])
    if (estimate := cell.get_estimate("score")) is None:
        return formatting.EMPTY._replace(marks=marks)
    marks = WINNER * (comparison.skill_verdicts[cell.task].winner == cell.agent.label) + marks
    marks += f"({estimate.run_count})" * (estimate.run_count != comparison.modal_seed_count)
    formatted = formatting.format_estimate(estimate, _format_score, marks)
    if cell.task.ladder is None:
        return formatted
    size = _format_solved_size(cell.largest_solved, cell.solved_rung_count)
    return formatted._replace(interval=f"{formatted.interval} [{size}]")


def _format_score(estimate: Estimate) -> tuple[str, str]:
    """Two decimals in every cell, so that columns align. The half-width is rounded up."""
    half_width = estimate.half_width
    interval = f"±{max(math.ceil(round(100 * half_width, 9)), 1) / 100:.2f}" if half_width else ""
    return f"{estimate.value:.2f}", interval


def _format_solved_size(size: Any, rung_count: int) -> str:
    """A numeric column holds no user text, so a size that is not a number is given by its position."""
    if not rung_count:
        return "-"
    return format_size(size) if type(size) in (int, float) else f"rung {rung_count}"
