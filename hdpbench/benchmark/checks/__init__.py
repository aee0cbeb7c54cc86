"""`hdpbench.check`: the faults of an agent, a memory or a task that would invalidate its scores."""

import os
from collections.abc import Iterator, Sequence

from hdpbench.benchmark.checks.agent import AgentChecker
from hdpbench.benchmark.checks.result import Check, CheckResult, run_check
from hdpbench.benchmark.checks.task import TaskChecker
from hdpbench.benchmark.config.sweeps import GYMNASIUM_ID
from hdpbench.benchmark.plugins.loader import Kind, Plugin, PluginRegistry
from hdpbench.core.errors import UserError, format_unknown_name

_CHECKERS: dict[Kind, type[AgentChecker | TaskChecker]] = {"agent": AgentChecker, "task": TaskChecker}


def check(agent: Plugin, plugins: Sequence[Plugin] = ()) -> list[CheckResult]:
    """Check an agent, a memory or a task at its default options: by name, by class, or all in a file."""
    return list(iterate_results(agent, plugins))


def iterate_results(target: Plugin, plugins: Sequence[Plugin] = ()) -> Iterator[CheckResult]:
    """As `check`, yielding each result as soon as it is known."""
    for name, checks in _find_checks(target, PluginRegistry(plugins)):
        for function in checks:
            yield run_check(name, function)


def _find_checks(target: Plugin, registry: PluginRegistry) -> list[tuple[str, list[Check]]]:
    if not isinstance(target, str | os.PathLike | type):
        raise UserError(f"cannot check {target!r}; expected a name, a class or the path of a plug-in file")
    if not isinstance(target, str) or target.endswith(".py"):
        entries = [(origin.kind, origin.name) for origin in registry.add(target)]
    elif not (entries := [(kind, target) for kind in _CHECKERS if target in registry.list_names(kind)]):
        if GYMNASIUM_ID.fullmatch(target):
            return [(target, TaskChecker(registry.find("task", "gymnasium")[0], {"id": target}).get_checks())]
        names = [name for kind in _CHECKERS for name in registry.list_names(kind)]
        raise UserError(format_unknown_name("agent or task", target, names))
    return [(name, _CHECKERS[kind](registry.find(kind, name)[0]).get_checks()) for kind, name in entries]
