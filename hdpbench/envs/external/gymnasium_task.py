"""Any registered Gymnasium environment as a task."""

import importlib
import inspect
import os
import re
import warnings
from annotationlib import Format
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from hdpbench.core.errors import UserError, format_exception, format_unknown_name
from hdpbench.core.problem import TaskKind
from hdpbench.core.user_code import add_import_directory, track_imports
from hdpbench.envs.base import Phase
from hdpbench.envs.external.base import Env, ExternalOptions, ExternalTask

POPGYM_PREFIX = "popgym-"


class GymnasiumTask(ExternalTask):
    """Any Gymnasium environment, POPGym's included, by its id."""

    Options = ExternalOptions
    test_episodes = 100
    test_width = 50
    default_max_steps = 1000

    def __init__(self, options: ExternalOptions, size: int = 1, phase: Phase = "train") -> None:
        self.spec = find_env_spec(options.id)
        self.replayable = not self.spec.nondeterministic
        # POPGym's horizons are part of its tasks: its rewards are scaled to sum to 1 over them.
        self.truncation_is_terminal = self.spec.id.startswith(POPGYM_PREFIX)
        super().__init__(options, size, phase)

    def make_env(self, slot: int) -> Env:
        defaults = {"disable_env_checker": True, "max_episode_steps": self.options.max_steps}
        if self.truncation_is_terminal:
            defaults["max_episode_steps"] = None  # or truncation would count as termination
        try:
            return gymnasium.make(self.spec, **defaults | self.options.kwargs)
        except Exception as error:
            raise UserError(f"cannot make {self.spec.id}: {self._explain_error(error)}") from error

    def get_module_names(self) -> set[str]:
        """The modules that register, create and wrap the environment."""
        creators = [self.spec.entry_point, *(spec.entry_point for spec in self.spec.additional_wrappers)]
        names = {
            c.partition(":")[0] if isinstance(c, str) else getattr(c, "__module__", "") for c in creators
        }
        names.add(type(self._envs[0].unwrapped).__module__)
        names.add(os.path.split(self.options.id.rpartition(":")[0])[1])
        return names - {"", "__main__"}

    def get_wrapped_kind(self) -> TaskKind | None:
        """The kind of a built-in task that is reached through its Gymnasium id."""
        return getattr(getattr(self._envs[0].unwrapped, "task", None), "task_kind", None)

    def get_step_limit(self, env: Env) -> int | None:
        if self.spec.id.startswith(POPGYM_PREFIX):
            return getattr(env.unwrapped, "max_episode_length", None)
        return env.spec.max_episode_steps if env.spec else None

    def _explain_error(self, error: Exception) -> str:
        if match := re.search(r"unexpected keyword argument '(.*?)'", str(error)):
            creator: Any = self.spec.entry_point
            creator = load_env_creator(creator) if isinstance(creator, str) else creator
            # The annotations may be undefined at run time.
            parameters = inspect.signature(creator, annotation_format=Format.STRING).parameters
            return format_unknown_name("option", match[1], {*parameters, *ExternalOptions.model_fields})
        return format_exception(error)


def find_env_spec(name: str) -> EnvSpec:
    """Look up `id`, `module:id` or `directory/module:id`."""
    module, _, env_id = name.rpartition(":")
    if module:
        _import_user_module(module)
    elif env_id.lower().startswith(POPGYM_PREFIX):
        try:
            _import_registering_module("popgym")
        except ModuleNotFoundError:
            raise UserError(f"{env_id} needs POPGym, the popgym extra: pip install popgym") from None
    if env_id not in gymnasium.registry:
        raise UserError(_format_unknown_id(env_id))
    return gymnasium.registry[env_id]


def _import_user_module(path: str) -> None:
    """A module without a directory may be installed, or be in the working directory."""
    given_directory, name = os.path.split(path)
    directory = Path(given_directory).expanduser().resolve()
    add_import_directory(directory)
    try:
        with track_imports():
            module = _import_registering_module(name)
    except Exception as error:
        raise UserError(f"cannot import {path!r}: {format_exception(error)}") from error
    file = getattr(module, "__file__", None)
    stem = directory.joinpath(*name.split("."))
    expected_files = stem.with_suffix(".py").resolve(), (stem / "__init__.py").resolve()
    is_snapshot = getattr(module.__loader__, "is_snapshot", False)  # a worker's copy of the checked module
    if given_directory and not is_snapshot and not (file and Path(file).resolve() in expected_files):
        raise UserError(f"cannot import {path!r}: the name {name!r} is taken by {file or 'another module'}")


def _import_registering_module(name: str) -> ModuleType:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Overriding environment")  # each run imports it anew
        return importlib.import_module(name)


def _format_unknown_id(env_id: str) -> str:
    message = format_unknown_name("Gymnasium id", env_id, gymnasium.registry)
    if message.endswith("?"):
        return message
    return f"unknown Gymnasium id {env_id!r}; to import the module that registers it, write 'module:{env_id}'"
