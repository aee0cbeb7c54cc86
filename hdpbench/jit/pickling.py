"""Pickling of objects that hold compiled functions."""

from functools import cached_property
from typing import Any


class KernelPickleMixin:
    """Omits the functions held by cached properties from a copy or pickle, which recomputes them."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not (callable(value) and isinstance(getattr(type(self), name, None), cached_property))
        }
