"""The captions and notes of tables and figures."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hdpbench.analysis.cells import TaskResults, get_cells
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.number_format import format_size
from hdpbench.analysis.overrides import describe_overrides, format_overrides
from hdpbench.analysis.skills import Skill
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE
from hdpbench.analysis.twins import LEARNING, MEMORY
from hdpbench.core.text import format_count
from hdpbench.results.run_set import RunSet
from hdpbench.results.schema import CONTROL, Scale

LEARNING_MARK = "§"
_TWIN_CONCLUSIONS = {
    MEMORY: f"{CONTROL} scores {SOLVED_SCORE} or more on the twin, so a failure is the memory's",
    LEARNING: f"{CONTROL} scores under {SOLVED_SCORE} on the twin, so this measures {LEARNING}",
}
_USER_SCALE_NOTE = "the returns that score 0 and 1 are user-supplied, {}"
_MAX_LISTED_SCALES = 4


def describe_missing_runs(results: RunSet) -> str:
    if results.complete:
        return ""
    runs = results.all_runs
    missing_count = sum(run.record is None for run in runs)
    advice = "Unless the matrix is still running, run it again."
    return f"Incomplete: {missing_count:,} of {len(runs):,} runs are missing or damaged. {advice}"


def describe_protocol(comparison: Comparison, tasks: Sequence[TaskResults]) -> str:
    """How the runs on `tasks` were trained and tested."""
    tasks = [task for task in tasks if task in comparison.listed_tasks] or tasks
    budgets = {task: task.budget for task in tasks if task.budget}
    for skill in comparison.skills:
        if all(rung in budgets for rung in skill.rungs):
            budgets |= dict.fromkeys(skill.rungs, _join_budgets([budgets[rung] for rung in skill.rungs]))
    protocols = {task: task.record.spec.protocol for task in tasks if task.record}
    tests = {task: format_count(protocol.test_episodes, "episode") for task, protocol in protocols.items()}
    sentences = [f"{format_count(comparison.modal_seed_count, 'seed')} per cell."]
    sentences += [f"Training: {_format_mode(comparison, budgets)}."] if budgets else []
    sentences += [f"Greedy test: {_format_mode(comparison, tests)}."] if tests else []
    if any(protocol.tuning for protocol in protocols.values()):
        sentences.append("These are tuning runs, on tuning seeds.")
    by_agent: dict[str, dict[TaskResults, list[str]]] = {}
    for task in tasks:
        for agent, cell in task.cells.items():
            if cell.record and cell.is_applicable:
                options = format_overrides(cell.record.spec.agent.overrides, agent)
                by_agent.setdefault(agent, {})[task] = options

    def key_by_label(options: Mapping[TaskResults, list[str]]) -> dict[str, list[str]]:
        return {task.label: values for task, values in _collapse_rungs(comparison, options).items()}

    by_task = key_by_label({task: task.overrides for task in tasks})
    sentences.append(describe_overrides(by_task, {a: key_by_label(o) for a, o in by_agent.items()}))
    return " ".join(filter(None, sentences))


def describe_remarks(comparison: Comparison, tasks: Sequence[TaskResults]) -> list[str]:
    shown = {task.entry.remark for task in tasks} - {""}
    groups = group_tasks(comparison, {task: task.entry.remark for task in comparison.listed_tasks})
    return [f"{labels}: {_add_period(text)}" for text, labels in groups if text in shown]


def describe_scales(
    comparison: Comparison, tasks: Sequence[TaskResults], show_assumptions: bool
) -> list[str]:
    """Where the score is not the exact one, and optionally what its floor assumes."""
    scales = {task: task.scale for task in tasks if task.scale}
    inexact = {task: _describe_policy_scale(scale) for task, scale in scales.items() if scale.policies}
    supplied = {task: f"{s.floor:g} and {s.ceiling:g}" for task, s in scales.items() if s.is_user_supplied}
    if len(set(supplied.values())) > _MAX_LISTED_SCALES:
        supplied = dict.fromkeys(supplied, "as listed in the CSV and the JSON")
    inexact |= {task: _USER_SCALE_NOTE.format(returns) for task, returns in supplied.items()}
    assumed = {task: scale.note for task, scale in scales.items() if scale.note and show_assumptions}
    unscored = {task: "" for task in tasks if task.record and not task.scale}
    return [
        *(f"† {labels}: {text}." for text, labels in group_tasks(comparison, inexact)),
        *(f"Scale of {labels}: {_add_period(text)}" for text, labels in group_tasks(comparison, assumed)),
        *(f"No score, so returns only: {labels}." for _, labels in group_tasks(comparison, unscored)),
    ]


def format_task_marks(comparison: Comparison, task: TaskResults, shows_score: bool = True) -> str:
    """The marks after the label of a task or a skill."""
    parts = task.rungs if isinstance(task, Skill) else [task]
    is_inexact = shows_score and any(part.scale and not part.has_exact_scale for part in parts)
    return " †" * is_inexact + f" {LEARNING_MARK}" * bool(_select_by_evidence(comparison, parts, LEARNING))


def format_skill_header(comparison: Comparison, skill: Skill) -> str:
    return skill.label + format_task_marks(comparison, skill) if skill.ladder else skill.label.capitalize()


def describe_twin_evidence(comparison: Comparison, tasks: Sequence[TaskResults], measures: str) -> list[str]:
    """Which of `tasks` the twins show to measure `MEMORY`, or `LEARNING`."""
    selected, labels = _select_by_evidence(comparison, tasks, measures), []
    for skill in comparison.skills:
        rungs = [task.entry.rung for task in skill.rungs if task in selected and task.entry.rung]
        if len(rungs) == len(skill.rungs):
            labels.append(skill.label)
        elif rungs:
            labels.append(
                f"{skill.label} ({rungs[0].option} {', '.join(format_size(r.size) for r in rungs)})"
            )
    labels += [task.label for task in selected if task not in comparison.rungs]
    return [f"{', '.join(labels)}: {_TWIN_CONCLUSIONS[measures]}."] if labels else []


def describe_twin_failures(comparison: Comparison, tasks: Sequence[TaskResults]) -> list[str]:
    return [f"{LEARNING_MARK} {text}" for text in describe_twin_evidence(comparison, tasks, LEARNING)]


def describe_twins(tasks: Sequence[TaskResults]) -> list[str]:
    labels = ", ".join(task.label for task in tasks if task.entry.is_twin)
    return [f"Twins, which enter no ranking or aggregate: {labels}."] if labels else []


def describe_statuses(comparison: Comparison, tasks: Sequence[TaskResults]) -> list[str]:
    """Why cells of `tasks` are marked or not applicable. Runs that are only missing are not listed."""
    shown: dict[str, set[str]] = {}
    for cell in (cell for task in tasks for cell in task.cells.values()):
        is_marked = cell.failure_count or cell.never_updated_count or cell.mixed_provenance
        if is_marked or cell.statuses["damaged"] or not cell.is_applicable:
            shown.setdefault(cell.agent.label, set()).add(cell.status_note)
    notes = []
    for agent, texts in shown.items():
        groups = group_tasks(comparison, {c.task: c.status_note for c in get_cells(comparison.tasks, agent)})
        notes += [f"{agent} on {labels}: {_add_period(text)}" for text, labels in groups if text in texts]
    return notes


def describe_cost_caveats(comparison: Comparison) -> list[str]:
    """Why the agents' mean costs may not be comparable."""
    task_counts = Counter(cell.agent.label for task in comparison.ranked_tasks for cell in task.learner_cells)
    notes = ["Each agent's mean is over its own tasks, which differ."] * (len(set(task_counts.values())) > 1)
    return notes + describe_machine_numbers(comparison)


def describe_machine_numbers(comparison: Comparison) -> list[str]:
    if len(comparison.machines) < 2:
        return []
    machines = (f"Machine {number}: {text}." for number, text in enumerate(comparison.machines.values(), 1))
    return [" ".join(["CPU seconds compare only within one machine.", *machines])]


def describe_invalid_agents(comparison: Comparison) -> list[str]:
    reasons = "; ".join(comparison.invalid_agents.values())
    return [f"Left out of the scores across tasks: {reasons}."] if reasons else []


def group_tasks(comparison: Comparison, texts: Mapping[TaskResults, str]) -> list[tuple[str, str]]:
    """Each distinct text with its tasks' labels. A name replaces its variants' labels if all share a text."""
    if len(texts) == len(comparison.tasks) > 2 and len(set(texts.values())) == 1:
        return [(text, "every task") for text in set(texts.values())]
    by_name: dict[str, list[str | None]] = {}
    for task in comparison.tasks:
        by_name.setdefault(task.entry.name, []).append(texts.get(task))
    uniform = {name for name, variants in by_name.items() if len(variants) > 1 and len(set(variants)) == 1}
    groups: dict[str, dict[str, None]] = {}
    for task, text in _collapse_rungs(comparison, texts).items():
        name = task.entry.name
        label = name if name in uniform and task.label.startswith(name) else task.label
        groups.setdefault(text, {})[label] = None
    return [(text, ", ".join(labels)) for text, labels in groups.items()]


def _describe_policy_scale(scale: Scale) -> str:
    """In `scale.policies`, an exact end has its return in place of a policy's name."""
    assert scale.policies is not None
    floor, ceiling = scale.policies
    if ceiling == f"{scale.ceiling:g}":
        text = f"0 is the return of the {floor} policy and 1 the computed optimum"
    elif floor == f"{scale.floor:g}":
        text = f"0 is a computed return and 1 that of the {ceiling} policy, not a computed optimum"
    else:
        text = f"0 is the return of the {floor} policy and 1 that of the {ceiling} policy"
        text += ", not a computed optimum"
    return "; ".join(filter(None, [text, scale.caveat.rstrip().removesuffix(".")]))


def _collapse_rungs[T](comparison: Comparison, values: Mapping[TaskResults, T]) -> dict[TaskResults, T]:
    """A skill replaces its rungs if all have the same value."""
    skills: dict[TaskResults, TaskResults] = {
        rung: skill
        for skill in comparison.skills
        if all(rung in values and values[rung] == values[skill.rungs[0]] for rung in skill.rungs)
        for rung in skill.rungs
    }
    return {skills.get(task, task): value for task, value in values.items()}


def _join_budgets(budgets: Sequence[str]) -> str:
    """A ladder's budgets, such as "1,000 / 2,000 steps"."""
    if len(set(budgets)) == 1:
        return budgets[0]
    unit = budgets[-1].partition(" ")[2]
    return " / ".join([*(budget.removesuffix(f" {unit}") for budget in budgets[:-1]), budgets[-1]])


def _select_by_evidence(
    comparison: Comparison, tasks: Sequence[TaskResults], measures: str
) -> list[TaskResults]:
    evidence = comparison.twin_evidence
    return [task for task in tasks if task in evidence and evidence[task].measures == measures]


def _add_period(text: str) -> str:
    return text.rstrip().removesuffix(".") + "."


def _format_mode(comparison: Comparison, texts: Mapping[TaskResults, str]) -> str:
    """The most common text, followed by the exceptions."""
    [(mode, _)] = Counter(texts.values()).most_common(1)
    exceptions = [f"{labels}: {text}" for text, labels in group_tasks(comparison, texts) if text != mode]
    return f"{mode} ({'; '.join(exceptions)})" if exceptions else mode
