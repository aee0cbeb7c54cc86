"""Building the subtables of a comparison."""

from collections.abc import Sequence

from hdpbench.analysis import captions
from hdpbench.analysis.cells import TaskResults, get_cells
from hdpbench.analysis.comparison import Comparison, compute_mean_cost, compute_mean_seconds
from hdpbench.analysis.findings import list_findings
from hdpbench.analysis.metrics import BASELINE_GAP, STANDARD_METRICS, get_metric, list_task_metrics
from hdpbench.analysis.number_format import format_interval, format_mean, format_p_value
from hdpbench.analysis.provenance import describe_provenance
from hdpbench.analysis.statistics.bootstrap import RESAMPLE_COUNT, RESAMPLING_SEED
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE
from hdpbench.analysis.tables import formatting
from hdpbench.analysis.tables.formatting import create_number_column, create_text_column, format_estimate
from hdpbench.analysis.tables.model import Subtable, Table, TableColumn
from hdpbench.analysis.tables.skills import tabulate_ladders, tabulate_skills
from hdpbench.core.errors import UserError

_SCALED_METRICS = {"score", "solved"}
_INTERVAL_CAPTION = "mean ± 95% t interval over seeds"
_PRICE_HISTORY_NOTE = (
    "On a price history, ± covers seeds on that one history and does not compare agents. Verdicts compare "
    "total return, and include the history's own noise."
)
_SOLVE_OR_FAIL_NOTE = (
    "[low, high]: every run scored near 0 or 1, so the 95% interval comes from the exact binomial interval "
    f"of the solve rate. k/n: the runs that score {SOLVED_SCORE} or more, followed by that rate's interval."
)


def build_table(comparison: Comparison, metrics: Sequence[str] | None) -> Table:
    """By default an overview. `metrics` get a subtable each, or one per task if that takes fewer."""
    tasks = comparison.tasks
    if metrics is None:
        subtables = _build_overview(comparison)
    elif set(STANDARD_METRICS) <= set(metrics):
        subtables = _build_skill_subtables(comparison)
        subtables += [subtable for task in tasks for subtable in build_task_details(comparison, task)]
        subtables += [tabulate_aggregates(comparison), tabulate_agents(comparison)]
    elif len(metrics) <= len(tasks):
        subtables = [tabulate_metric(comparison, name) for name in metrics]
    else:
        subtables = [tabulate_task(comparison, task, metrics) for task in tasks]
    if metrics and not any(subtable.columns for subtable in subtables):
        raise UserError(f"none of these runs has the metric {' or '.join(map(repr, metrics))}")
    return Table(
        comparison.results.name,
        captions.describe_missing_runs(comparison.results),
        captions.describe_protocol(comparison, tasks),
        [subtable for subtable in subtables if subtable.columns],
        list_findings(comparison),
        describe_provenance(comparison.results),
    )


def _build_skill_subtables(comparison: Comparison) -> list[Subtable]:
    return [tabulate_skills(comparison), tabulate_ladders(comparison)] if comparison.skills else []


def _build_overview(comparison: Comparison) -> list[Subtable]:
    subtables, standalone = _build_skill_subtables(comparison), comparison.standalone_tasks
    if len(standalone) == 1:
        [task] = standalone
        show_auc = any(cell.get_estimate("auc") for cell in task.learner_cells)
        show_solved = task.has_exact_scale or any(cell.is_solve_or_fail for cell in task.cells.values())
        names = ["return", *["score"] * task.is_scored, *task.default_metrics]
        names += ["solved"] * (show_solved and task.is_scored) + ["auc"] * show_auc
        subtables.append(tabulate_task(comparison, task, names))
    elif standalone:
        subtables.append(tabulate_metric(comparison, "return", standalone))
        if tasks := [task for task in standalone if not task.entry.is_control]:
            subtables.append(tabulate_metric(comparison, "score", tasks))
        tasks = [task for task in standalone if task.default_metrics]
        subtables += [tabulate_task(comparison, task, ["return", *task.default_metrics]) for task in tasks]
    subtables += [tabulate_aggregates(comparison)] if comparison.has_standalone_aggregates else []
    return [*subtables, tabulate_agents(comparison)]


def build_task_details(comparison: Comparison, task: TaskResults) -> list[Subtable]:
    standard = tabulate_task(comparison, task, list(STANDARD_METRICS), is_detailed=True)
    further = tabulate_task(comparison, task, [BASELINE_GAP, *list_task_metrics(task.runs)])
    further.title += ", further metrics"
    return [standard, further, _tabulate_differences(comparison, task)]


def tabulate_metric(comparison: Comparison, name: str, candidates: Sequence[TaskResults] = ()) -> Subtable:
    """A row per agent, and a column per task of `candidates` (by default all) that has the metric."""
    candidates = candidates or comparison.listed_tasks
    tasks = [task for task in candidates if name == "return" or task.has_metric(name)]
    agents = comparison.list_agents(candidates)
    columns = []
    for task in tasks:
        header = task.label + captions.format_task_marks(comparison, task, shows_score=False)
        columns += _create_metric_columns(comparison, task, agents, name, header)
    title, description, _, kind = get_metric(name)
    if name == "score" and not any(task.has_exact_scale for task in tasks):
        description = ""
    statistic = {"mean": _INTERVAL_CAPTION, "cost": "mean over seeds"}.get(kind)
    notes = formatting.describe_marks(columns) + _list_notes(comparison, tasks, [name])
    notes += captions.describe_scales(comparison, candidates, False) if name in _SCALED_METRICS else []
    caption = "; ".join(filter(None, [description, statistic]))
    protocol = captions.describe_protocol(comparison, tasks)
    return Subtable(title, caption, protocol, create_text_column("Agent", agents), columns, notes)


def tabulate_task(
    comparison: Comparison, task: TaskResults, names: Sequence[str], is_detailed: bool = False
) -> Subtable:
    """A row per agent and a column per metric."""
    agents, cells = list(task.cells), task.cells.values()
    names = [name for name in names if name == "return" or task.has_metric(name)]
    columns = []
    for name in names:
        columns += _create_metric_columns(comparison, task, agents, name, get_metric(name).title, names)
    seeds_differ = any(cell.seed_count != comparison.modal_seed_count for cell in cells if cell.is_applicable)
    if columns and (is_detailed or seeds_differ):
        columns.insert(0, create_number_column("Seeds", (cell.seed_count for cell in cells), str))
    metrics = [get_metric(name, task.entry.kind) for name in names if name != "score" or task.has_exact_scale]
    notes = formatting.describe_marks(columns)
    notes += [f"{metric.title}: {metric.description}." for metric in metrics if metric.description]
    notes += _list_notes(comparison, [task], names)
    notes += captions.describe_scales(comparison, [task], is_detailed) if _SCALED_METRICS & {*names} else []
    protocol, rows = captions.describe_protocol(comparison, [task]), create_text_column("Agent", agents)
    title = task.label + captions.format_task_marks(comparison, task, shows_score=False)
    return Subtable(title, _INTERVAL_CAPTION, protocol, rows, columns, notes)


def _tabulate_differences(comparison: Comparison, task: TaskResults) -> Subtable:
    """The leader of a task against each rival."""
    paired = comparison.verdicts[task].paired
    differences = paired.differences if paired else []
    columns = [
        TableColumn("Lead", [format_estimate(d.lead, format_mean) for d in differences]),
        create_number_column("Effect size", (d.effect_size for d in differences), "{:z,.1f}".format),
        create_number_column("P(improve)", (d.improvement for d in differences), "{:.2f}".format),
        create_number_column("p", (d.p for d in differences), format_p_value),
        create_number_column("p, all pairs", (d.p_holm for d in differences), format_p_value),
    ]
    notes = ["p, all pairs: after Holm's correction over all pairs of agents on the task."]
    if task.is_price_history:
        del columns[1:3]
        caption = (
            "difference in total return; its 95% interval includes the noise of the history and of the seeds"
        )
    else:
        caption = f"difference in test return, paired by seed; {_INTERVAL_CAPTION}"
        notes.append(
            "Effect size: Cohen's d of the paired differences. P(improve): the fraction of pairs of runs in "
            "which the leader's is ahead."
        )
        if any(d.lead.resolution is not None for d in differences):
            notes.append(
                "[low, high]: an agent's runs solve or fail, so the interval allows for an outcome that no "
                "run had. The p-value tests whether the two agents' runs differ, and can be small beside it."
            )
    return Subtable(
        f"{task.label}, {paired.leader.agent.label if paired else ''} against each rival",
        caption,
        captions.describe_protocol(comparison, [task]),
        create_text_column("Rival", (d.rival for d in differences)),
        columns if differences else [],
        [*formatting.describe_marks(columns), *notes],
    )


def tabulate_aggregates(comparison: Comparison) -> Subtable:
    aggregates, tasks = comparison.aggregates, comparison.pooled_tasks
    marks = {agent: formatting.format_status_marks(get_cells(tasks, agent)) for agent in aggregates}
    iqms = [format_estimate(aggregates[agent].iqm, format_interval, marks[agent]) for agent in aggregates]
    gaps = [format_estimate(aggregate.optimality_gap, format_interval) for aggregate in aggregates.values()]
    columns = [TableColumn("IQM", iqms), TableColumn("Optimality gap", gaps)]
    improvements = [format_estimate(aggregates[agent].improvement, format_interval) for agent in aggregates]
    if any(value != formatting.EMPTY for value in improvements):
        columns.append(TableColumn(f"P(beats {comparison.top_agent})", improvements))
    notes = [
        *formatting.describe_marks(columns, describe_dash=False),
        "IQM: the mean of the middle half of all scores. Optimality gap: the mean shortfall from 1.",
        *captions.describe_invalid_agents(comparison),
    ]
    accounted_for = {*aggregates, *comparison.invalid_agents}
    if omitted := [
        agent for agent in comparison.list_agents(comparison.ranked_tasks) if agent not in accounted_for
    ]:
        notes.append(f"Left out for lack of a score on some of these tasks: {', '.join(omitted)}.")
    others = [task for task in comparison.ranked_tasks if task not in tasks]
    if controls := [task.label for task in others if task.entry.is_control]:
        notes.append(f"Left out as controls, which need no memory: {', '.join(controls)}.")
    if omitted := [task.label for task in others if not task.entry.is_control]:
        notes.append(f"Not among these tasks: {', '.join(omitted)}.")
    return Subtable(
        f"Scores across {len(tasks)} tasks",
        f"with 95% stratified bootstrap intervals ({RESAMPLE_COUNT:,} resamples, seed {RESAMPLING_SEED})",
        captions.describe_protocol(comparison, tasks),
        create_text_column("Agent", aggregates),
        columns if aggregates else [],
        notes,
    )


def tabulate_agents(comparison: Comparison) -> Subtable:
    """Each agent's learner, memory and mean cost."""
    tasks = comparison.ranked_tasks or comparison.tasks
    agents = {agent: comparison.agents[agent] for agent in comparison.list_agents(tasks)}
    columns = [
        create_text_column("Learner", (entry.learner for entry in agents.values())),
        create_text_column("Memory", (entry.memory for entry in agents.values())),
    ]
    for name in ("parameters", "train_steps"):
        costs = (compute_mean_cost(get_cells(tasks, agent), name) for agent in agents)
        columns.append(create_number_column(get_metric(name).title, costs))
    columns += _create_seconds_columns(comparison, tasks, list(agents), get_metric("seconds").title)
    protocol = captions.describe_protocol(comparison, tasks)
    caption, notes = "mean cost of one run's training and test", captions.describe_cost_caveats(comparison)
    return Subtable("Agents", caption, protocol, create_text_column("Agent", agents), columns, notes)


def _create_metric_columns(
    comparison: Comparison,
    task: TaskResults,
    agents: Sequence[str],
    name: str,
    header: str,
    shown_metrics: Sequence[str] = (),
) -> list[TableColumn]:
    """One metric on one task."""
    if name == "seconds":
        return _create_seconds_columns(comparison, [task], agents, header)
    values = [formatting.format_cell(comparison, task.cells.get(a), name, shown_metrics) for a in agents]
    is_inexact = name in _SCALED_METRICS and task.scale and not task.has_exact_scale
    return [TableColumn(f"{header} †" if is_inexact else header, values)]


def _create_seconds_columns(
    comparison: Comparison, tasks: Sequence[TaskResults], agents: Sequence[str], header: str
) -> list[TableColumn]:
    """A column for each machine that ran any of `tasks`."""
    columns = []
    for machine in comparison.machines:
        means = [compute_mean_seconds(get_cells(tasks, agent), machine) for agent in agents]
        if any(mean is not None for mean in means):
            columns.append(create_number_column(header + comparison.format_machine_suffix(machine), means))
    return columns


def _list_notes(comparison: Comparison, tasks: Sequence[TaskResults], names: Sequence[str]) -> list[str]:
    cells = (cell for task in tasks for cell in task.cells.values() if cell.is_solve_or_fail)
    estimates = (cell.get_estimate(name) for cell in cells for name in names)
    notes = [_SOLVE_OR_FAIL_NOTE] * any(e and e.resolution is not None for e in estimates)
    notes += [_PRICE_HISTORY_NOTE] * any(task.is_price_history for task in tasks)
    notes += captions.describe_machine_numbers(comparison) if "seconds" in names else []
    notes += captions.describe_twin_failures(comparison, tasks) + captions.describe_twins(tasks)
    notes += captions.describe_statuses(comparison, tasks)
    return notes + captions.describe_remarks(comparison, tasks)
