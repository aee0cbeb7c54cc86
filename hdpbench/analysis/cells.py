"""Summary statistics of one agent on one task (`Cell`), and of all agents on one task (`TaskResults`)."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from hdpbench.analysis import metrics
from hdpbench.analysis.overrides import format_overrides, truncate_value
from hdpbench.analysis.provenance import Machine, describe_mixed_provenance, get_machine
from hdpbench.analysis.statistics import intervals
from hdpbench.analysis.statistics.equity_curves import EquityCurve
from hdpbench.analysis.statistics.intervals import Estimate, compute_mean
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE, estimate_mixture_mean, is_solve_or_fail
from hdpbench.results.identity import format_budget
from hdpbench.results.run_set import Run, RunSet
from hdpbench.results.schema import FIXED, ORACLE, AgentEntry, Scale

MIN_LATE_GAIN = 0.05
"""In score."""
CONVERGED_SCORE = 0.99
"""A score so near the optimum that more steps cannot matter."""


class Cell:
    def __init__(self, agent: AgentEntry, task: TaskResults, runs: Sequence[Run]) -> None:
        self.agent = agent
        self.task = task
        self.runs = runs
        self.statuses = Counter(run.status for run in runs)
        self.seed_count = sum(run.counted_return is not None for run in runs)
        """The number of runs that have a return."""
        self.never_updated_count = sum(run.record.never_updated for run in runs if run.record)
        self.record = next((run.record for run in runs if run.record), None)
        """Any one run's record, for what the runs have in common."""
        self._values: dict[str, dict[int, float]] = {}
        self._estimates: dict[str, Estimate | None] = {}

    @property
    def failure_count(self) -> int:
        return self.statuses["failed"] + self.statuses["diverged"]

    @property
    def missing_count(self) -> int:
        return self.statuses["missing"] + self.statuses["damaged"]

    @property
    def is_applicable(self) -> bool:
        return not self.statuses["not applicable"]

    @property
    def is_baseline(self) -> bool:
        return self.agent.name == "baseline"

    @property
    def is_fixed(self) -> bool:
        return self.agent.learner == FIXED

    @property
    def invalid_reason(self) -> str:
        """Why the cell cannot be compared, or "". Its remaining runs would be a biased sample."""
        if self.statuses["failed"]:
            return f"{self.agent.label} has failed runs"
        if self.never_updated_count:
            return f"{self.agent.label} has runs that made no update"
        if self.statuses["ok"] + self.statuses["diverged"] > self.seed_count:
            return f"{self.agent.label} has runs with no return to count"
        return ""

    @cached_property
    def equity_curves(self) -> dict[int, EquityCurve]:
        """By seed, for the runs whose per-bar values are stored."""
        return {run.seed: curve for run in self.runs if (curve := metrics.read_equity_curve(run))}

    @cached_property
    def seconds_by_machine(self) -> dict[Machine, list[float]]:
        """The CPU seconds of the finished runs."""
        seconds: dict[Machine, list[float]] = {}
        for run in self.runs:
            if run.record and run.status == "ok":
                seconds.setdefault(get_machine(run), []).append(run.record.seconds)
        return seconds

    @cached_property
    def mixed_provenance(self) -> str:
        return describe_mixed_provenance([run for run in self.runs if run.status in ("ok", "diverged")])

    @cached_property
    def scale(self) -> Scale | None:
        return next((run.record.scale for run in self.runs if run.record and run.record.scale), None)

    @cached_property
    def is_solve_or_fail(self) -> bool:
        """A fixed policy has no training with an unobserved outcome, so its runs must show both outcomes."""
        scores = self.get_values("score")
        return is_solve_or_fail(scores) and (not self.is_fixed or min(scores) < SOLVED_SCORE <= max(scores))

    @property
    def status_note(self) -> str:
        """Why the cell is empty or has unusable runs, or ""."""
        causes = {run.status: run.cause.strip().partition("\n")[0] for run in reversed(self.runs)}
        if not self.is_applicable:
            return f"not applicable ({causes['not applicable']})"
        clauses = [
            f"{count} of {len(self.runs)} runs {status}"
            + (f" ({causes[status]})" if causes[status] and status in ("failed", "diverged") else "")
            for status, count in self.statuses.items()
            if status != "ok"
        ]
        if self.never_updated_count:
            clauses.append(f"{self.never_updated_count} of {len(self.runs)} runs made no update")
        if self.mixed_provenance:
            clauses.append(f"mixes {self.mixed_provenance}")
        return "; ".join(clauses)

    @cached_property
    def is_rising(self) -> bool:
        """Whether the learning curves had not converged at the end of the budget."""
        recorded = (run.record.late_gain for run in self.runs if run.record)
        gains = [gain for gain in recorded if gain is not None and math.isfinite(gain)]
        if len(gains) < 2:
            return False
        gain = intervals.compute_t_interval(gains)
        half_width = gain.half_width or 0
        if scale := self.scale:
            ceiling_is_optimal = scale.policies[1] == ORACLE if scale.policies else not scale.is_user_supplied
            score = self.get_estimate("score")
            if ceiling_is_optimal and score and score.value >= CONVERGED_SCORE:
                return False
            standard_error = half_width / intervals.compute_t_quantile(gain.run_count - 1)
            return gain.value > max(standard_error, MIN_LATE_GAIN * (scale.ceiling - scale.floor))
        return gain.value > half_width

    def format_solved_count(self) -> str:
        solved = self.get_values("solved")
        return f"{round(sum(solved))}/{len(solved)}"

    def get_values_by_seed(self, name: str) -> dict[int, float]:
        if name not in self._values:
            get_value = metrics.get_metric(name, self.task.entry.kind).get_value
            values = ((run.seed, get_value(run)) for run in self.runs)
            if name == metrics.BASELINE_GAP:
                values = ((seed, self.task.compute_baseline_gap(seed, value)) for seed, value in values)
            self._values[name] = {seed: v for seed, v in values if v is not None and math.isfinite(v)}
        return self._values[name]

    def get_values(self, name: str) -> list[float]:
        return list(self.get_values_by_seed(name).values())

    def get_estimate(self, name: str) -> Estimate | None:
        """A metric's mean over the runs that have it. CPU seconds of several machines have none."""
        if name not in self._estimates:
            seeds = self.get_values_by_seed(name)
            is_defined = seeds and (name != "seconds" or len(self.seconds_by_machine) == 1)
            self._estimates[name] = self.estimate_on_seeds(name, seeds) if is_defined else None
        return self._estimates[name]

    def estimate_on_seeds(self, name: str, seeds: Collection[int]) -> Estimate:
        by_seed = self.get_values_by_seed(name)
        values = [by_seed[seed] for seed in seeds]
        if metrics.get_metric(name).kind == "rate":
            return intervals.compute_binomial_interval(round(sum(values)), len(values))
        if (scale := self.scale) and self.is_solve_or_fail and name in ("return", "auc", "score", "success"):
            failure_score, solved = self.task.failure_score, self.get_values_by_seed("solved")
            return_bounds = scale.floor + failure_score * (scale.ceiling - scale.floor), scale.ceiling
            bounds = {"score": (failure_score, 1), "success": (0, 1)}.get(name, return_bounds)
            return estimate_mixture_mean(values, [bool(solved.get(seed)) for seed in seeds], *bounds)
        return intervals.compute_t_interval(values)


class TaskResults:
    """One task's cells, by agent label."""

    def __init__(self, results: RunSet, label: str) -> None:
        self.label = label
        self.entry = results.envs[label]
        self.cells = {
            agent: Cell(entry, self, runs)
            for agent, entry in results.agents.items()
            if (runs := results.cells.get((label, agent)))
        }
        self.runs = [run for cell in self.cells.values() for run in cell.runs]
        self.learner_cells = [cell for cell in self.cells.values() if not cell.is_fixed]
        self.record = next((run.record for run in self.runs if run.record), None)
        self.overrides = format_overrides(self.record.spec.task.overrides, self.label) if self.record else []
        trained = (cell.record for cell in self.learner_cells if cell.record)
        self.budget = next((format_budget(record.spec.protocol) for record in trained), None)

    @property
    def title(self) -> str:
        """The label with the non-default options, for a figure or a sentence that has no caption."""
        return f"{self.label} ({truncate_value(', '.join(self.overrides))})" if self.overrides else self.label

    @cached_property
    def failure_score(self) -> float:
        """The score of a failure in a cell without one: 0, or the lowest of any learner if that is less."""
        return min([0, *(score for cell in self.learner_cells for score in cell.get_values("score"))])

    @cached_property
    def scale(self) -> Scale | None:
        """The floor and the ceiling are averaged over seeds, as reference policies' returns vary by seed."""
        scales = list({r.seed: r.record.scale for r in self.runs if r.record and r.record.scale}.values())
        if not scales:
            return None
        floors, ceilings = [scale.floor for scale in scales], [scale.ceiling for scale in scales]
        return scales[0].model_copy(update={"floor": compute_mean(floors), "ceiling": compute_mean(ceilings)})

    @property
    def is_scored(self) -> bool:
        """A control's score, whose 0 is the random policy, would hide large differences."""
        return self.scale is not None and not self.entry.is_control

    def compute_baseline_gap(self, seed: int, value: float | None) -> float | None:
        """On a control. The baseline's return is from the same test episodes, if its row has that seed."""
        cells = (c for c in self.cells.values() if c.is_baseline and not c.agent.overrides)
        returns = next((cell.get_values_by_seed("return") for cell in cells), {})
        baseline = returns.get(seed, self.scale.ceiling if self.scale else None)
        if value is None or not baseline or not self.entry.is_control:
            return None
        return 100 * (value - baseline) / abs(baseline)

    @property
    def has_exact_scale(self) -> bool:
        """Whether the score lies between the exact best memoryless and optimal returns."""
        return self.scale is not None and self.scale.policies is None and not self.scale.is_user_supplied

    @property
    def is_price_history(self) -> bool:
        """If so, training, validation and test are different periods, whose returns are not comparable."""
        return self.entry.kind == "price history"

    @property
    def is_order_book(self) -> bool:
        return self.entry.kind == "order book"

    @property
    def ranking_metric(self) -> str:
        """A shaped reward does not track profit, so a price history is ranked by the portfolio's return."""
        return metrics.TOTAL_RETURN if self.is_price_history else "return"

    @cached_property
    def default_metrics(self) -> list[str]:
        """The task metrics that the default table shows. Beside an exact score, success is redundant."""
        defaults = metrics.DEFAULT_TASK_METRICS.get(self.entry.kind, ())
        names = defaults if self.has_exact_scale else (*defaults, "success")
        names = metrics.BASELINE_GAP, metrics.MEMORY_LENGTH, *names
        return [name for name in names if self.has_metric(name)]

    def has_metric(self, name: str) -> bool:
        return any(cell.get_values_by_seed(name) for cell in self.cells.values())


def get_cells(tasks: Iterable[TaskResults], agent: str) -> list[Cell]:
    """The agent's cells on those `tasks` that it was run on."""
    return [task.cells[agent] for task in tasks if agent in task.cells]
