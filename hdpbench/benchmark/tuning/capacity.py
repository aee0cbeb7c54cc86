"""Resizes networks to one parameter count, so that a search cannot gain score from size alone."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from hdpbench.agents.base import Agent
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.config.sweeps import AgentVariant, TaskVariant
from hdpbench.benchmark.training.run_config import create_problem, create_protocol
from hdpbench.core.errors import NotApplicableError, UserError, format_exception, prefix_errors
from hdpbench.envs.base import Task

TARGET_AGENT = "gru-q"
MAX_PARAMETERS = 10_000_000
_MAX_RATIO = 1.25**0.5
"""Two counts within this ratio of the target differ by at most 25%."""
_MIN_LAYER_SIZE, _MAX_SIZE = 16, 4096
_MAX_SIZE_STEP = 64
"""An option may accept only multiples of another, such as the number of attention heads."""


class Capacity(NamedTuple):
    sizes: dict[str, Any]
    """The options that were changed to match the target."""
    parameter_count: int


def match_capacity(
    agent: AgentVariant, env: TaskVariant, task: Task, sampled: Mapping[str, Any], target: int | None
) -> Capacity | None:
    """Adjust the agent's `capacity_options` in order, until its count matches `target`.

    The default target is the count of `TARGET_AGENT` on this task. A size that the matrix sets is kept.
    """
    fixed, names = agent.get_fixed_options(env), agent.component.capacity_options
    if not names:
        return None
    sizes: dict[str, Any] = {}

    def count_with(name: str, value: Any) -> int:
        options = agent.parse_options({**sampled, **sizes, name: value, **fixed})
        return count_parameters(agent.component, options, task)

    with prefix_errors(f"{agent.location} on {env.label!r}"):
        initial = agent.parse_options({**sampled, **fixed})
        for name in names:
            if type(getattr(initial, name, None)) not in (int, list):
                raise UserError(f"capacity_options = {names!r}: {name!r} is not an option that holds a size")
        try:
            count = count_parameters(agent.component, initial, task)
            target = target or count_parameters(AGENTS[TARGET_AGENT], AGENTS[TARGET_AGENT].Options(), task)
        except NotApplicableError:
            return None
        if names[0] in fixed:
            return Capacity({}, count)
        for name in names:
            if name not in fixed and _compute_ratio(count, target) > _MAX_RATIO:
                nearest = _find_nearest_size(partial(count_with, name), getattr(initial, name), target)
                sizes[name], count = nearest
        if _compute_ratio(count, target) > _MAX_RATIO:
            raise UserError(
                f"no value of {' or '.join(names)} gives about {target:,} parameters, and the nearest count "
                f"is {count:,}; set --parameters, or --free-capacity"
            )
    return Capacity(sizes, count)


def count_parameters(agent_class: type[Agent], options: Any, task: Task) -> int:
    problem = create_problem(agent_class, options, task, create_protocol(agent_class, task, steps=1))
    agent_class.validate(problem, options)
    try:
        return agent_class(problem, options, 0).parameter_count()
    except UserError, NotApplicableError:
        raise
    except Exception as error:
        raise UserError(f"it cannot be built: {format_exception(error)}") from error


def _compute_ratio(count: float, target: int) -> float:
    return max(count, target) / max(min(count, target), 1)


def _find_nearest_size(
    count_with: Callable[[Any], int], initial: int | list[int], target: int
) -> tuple[Any, int]:
    """The option's value and its count. Of a list of layer sizes, only the first changes."""
    is_list = isinstance(initial, list)

    @cache
    def round_up(size: int) -> tuple[Any, float]:
        for candidate in range(size, size + _MAX_SIZE_STEP):
            value = [candidate, *initial[1:]] if isinstance(initial, list) else candidate
            try:
                return value, count_with(value)
            except UserError:
                continue
        return initial, float("inf")

    low = high = _MIN_LAYER_SIZE if is_list else 1
    while high < _MAX_SIZE and round_up(high)[1] < target:  # doubling never builds a far larger network
        high *= 2
    index = bisect_left(range(high), float(target), low, key=lambda size: round_up(size)[1])
    candidates = [(initial, count_with(initial)), round_up(max(index - 1, low)), round_up(index)]
    value, count = min(candidates, key=lambda candidate: _compute_ratio(candidate[1], target))
    return value, int(count)
