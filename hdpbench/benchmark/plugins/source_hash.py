"""Digests of users' code, so that a run is never served after the code behind it has changed."""

import ast
import dis
import hashlib
import sys
from annotationlib import Format, get_annotations
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
from pydantic import BaseModel

from hdpbench.benchmark.plugins.file_snapshot import FileSnapshot
from hdpbench.core.source_files import iterate_imports
from hdpbench.core.user_code import find_distribution, is_user_file


def is_user_module(module: ModuleType | None) -> bool:
    """Whether the module is a notebook, a script or an uninstalled file."""
    return module is None or module.__name__ == "__main__" or is_user_file(getattr(module, "__file__", None))


class SourceHash(NamedTuple):
    digest: str
    imports: dict[str, FileSnapshot]
    """The user's own modules that the code imports, by name."""


def hash_module(module: ModuleType) -> SourceHash:
    """Covers a module's file, and those that it imports from its own package or from the user's own files."""
    file = FileSnapshot.read(Path(str(module.__file__)))
    files = _find_sources(
        _iterate_imported_names(file, module.__package__ or ""), module.__name__.partition(".")[0]
    )
    user_files = {name: source for name, source in files.items() if is_user_file(str(source.path))}
    return SourceHash(_hash_description([source.digest for source in (file, *files.values())]), user_files)


def hash_environment(module_names: Iterable[str]) -> SourceHash:
    """Covers an external environment: the user's own modules by content, and installed ones by version."""
    names = sorted(module_names)
    files, versions = _find_sources(names), set()
    for name in names:
        module = import_module(name)
        if (file := getattr(module, "__file__", None)) and not is_user_file(file):
            distribution, package = find_distribution(file), sys.modules[name.partition(".")[0]]
            versions.add(distribution.version if distribution else str(getattr(package, "__version__", "")))
    return SourceHash(_hash_description([[file.digest for file in files.values()], sorted(versions)]), files)


def hash_foreign_files(paths: Iterable[Path]) -> SourceHash:
    """Covers files that another interpreter runs, and the neighbours that they import inside functions."""
    queue, digests = sorted(paths), {}
    for path in queue:
        if path not in digests:
            digests[path] = (file := FileSnapshot.read(path)).digest
            for name in _iterate_imported_names(file, ""):
                parts = name.split(".")
                candidates = (path.parent.joinpath(*parts[:end]) for end in range(1, len(parts) + 1))
                queue += [source for stem in candidates if (source := Path(f"{stem}.py")).is_file()]
    return SourceHash(_hash_description(sorted(digests.values())), {})


def list_libraries(files: Iterable[FileSnapshot], packages: frozenset[str] = frozenset()) -> frozenset[str]:
    """The installed distributions of `packages`, and those that `files` import."""
    packages |= {name.partition(".")[0] for file in files for name in _iterate_imported_names(file, "")}
    names = set()
    for package in packages - sys.stdlib_module_names - {"hdpbench"}:
        with suppress(ValueError):  # a module that was made without a file
            if (spec := find_spec(package)) and spec.origin and (owner := find_distribution(spec.origin)):
                names.add(owner.name.lower())
    return frozenset(names)


def hash_class(kind: type) -> tuple[SourceHash, bytes]:
    """Covers a live class's code and the values that it refers to, wherever and whenever it was typed.

    The bytes hold the class by value, with all of the user's own that it refers to.
    """
    seen: dict[int, Any] = {}
    description = _describe_value(kind, seen)
    functions = [value for value in seen.values() if isinstance(value, FunctionType)]
    for function in functions:
        _resolve_annotations(function)
    imports = _find_sources(
        name for function in functions for name in _list_operands(function, "IMPORT_NAME")
    )
    names = {value.__name__ if isinstance(value, ModuleType) else value.__module__ for value in seen.values()}
    modules = [
        sys.modules[name]
        for name in names - cloudpickle.list_registry_pickle_by_value()
        if name in sys.modules
    ]
    with ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickled = cloudpickle.dumps(kind)
    return SourceHash(
        _hash_description([description, [file.digest for file in imports.values()]]), imports
    ), pickled


def _resolve_annotations(function: FunctionType) -> None:
    """Cloudpickle evaluates them, which fails on names that are imported for type checkers alone."""
    try:
        get_annotations(function)
    except NameError:
        function.__annotations__ = get_annotations(function, format=Format.STRING)


def _hash_description(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _find_sources(imported: Iterable[str], package: str = "") -> dict[str, FileSnapshot]:
    names, files = list(imported), {}
    for name in names:
        for spec in _iterate_user_specs(name, package):
            if spec.name not in files:
                files[spec.name] = FileSnapshot.read(Path(str(spec.origin)))
                names += _iterate_imported_names(files[spec.name], spec.parent or "")
    return files


def _iterate_imported_names(file: FileSnapshot, parent: str) -> Iterator[str]:
    try:
        tree = ast.parse(file.content)
    except SyntaxError:  # importing it will say so
        return
    dynamic = b"import_module" in (content := file.content) or b"__import__" in content
    for node in ast.walk(tree):
        if dynamic and isinstance(node, ast.Constant) and isinstance(node.value, str):
            if all(part.isidentifier() for part in node.value.split(".")) and node.value != "__main__":
                yield node.value
        else:
            yield from iterate_imports([node], parent)


def _iterate_user_specs(name: str, package: str) -> Iterator[ModuleSpec]:
    """The modules that importing `name` would run. None is run to find them."""
    top, *parts = name.split(".")
    try:
        spec = find_spec(top)
    except ValueError:  # a module that was made without a file
        return
    while spec:
        if spec.origin and spec.origin.endswith(".py"):
            if top != package and not is_user_file(spec.origin):
                return
            yield spec
        if not (parts and spec.submodule_search_locations):
            return
        spec = PathFinder.find_spec(f"{spec.name}.{parts.pop(0)}", list(spec.submodule_search_locations))


def _describe_value(value: Any, seen: dict[int, Any]) -> Any:
    """Pickles will not do: they hold file names, line numbers and ids that differ from kernel to kernel."""
    match value:
        case None | bool() | int() | float() | str() | bytes():
            return value
        case tuple() | list():
            return [_describe_value(item, seen) for item in value]
        case set() | frozenset():
            return sorted(repr(_describe_value(item, seen)) for item in value)
        case dict():
            return _describe_value(list(value.items()), seen)
        case ModuleType():
            if id(value) in seen or not is_user_module(value):
                return value.__name__
            seen[id(value)] = value
            return _describe_value(
                {name: item for name, item in vars(value).items() if name[:2] != "__"}, seen
            )
        case CodeType():
            return value.co_code, value.co_names, _describe_value(value.co_consts, seen)
        case classmethod() | staticmethod():
            return _describe_value(value.__func__, seen)
        case property():
            return _describe_value([value.fget, value.fset], seen)
        case partial():
            return _describe_value([value.func, value.args, value.keywords], seen)
        case cached_property():
            return _describe_value(value.func, seen)
        case FunctionType() | type():
            if id(value) in seen or not is_user_module(sys.modules.get(value.__module__)):
                return value.__qualname__
            seen[id(value)] = value
            return _describe_value(
                _get_class_parts(value) if isinstance(value, type) else _get_function_parts(value), seen
            )
    if callable(value) and hasattr(value, "__wrapped__"):  # a compiled or cached function
        return _describe_value(value.__wrapped__, seen)
    if is_user_module(sys.modules.get(type(value).__module__)) and hasattr(value, "__dict__"):
        if id(value) in seen:
            return None
        seen[id(value)] = value
        return _describe_value([type(value), vars(value)], seen)
    if hasattr(value, "detach"):  # a tensor's pickle holds its address
        value = value.detach().cpu().numpy()
    return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()


def _get_class_parts(kind: type) -> list[Any]:
    members = {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    members.pop("__annotate_func__", None)  # Python's own, and it closes over the whole class
    return [kind.__bases__, members, kind.model_json_schema() if issubclass(kind, BaseModel) else None]


def _get_function_parts(function: FunctionType) -> list[Any]:
    used = {
        name: function.__globals__.get(name) for name in _list_operands(function, "LOAD_GLOBAL", "LOAD_NAME")
    }
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used]


def _list_operands(function: FunctionType, *operations: str) -> list[str]:
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [step.argval for code in codes for step in dis.get_instructions(code) if step.opname in operations]
