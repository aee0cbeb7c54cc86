"""Validated options. Help text, the docs' reference and the stored record all come from these classes."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from hdpbench.core.errors import UserError, format_unknown_name


class Options(BaseModel):
    """Declare each option as a typed field with a default and a docstring. Values must be JSON types."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    input_files: ClassVar[tuple[str, ...]] = ()
    """The options that hold a data file's path. Its content keys the run and travels to the workers."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise a one-line `UserError` that names the option and the cause."""
        try:
            options = cls.model_validate({name: _convert_path(value) for name, value in values.items()})
        except ValidationError as error:
            raise UserError(cls._explain_error(error.errors()[0])) from None
        for name, value in values.items():
            if _is_coerced_boolean(value, getattr(options, name, value)):
                raise UserError(f"{name} = {value}: input should be a number, not a boolean")
        return options

    @classmethod
    def _explain_error(cls, error_details: ErrorDetails) -> str:
        cause = error_details["msg"].removeprefix("Value error, ")
        if not error_details["loc"]:
            return cause
        name = error_details["loc"][0]
        if error_details["type"] == "extra_forbidden" and len(error_details["loc"]) == 1:
            return format_unknown_name("option", name, cls.model_fields)
        if error_details["type"] == "missing":
            return f"{name} is required"
        if error_details["type"] == "literal_error" and (
            valid := re.findall(r"'([^']*)'", error_details["ctx"]["expected"])
        ):
            return f"{name}: {format_unknown_name('value', error_details['input'], valid)}"
        return f"{name} = {error_details['input']!r}: {cause[0].lower()}{cause[1:]}"


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_coerced_boolean(given: Any, parsed: Any) -> bool:
    """Pydantic reads `true` as 1, also inside a list, a table or a schedule."""
    if isinstance(given, bool):
        return type(parsed) in (int, float) or isinstance(parsed, BaseModel)
    if isinstance(given, list | tuple) and isinstance(parsed, list | tuple):
        return any(map(_is_coerced_boolean, given, parsed, strict=False))
    if isinstance(given, dict) and isinstance(parsed, dict | BaseModel):
        fields = dict(parsed)
        return any(_is_coerced_boolean(value, fields.get(key)) for key, value in given.items())
    return False
