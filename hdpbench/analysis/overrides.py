"""Caption text for the options that differ from the defaults."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

_MAX_VALUE_LENGTH = 60
_MAX_AGENT_TEXT_LENGTH = 240
_FULL_LISTING = "values in the report, the CSV and the JSON"

Overrides = Mapping[str, Sequence[str]]
"""The formatted non-default options, by task label."""


def describe_overrides(by_task: Overrides, by_agent: Mapping[str, Overrides]) -> str:
    """Task options are always listed. Agent options are summarised where they are many, as after tuning."""
    tasks = [f"{env}: {', '.join(options)}" for env, options in by_task.items() if options]
    agents = _describe_agents(by_agent, per_task=True)
    if len(agents) > _MAX_AGENT_TEXT_LENGTH:
        agents = _describe_agents(by_agent, per_task=False)
    if len(agents) > _MAX_AGENT_TEXT_LENGTH:
        changed = [agent for agent, by_env in by_agent.items() if any(by_env.values())]
        agents = f"{', '.join(changed)}: {_FULL_LISTING}"
    text = "; ".join(filter(None, [*tasks, agents]))
    return f"Non-default options: {text}." if text else ""


def _describe_agents(by_agent: Mapping[str, Overrides], per_task: bool) -> str:
    """Agents with the same options on the same tasks share a clause."""
    agents_by_clause: dict[str, list[str]] = {}
    for agent, by_env in by_agent.items():
        options_by_scope: dict[str, list[str]] = {}
        varying = []
        for option in dict.fromkeys(option for options in by_env.values() for option in options):
            envs = [env for env, options in by_env.items() if option in options]
            if len(envs) == len(by_env):
                options_by_scope.setdefault("", []).append(option)
            elif per_task:
                options_by_scope.setdefault(f" on {', '.join(envs)}", []).append(option)
            else:
                varying.append(option.partition("=")[0])
        if varying:
            options_by_scope.setdefault("", []).append(f"{'/'.join(sorted(set(varying)))} set per task")
        for scope, options in options_by_scope.items():
            agents_by_clause.setdefault(f"{scope}: {', '.join(options)}", []).append(agent)
    text = "; ".join(", ".join(agents) + clause for clause, agents in agents_by_clause.items())
    return text if per_task else f"{text} ({_FULL_LISTING})"


def format_overrides(overrides: Mapping[str, Any], label: str) -> list[str]:
    """As `key=value`, without those that `label` contains: a swept value, or an external environment's id."""
    options = []
    for key, value in overrides.items():
        if key == "kwargs" and isinstance(value, dict):  # a matrix gives these as options of the task
            options += format_overrides(value, label)
            continue
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        forms = [f"{key}={text}", f"{key}={value}", *([text] if key == "id" else [])]
        is_short_id = key == "id" and label.replace("-", "") in text.split("-")  # as "Autoencode-Easy" is
        if not is_short_id and not any(f" {form} " in f" {label} " for form in forms):
            options.append(f"{key}={truncate_value(text)}")
    return options


def truncate_value(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."
