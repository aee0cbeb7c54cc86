"""A table from names to classes, which are imported only when asked for."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name

from hdpbench.core.errors import UserError, format_unknown_name


class Registry[Entry]:
    def __init__(self, kind: str, built_in: Mapping[str, str]) -> None:
        self.kind = kind
        self.built_in = built_in

    def get_installed(self) -> dict[str, str]:
        """Where each class that an installed package's entry point names is defined."""
        return {entry.name: entry.value for entry in entry_points(group=f"hdpbench.{self.kind}s")}

    def __getitem__(self, name: str) -> type[Entry]:
        """The built-in class with this name, or else the installed one."""
        locations = self.built_in if name in self.built_in else {**self.built_in, **self.get_installed()}
        if name not in locations:
            raise UserError(format_unknown_name(self.kind, name, locations))
        return resolve_name(locations[name])
