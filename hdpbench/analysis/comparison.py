"""The statistics of a set of results, from which all tables, figures and reports are built."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import NamedTuple

from hdpbench.analysis.cells import Cell, TaskResults
from hdpbench.analysis.provenance import Machine, describe_machines
from hdpbench.analysis.significance import Verdict, compute_significance, withhold_verdict
from hdpbench.analysis.skills import Skill, collect_skills, create_overall_skill
from hdpbench.analysis.statistics.bootstrap import RESAMPLE_COUNT, StratifiedBootstrap
from hdpbench.analysis.statistics.intervals import Estimate
from hdpbench.analysis.twins import TwinEvidence, collect_twin_evidence
from hdpbench.core.errors import UserError
from hdpbench.results.run_set import RunSet
from hdpbench.results.schema import FIXED, ORACLE


class Aggregate(NamedTuple):
    """The field names are keys of the CSV and JSON formats."""

    iqm: Estimate
    optimality_gap: Estimate
    improvement: Estimate | None
    """The probability of improvement over the agent with the highest IQM. None for that agent."""


class Comparison:
    def __init__(self, results: RunSet) -> None:
        if not results.cells:
            raise UserError("none of these agents was run on any of these tasks")
        self.results = results
        tasks = (TaskResults(results, env) for env in results.envs)
        self.tasks = [task for task in tasks if task.cells]
        self.cells = [cell for task in self.tasks for cell in task.cells.values()]
        self.agents = {label: results.agents[label] for label in self.list_agents(self.tasks)}
        self.ranked_tasks = [task for task in self.tasks if not task.entry.is_twin]
        self.skills, self.incomplete_skills = collect_skills(self.tasks)
        self.rungs = [rung for skill in self.skills for rung in skill.rungs]
        names = {skill.label for skill in self.skills}
        self.standalone_tasks = [t for t in self.tasks if not (t.entry.rung and t.entry.rung.skill in names)]
        """The tasks that are neither a rung of one of `skills` nor its twin."""
        self.listed_tasks = [t for t in self.tasks if not t.entry.is_twin or t in self.standalone_tasks]
        """All but the twins of `rungs`, which the table of ladders summarises."""

    @cached_property
    def modal_seed_count(self) -> int:
        counts = Counter(cell.seed_count for cell in self.cells if cell.seed_count)
        counts = counts or Counter(len(cell.runs) for cell in self.cells)
        return max(counts, key=lambda seed_count: (counts[seed_count], seed_count), default=0)

    @cached_property
    def verdicts(self) -> dict[TaskResults, Verdict]:
        return {task: self._tested_verdicts.get(task) or withhold_verdict(task) for task in self.tasks}

    @cached_property
    def skill_verdicts(self) -> dict[Skill, Verdict]:
        """The overall mean comes first, where there are several skills."""
        return {
            skill: verdict for skill, verdict in self._tested_verdicts.items() if isinstance(skill, Skill)
        }

    @cached_property
    def twin_evidence(self) -> dict[TaskResults, TwinEvidence]:
        return collect_twin_evidence(self.results, self.tasks)

    @property
    def has_standalone_aggregates(self) -> bool:
        """Whether the aggregates cover any task that the overall mean of the skills does not."""
        return any(task in self.standalone_tasks for task in self.pooled_tasks)

    @cached_property
    def pooled_tasks(self) -> list[TaskResults]:
        """The tasks of the aggregates: the scored set that keeps most learners' cells, less its controls."""
        learners = [agent for agent in self._scored_tasks if self.agents[agent].learner != FIXED]
        task_sets = Counter(self._scored_tasks[agent] for agent in learners or self._scored_tasks)

        def count_cells(tasks: tuple[TaskResults, ...]) -> int:
            return len(tasks) * sum(count for others, count in task_sets.items() if set(tasks) <= set(others))

        return [task for task in max(task_sets, key=count_cells, default=()) if not task.entry.is_control]

    @cached_property
    def pooled_agents(self) -> list[str]:
        """The agents that have valid scores on all of `pooled_tasks`."""
        valid = (agent for agent in self._scored_tasks if agent not in self.invalid_agents)
        return [agent for agent in valid if set(self.pooled_tasks) <= set(self._scored_tasks[agent])]

    @cached_property
    def invalid_agents(self) -> dict[str, str]:
        """The agents with invalid cells on `pooled_tasks`, each with the reason."""
        cells = (cell for task in self.pooled_tasks for cell in task.cells.values())
        return {cell.agent.label: cell.invalid_reason for cell in cells if cell.invalid_reason}

    @cached_property
    def machines(self) -> dict[Machine, str]:
        """The description of each machine that finished a run."""
        return describe_machines(machine for cell in self.cells for machine in cell.seconds_by_machine)

    def format_machine_suffix(self, machine: Machine) -> str:
        """The suffix of a heading of CPU seconds. It is empty if all runs share one machine."""
        return f", machine {list(self.machines).index(machine) + 1}" if len(self.machines) > 1 else ""

    @cached_property
    def top_agent(self) -> str | None:
        """The agent with the highest IQM, other than the optimal policy."""
        agents = [agent for agent in self.pooled_agents if self.agents[agent].name != ORACLE]
        return max(agents, key=lambda a: self.create_bootstrap(a, count=0).estimate_iqm().value, default=None)

    @cached_property
    def aggregates(self) -> dict[str, Aggregate]:
        """By agent. There are none for fewer than two scored tasks."""
        if len(self.pooled_tasks) < 2:
            return {}
        top = self.create_bootstrap(self.top_agent, stream=1) if self.top_agent else None
        aggregates = {}
        for agent in self.pooled_agents:
            sample = self.create_bootstrap(agent)
            improvement = sample.estimate_improvement(top) if top and agent != self.top_agent else None
            iqm, gap = sample.estimate_iqm(), sample.estimate_optimality_gap()
            aggregates[agent] = Aggregate(iqm, gap, improvement)
        return aggregates

    @property
    def learner_seconds(self) -> dict[Machine, dict[str, float]]:
        """The mean CPU time of a run on `pooled_tasks`, for each learner that ran all on one machine."""
        seconds: dict[Machine, dict[str, float]] = {}
        for machine, agent in product(self.machines, self.aggregates):
            cells = self.get_pooled_cells(agent)
            timings = [cell.seconds_by_machine for cell in cells if cell.seconds_by_machine]
            is_comparable = not cells[0].is_fixed and all(machine in timing for timing in timings)
            if is_comparable and (mean := compute_mean_seconds(cells, machine)):
                seconds.setdefault(machine, {})[agent] = mean
        return seconds

    def list_agents(self, tasks: Iterable[TaskResults]) -> list[str]:
        present = {agent for task in tasks for agent in task.cells}
        return [agent for agent in self.results.agents if agent in present]

    def get_pooled_cells(self, agent: str) -> list[Cell]:
        """Sorted by task label, so that reordering a table changes none of its intervals."""
        return [task.cells[agent] for task in sorted(self.pooled_tasks, key=lambda task: task.label)]

    def create_bootstrap(
        self, agent: str, stream: int = 0, count: int = RESAMPLE_COUNT
    ) -> StratifiedBootstrap:
        cells = self.get_pooled_cells(agent)
        scores = [cell.get_values("score") for cell in cells]
        return StratifiedBootstrap(scores, stream, count, [cell.is_solve_or_fail for cell in cells])

    @cached_property
    def _tested_verdicts(self) -> dict[TaskResults, Verdict]:
        """The overall mean, the skills and the other tasks share one correction."""
        overall = create_overall_skill(self.skills)
        tasks = [task for task in self.standalone_tasks if not task.entry.is_twin]
        return compute_significance([*filter(None, [overall]), *self.skills, *tasks])

    @cached_property
    def _scored_tasks(self) -> dict[str, tuple[TaskResults, ...]]:
        """By agent. Invalid cells count too, so that a crash does not choose the tasks of the aggregates."""
        scored: dict[str, list[TaskResults]] = {agent: [] for agent in self.agents}
        for cell in self.cells:
            if cell.task.is_price_history:  # resampling its seeds would omit the history's own noise
                continue
            if cell.task.entry.is_twin:
                continue
            if cell.get_values("score") or (cell.invalid_reason and cell.task.scale):
                scored[cell.agent.label].append(cell.task)
        return {agent: tuple(tasks) for agent, tasks in scored.items() if tasks}


def compute_mean_cost(cells: Iterable[Cell], name: str) -> float | None:
    """The mean of the metric `name` over those `cells` in which a run finished."""
    means = [estimate.value for cell in cells if (estimate := cell.get_estimate(name))]
    return fmean(means) if means else None


def compute_mean_seconds(cells: Iterable[Cell], machine: Machine) -> float | None:
    """The mean over those `cells` in which a run finished on `machine`."""
    means = [fmean(seconds) for cell in cells if (seconds := cell.seconds_by_machine.get(machine))]
    return fmean(means) if means else None
