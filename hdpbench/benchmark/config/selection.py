"""From a command's arguments to a plan. Every name, option and limit is checked before any work starts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hdpbench.agents.registry import MEMORY_OPTION, MEMORY_SUFFIX
from hdpbench.benchmark.config.matrix import MAX_RUNS, AgentKeys, Entry, EntryKeys, Matrix, Source, TaskKeys
from hdpbench.benchmark.config.plan import Plan
from hdpbench.benchmark.config.sweeps import GYMNASIUM_ID, AgentVariant, TaskVariant, expand_sweeps
from hdpbench.benchmark.execution.progress import show_spinner
from hdpbench.benchmark.plugins.loader import Plugin, PluginRegistry
from hdpbench.benchmark.training.provenance import require_gpu
from hdpbench.core.errors import UserError, format_unknown_name, prefix_errors
from hdpbench.core.text import split_names
from hdpbench.core.user_code import unload_tracked_imports
from hdpbench.envs.base import Task
from hdpbench.results.schema import CONTROL

Selection = str | Sequence[str | type] | None
"""Names or classes, or one comma-separated string. None selects the matrix's own list."""


def create_plan(
    source: Source,
    agents: Selection = None,
    envs: Selection = None,
    seeds: int | None = None,
    steps: int | None = None,
    plugins: Sequence[Plugin] | None = (),
    device: str = "cpu",
    local: bool = True,
    quiet: bool = False,
) -> Plan:
    with show_spinner("checking the matrix", quiet):
        if device not in ("cpu", "cuda"):
            raise UserError(format_unknown_name("device", device, ("cpu", "cuda")))
        if device == "cuda" and local:
            require_gpu("this machine")
        matrix = Matrix.read(source).override_budget(seeds, steps)
        unload_tracked_imports()
        plan = Plan(matrix, PluginRegistry(), device)
        with prefix_errors(f"{matrix.location}: plugins"):
            for file in matrix.keys.plugins:
                plan.registry.add(matrix.directory / file)
        added = [new for plugin in to_list("plugins", plugins or ()) for new in plan.registry.add(plugin)]
        agent_entries = _select_entries(plan.registry, matrix.agents, agents, AgentKeys, added)
        env_entries = _select_entries(plan.registry, matrix.envs, envs, TaskKeys, added)
        has_control = any(entry.keys.name == CONTROL for entry in agent_entries)
        if agents is None and agent_entries and not has_control and any(e.keys.twins for e in env_entries):
            control = {"name": CONTROL, "envs": []}  # it runs the twins only
            agent_entries = [*agent_entries, Entry.parse(control, AgentKeys)]
        with prefix_errors(matrix.location):
            plan.agents = expand_sweeps(AgentVariant, agent_entries, plan.registry, matrix.directory)
            plan.envs = declared = expand_sweeps(TaskVariant, env_entries, plan.registry, matrix.directory)
            if envs is not None:
                declared = expand_sweeps(TaskVariant, matrix.envs, plan.registry, matrix.directory)
            _add_cells(plan, declared)
        return plan


def to_list(parameter: str, names: Any, labels: Sequence[str] = ()) -> list[Any]:
    """A string is split at its commas, except for those inside one of `labels`."""
    listed = split_names(names, labels) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str | type | os.PathLike | Mapping) for name in listed):
        raise UserError(f"{parameter} = {names!r}: input should be a list of names, paths or classes")
    return listed


def _select_entries[Keys: EntryKeys](
    registry: PluginRegistry,
    entries: list[Entry[Keys]],
    selection: Selection,
    schema: type[Keys],
    added: list[Any],
) -> list[Entry[Keys]]:
    """What the command's plug-ins define (`added`) joins `entries`, unless those or `selection` name it."""
    if selection is None:
        names = dict.fromkeys(reference.name for reference in added if reference.kind == schema.kind)
        is_used = any(name in names for entry in entries for name in _list_used_names(entry))
        return entries if is_used else [*entries, *(Entry.parse(name, schema) for name in names)]
    rows = [entry.list_sweep_rows() for entry in entries]
    labels = [
        *filter(None, (label for entry in entries for label in entry.keys.list_selectors()[1:])),
        *(label for row in rows for label in row),
    ]
    known = [*registry.list_names(schema.kind), *labels]
    selected: list[Entry[Keys]] = []
    for name in to_list("agents" if schema.kind == "agent" else "envs", selection, labels):
        if (
            isinstance(name, str)
            and name not in known
            and not (schema is TaskKeys and GYMNASIUM_ID.fullmatch(name))
        ):
            raise UserError(format_unknown_name(schema.kind, name, known))
        named = [entry for entry in entries if name in entry.keys.list_selectors()]
        # A row's whole label selects that row alone.
        matches = [e for e in named if name == (e.keys.label or e.keys.name) and not e.keys.sweep] or named
        matches = matches or [row[name] for row in rows if isinstance(name, str) and name in row]
        selected += [entry for entry in matches or [Entry.parse(name, schema)] if entry not in selected]
    return selected


def _list_used_names(entry: Entry[Any]) -> list[Any]:
    """The entry's name, and those under which its memories may be registered."""
    memories = [entry.options.get(MEMORY_OPTION), *entry.keys.sweep.get(MEMORY_OPTION, ())]
    return [entry.keys.name, *(f"{name}{end}" for name in memories if name for end in ("", MEMORY_SUFFIX))]


def _add_cells(plan: Plan, declared: list[TaskVariant]) -> None:
    """`declared` are the matrix's own tasks, which options may name even if the command leaves them out."""
    for key, variants in (("agents", plan.agents), ("envs", plan.envs)):
        if not variants:
            raise UserError(f"{key} is missing or empty; add an [[{key}]] entry with a name")
    if sum(map(plan.get_seed_count, plan.agents)) * len(plan.envs) > MAX_RUNS:
        raise UserError(f"seeds × agents × envs is past the limit of {MAX_RUNS:,} runs per matrix")
    labels = frozenset(env.label for env in declared)
    plan.envs = [replace(env, other_labels=labels) for env in plan.envs]
    _check_agent_entries(plan, {alias for env in (*declared, *plan.envs) for alias in env.aliases})
    script_names: set[str] = set()
    for index, env in enumerate(plan.envs):
        _check_agent_options(plan, env)
        with env.open_task() as task:
            script_names |= task.scripts().keys()
            plan.envs[index] = env = env.attach_source(task)
            with prefix_errors(env.location):
                _check_scale(env, task)
            plan.cells += [plan.create_cell(agent, env, task) for agent in plan.agents if agent.runs_on(env)]
    if not plan.cells:
        raise UserError("the agents' own envs leave nothing to run")
    try:
        _check_script_names(plan, script_names)
    except UserError:  # the other tasks are opened only to rule out a typo
        for env in declared:
            with env.open_task() as task:
                script_names |= task.scripts().keys()
        _check_script_names(plan, script_names)


def _check_scale(env: TaskVariant, task: Task) -> None:
    skill = env.entry.keys.skill
    if skill and (env.entry.keys.task_kind or env.wrapped_kind or task.task_kind) == "price history":
        raise UserError(
            f"skill = {skill!r}: a price history cannot be a rung, as its seeds share one history"
        )
    if env.user_scale and task.references():
        raise UserError("score_floor and score_ceiling are for tasks without a score scale; this one has one")
    if skill and not env.user_scale and not task.references():
        raise UserError(
            f"skill = {skill!r} needs a score scale, and the task has none at these options; "
            "set score_floor and score_ceiling"
        )


def _check_agent_entries(plan: Plan, aliases: set[str]) -> None:
    valid = aliases | set(plan.registry.list_names("task"))
    for agent in plan.agents:
        with prefix_errors(agent.location):
            agent.parse_options()
            for key in ("on", "envs", "skip"):
                for name in set(getattr(agent.entry.keys, key) or ()) - valid:
                    raise UserError(f"{key}: {format_unknown_name('task', name, aliases)}")
            for name, options in agent.entry.keys.on.items():
                with prefix_errors(f"on.{name}"):
                    agent.parse_options(options)


def _check_script_names(plan: Plan, script_names: set[str]) -> None:
    for cell in plan.cells:
        with prefix_errors(cell.agent.location):
            cell.agent.component.validate_script_names(cell.agent_options, script_names)


def _check_agent_options(plan: Plan, env: TaskVariant) -> None:
    """An option may be for an agent that the command leaves out. Those are loaded only to rule out a typo."""
    known = {name for agent in plan.agents for name in agent.component.Options.model_fields}
    for option in env.entry.keys.agent_options.keys() - known:
        agents = (plan.registry.find("agent", name)[0] for name in plan.registry.list_names("agent"))
        if not any(option in agent.Options.model_fields for agent in agents):
            raise UserError(f"{env.location}: agent_options: {format_unknown_name('option', option, known)}")
