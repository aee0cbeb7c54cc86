"""Writing figures and reports."""

from pathlib import Path

from hdpbench.core.atomic_io import write_atomic
from hdpbench.core.errors import UserError


def write_file(file: Path, content: bytes) -> Path:
    """Write atomically, so that a failure leaves an existing `file` intact."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(file, content)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}; choose another --out") from None
    return file
