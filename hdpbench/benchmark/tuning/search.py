"""`hdpbench.tune`: an equal search for every agent, on seeds that no test ever uses.

No study is stored. The sampler is seeded and the runs are in the store, so resuming replays the search.
"""

import json
import math
import os
import sys
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from numbers import Integral
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from hdpbench.benchmark.config.matrix import Source
from hdpbench.benchmark.config.plan import Plan
from hdpbench.benchmark.config.selection import Selection, create_plan
from hdpbench.benchmark.config.sweeps import AgentVariant, TaskVariant
from hdpbench.benchmark.execution.executors import open_executor
from hdpbench.benchmark.execution.messages import Job
from hdpbench.benchmark.execution.progress import ProgressDisplay
from hdpbench.benchmark.execution.scheduler import run_jobs
from hdpbench.benchmark.plugins.loader import Plugin
from hdpbench.benchmark.tuning.capacity import MAX_PARAMETERS, Capacity, match_capacity
from hdpbench.benchmark.tuning.tuned_matrix import TunedOptions, create_tuned_matrix, extend_tuned_matrix
from hdpbench.core.errors import UserError
from hdpbench.envs.base import Task
from hdpbench.results.schema import RunRecord, Scale
from hdpbench.results.store import Store

try:
    import optuna
    import tomli_w
except ImportError:
    raise UserError("tuning needs two more packages: pip install optuna tomli-w") from None

MAX_TRIALS = 10_000
MAX_TUNING_SEEDS = 100
_CURVE_WEIGHT = 0.1
"""Among settings that end equally well, the one that learns sooner wins."""
_RANDOM_TRIALS = 6
_TRIAL_LOG = "trials.json"

CapacityMatcher = Callable[[AgentVariant, TaskVariant, Task, dict[str, Any]], Capacity | None]


class TrialResult(NamedTuple):
    options: dict[str, Any]
    value: float
    finished: bool
    capacities: dict[str, Capacity]
    """By task label. Empty unless capacity is matched."""


class Search:
    """One agent's trials on one task, or jointly on all. The first trial is the matrix's own setting."""

    def __init__(
        self, agent: AgentVariant, envs: list[TaskVariant], joint: bool, match: CapacityMatcher | None
    ) -> None:
        self.agent, self.envs, self.joint, self.match = agent, envs, joint, match
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=_RANDOM_TRIALS)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.results: list[TrialResult] = []
        self.trial: optuna.Trial | None = None
        self.sampled: dict[str, Any] = {}
        self.capacities: dict[str, Capacity] = {}
        self.jobs: list[Job] = []
        self.error_message = ""

    def propose_trial(self, plan: Plan, tasks: dict[str, Task]) -> None:
        if self.results:
            self.trial = self.study.ask()
            sampled = self.agent.component.search_space(self.trial)
            self.sampled = {key: value for key, value in sampled.items() if self._is_tunable(key)}
        self.jobs, self.capacities, self.error_message = [], {}, ""
        try:
            for env in self.envs:
                options, task = self.sampled, tasks[env.label]
                if self.match and (capacity := self.match(self.agent, env, task, options)):
                    self.capacities[env.label], options = capacity, options | capacity.sizes
                self.jobs += plan.create_cell(self.agent, env, task, options).jobs
        except UserError as error:  # such as a limit on this task, which spends the trial
            if not self.results:
                raise
            self.jobs, self.error_message = [], str(error)

    def record_trial(self, store: Store, tasks: dict[str, Task]) -> None:
        records = [store.read_record(job.spec.key) for job in self.jobs]
        metric = None if self.joint else tasks[self.envs[0].label].selection_metric
        scales = [env.user_scale for env in self.envs for _ in range(len(records) // len(self.envs))]
        objectives = [
            _compute_objective(record, self.joint, metric, scale)
            for record, scale in zip(records, scales, strict=True)
        ]
        value = fmean(objectives) if records else -math.inf
        if self.trial:
            self.study.tell(self.trial, value)
        finished = any(record and record.status in ("ok", "not applicable") for record in records)
        self.results.append(TrialResult(self.sampled, value, finished, self.capacities))

    def get_best(self) -> TrialResult:
        if not any(result.finished for result in self.results[1:] or self.results):
            raise UserError(f"no trial of {self.agent.label!r} on {self.envs[0].label!r} finished")
        return max(self.results, key=lambda result: result.value)

    def list_tuned_options(self) -> list[TunedOptions]:
        """Sizes are matched on each task, even in a joint search."""
        best, label = self.get_best(), self.agent.label
        resized = {name for capacity in best.capacities.values() for name in capacity.sizes}
        shared = {name: value for name, value in best.options.items() if name not in resized}
        sampled = {name: value for name, value in best.options.items() if name in resized}
        sizes = [TunedOptions(label, env, sampled | each.sizes) for env, each in best.capacities.items()]
        return [TunedOptions(label, None if self.joint else self.envs[0].label, shared), *sizes]

    def describe_best(self) -> str:
        best, first = self.get_best(), self.results[0]
        scope = "all its tasks" if self.joint else self.envs[0].label
        lines = [
            f"{self.agent.label} on {scope}: trial {self.results.index(best) + 1} has the value "
            f"{best.value:.3g}, and the first {first.value:.3g}"
        ]
        shared, *by_task = self.list_tuned_options()
        lines += [_format_options({name: value}) for name, value in shared.options.items()]
        for (_, env, sizes), (_, count) in zip(by_task, best.capacities.values(), strict=True):
            lines.append(f"{count:,} parameters on {env}" + f", with {_format_options(sizes)}" * bool(sizes))
        return "\n  ".join(lines)

    def list_log_rows(self) -> list[dict[str, Any]]:
        return [
            {"agent": self.agent.label, "envs": [env.label for env in self.envs], "trial": number}
            | {"options": result.options, "value": result.value if math.isfinite(result.value) else None}
            | ({"capacities": capacities} if capacities else {})
            for number, result in enumerate(self.results)
            for capacities in [{env: each._asdict() for env, each in result.capacities.items()}]
        ]

    def extend_from_log(self, rows: list[dict[str, Any]]) -> None:
        """Keep the later trials of a longer search that began with the same ones."""
        if rows[: len(self.results)] == json.loads(json.dumps(self.list_log_rows())):
            for row in rows[len(self.results) :]:
                finished = row["value"] is not None
                capacities = {env: Capacity(**fields) for env, fields in row.get("capacities", {}).items()}
                self.results.append(
                    TrialResult(row["options"], row["value"] if finished else -math.inf, finished, capacities)
                )

    def _is_tunable(self, option: str) -> bool:
        return any(option not in self.agent.get_fixed_options(env) for env in self.envs)


def tune(
    matrix: Source = "quick",
    out: str | os.PathLike[str] | None = None,
    *,
    trials: int = 20,
    seeds: int = 2,
    joint: bool = False,
    parameters: int | None = None,
    free_capacity: bool = False,
    agents: Selection = None,
    envs: Selection = None,
    steps: int | None = None,
    plugins: Sequence[Plugin] = (),
    workers: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    executor: Any = None,
    quiet: bool = False,
) -> Path:
    """Search the options that `matrix` leaves open, and return the path of the tuned matrix.

    With `joint`, each agent gets one setting for all its tasks, judged by their mean score. Networks are
    resized to about `parameters`, by default `gru-q`'s count on each task, unless `free_capacity` is set.
    """
    limits = [("trials", trials, MAX_TRIALS), ("seeds", seeds, MAX_TUNING_SEEDS)]
    limits += [] if parameters is None else [("parameters", parameters, MAX_PARAMETERS)]
    for name, number, maximum in limits:
        if not (isinstance(number, Integral) and 1 <= number <= maximum):
            raise UserError(f"{name} = {number!r}: choose from 1 to {maximum:,}")
    if free_capacity and parameters:
        raise UserError("--parameters and --free-capacity exclude each other")
    local = scheduler is None and executor is None
    plan = create_plan(matrix, agents, envs, None, steps, plugins, device, local, quiet)
    plan.tuning_seeds = seeds
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    match = None if free_capacity else partial(match_capacity, target=parameters)
    searches = list(_create_searches(plan, joint, match))
    store = Store(out or f"{plan.default_directory}-tuning")
    with ExitStack() as stack:
        tasks = {env.label: stack.enter_context(env.open_task()) for env in plan.envs}
        if joint and (unscored := [label for label, task in tasks.items() if task.references() is None]):
            raise UserError(f"a joint search compares scores, and {unscored[0]!r} has none")
        pool = stack.enter_context(open_executor(workers, scheduler, executor, device))
        stack.enter_context(store.lock_for_writing())
        plan.resolve_revisions(store)
        for trial in range(trials):
            for search in searches:
                search.propose_trial(plan, tasks)
            jobs = {job.spec.key: job for search in searches for job in search.jobs}
            missing = [job for key, job in jobs.items() if not store.is_finished(key)]
            with ProgressDisplay(missing, quiet) as display:
                display.print_message(f"trial {trial + 1} of {trials}: running {len(missing)} of {len(jobs)}")
                for search in searches:
                    if search.error_message:
                        display.print_message(f"refused: {search.error_message}")
                run_jobs(missing, pool, display, store)
            for search in searches:
                search.record_trial(store, tasks)
        path = _write_results(store, plan, searches, plugins)
    if not quiet:
        print(*(search.describe_best() for search in searches), sep="\n", file=sys.stderr)
    return path


def _write_results(store: Store, plan: Plan, searches: list[Search], plugins: Sequence[Plugin]) -> Path:
    """Extend the directory's trial log and tuned matrix. Changed files are first copied to its history."""
    matrix_name = f"{plan.matrix.name}-tuned.toml"
    trial_log: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row in _read_previous(store, _TRIAL_LOG, json.loads) or ():
        trial_log.setdefault((row["agent"], *row["envs"]), []).append(row)
    for search in searches:
        labels = search.agent.label, *(env.label for env in search.envs)
        search.extend_from_log(trial_log.get(labels, []))
        trial_log[labels] = search.list_log_rows()
    _replace_file(store, _TRIAL_LOG, json.dumps(list(chain(*trial_log.values())), indent=1))

    tuned = [options for search in searches for options in search.list_tuned_options()]
    fields = create_tuned_matrix(plan, tuned, plugins, store.directory)
    if previous := _read_previous(store, matrix_name, tomllib.loads):
        fields = extend_tuned_matrix(previous, fields, plan)
    _replace_file(store, matrix_name, tomli_w.dumps(fields))
    return Path(store.display_name, matrix_name)


def _read_previous(store: Store, file_name: str, parse: Callable[[str], Any]) -> Any:
    file = store.directory / file_name
    try:
        return parse(file.read_text(encoding="utf-8-sig")) if file.is_file() else None
    except ValueError as error:
        raise UserError(f"{file} is damaged ({error}); move it away and repeat the command") from None


def _replace_file(store: Store, file_name: str, text: str) -> None:
    if (file := store.directory / file_name).is_file() and file.read_bytes() != text.encode():
        store.archive(file_name)
    store.write_file(file_name, text.encode())


def _create_searches(plan: Plan, joint: bool, match: CapacityMatcher | None) -> Iterator[Search]:
    tunable = [agent for agent in plan.agents if agent.component.search_space(optuna.create_study().ask())]
    if not tunable:
        raise UserError("none of these agents has a search space")
    for agent in tunable:
        envs = [cell.env for cell in plan.cells if cell.agent is agent]
        groups = [envs] if joint else [[env] for env in envs]
        yield from (Search(agent, group, joint, match) for group in groups if group)


def _format_options(options: dict[str, Any]) -> str:
    """As in a matrix, with three significant digits."""

    def format_value(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{ {_format_options(value)} }}"
        return f"{value:.3g}" if isinstance(value, float) else json.dumps(value)

    return ", ".join(f"{name} = {format_value(value)}" for name, value in options.items())


def _compute_objective(
    record: RunRecord | None, as_score: bool, metric: str | None, user_scale: Scale | None = None
) -> float:
    """A diverged run counts at the random policy's return, as in tables. A failed one loses its trial."""
    if (
        record is None
        or (final := record.test_return if record.status == "ok" else record.random_return) is None
    ):
        return -math.inf
    if metric:
        return -math.inf if (quality := record.metrics.get(metric)) is None else quality
    objective = (
        final if record.curve_return is None else final + _CURVE_WEIGHT * (record.curve_return - final)
    )
    scale = user_scale or record.scale
    return scale.score(objective) if as_score and scale else objective
