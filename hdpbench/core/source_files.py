"""Hashing files, and finding the modules that source code imports."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def hash_files(paths: Iterable[Path]) -> str:
    """The SHA-256 of the files' concatenated content."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def iterate_imports(nodes: Iterable[ast.AST], package: str = "") -> Iterator[str]:
    """The dotted names that the import statements among `nodes` bind, each of which may be a module."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
