"""An agent's or a task's options as a run records them, and as they are read back."""

from annotationlib import Format, get_annotations
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from hdpbench.benchmark.plugins.loader import ClassReference
from hdpbench.core.options import Options
from hdpbench.results.option_history import get_added_defaults


def get_overrides(options: Options) -> dict[str, Any]:
    """The options that differ from the defaults, with a data file as its name."""
    defaults, values = _get_defaults(type(options)), options.model_dump(mode="json")
    return {
        name: Path(value).name if name in options.input_files and value else value
        for name, value in values.items()
        if name not in defaults or value != defaults[name]
    }


def get_first_defaults(reference: ClassReference, schema: type[Options]) -> dict[str, Any]:
    """The options that hdpbench has added since format 1, each at its first default."""
    declared = _get_built_in_names(schema)
    defaults = {name: value for name, value in _get_defaults(schema).items() if name in declared}
    return get_added_defaults(reference.kind, reference.qualify(reference.name), defaults)


def restore_options(
    reference: ClassReference, schema: type[Options], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """A stored run's options under the current schema, which may have gained or lost some."""
    return get_first_defaults(reference, schema) | {
        n: v for n, v in stored.items() if n in schema.model_fields
    }


@cache
def _get_defaults(schema: type[Options]) -> dict[str, Any]:
    return to_jsonable_python(dict(schema.model_construct()), serialize_unknown=True)


@cache
def _get_built_in_names(schema: type[Options]) -> set[str]:
    """A plug-in's own options need no history, since a new one changes its source."""
    built_in = (base for base in schema.__mro__ if base.__module__.startswith("hdpbench."))
    return {name for base in built_in for name in get_annotations(base, format=Format.FORWARDREF)}
