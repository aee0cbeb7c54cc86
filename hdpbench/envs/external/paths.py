"""The paths in an external environment's options, which are relative to the matrix's directory."""

import os
from pathlib import Path


def rebase_path(key: str, value: object, old_base: Path, new_base: Path = Path()) -> object:
    """Make the option's path relative to `new_base` instead of `old_base`."""
    if not isinstance(value, str) or value.startswith(("/", "~")):
        return value
    if key == "python" and "/" in value:  # a bare name is looked up on PATH
        path = os.path.relpath(old_base / value, new_base)
        return path if "/" in path else f"./{path}"
    if key == "id" and ":" in value:
        path, _, name = value.rpartition(":")
        parent, module = os.path.split(path)
        stem = old_base.joinpath(parent, *module.split("."))
        if Path(f"{stem}.py").is_file() or (stem / "__init__.py").is_file():
            return f"{os.path.relpath(old_base / path, new_base)}:{name}"
    return value
