"""Finds agents and tasks in the registries, plug-in files and live classes, as references for workers."""

import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Literal

import cloudpickle

from hdpbench.agents.base import Agent, AgentOptions
from hdpbench.agents.registry import (
    AGENTS,
    DEFAULT_MEMORY,
    MEMORY_OPTION,
    MEMORY_SUFFIX,
    PAIRED_LEARNERS,
)
from hdpbench.benchmark.plugins import source_hash
from hdpbench.benchmark.plugins.dependencies import Scope, tracker
from hdpbench.benchmark.plugins.file_snapshot import FileSnapshot, install_snapshots
from hdpbench.core import user_code
from hdpbench.core.errors import UserError, format_exception, format_unknown_name
from hdpbench.core.gc_control import pause_gc
from hdpbench.core.options import Options
from hdpbench.core.registry import Registry
from hdpbench.envs.base import Task
from hdpbench.envs.registry import EXTERNAL_TASKS, TASKS
from hdpbench.results.schema import PLUGIN_SUFFIX

Kind = Literal["agent", "task"]
Plugin = str | os.PathLike[str] | type

_REGISTRIES: dict[Kind, Registry[Any]] = {"agent": AGENTS, "task": TASKS}


@dataclass(frozen=True)
class ClassReference:
    """All that a worker needs to load an agent's or a task's class."""

    kind: Kind
    name: str
    digest: str | None = None
    imports: dict[str, FileSnapshot] = field(default_factory=dict)
    file: FileSnapshot | None = None
    live_class: bytes | None = None

    root: Path = field(default_factory=Path)
    """The directory that the paths of dynamically imported files are relative to."""
    packages: frozenset[str] = frozenset()
    """The installed packages that define the class or the environment."""
    libraries: frozenset[str] = frozenset()
    """The distributions that the code imports, whose versions a run records."""
    memory: str | None = None
    """For a learner that takes any memory, the agent that has it. The fields above locate its code."""

    @property
    def overrides_built_in(self) -> bool:
        """Whether it is a plug-in that has a built-in's name."""
        return self.digest is not None and can_override(self.kind, self.memory or self.name)

    def qualify(self, text: str) -> str:
        """A name or a label as a table has it, which tells such a plug-in from the built-in."""
        return text.removesuffix(PLUGIN_SUFFIX) + PLUGIN_SUFFIX if self.overrides_built_in else text

    def load(self, directory: Path) -> Any:
        if self.memory:
            memory_agent = replace(self, name=self.memory, memory=None).load(directory)
            return _pair_with_memory(self.name, self.memory, memory_agent)
        if self.file:
            module = sys.modules.get(_get_module_name(self.file)) or _execute_module(
                self.file, self.file.get_module_path(directory)
            )
            return _to_component(_find_definitions(module)[self.kind, self.name])
        if self.live_class:
            return _to_component(cloudpickle.loads(self.live_class))
        registry = _REGISTRIES[self.kind]
        if self.overrides_built_in:
            return _to_component(resolve_name(registry.get_installed()[self.name]))
        return _to_component(registry[self.name])


def can_override(kind: Kind, name: str) -> bool:
    """Whether it names a built-in that yields to a plug-in. The adapters that load external tasks do not."""
    return name in _REGISTRIES[kind].built_in and not _is_adapter(kind, name)


def _is_adapter(kind: Kind, name: str) -> bool:
    return kind == "task" and name in EXTERNAL_TASKS


class ComponentLoader:
    """Loads each run's classes in a worker. User code is executed anew, so no run inherits its state."""

    def __init__(self) -> None:
        self._previous: list[ClassReference] = []
        self._preloaded_packages: set[str] = set()
        self.has_earlier_user_code = False
        """Whether this process ran user code before the current run."""

    @pause_gc()
    def load(self, agent: ClassReference, task: ClassReference, directory: Path) -> tuple[Any, Any]:
        if self._previous:
            self.has_earlier_user_code = True
            self._unload_previous()
        self._previous = plugins = [reference for reference in (agent, task) if reference.digest]
        if plugins:
            self._preloaded_packages = user_code.get_loaded_packages()
        install_snapshots(agent.imports | task.imports, directory)
        tracker.start({reference.kind: _get_scope(reference, directory) for reference in plugins}, directory)
        return agent.load(directory), task.load(directory)

    def _unload_previous(self) -> None:
        installed = {name for reference in self._previous for name in reference.packages}
        installed |= {_get_module_name(reference.file) for reference in self._previous if reference.file}
        loaded = user_code.get_loaded_packages() - self._preloaded_packages
        if not user_code.unload_user_packages(loaded, installed):
            raise RuntimeError("the previous run's compiled extension cannot be unloaded")
        # Unpickling would otherwise return the class object that the previous run may have changed.
        cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        if deep_agents := sys.modules.get("hdpbench.agents.learners.deep_q.agents"):
            deep_agents.create_deep_q_class.cache_clear()
        if torch := sys.modules.get("torch"):
            torch.set_default_dtype(torch.float32)
            torch.set_grad_enabled(True)


component_loader = ComponentLoader()


def _get_scope(reference: ClassReference, directory: Path) -> Scope:
    files = [*reference.imports.values(), *([reference.file] if reference.file else [])]
    return Scope(reference.root, frozenset(str(file.get_module_path(directory)) for file in files))


class PluginRegistry:
    """The registries, with a command's plug-ins added. A plug-in takes precedence over a built-in."""

    def __init__(self, plugins: Iterable[Plugin] = (), has_installed: bool = True) -> None:
        self._has_installed = has_installed
        self._found: dict[tuple[Kind, str], tuple[Any, ClassReference]] = {}
        for plugin in [plugins] if isinstance(plugins, str | os.PathLike | type) else plugins:
            self.add(plugin)

    @pause_gc()
    def add(self, plugin: Plugin) -> list[ClassReference]:
        """Register a file or a class, and return references to the classes that it defines."""
        if isinstance(plugin, type):
            return [self._register(plugin, _get_live_reference(plugin))]
        if not isinstance(plugin, str | os.PathLike):
            raise UserError(f"plugins: {plugin!r} is neither a file path nor a class")
        file = FileSnapshot.read(Path(plugin))
        user_code.unload_tracked_imports()
        with user_code.track_imports():
            module = _execute_module(file, file.path)
        if not (definitions := _find_definitions(module)):
            raise UserError(
                f'{plugin} defines no Agent, Memory or Task class with a name, such as name = "my-q"'
            )
        code = source_hash.hash_module(module)
        libraries = source_hash.list_libraries([file, *code.imports.values()])
        references = {
            key: ClassReference(*key, *code, file, root=file.path.parent, libraries=libraries)
            for key in definitions
        }
        return [self._register(definitions[key], reference) for key, reference in references.items()]

    def list_names(self, kind: Kind) -> list[str]:
        added = (name for found_kind, name in self._found if found_kind == kind)
        return list(dict.fromkeys([*_REGISTRIES[kind].built_in, *self._installed[kind], *added]))

    @pause_gc()
    def find(self, kind: Kind, name: str) -> tuple[Any, ClassReference]:
        if (kind, name) not in self._found:
            if name in self._installed[kind] and not _is_adapter(kind, name):
                installed: type = resolve_name(self._installed[kind][name])
                self._register(
                    installed, _get_package_reference(kind, name, sys.modules[installed.__module__])
                )
            elif name in _REGISTRIES[kind].built_in:
                return _REGISTRIES[kind][name], ClassReference(kind, name)
            else:
                raise UserError(format_unknown_name(kind, name, self.list_names(kind)))
        return self._found[kind, name]

    def find_configured(
        self, kind: Kind, name: str, options: Mapping[str, Any]
    ) -> tuple[Any, ClassReference]:
        """As `find`, with the memory that `options` select for a learner that takes any."""
        component, reference = self.find(kind, name)
        if kind != "agent" or name not in PAIRED_LEARNERS or reference.digest:
            return component, reference
        memory_agent, reference = self._find_memory(options.get(MEMORY_OPTION, DEFAULT_MEMORY))
        paired = _pair_with_memory(name, reference.name, memory_agent)
        return paired, replace(reference, name=name, memory=reference.name)

    def _find_memory(self, name: Any) -> tuple[Any, ClassReference]:
        def has_memory(agent_name: str) -> bool:
            return agent_name not in PAIRED_LEARNERS and hasattr(
                self.find("agent", agent_name)[0], "memory_class"
            )

        if not isinstance(name, str):
            raise UserError(f"memory = {name!r}: input should be a name; pass a class in plugins")
        names = self.list_names("agent")
        match [each for each in (name, name + MEMORY_SUFFIX) if each in names and has_memory(each)]:
            case [only]:
                return self.find("agent", only)
            case [first, second]:
                raise UserError(f"memory = {name!r} may mean {first!r} or {second!r}; rename the plug-in")
        valid = [each.removesuffix(MEMORY_SUFFIX) for each in names if has_memory(each)]
        raise UserError(format_unknown_name("memory", name, valid))

    @cached_property
    def _installed(self) -> dict[Kind, dict[str, str]]:
        """Looked up once, since that reads the metadata of every installed package."""
        return {
            kind: each.get_installed() if self._has_installed else {} for kind, each in _REGISTRIES.items()
        }

    def _register(self, component: Any, reference: ClassReference) -> ClassReference:
        key = reference.kind, reference.name
        known = self._found.get(key)
        if _is_adapter(*key) or (known and known[1].digest != reference.digest):
            raise UserError(
                f"there is already another {reference.kind} named {reference.name!r}; rename the plug-in"
            )
        if missing := sorted(getattr(component, "__abstractmethods__", ())):
            raise UserError(f"the {reference.kind} {reference.name!r} must define {', '.join(missing)}")
        base = AgentOptions if issubclass(component, Agent) else Options
        if not issubclass(component.Options, base):
            raise UserError(
                f"the Options of {reference.name!r} must be a subclass of hdpbench.{base.__name__}"
            )
        self._found[key] = _to_component(component), reference
        return reference


def _get_kind(candidate: Any) -> Kind | None:
    memories = sys.modules.get("hdpbench.agents.memories.base")  # whoever subclasses Memory has imported it
    if not isinstance(candidate, type):
        return None
    if issubclass(candidate, Agent) or (memories and issubclass(candidate, memories.Memory)):
        return "agent"
    return "task" if issubclass(candidate, Task) else None


def _to_component(component: Any) -> Any:
    """A memory class is combined with the deep Q-learner."""
    if issubclass(component, Agent | Task):
        return component
    from hdpbench.agents.learners.deep_q.agents import create_deep_q_class

    return create_deep_q_class(component)


def _pair_with_memory(learner_name: str, memory_name: str, memory_agent: Any) -> Any:
    from hdpbench.agents.learners.pairing import create_paired_class  # imports torch

    return create_paired_class(learner_name, memory_name, memory_agent.memory_class)


def _find_definitions(module: ModuleType) -> dict[tuple[Kind, str], type]:
    return {
        (kind, member.name): member
        for member in vars(module).values()
        if (kind := _get_kind(member)) and member.__module__ == module.__name__ and "name" in vars(member)
    }


def _get_live_reference(component: type) -> ClassReference:
    if (kind := _get_kind(component)) is None:
        raise UserError(f"{component.__name__} is no subclass of Agent, Memory or Task")
    name = vars(component).get("name", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", component.__name__).lower())
    module = sys.modules.get(component.__module__)
    try:
        if module and not source_hash.is_user_module(module):
            return replace(
                _get_package_reference(kind, name, module), live_class=cloudpickle.dumps(component)
            )
        code, pickled = source_hash.hash_class(component)
    except (TypeError, ValueError, NameError, cloudpickle.pickle.PicklingError) as error:
        raise UserError(f"{component.__name__} cannot be sent to a worker: {error}") from None
    return ClassReference(kind, name, *code, live_class=pickled, root=Path.cwd())


def _get_package_reference(kind: Kind, name: str, module: ModuleType) -> ClassReference:
    root, package = Path(str(module.__file__)).parent, module.__name__.partition(".")[0]
    return ClassReference(
        kind, name, *source_hash.hash_module(module), root=root, packages=frozenset([package])
    )


def _get_module_name(file: FileSnapshot) -> str:
    return f"hdpbench_plugin_{file.digest[:16]}"


def _execute_module(file: FileSnapshot, location: Path) -> ModuleType:
    """Run the content that was read: a cached .pyc could predate an edit made within the same second."""
    name = _get_module_name(file)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(location)
    user_code.add_import_directory(file.path.parent)
    try:
        exec(compile(file.content, location, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(location)
        ]
        position = f"{file.path.name}, line {lines[-1]}" if lines else file.path.name
        raise UserError(f"{position}: {format_exception(error)}") from error
    return module
