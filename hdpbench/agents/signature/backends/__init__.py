"""The signature backends by name, and how to install them."""

from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Literal, get_args

from hdpbench.agents.signature.backends.backend import Backend
from hdpbench.core.errors import UserError, format_unknown_name

BackendName = Literal["native", "signatory", "iisignature", "esig", "pysiglib"]

INSTALL_COMMANDS = {
    "signatory": "pip install setuptools wheel && pip install --no-build-isolation signatory==1.2.6.1.9.0",
    "iisignature": "pip install setuptools wheel && pip install --no-build-isolation iisignature",
    "esig": "pip install esig",
    "pysiglib": "pip install pysiglib",
}


def check_installed(name: str) -> None:
    """Raise `UserError` unless the backend can be used. It imports nothing."""
    if name not in get_args(BackendName):
        raise UserError(format_unknown_name("backend", name, get_args(BackendName)))
    if name in INSTALL_COMMANDS and find_spec(name) is None:
        raise UserError(f"the backend {name} is not installed; run: {INSTALL_COMMANDS[name]}")


def load_backend(name: str, channels: int, depth: int) -> Backend:
    check_installed(name)
    module = "native" if name == "native" else "libraries"
    return resolve_name(f"{__name__}.{module}:{name.capitalize()}")(channels, depth)
