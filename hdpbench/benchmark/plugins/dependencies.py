"""The files that user code executes or reads without naming them in an import statement or an option.

A worker records them with each run. The next command compares them with the disk, and moves the plug-in to
a new revision, and so to new keys, if one has changed.
"""

import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from hdpbench.core.errors import UserError
from hdpbench.core.source_files import hash_files
from hdpbench.core.user_code import is_user_file
from hdpbench.results.schema import ComponentSpec, RunSpec, hash_json

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Revision(NamedTuple):
    name: str | None
    dependencies: dict[str, str]


def select_revision(root: Path, stored: Iterable[ComponentSpec]) -> Revision:
    """The revision whose stored runs all executed the files that are now on disk, or else a new one."""
    executed: dict[str | None, set[tuple[str, str]]] = defaultdict(set)
    for part in stored:
        executed[part.revision].update(part.dependencies.items())
    current = {path: _hash_file(root / path) for files in executed.values() for path, _ in files}
    for name, files in executed.items():
        if files <= current.items():
            return Revision(name, dict(files))
    names = (hash_json([current, attempt]) for attempt in count())
    return Revision(next(name for name in names if name not in executed) if executed else None, current)


class Scope(NamedTuple):
    """An agent's or a task's own code."""

    root: Path
    """What the paths of its dependencies are relative to."""
    files: frozenset[str]
    """The files that its `source` already covers."""


class DependencyTracker:
    """Watches the interpreter's audit events, which report every way of executing or opening a file."""

    checkpointed = ("state",)

    def __init__(self) -> None:
        self.scopes: Mapping[str, Scope] = {}
        self.digests: dict[str, dict[str, str]] = {}
        self._seen: set[str] = set()
        self._written: set[Path] = set()
        self._scratch_directory = Path()
        self._is_installed = False

    def start(self, scopes: Mapping[str, Scope], scratch_directory: Path) -> None:
        """Begin a run. `scopes` has "agent" and "task" where these are the user's code."""
        self.scopes, self.digests = scopes, {kind: {} for kind in scopes}
        self._scratch_directory, self._written = scratch_directory.resolve(), set()
        self._seen = {file for scope in scopes.values() for file in scope.files}
        if scopes and not self._is_installed:
            self._is_installed = True
            sys.addaudithook(self._audit)

    def annotate_spec(self, spec: RunSpec) -> RunSpec:
        """`spec` with the files that its run has executed."""
        parts = {
            kind: getattr(spec, kind).model_copy(update={"dependencies": dict(sorted(digests.items()))})
            for kind, digests in self.digests.items()
        }
        return spec.model_copy(update=parts)

    @property
    def state(self) -> dict[str, dict[str, str]]:
        return {kind: dict(digests) for kind, digests in self.digests.items()}

    @state.setter
    def state(self, saved: dict[str, dict[str, str]]) -> None:
        for kind, digests in saved.items():
            for path, digest in digests.items():
                if _hash_file(self.scopes[kind].root / path) != digest:
                    raise UserError(f"{path} has been edited since the checkpoint")
            self.digests[kind] |= digests

    def _audit(self, event: str, arguments: Sequence[Any]) -> None:
        if event not in ("exec", "open", "import") or not self.scopes:
            return
        target = arguments[1] if event == "import" else getattr(arguments[0], "co_filename", arguments[0])
        if not isinstance(target, str | os.PathLike) or "__pycache__" in (file := os.fsdecode(target)):
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._ignore_output(Path(file).resolve())
        elif file not in self._seen:
            self._seen.add(file)
            if is_user_file(file) and _is_input(path := Path(file).resolve()) and path not in self._written:
                self._seen.add(str(path))  # hashing the file raises another event
                self._record_file(path, _find_caller(sys._getframe(1)))

    def _record_file(self, path: Path, caller: str) -> None:
        owners = [kind for kind, scope in self.scopes.items() if caller in scope.files] or list(self.scopes)
        for kind in () if path.is_relative_to(self._scratch_directory) else owners:
            root, files = self.scopes[kind]
            # Libraries read their own settings, caches and generated code, in hidden or other directories.
            is_in_project = path.is_relative_to(root) and not any(
                part.startswith(".") for part in path.relative_to(root).parts
            )
            if str(path) not in files and (is_in_project or (caller and is_user_file(caller))):
                self.digests[kind][_get_relative_name(path, root)] = _hash_file(path)

    def _ignore_output(self, path: Path) -> None:
        """A log or a cache that the run writes would otherwise make every stored run stale."""
        self._written.add(path)
        for kind, scope in self.scopes.items():
            self.digests[kind].pop(_get_relative_name(path, scope.root), None)


tracker = DependencyTracker()


def _find_caller(frame: FrameType | None) -> str:
    """The file of the innermost frame that is outside the import machinery."""
    while frame:
        file = frame.f_code.co_filename
        if "site-packages" in file or not file.startswith(("<frozen", _STANDARD_LIBRARY)):
            return file
        frame = frame.f_back
    return ""


def _get_relative_name(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def _is_input(path: Path) -> bool:
    return path.is_file() and path.parts[1] not in ("proc", "sys")


def _hash_file(path: Path) -> str:
    return hash_files([path]) if _is_input(path := path.resolve()) else "missing"
