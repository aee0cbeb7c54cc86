"""A plan written back as a matrix, with the options that tuning found."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hdpbench.benchmark.config.matrix import AgentKeys, BudgetKeys, Entry, Matrix, TaskKeys
from hdpbench.benchmark.config.plan import Plan
from hdpbench.benchmark.config.sweeps import AgentVariant, TaskVariant, Variant
from hdpbench.benchmark.plugins.loader import Plugin


class TunedOptions(NamedTuple):
    agent: str
    env: str | None
    """Labels. With None, the options are for all of the agent's tasks."""
    options: dict[str, Any]


def create_tuned_matrix(
    plan: Plan, tuned: Iterable[TunedOptions], plugins: Sequence[Plugin], base: Path
) -> dict[str, Any]:
    """The fields of a matrix file whose paths are relative to `base`."""
    kept = {alias for env in plan.envs for alias in env.aliases}
    agents = {agent.label: _create_agent_entry(agent, kept, base) for agent in plan.agents}
    for agent, env, options in tuned:
        if options := _drop_none(options):
            entry = agents[agent].setdefault("on", {}).setdefault(env, {}) if env else agents[agent]
            entry.update(options)
    envs = {id(_get_written_entry(env)): _create_task_entry(env, base) for env in plan.envs}
    files = [plan.matrix.directory / file for file in plan.matrix.keys.plugins]
    files += [Path(plugin) for plugin in plugins if not isinstance(plugin, type)]
    keys = plan.matrix.keys.model_dump(exclude_defaults=True, exclude={"agents", "envs", "plugins"})
    keys |= {"plugins": [os.path.relpath(file, base) for file in files]} if files else {}
    return keys | {"agents": list(agents.values()), "envs": list(envs.values())}


def extend_tuned_matrix(previous: dict[str, Any], current: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """`current`, with the agents, tasks and tuned options of `previous` that `plan` did not search again."""
    searched = {alias for env in plan.envs for alias in env.aliases}
    agents = {_get_label(entry): entry for entry in previous.get("agents", [])}
    other_envs = [label for entry in previous.get("envs", []) if (label := _get_label(entry)) not in searched]
    for entry in current["agents"]:
        stored = agents.get(label := _get_label(entry))
        agents[label] = _extend_agent_entry(stored, entry, searched, other_envs) if stored else entry

    envs: list[dict[str, Any]] = []
    pending = list(current["envs"])
    for entry in previous.get("envs", []):
        replacements = [new for new in pending if _get_label(new) == _get_label(entry)]
        pending = [new for new in pending if new not in replacements]
        is_kept = all(_is_narrowed_sweep(new, entry) for new in replacements)
        envs += [_pin_budget(entry, previous, current)] if is_kept else replacements
    plugins = list(dict.fromkeys([*previous.get("plugins", []), *current.get("plugins", [])]))
    keys = {key: value for key, value in current.items() if key not in ("agents", "envs")}
    keys |= {"plugins": plugins} if plugins else {}
    return keys | {"agents": [*agents.values()], "envs": envs + pending}


def _get_label(entry: Mapping[str, Any]) -> str:
    return entry.get("label", entry["name"])


def _extend_agent_entry(
    previous: dict[str, Any], current: dict[str, Any], searched: set[str], other_envs: list[str]
) -> dict[str, Any]:
    entry = dict(current)
    for key in entry.keys() & {"envs", "skip"}:
        entry[key] = [name for name in previous.get(key, []) if name not in searched] + entry[key]
    kept = {name: options for name, options in previous.get("on", {}).items() if name not in searched}
    # A joint search writes its options into the entry itself.
    joint = {k: v for k, v in previous.items() if k not in AgentKeys.model_fields and current.get(k) != v}
    kept |= {env: joint | kept.get(env, {}) for env in other_envs if joint}
    return entry | {"on": kept | entry.get("on", {})} if kept else entry


def _is_narrowed_sweep(entry: Mapping[str, Any], whole: Mapping[str, Any]) -> bool:
    sweep, whole_sweep = entry.get("sweep", {}), whole.get("sweep", {})
    is_subset = all(value in whole_sweep.get(key, []) for key, values in sweep.items() for value in values)
    return bool(sweep) and sweep != whole_sweep and is_subset


def _pin_budget(entry: dict[str, Any], previous: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Make explicit the budget that the task was tuned for, if the matrix's own has changed."""
    keys = BudgetKeys.model_fields
    if all(previous.get(key) == current.get(key) for key in keys):
        return entry
    return entry | Matrix.read(previous).resolve_budget(Entry.parse(entry, TaskKeys).keys)


def _create_agent_entry(agent: AgentVariant, kept: set[str], base: Path) -> dict[str, Any]:
    """A sweep is expanded, since each of its rows was tuned separately."""
    entry: dict[str, Any] = agent.entry.to_fields() | {"name": agent.name}
    if entry.pop("sweep", None):
        entry |= agent.swept | {"label": agent.label}
    for key in entry.keys() & {"envs", "skip"}:
        entry[key] = [name for name in entry[key] if name in kept]
    if "on" in entry:
        entry["on"] = {
            name: _rebase_paths(agent, own, base) for name, own in entry["on"].items() if name in kept
        }
    return _rebase_paths(agent, entry, base)


def _get_written_entry(env: TaskVariant) -> Entry[TaskKeys]:
    """A ladder is written whole, even if only some of its rungs were tuned."""
    return env.entry.parent if env.entry.parent and env.entry.keys.skill else env.entry


def _create_task_entry(env: TaskVariant, base: Path) -> dict[str, Any]:
    name = env.rebase_option("id", env.name, base) if env.is_external else env.name
    entry: dict[str, Any] = _get_written_entry(env).to_fields() | {"name": name}
    if name != env.name:
        entry["label"] = env.entry_label
    for key, values in entry.get("sweep", {}).items():
        entry["sweep"][key] = [env.rebase_option(key, value, base) for value in values]
    return _rebase_paths(env, entry, base)


def _rebase_paths(variant: Variant[Any, Any], fields: Mapping[str, Any], base: Path) -> dict[str, Any]:
    return _drop_none({key: variant.rebase_option(key, value, base) for key, value in fields.items()})


def _drop_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {key: value for key, value in fields.items() if value is not None}
