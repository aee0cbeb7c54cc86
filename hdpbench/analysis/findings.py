"""The findings of a comparison as sentences. They are also values of the CSV and JSON formats."""

from collections import Counter

from hdpbench.analysis.captions import describe_twin_evidence, group_tasks
from hdpbench.analysis.cells import Cell
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.number_format import format_interval, format_mean, format_p_value
from hdpbench.analysis.significance import Verdict
from hdpbench.analysis.skills import Skill
from hdpbench.analysis.statistics.hypothesis_tests import MAX_SEEDS
from hdpbench.analysis.statistics.intervals import Estimate
from hdpbench.analysis.twins import LEARNING, MEMORY
from hdpbench.core.text import format_count

_MAX_VERDICTS_WITHOUT_SUMMARY = 4


def list_findings(comparison: Comparison) -> list[str]:
    """The skills' verdicts, the findings across tasks, each other task's verdict, and what the twins show."""
    verdicts = {t: comparison.verdicts[t] for t in comparison.standalone_tasks if not t.entry.is_twin}
    sentences = _list_skill_findings(comparison)
    sentences += _describe_top_agent(comparison) if comparison.has_standalone_aggregates else []
    if len(verdicts) > _MAX_VERDICTS_WITHOUT_SUMMARY:
        sentences.append(_summarize_wins(list(verdicts.values()), "tasks"))
    if failures := Counter(cell.agent.label for cell in comparison.cells for _ in range(cell.failure_count)):
        counts = (f"{format_count(count, 'run')} of {agent}" for agent, count in failures.items())
        sentences.append(f"Failed or diverged: {', '.join(counts)}.")
    if any(verdict.p is not None and not task.is_price_history for task, verdict in verdicts.items()):
        sentences.append(
            "Leads on a skill are in score, and on a task in its return."
            if comparison.skills
            else "Leads are in each task's return, not in score."
        )
    texts = {task: describe_verdict(verdict) for task, verdict in verdicts.items()}
    sentences += [f"{labels}: {text}" for text, labels in group_tasks(comparison, texts)]
    for measures in (MEMORY, LEARNING):
        sentences += describe_twin_evidence(comparison, comparison.tasks, measures)
    return sentences or ["These tasks are twins, which are not ranked."]


def describe_verdict(verdict: Verdict) -> str:
    if (paired := verdict.paired) is None or verdict.p is None:
        return f"no winner, as {verdict.blocking_reason}."
    leader, leads = paired.leader.agent.label, paired.leads
    if rival := paired.tied_rival:
        metric = "score" if isinstance(rival.task, Skill) else "return"
        return f"no winner; {leader} and {rival.agent.label} had the same {metric} on every seed."
    p = f"Holm p = {format_p_value(verdict.p)}".replace("= <", "< ")
    margin = f"{' and, least surely, '.join(_describe_lead(paired.leader, *lead) for lead in leads)} ({p})"
    if verdict.winner:
        return f"{leader} wins, ahead of {margin}."
    caveat = f", but {leads[-1][1].run_count} seeds cannot rule out luck" if paired.is_at_min_p_value else ""
    if paired.leader.task.is_price_history:
        caveat = caveat or ", within the noise of this history and the seeds"
        return f"no winner; {leader} leads {margin}{caveat}."
    needed = f"about {verdict.seeds_needed:,}" if verdict.seeds_needed else f"over {MAX_SEEDS:,}"
    return f"no winner; {leader} leads {margin}{caveat}. Confirming that would take {needed} fresh seeds."


def _list_skill_findings(comparison: Comparison) -> list[str]:
    sentences = []
    if len(comparison.skills) > _MAX_VERDICTS_WITHOUT_SUMMARY:
        sentences.append(_summarize_wins([comparison.skill_verdicts[s] for s in comparison.skills], "skills"))
    labels_by_text: dict[str, list[str]] = {}
    for skill, verdict in comparison.skill_verdicts.items():
        labels_by_text.setdefault(describe_verdict(verdict), []).append(
            skill.label if skill.ladder else "Overall"
        )
    sentences += [f"{', '.join(labels)}: {text}" for text, labels in labels_by_text.items()]
    incomplete = comparison.incomplete_skills.items()
    return sentences + [
        f"The skill {name} is shown task by task, as {reason}." for name, reason in incomplete
    ]


def _describe_top_agent(comparison: Comparison) -> list[str]:
    scope = f"Across {format_count(len(comparison.pooled_tasks), 'task')}"
    if len(comparison.pooled_tasks) > 1 and comparison.invalid_agents:
        return [f"{scope}, no agent is ranked first, as {'; '.join(comparison.invalid_agents.values())}."]
    if comparison.aggregates and (top := comparison.top_agent):
        iqm = "".join(format_interval(comparison.aggregates[top].iqm))
        return [f"{scope}, {top} has the highest IQM score, {iqm}; the order is not tested."]
    return []


def _summarize_wins(verdicts: list[Verdict], noun: str) -> str:
    wins = Counter(verdict.winner for verdict in verdicts if verdict.winner)
    if not wins:
        return f"No winner is shown on any of the {len(verdicts)} {noun}."
    winners = ", ".join(f"{agent} on {count}" for agent, count in wins.most_common())
    return f"A winner is shown on {wins.total()} of {len(verdicts)} {noun}: {winners}."


def _describe_lead(leader: Cell, rival: Cell, lead: Estimate) -> str:
    is_subset = lead.run_count < max(leader.seed_count, rival.seed_count)
    shared = f" on {lead.run_count} shared seeds" if is_subset else ""
    value, interval = format_mean(lead)
    if leader.task.is_price_history:
        interval += " in total return"
    elif (leader.is_solve_or_fail or rival.is_solve_or_fail) and not leader.task.entry.is_control:
        first, second = leader.format_solved_count(), rival.format_solved_count()
        interval = (
            f", both with {first} solved" if first == second else f", with {first} solved against {second}"
        )
        shared = shared and f", compared{shared}"
    return f"{rival.agent.label} by {value}{interval}{shared}"
