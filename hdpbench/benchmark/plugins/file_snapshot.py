"""Users' files as they were when the command started. Workers get these copies, and need no shared disk."""

import hashlib
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from hdpbench.core.errors import UserError

MAX_FILE_BYTES = 2**30
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class FileSnapshot:
    path: Path
    compressed: bytes
    """The content under zstd, since every job carries it and every process holds it."""
    digest: str

    @classmethod
    def read(cls, path: Path) -> FileSnapshot:
        if not path.is_file():
            raise UserError(f"there is no file {str(path)!r}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB")
        import pyarrow

        frames, digest = [], hashlib.sha256()
        with path.open("rb") as source:
            while chunk := source.read(_CHUNK_BYTES):
                digest.update(chunk)
                frames.append(pyarrow.compress(chunk, "zstd", asbytes=True))
        return cls(path.resolve(), b"".join(frames), digest.hexdigest())

    @property
    def content(self) -> bytes:
        return self._open().read()

    def unpack(self, directory: Path) -> Path:
        copy = directory / self.digest / self.path.name
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            with copy.open("wb") as sink:
                shutil.copyfileobj(self._open(), sink, _CHUNK_BYTES)
        return copy

    def get_module_path(self, directory: Path) -> Path:
        """A module's `__file__`: its own path where this machine has it, so that its neighbours are found."""
        return self.path if self.path.exists() else self.unpack(directory)

    def _open(self) -> Any:
        import pyarrow

        return pyarrow.input_stream(pyarrow.py_buffer(self.compressed), "zstd")


class _SnapshotLoader(SourceLoader):
    is_snapshot = True

    def __init__(self, location: Path, content: bytes) -> None:
        self.location, self.content = location, content

    def get_filename(self, fullname: str) -> str:
        return str(self.location)

    def get_data(self, path: str) -> bytes:
        return self.content


class _SnapshotFinder(MetaPathFinder):
    def __init__(self) -> None:
        self.loaders: dict[str, _SnapshotLoader] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (loader := self.loaders.get(fullname)) is None:
            is_parent = any(name.startswith(f"{fullname}.") for name in self.loaders)
            if is_parent and PathFinder.find_spec(fullname, path) is None:
                return ModuleSpec(fullname, None, is_package=True)  # a namespace package on another machine
            return None
        return spec_from_file_location(fullname, loader.location, loader=loader)


_finder = _SnapshotFinder()


def install_snapshots(modules: Mapping[str, FileSnapshot], directory: Path) -> None:
    """Until the next call, importing these modules runs these copies, whatever the disk holds."""
    if modules and _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.loaders = {
        name: _SnapshotLoader(file.get_module_path(directory), file.content) for name, file in modules.items()
    }
