"""Compares the returns that a task states with those that its policies earn."""

import math
from contextlib import closing, suppress

import numpy as np

from hdpbench.benchmark.checks.result import CheckError
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer
from hdpbench.core.errors import NotApplicableError, format_unknown_name
from hdpbench.core.problem import Float64Array
from hdpbench.envs.base import References, Task

_EPISODES_FOR_EXACT_RETURNS = 4000
_EPISODES_FOR_POLICIES = 100
_STANDARD_ERRORS = 5


def verify_stated_returns(task: Task) -> None:
    """Raise `CheckError` if measured returns contradict `references()` or the name "optimal"."""
    scripts, references = task.scripts(), task.references()
    if references is None and "optimal" not in scripts:
        raise NotApplicableError('it states no returns, having no references and no "optimal" script')
    bounds = {"floor": references.floor, "ceiling": references.ceiling} if references else {}
    for bound, policy in bounds.items():
        if isinstance(policy, str) and policy not in (*scripts, "random"):
            raise CheckError(
                f"the {bound} of references(): {format_unknown_name('policy', policy, [*scripts, 'random'])}"
            )
    has_exact_return = not all(isinstance(bound, str) for bound in bounds.values())
    count = _EPISODES_FOR_EXACT_RETURNS if has_exact_return else _EPISODES_FOR_POLICIES
    returns = {name: _measure_returns(task, name, count) for name in scripts}
    with suppress(NotApplicableError):  # unbounded actions have no uniform distribution
        returns["random"] = _measure_returns(task, "random", count)

    if references:
        has_memoryless_baseline = "baseline" in scripts and not scripts["baseline"].notes
        _verify_references(references, returns, has_memoryless_baseline)
    for name in returns if "optimal" in returns else ():
        if _is_positive(returns[name] - returns["optimal"]):
            raise CheckError(
                f"{_describe_return(name, returns)}, though {_describe_return('optimal', returns)}"
            )


def _measure_returns(task: Task, policy: str, episode_count: int) -> Float64Array:
    agent, options = ("random", {}) if policy == "random" else ("baseline", {"policy": policy})
    config = create_run_config(
        agent, type(task), options, task.options.model_dump(), test_episodes=episode_count
    )
    with closing(Trainer(config)) as run:
        return run.test(scored=False).frames["episodes"]["return"]


def _verify_references(
    references: References, returns: dict[str, Float64Array], has_memoryless_baseline: bool
) -> None:
    floor, ceiling = references.floor, references.ceiling
    low, high = (returns[x] if isinstance(x, str) else np.full(1, x, float) for x in (floor, ceiling))
    if not high.mean() > low.mean():
        raise CheckError(
            f"the ceiling of references(), {high.mean():.4g}, does not exceed its floor, {low.mean():.4g}"
        )
    # An outcome too rare to be sampled does not enter the standard error.
    tolerance = float(high.mean() - low.mean()) * _STANDARD_ERRORS / _EPISODES_FOR_EXACT_RETURNS
    if isinstance(ceiling, str):
        return
    # Each bound, the policies that must not exceed it, and the one that must attain it.
    bounds = [("an optimal", ceiling, list(returns), "optimal")]
    if not isinstance(floor, str):  # with two exact bounds, tables call the floor the best memoryless return
        memoryless = ("random", "baseline") if has_memoryless_baseline else ("random",)
        bounds.append(("a best memoryless", floor, [n for n in memoryless if n in returns], "baseline"))
    for description, bound, names, attaining_name in bounds:
        for name in names:
            excess = returns[name] - bound
            falls_short = name == attaining_name and _is_positive(-excess, tolerance)
            if falls_short or _is_positive(excess, tolerance):
                raise CheckError(
                    f"references() states {description} return of {bound:.4g}, "
                    f"but {_describe_return(name, returns)}"
                )


def _is_positive(differences: Float64Array, tolerance: float = 1e-9) -> bool:
    """Whether the mean exceeds 0 by more than sampling error."""
    return bool(differences.mean() > tolerance + _STANDARD_ERRORS * _compute_standard_error(differences))


def _compute_standard_error(values: Float64Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def _describe_return(name: str, returns: dict[str, Float64Array]) -> str:
    values = returns[name]
    return f"the policy {name!r} earns {values.mean():.4g} ± {_compute_standard_error(values):.2g}"
