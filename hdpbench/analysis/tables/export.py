"""The comparison as CSV or JSON, in full precision."""

import csv
import io
import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hdpbench.analysis.cells import Cell, TaskResults
from hdpbench.analysis.comparison import Aggregate, Comparison
from hdpbench.analysis.findings import describe_verdict, list_findings
from hdpbench.analysis.metrics import get_metric
from hdpbench.analysis.provenance import collect_provenance, list_commands
from hdpbench.analysis.significance import Verdict
from hdpbench.analysis.skills import Skill, SkillCell
from hdpbench.analysis.statistics.bootstrap import RESAMPLE_COUNT, RESAMPLING_SEED
from hdpbench.analysis.statistics.intervals import ALPHA, Estimate
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE

if TYPE_CHECKING:
    from pandas import DataFrame

Fields = dict[str, Any]
_BOOTSTRAP_FIELDS = {"resamples": RESAMPLE_COUNT, "resampling_seed": RESAMPLING_SEED}
_SKILL_CELL_FIELDS = (
    "seeds",
    "score",
    "ci_low",
    "ci_high",
    "largest_solved",
    "solved_rungs",
    "winner",
    "note",
)


def export_csv(comparison: Comparison, metrics: Sequence[str]) -> str:
    """A header line and a row per cell. The fields of its task, its agent and the table are repeated."""
    results = comparison.results
    shared = {
        "complete": results.complete,
        "matrix": results.name,
        "command": "; ".join(list_commands(results)),
        "provenance": collect_provenance(results),
        **_BOOTSTRAP_FIELDS,
    }
    tasks = {task: _export_task(comparison, task, verdict) for task, verdict in comparison.verdicts.items()}
    agents = {agent: _export_aggregate(comparison, agent) for agent in comparison.agents}
    rows = [
        _export_cell(comparison, cell, metrics)
        | tasks[cell.task]
        | agents[cell.agent.label]
        | shared
        | _export_skill_columns(comparison, cell)
        for cell in comparison.cells
    ]
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_escape_csv_value, rows[0]))
    writer.writerows(map(_escape_csv_value, row.values()) for row in rows)
    return stream.getvalue()


def export_json(comparison: Comparison, metrics: Sequence[str]) -> str:
    results = comparison.results
    document = {
        "matrix": results.name,
        "complete": results.complete,
        "commands": list_commands(results),
        "provenance": collect_provenance(results),
        "method": {"confidence": 1 - ALPHA, "solved_score": SOLVED_SCORE, **_BOOTSTRAP_FIELDS},
        "findings": list_findings(comparison),
        "cells": [_export_cell(comparison, cell, metrics) for cell in comparison.cells],
        "tasks": [
            {
                "env": task.label,
                **_export_task(comparison, task, verdict),
                "differences": _export_differences(verdict),
            }
            for task, verdict in comparison.verdicts.items()
        ],
        "aggregated_envs": [task.label for task in comparison.pooled_tasks] if comparison.aggregates else [],
        "aggregates": [{"agent": a, **_export_aggregate(comparison, a)} for a in comparison.aggregates],
    }
    if comparison.skills:
        document["skills"] = [_export_skill(comparison, skill) for skill in comparison.skill_verdicts]
        document["skill_cells"] = _list_skill_rows(comparison)
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def create_skill_frame(comparison: Comparison) -> DataFrame:
    import pandas as pd

    return pd.DataFrame(_list_skill_rows(comparison), columns=["skill", "agent", *_SKILL_CELL_FIELDS])


def _list_skill_rows(comparison: Comparison) -> list[Fields]:
    return [
        {"skill": skill.label, "agent": agent} | _export_skill_cell(comparison, cell)
        for skill in comparison.skill_verdicts
        for agent, cell in skill.skill_cells.items()
    ]


def _export_skill_cell(comparison: Comparison, cell: SkillCell | None) -> Fields:
    if cell is None:
        return dict.fromkeys(_SKILL_CELL_FIELDS)
    return {
        "seeds": cell.seed_count,
        **_export_estimate(cell.get_estimate("score") if cell.is_applicable else None, "score", ""),
        "largest_solved": cell.largest_solved,
        "solved_rungs": cell.solved_rung_count if cell.task.ladder else None,
        "winner": comparison.skill_verdicts[cell.task].winner == cell.agent.label,
        "note": cell.status_note,
    }


def _export_skill(comparison: Comparison, skill: Skill) -> Fields:
    verdict = comparison.skill_verdicts[skill]
    return {
        "skill": skill.label,
        "option": skill.ladder and skill.ladder.option,
        "sizes": skill.ladder and skill.ladder.sizes,
        "envs": [rung.label for rung in skill.rungs],
        **_export_verdict(verdict),
        "differences": _export_differences(verdict),
    }


def _export_skill_columns(comparison: Comparison, cell: Cell) -> Fields:
    """For a CSV row: the agent's results on the skill of the cell's rung, and overall."""
    if not comparison.skills:
        return {}
    ladder = next((skill for skill in comparison.skills if cell.task in skill.rungs), None)
    overall = next((skill for skill in comparison.skill_verdicts if not skill.ladder), None)
    fields: Fields = {}
    for prefix, skill in (("skill", ladder), ("overall", overall)):
        values = _export_skill_cell(comparison, skill.skill_cells.get(cell.agent.label) if skill else None)
        values["verdict"] = skill and describe_verdict(comparison.skill_verdicts[skill])
        fields |= {f"{prefix}_{name}": value for name, value in values.items()}
    del fields["overall_largest_solved"], fields["overall_solved_rungs"]
    return fields


def _export_cell(comparison: Comparison, cell: Cell, metrics: Sequence[str]) -> Fields:
    agent = cell.record.spec.agent if cell.record else None
    leading = {"env": cell.task.label, "agent": cell.agent.label, "seeds": cell.seed_count}
    leading |= _export_estimate(cell.get_estimate("return"), "mean", "")
    trailing = {
        "winner": comparison.verdicts[cell.task].winner == cell.agent.label,
        "still_rising": cell.is_rising,
        "applicable": cell.is_applicable,
        **{status: cell.statuses[status] for status in ("failed", "diverged", "missing", "damaged")},
        "note": cell.status_note,
        "agent_name": cell.agent.name,
        "learner": cell.agent.learner,
        "memory": cell.agent.memory,
        "agent_version": agent and agent.version,
        "agent_options": agent and agent.options,
        "agent_overrides": agent and agent.overrides,
        "never_updated": cell.never_updated_count,
        "solve_or_fail": cell.is_solve_or_fail,
        "machine": " / ".join(comparison.machines[m] for m in sorted(cell.seconds_by_machine)),
        "mixed_provenance": cell.mixed_provenance,
    }
    measured: Fields = {}
    for name in (name for name in metrics if name != "return"):
        estimate = cell.get_estimate(name)
        key = f"metric_{name}" if name in leading or name in trailing else name
        fields = _export_estimate(estimate, key, f"{key}_")
        measured |= {key: fields[key]} if get_metric(name).kind == "cost" else fields
    return leading | measured | trailing


def _export_task(comparison: Comparison, task: TaskResults, verdict: Verdict) -> Fields:
    spec, scale = task.record.spec if task.record else None, task.scale
    fields = {
        "task_name": task.entry.name,
        "task_version": spec and spec.task.version,
        "task_options": spec and spec.task.options,
        "budget": task.budget and task.budget.replace(",", ""),
        "test_episodes": spec and spec.protocol.test_episodes,
        "tuning": spec and spec.protocol.tuning,
        "score_floor": scale and scale.floor,
        "score_ceiling": scale and scale.ceiling,
        "score_policies": scale and scale.policies,
        "remark": task.entry.remark,
        **_export_verdict(verdict),
        "ranking_metric": task.ranking_metric,
        "task_overrides": spec and spec.task.overrides,
    }
    entries = (comparison.results.unselected or comparison.results).envs.values()
    if any(entry.scale for entry in entries):
        fields["score_user_supplied"] = task.entry.scale is not None
    if any(entry.rung or entry.is_twin for entry in entries):
        rung, evidence = task.entry.rung, comparison.twin_evidence.get(task)
        fields |= {"skill": rung and rung.skill, "size": rung and rung.size, "is_twin": task.entry.is_twin}
        fields |= {"twin_score": evidence and evidence.score, "measures": evidence and evidence.measures}
    return fields


def _export_verdict(verdict: Verdict) -> Fields:
    return {
        "leader": verdict.paired and verdict.paired.leader.agent.label,
        "leader_p": verdict.p,
        "seeds_needed": verdict.seeds_needed,
        "verdict": describe_verdict(verdict),
    }


def _export_differences(verdict: Verdict) -> list[Fields]:
    return [
        difference._asdict()
        | _export_estimate(difference.lead, "lead", "lead_")
        | {"effect_size": difference.effect_size if math.isfinite(difference.effect_size or 0) else None}
        for difference in (verdict.paired.differences if verdict.paired else ())
    ]


def _export_aggregate(comparison: Comparison, agent: str) -> Fields:
    aggregate = comparison.aggregates.get(agent)
    fields: Fields = {}
    for name in Aggregate._fields:
        fields |= _export_estimate(aggregate and getattr(aggregate, name), name, f"{name}_")
    return fields | {"improvement_over": comparison.top_agent if aggregate else None}


def _export_estimate(estimate: Estimate | None, name: str, prefix: str) -> Fields:
    value, low, high = (estimate.value, estimate.low, estimate.high) if estimate else (None,) * 3
    return {name: value, f"{prefix}ci_low": low, f"{prefix}ci_high": high}


def _escape_csv_value(value: Any) -> Any:
    """Spreadsheets evaluate text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, dict | tuple | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
