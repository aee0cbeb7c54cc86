"""Descriptions of the agents, tasks and matrices, generated from their docstrings and options."""

import inspect
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args, get_origin

from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.config.matrix import BUILT_IN, AgentKeys, MatrixKeys, TaskKeys, list_built_in_matrices
from hdpbench.benchmark.plugins.loader import Kind, PluginRegistry
from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.options import Options
from hdpbench.envs.registry import TASKS

_KINDS: dict[str, Kind] = {"agents": "agent", "tasks": "task"}
_WIDTH = 80

OptionInfo = tuple[str, str, str]
"""An option's name, default and description."""


def format_overview(registry: PluginRegistry) -> str:
    sections = {
        heading: {name: _get_summary(registry.find(kind, name)[0]) for name in registry.list_names(kind)}
        for heading, kind in _KINDS.items()
    }
    sections["matrices"] = {
        name: _read_matrix(name).partition("\n")[0].lstrip("# ") for name in list_built_in_matrices()
    }
    lines = []
    for heading, rows in sections.items():
        lines += [heading.title(), *(_wrap_with_prefix(f"  {name:22} ", rows[name]) for name in rows), ""]
    return "\n".join([*lines, "For the options of one: hdpbench list NAME"])


def describe_entry(registry: PluginRegistry, name: str) -> str:
    """Every entry with this name: `mountain-car` is a task and a matrix."""
    blocks = []
    for kind in _KINDS.values():
        if name in registry.list_names(kind):
            entry = registry.find(kind, name)[0]
            options = [
                f"  {key} = {default}\n{_wrap_with_prefix(' ' * 6, text)}"
                for key, default, text in iterate_options(entry.Options)
            ]
            docstring = inspect.cleandoc(entry.__doc__ or "")
            parts = [f"{name} ({kind})", docstring, "\n".join(["Options", *options])]
            if search_space := _describe_search_space(entry):
                parts.append("\n".join(["Search space of hdpbench tune", *search_space]))
            blocks.append("\n\n".join(filter(None, parts)))
    if name in list_built_in_matrices():
        blocks.append(_read_matrix(name).rstrip())
    if not blocks:
        valid = [*registry.list_names("agent"), *registry.list_names("task"), *list_built_in_matrices()]
        raise UserError(format_unknown_name("name", name, valid))
    return "\n\n".join(blocks)


def render_options_page() -> str:
    """The docs' options reference. Options that several agents or tasks share are listed once."""
    lines = ["# Options", "", "Written by `hdpbench list --markdown`. `hdpbench list NAME` shows one entry."]
    schemas = ("A matrix", MatrixKeys), ("An agent's entry", AgentKeys), ("A task's entry", TaskKeys)
    for title, keys in schemas:
        lines += _format_options_table(f"## {title}", iterate_options(keys))
    for heading, built_ins in (("Agents", AGENTS), ("Tasks", TASKS)):
        names_by_option: defaultdict[OptionInfo, list[str]] = defaultdict(list)
        for name in built_ins.built_in:
            for row in iterate_options(built_ins[name].Options):
                names_by_option[row].append(f"`{name}`")
        groups: defaultdict[str, list[OptionInfo]] = defaultdict(list)
        for row, names in names_by_option.items():
            groups[", ".join(names)].append(row)
        lines += ["", f"## {heading}"]
        for title, rows in groups.items():
            lines += _format_options_table(f"### {title}", rows)
    return "\n".join(lines) + "\n"


def _format_options_table(heading: str, options: Iterable[OptionInfo]) -> list[str]:
    rows = [f"| `{name}` | `{default}` | {text.replace('|', '\\|')} |" for name, default, text in options]
    return ["", heading, "", "| Option | Default | Meaning |", "|---|---|---|", *rows]


def iterate_options(schema: type[Options]) -> Iterator[OptionInfo]:
    for name, field in schema.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        as_json = json.dumps(default, default=lambda value: value.model_dump(mode="json"))
        declared = (base.model_fields.get(name) for base in schema.__mro__ if issubclass(base, Options))
        text = " ".join(next((f.description for f in declared if f and f.description), "").split())
        if get_origin(field.annotation) is Literal:
            text += f" One of: {', '.join(map(str, get_args(field.annotation)))}."
        yield name, "(required)" if field.is_required() else "(unset)" if default is None else as_json, text


class _RangeRecorder:
    """A stub Optuna trial that records the suggested ranges."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def suggest_float(self, name: str, low: float, high: float, *, log: bool = False, **_: Any) -> float:
        self.lines.append(f"  {name}: {low:g} to {high:g}{', on a log scale' if log else ''}")
        return high

    suggest_int = suggest_float

    def suggest_categorical(self, name: str, choices: list[Any]) -> Any:
        self.lines.append(f"  {name}: {', '.join(map(json.dumps, choices))}")
        return choices[0]


def _describe_search_space(entry: Any) -> list[str]:
    recorder = _RangeRecorder()
    if hasattr(entry, "search_space"):
        entry.search_space(recorder)
    if recorder.lines and (names := getattr(entry, "capacity_options", ())):
        recorder.lines.append(f"  Resized to match capacity, unless --free-capacity: {', '.join(names)}")
    return recorder.lines


def _get_summary(entry: type) -> str:
    return inspect.cleandoc(entry.__doc__ or "").partition("\n")[0]


def _read_matrix(name: str) -> str:
    return (BUILT_IN / f"{name}.toml").read_text(encoding="utf-8")


def _wrap_with_prefix(prefix: str, text: str) -> str:
    wrapped = textwrap.fill(text, _WIDTH, initial_indent=prefix, subsequent_indent=" " * len(prefix))
    return wrapped or prefix.rstrip()
