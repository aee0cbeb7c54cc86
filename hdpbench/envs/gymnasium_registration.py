"""Registers the built-in tasks' Gymnasium ids, without importing Gymnasium.

`import hdpbench` runs before the command can handle Ctrl-C, and importing Gymnasium takes tenths of a second.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def register_with_gymnasium() -> None:
    """Register now if Gymnasium is imported, and otherwise as the last step of its import."""
    if "gymnasium" in sys.modules:
        _register_tasks(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _PostImportHook())


class _PostImportHook:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "gymnasium" or name in sys.modules:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec:
            spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _RegisteringLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register_tasks(module)


def _register_tasks(gymnasium: ModuleType) -> None:
    from hdpbench.envs.registry import BUILT_IN_TASKS

    for task, location in BUILT_IN_TASKS.items():
        gymnasium.register(
            f"hdpbench/{task}-v0",
            entry_point=f"hdpbench.envs.gymnasium_adapter:{'ToyEnv' if '.toys.' in location else 'TaskEnv'}",
            vector_entry_point="hdpbench.envs.gymnasium_adapter:TaskVectorEnv",
            kwargs={"task": task},
            # The environment enforces the order itself, and each wrapper costs a third of a toy's step.
            order_enforce=False,
            disable_env_checker=True,
        )
