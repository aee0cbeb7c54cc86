"""File writes that are either complete or absent, also after a crash."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_synced(path: Path) -> Iterator[BinaryIO]:
    """Create a file whose content is on disk when the block ends."""
    with path.open("xb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def open_atomic(path: Path, scratch_directory: Path | None = None) -> Iterator[BinaryIO]:
    """Write to a temporary file, in `scratch_directory` or else beside `path`, and rename it on success."""
    temporary = (scratch_directory or path.parent) / f".{uuid.uuid4().hex}.part"
    try:
        with open_synced(temporary) as stream:
            yield stream
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes, scratch_directory: Path | None = None) -> None:
    with open_atomic(path, scratch_directory) as stream:
        stream.write(content)
