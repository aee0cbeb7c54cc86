"""A matrix's entries with their sweeps expanded: the rows and the columns of its table."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from hdpbench.agents.base import Agent
from hdpbench.benchmark.config import matrix
from hdpbench.benchmark.config.matrix import AgentKeys, Entry, EntryKeys, TaskKeys
from hdpbench.benchmark.plugins import source_hash
from hdpbench.benchmark.plugins.loader import ClassReference, Kind, PluginRegistry
from hdpbench.core.errors import UserError, format_exception, format_unknown_name, prefix_errors
from hdpbench.core.problem import TaskKind
from hdpbench.envs.base import Task
from hdpbench.envs.external.paths import rebase_path
from hdpbench.envs.registry import EXTERNAL_TASKS
from hdpbench.results.schema import CONTROL, TWIN_OPTION, Rung, Scale

GYMNASIUM_ID = re.compile(r".+-v\d+")


@dataclass(frozen=True)
class Variant[Keys: EntryKeys, Component: Agent | Task]:
    """An entry of the matrix, with one combination of its swept values."""

    entry: Entry[Keys]
    swept: dict[str, Any]
    component: type[Component]
    reference: ClassReference
    directory: Path
    """What its paths are relative to."""

    @property
    def name(self) -> str:
        """As the matrix spells it, which for an external environment is its id."""
        return self.entry.keys.name if isinstance(self.entry.keys.name, str) else self.reference.name

    @cached_property
    def label(self) -> str:
        return self.reference.qualify(matrix.format_label(self.entry_label, self.swept))

    @property
    def entry_label(self) -> str:
        return self.entry.keys.label or self.name

    @property
    def is_external(self) -> bool:
        return self.reference.kind == "task" and self.reference.name in EXTERNAL_TASKS

    @property
    def location(self) -> str:
        return f"{self.reference.kind} {self.label!r}"

    def parse_options(self, extra: Mapping[str, Any] | None = None) -> Any:
        """The validated options: the entry's, then `extra`, then the swept values."""
        schema, values = self.component.Options, {**self.entry.options, **(extra or {}), **self.swept}
        unknown = {key: value for key, value in values.items() if key not in schema.model_fields}
        if self.reference.name == "gymnasium" != self.entry.keys.name and "seeds" not in unknown:
            values = {key: value for key, value in values.items() if key not in unknown} | {"id": self.name}
            if isinstance(values.setdefault("kwargs", {}), dict):
                values["kwargs"] = values["kwargs"] | unknown
        elif unknown:
            raise UserError(self._explain_unknown_key("seeds" if "seeds" in unknown else next(iter(unknown))))
        options = schema.parse(values)
        try:
            stored = json.loads(options.model_dump_json())
        except ValueError:
            raise UserError("its options must be numbers, text, booleans, lists and tables") from None
        schema.parse(stored)  # as a worker will, which checks the defaults too
        paths = {key: new for key, old in options if (new := self.rebase_option(key, old)) is not old}
        return options.model_copy(update=paths)

    def rebase_option(self, key: str, value: Any, base: Path | None = None) -> Any:
        """An option's value, with any path in it relative to `base`, or else to the working directory."""
        if key in self.component.Options.input_files and value:
            # Unlike the method of Path, this does not raise for an unknown ~user.
            path = self.directory / os.path.expanduser(value)  # noqa: PTH111
            return os.path.relpath(path, base) if base else str(path)
        return rebase_path(key, value, self.directory, base or Path()) if self.is_external else value

    def _explain_unknown_key(self, key: str) -> str:
        if key in matrix.BudgetKeys.model_fields:
            return f"{key} belongs to the matrix or to a task, so that all agents have the same"
        if key in matrix.MatrixKeys.model_fields:
            owner = "the matrix or to an agent" if key == "seeds" else "the matrix"
            return f"{key} belongs to {owner}; move it above the first [[...]] entry"
        valid = [*self.component.Options.model_fields, *type(self.entry.keys).model_fields]
        return format_unknown_name("option", key, valid)


@dataclass(frozen=True)
class TaskVariant(Variant[TaskKeys, Task]):
    other_labels: frozenset[str] = frozenset()
    wrapped_kind: TaskKind | None = None
    """For an external environment that wraps a built-in task, that task's kind."""

    @property
    def aliases(self) -> list[str]:
        """What `on` and `envs` may call it, most general first. Another's label means that one alone."""
        labels = self.entry_label, matrix.format_label(self.entry_label, self.swept), self.label
        names = dict.fromkeys(filter(None, [self.name, self.entry.keys.skill, *labels]))
        return [name for name in names if name == self.label or name not in self.other_labels]

    @property
    def is_added_twin(self) -> bool:
        """Whether `twins = true` generated it."""
        return self.entry.keys.twins and TWIN_OPTION in self.swept

    @property
    def rung(self) -> Rung | None:
        keys = self._whole_keys
        if not keys.skill:
            return None
        [option] = keys.sweep
        sizes = to_jsonable_python(keys.sizes, serialize_unknown=True)
        return Rung(skill=keys.skill, option=option, size=sizes[self._rung_index], sizes=sizes)

    @property
    def user_scale(self) -> Scale | None:
        return self.entry.keys.get_scale(self._rung_index)

    @property
    def budget_keys(self) -> TaskKeys:
        """The entry's keys, with this rung's `steps`."""
        keys = self.entry.keys
        return (
            keys.model_copy(update={"steps": keys.rung_steps[self._rung_index]}) if keys.rung_steps else keys
        )

    @property
    def _whole_keys(self) -> TaskKeys:
        return (self.entry.parent or self.entry).keys

    @property
    def _rung_index(self) -> int:
        sizes = self._whole_keys.sizes
        return sizes.index(next(iter(self.swept.values()))) if sizes else 0

    def _explain_unknown_key(self, key: str) -> str:
        if key == TWIN_OPTION and self.is_added_twin:
            return f"twins = true needs a task with the option {TWIN_OPTION}, which {self.name!r} lacks"
        return super()._explain_unknown_key(key)

    def open_task(self) -> closing[Task]:
        with prefix_errors(self.location):
            options = self.parse_options()
            try:
                return closing(self.component(options))
            except UserError:
                raise
            except Exception as error:
                raise UserError(f"it cannot be built: {format_exception(error)}") from error

    def attach_source(self, task: Any) -> Self:
        """For an external environment, a copy whose reference covers the environment's code."""
        if not self.is_external:
            return self
        modules = task.get_module_names() if self.reference.name == "gymnasium" else ()
        if modules:
            code = source_hash.hash_environment(modules)
        else:
            code = source_hash.hash_foreign_files(task.get_source_files())
        packages = frozenset(name.partition(".")[0] for name in modules)
        reference = replace(
            self.reference,
            **code._asdict(),
            root=self.directory.resolve(),
            packages=packages,
            libraries=source_hash.list_libraries(code.imports.values(), packages),
        )
        return replace(self, reference=reference, wrapped_kind=task.get_wrapped_kind() if modules else None)


class AgentVariant(Variant[AgentKeys, Agent]):
    def runs_on(self, env: TaskVariant) -> bool:
        if env.is_added_twin:
            return self.name == CONTROL
        keys, aliases = self.entry.keys, set(env.aliases)
        return aliases.isdisjoint(keys.skip) and (keys.envs is None or not aliases.isdisjoint(keys.envs))

    def get_fixed_options(self, env: TaskVariant) -> dict[str, Any]:
        """The options that the matrix sets on `env`: the task's for all agents, the entry's, then `on`."""
        fields = self.component.Options.model_fields
        options = {key: value for key, value in env.entry.keys.agent_options.items() if key in fields}
        for values in (self.entry.options, *(self.entry.keys.on.get(alias, {}) for alias in env.aliases)):
            options |= values
        return options | self.swept


def expand_sweeps[V: Variant[Any, Any]](
    variant_class: type[V], entries: Sequence[Entry[Any]], registry: PluginRegistry, directory: Path
) -> list[V]:
    variants: dict[str, V] = {}
    # Classes are registered first, so that one with a built-in's name overrides it in any order.
    names = [
        registry.add(e.keys.name)[0].name if isinstance(e.keys.name, type) else e.keys.name for e in entries
    ]
    for entry, name in zip(entries, names, strict=True):
        combinations = matrix.iterate_combinations(entry.keys.sweep)
        for suffix, swept in product(entry.keys.list_label_suffixes(), combinations):
            component, reference = _find_component(entry.keys.kind, name, entry.options | swept, registry)
            for key in component.Options.model_fields.keys() & type(entry.keys).model_fields.keys():
                raise UserError(f"{reference.name!r} has an option {key!r}, a key of the matrix; rename it")
            variant = variant_class(entry, swept | suffix, component, reference, directory)
            if (first := variants.setdefault(variant.label, variant)) is variant:
                continue
            if first.entry is entry:
                raise UserError(
                    f"the sweep of {reference.kind} {first.entry_label!r} gives {first.label!r} twice"
                )
            raise UserError(f"{first.location} appears twice; give each entry its own label")
    return list(variants.values())


def _find_component(
    kind: Kind, name: str, options: Mapping[str, Any], registry: PluginRegistry
) -> tuple[Any, ClassReference]:
    if kind == "task" and GYMNASIUM_ID.fullmatch(name) and name not in registry.list_names("task"):
        name = "gymnasium"
    return registry.find_configured(kind, name, options)
