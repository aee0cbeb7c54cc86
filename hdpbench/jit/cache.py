"""The disk cache of compiled kernels, in which a file's name determines its content.

Numba's own cache numbers its data files and maps signatures to numbers in an index file. A failed write or
concurrent writers leave that index pointing to other code. This cache has no index.
"""

import ast
import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from glob import escape
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from hdpbench.core.source_files import PACKAGE_DIRECTORY, hash_files, iterate_imports

_DIGEST_LENGTH = 16


class KernelCache(FunctionCache):
    """Construction raises `RuntimeError` if none of Numba's cache directories is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _HashedDataFiles(
            self.cache_path, self._impl.filename_base, Path(inspect.getfile(function))
        )

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):  # a failed write only costs the next process a compilation
            super().save_overload(signature, compile_result)


class _HashedDataFiles(IndexDataCacheFile):
    """One file per compiled signature: `<module>.<function>-<line>.<python>.<source hash>.<key hash>.nbc`."""

    def __init__(self, directory: str, filename_base: str, source_file: Path) -> None:
        super().__init__(directory, filename_base, _hash_sources(source_file))
        self._filename_base, self._module_name = filename_base, source_file.stem

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a missing or corrupt file is a cache miss
            stored_key, data = self._load_data(self._get_filename(key))
            if stored_key == key:  # distinct types can have the same repr
                return data
        return None

    def save(self, key: Any, data: Any) -> None:
        self._remove_stale_files()
        self._save_data(self._get_filename(key), (key, data))

    def _get_filename(self, key: Any) -> str:
        """`key` holds the signature, the target CPU and a hash of the bytecode."""
        key_hash = hashlib.sha256(repr((key, numba.__version__)).encode()).hexdigest()[:_DIGEST_LENGTH]
        return f"{self._filename_base}.{self._source_stamp}.{key_hash}.nbc"

    def _remove_stale_files(self) -> None:
        """A module's kernels share one source hash, so this also covers renamed and deleted kernels."""
        for file in Path(self._cache_path).glob(f"{escape(self._module_name)}.*.nb[ci]*"):
            if self._source_stamp not in file.name:
                with suppress(OSError):
                    file.unlink()


@cache
def _hash_sources(file: Path) -> str:
    """Includes the hdpbench modules that `file` imports, whose functions and constants are compiled in."""
    visited, frontier = {file}, [file]
    while frontier:
        imported = _find_imported_files(frontier.pop()) - visited
        visited |= imported
        frontier += imported
    return hash_files(sorted(visited))[:_DIGEST_LENGTH]


@cache
def _find_imported_files(file: Path) -> frozenset[Path]:
    names = iterate_imports(ast.parse(file.read_bytes()).body)
    stems = [PACKAGE_DIRECTORY.parent.joinpath(*n.split(".")) for n in names if n.startswith("hdpbench.")]
    stems += [stem.parent for stem in stems]  # a name may be a member of its module
    candidates = [path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py")]
    return frozenset(path for path in candidates if path.is_file())
