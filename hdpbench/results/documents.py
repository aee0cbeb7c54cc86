"""JSON documents with a format version and a checksum."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from hdpbench.core.errors import UserError
from hdpbench.results.schema import FORMAT_VERSION


class DamagedError(UserError):
    """A stored file is not as it was written."""


def dump_document(document: BaseModel) -> bytes:
    fields = json.loads(document.model_dump_json())
    return json.dumps(fields | {"checksum": _compute_checksum(fields)}, indent=1).encode()


def read_document[Document](file: Path, parse: Callable[[dict[str, Any]], Document]) -> Document:
    """Verify the file's checksum and pass its fields to `parse`, which migrates and validates them."""
    try:
        fields = json.loads(file.read_bytes())
        checksum, version = fields.pop("checksum", None), fields["format"]
        is_later_format = version > FORMAT_VERSION
        if is_later_format and checksum == _compute_checksum(fields | {"format": FORMAT_VERSION}):
            raise ValueError(f"it claims format {version}, but its checksum is for format {FORMAT_VERSION}")
        if not is_later_format:
            if (version != 1 or checksum is not None) and checksum != _compute_checksum(fields):
                raise ValueError("its checksum does not match")
            return parse(fields)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        cause = str(error.strerror).lower()
    except json.JSONDecodeError, UnicodeDecodeError, RecursionError:
        cause = "it is not valid JSON"
    except ValidationError, LookupError, TypeError, AttributeError:
        cause = "a field is missing or invalid"
    except ValueError as error:
        cause = str(error)
    else:
        raise UserError(f"{file} has format {version}, from a later hdpbench; upgrade to read it")
    raise DamagedError(f"{file} is damaged ({cause}); run the matrix again to replace it")


def _compute_checksum(fields: dict[str, Any]) -> int:
    """Over the values, so that reformatting the file or converting its line endings does no harm."""
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())
