"""The metrics of a run, by name."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from hdpbench.analysis.statistics.equity_curves import EquityCurve
from hdpbench.analysis.statistics.intervals import clip_to_finite
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE
from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.problem import TaskKind
from hdpbench.core.text import split_names
from hdpbench.results.documents import DamagedError
from hdpbench.results.run_set import Names, Run, RunSet

TOTAL_RETURN = "total_return"
"""The metric that ranks agents on a price history."""
BASELINE_GAP, MEMORY_LENGTH = "baseline_gap", "memory_length"
EQUITY_COLUMNS = ("episode", "time", "portfolio_value")


class Metric(NamedTuple):
    title: str
    description: str
    get_value: Callable[[Run], float | None]
    kind: Literal["mean", "rate", "cost"] = "mean"


def _get_solved(run: Run) -> float | None:
    return None if run.score is None else float(run.status == "ok" and run.score >= SOLVED_SCORE)


def _get_score(run: Run) -> float | None:
    return None if (score := run.score) is None else clip_to_finite(score)


def _get_auc(run: Run) -> float | None:
    """A fixed policy's is its test return."""
    if run.record is None:
        return None
    if run.record.spec.protocol.eval_every and run.status != "ok":
        return run.counted_return
    return run.record.curve_return


def _get_validation_auc(run: Run) -> float | None:
    """On a price history the curves come from the validation period, so no test return can substitute."""
    return run.record.curve_return if run.record and run.record.spec.protocol.eval_every else None


def _get_total_return(run: Run) -> float | None:
    """The portfolio's return, or for a diverged run the random policy's."""
    if run.record is None or run.status not in ("ok", "diverged"):
        return None
    value = (run.record.metrics if run.status == "ok" else run.record.random_metrics).get(TOTAL_RETURN)
    return None if value is None else clip_to_finite(value)


def _get_cost(name: str, run: Run) -> float | None:
    return getattr(run.record, name) if run.status == "ok" else None


def _get_task_metric(name: str, run: Run) -> float | None:
    return run.record.metrics.get(name) if run.record and run.status == "ok" else None


STANDARD_METRICS = {
    "return": Metric("Test return", "", lambda run: run.counted_return),
    "score": Metric("Score", "0 is the best memoryless return and 1 the optimal one", _get_score),
    "solved": Metric(
        "Solved", f"runs that score {SOLVED_SCORE} or more, and the rate's interval", _get_solved, "rate"
    ),
    "auc": Metric("AUC", "the area under the learning curve, as a mean return", _get_auc),
    "parameters": Metric("Parameters", "", partial(_get_cost, "parameters"), "cost"),
    "train_steps": Metric("Steps", "", partial(_get_cost, "train_steps"), "cost"),
    "seconds": Metric(
        "CPU s", "the CPU seconds of one run's training and test", partial(_get_cost, "seconds"), "cost"
    ),
}

_PRICE_HISTORY_METRICS = {
    TOTAL_RETURN: Metric("Total return", "the portfolio's return, which ranks agents", _get_total_return),
    "auc": STANDARD_METRICS["auc"]._replace(get_value=_get_validation_auc),
}

_DERIVED_METRICS = {
    BASELINE_GAP: Metric(
        "Gap, %",
        "the return less the baseline's, in percent of its absolute value",
        lambda run: run.counted_return,
    ),
    MEMORY_LENGTH: Metric(
        "Memory length",
        "the fewest latest price changes from which the best policy earns as much, up to 99% of the optimum",
        partial(_get_task_metric, MEMORY_LENGTH),
    ),
}
"""A cell turns the first from returns into gaps."""

DEFAULT_TASK_METRICS: dict[TaskKind | None, tuple[str, ...]] = {
    "price history": (TOTAL_RETURN, "sharpe", "max_drawdown", "turnover"),
    "order book": ("shortfall", "terminal_inventory"),
}
"""The task metrics that the default table shows for each kind of task, besides `success`."""


def get_metric(name: str, task_kind: TaskKind | None = None) -> Metric:
    """A standard metric, or else a task metric, which only finished runs have."""
    if task_kind == "price history" and name in _PRICE_HISTORY_METRICS:
        return _PRICE_HISTORY_METRICS[name]
    known = STANDARD_METRICS.get(name) or _DERIVED_METRICS.get(name)
    return known or Metric(format_name(name), "", partial(_get_task_metric, name))


def format_name(name: str) -> str:
    return name[:1].upper() + name[1:].replace("_", " ")


def list_task_metrics(runs: Iterable[Run]) -> list[str]:
    """The names of the non-standard metrics that `runs` recorded, the default table's first."""
    recorded = dict.fromkeys(name for run in runs if run.record for name in run.record.metrics)
    defaults = [name for names in DEFAULT_TASK_METRICS.values() for name in names]
    ordered = dict.fromkeys([*defaults, "success", *recorded])
    return [name for name in ordered if name in recorded and name not in STANDARD_METRICS]


def select_metrics(results: RunSet, requested: Names) -> list[str]:
    """Validate the `requested` metric names, and expand "all". None selects every metric too."""
    valid = [*STANDARD_METRICS, *list_task_metrics(results.all_runs)]
    valid += [BASELINE_GAP] * any(entry.is_control for entry in results.envs.values())
    names = ["all"] if requested is None else split_names(requested, valid)
    for name in names or [""]:
        if name not in (*valid, "all"):
            raise UserError(format_unknown_name("metric", name, [*valid, "all"]))
    return valid if "all" in names else list(dict.fromkeys(names))


def read_equity_curve(run: Run) -> EquityCurve | None:
    """The first test episode, which for a diverged run is the random policy's. None if it is not stored."""
    if run.record is None or (total_return := _get_total_return(run)) is None:
        return None
    try:
        steps = run.store.read_frame(run.record, "steps" if run.status == "ok" else "random_steps")
    except DamagedError:
        return None
    if steps is None or not set(EQUITY_COLUMNS) <= set(steps.column_names):
        return None
    # `to_numpy` would import pandas, which doubles the time of a small table.
    episodes, times, values = (np.array(steps[name].to_pylist(), float) for name in EQUITY_COLUMNS)
    times, values = times[episodes == 0], values[episodes == 0]
    if len(values) < 2 or values[0] <= 0 or not np.isfinite([times, values]).all():
        return None
    return EquityCurve(total_return, times[1:], np.diff(values / values[0]))
