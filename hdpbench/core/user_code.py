"""Tells the user's own modules from installed ones, and controls which copy of them an import gets."""

import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import invalidate_caches
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import Distribution
from pathlib import Path
from types import ModuleType

from hdpbench.core.source_files import PACKAGE_DIRECTORY

_added_directories: set[str] = set()
_tracked_packages: set[str] = set()


def is_user_file(file: str | None) -> bool:
    """Whether the file belongs to neither Python, hdpbench nor a distribution, wherever that is installed."""
    if file is None or {"site-packages", "dist-packages"} & set((path := Path(file)).parts):
        return False
    return not any(map(path.is_relative_to, _get_library_roots())) and find_distribution(file) is None


def find_distribution(file: str) -> Distribution | None:
    """The distribution that installed the file. An editable one installs none of its source files."""
    path = Path(file).absolute()
    for child in (path, *path.parents[:-1]):
        try:
            owners = _index_distributions(child.parent, child.parent.stat().st_mtime_ns)
        except OSError:
            continue
        if owner := owners.get(child.name.partition(".")[0]):
            return owner
    return None


def add_import_directory(directory: Path) -> None:
    """Search `directory` after the installed packages, but before the directories of earlier plug-ins."""
    entry = str(directory)
    if entry in sys.path and entry not in _added_directories:
        return
    sys.path[:] = [other for other in sys.path if other != entry]
    earlier = (index for index, other in enumerate(sys.path) if other in _added_directories)
    sys.path.insert(next(earlier, len(sys.path)), entry)
    _added_directories.add(entry)
    invalidate_caches()


@contextmanager
def track_imports() -> Iterator[None]:
    """Remember the packages that the block imports, for `unload_tracked_imports`."""
    before = get_loaded_packages()
    try:
        yield
    finally:
        _tracked_packages.update(get_loaded_packages() - before)


def unload_tracked_imports() -> None:
    """So that a long-lived process sees edits, and no plug-in gets another's module of the same name."""
    unload_user_packages(_tracked_packages)
    _tracked_packages.clear()


def get_loaded_packages() -> set[str]:
    return {name for name in list(sys.modules) if "." not in name}


def unload_user_packages(packages: Collection[str], installed_plugins: Collection[str] = ()) -> bool:
    """Make the next import execute them again: those of `packages` that are the user's own or plug-ins.

    Return False if one had to stay, since it has a compiled extension.
    """
    files: dict[str, dict[str, str | None]] = defaultdict(dict)
    for name, module in list(sys.modules.items()) if packages else ():
        if (package := name.partition(".")[0]) in packages and isinstance(module, ModuleType):
            files[package][name] = vars(module).get("__file__")
    is_complete = True
    for package, modules in files.items():
        paths = [path for path in modules.values() if isinstance(path, str)]
        if not paths or not (package in installed_plugins or is_user_file(paths[0])):
            continue
        if any(path.endswith(tuple(EXTENSION_SUFFIXES)) for path in paths):
            is_complete = False
        else:
            for name in modules:
                del sys.modules[name]
    return is_complete


@cache
def _get_library_roots() -> tuple[str, ...]:
    return (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(PACKAGE_DIRECTORY),
    )


@lru_cache(maxsize=256)
def _index_distributions(directory: Path, _modified_at: int) -> dict[str, Distribution]:
    """The owner of each top-level module in `directory`. The time stamp invalidates the cache."""
    owners: dict[str, Distribution] = {}
    for metadata in directory.glob("*.dist-info"):
        distribution = Distribution.at(metadata)
        for line in (
            distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or ""
        ).split():
            owners[line.partition("/")[0].partition(".")[0]] = distribution
    return owners
