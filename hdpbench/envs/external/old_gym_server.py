"""Serves old-style gym environments over JSON lines, under another interpreter (Python 3.8 or later).

It runs as a script and imports nothing of this package. Each request is a line [method, arguments...] on
standard input, and each reply a line {"result": ...} or {"error": ...} on standard output.
"""

from __future__ import annotations

import importlib
import json
import os
import random
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np


class Server:
    def __init__(self) -> None:
        self.envs: dict[int, Any] = {}
        self.rng_states: dict[int, Any] = {}
        self.slot = 0

    def handle_request(self, request: bytes) -> str:
        method, *arguments = json.loads(request)
        try:
            result = getattr(self, method)(*arguments)
            return json.dumps({"result": result}, default=lambda array: array.tolist())
        except Exception as error:
            return json.dumps({"error": " ".join(f"{type(error).__name__}: {error}".split())})

    def describe(self, name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
        path, _, self.name = name.rpartition(":")
        directory, self.module = os.path.split(path)
        sys.path[0] = str(Path(directory).expanduser().resolve())  # replaces this script's directory
        self.kwargs = json.dumps(kwargs)
        env = self.envs[0] = self._make_env()
        return {
            "observation_space": describe_space(env.observation_space),
            "action_space": describe_space(env.action_space),
            "max_steps": getattr(getattr(env, "spec", None), "max_episode_steps", None),
            "source_files": list_source_files({self.module, type(getattr(env, "unwrapped", env)).__module__}),
        }

    def reset(self, slot: int, seed: int) -> Any:
        """Make a new environment each time, since ABIDES-Gym's keep state between episodes."""
        self._switch_slot(slot)
        if slot in self.envs:
            self.envs.pop(slot).close()
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        env = self.envs[slot] = self._make_env()
        if not hasattr(env, "seed"):
            raise TypeError("the environment has no seed method, so it is not an old-style one")
        env.seed(seed)
        return env.observation_space.to_jsonable([env.reset()])

    def step(self, slot: int, json_action: Any) -> list[Any]:
        self._switch_slot(slot)
        env = self.envs[slot]
        (action,) = env.action_space.from_jsonable(json_action)
        if isinstance(action, np.ndarray):
            action = action.astype(env.action_space.dtype)
        observation, reward, done, info = env.step(action)
        truncated = bool(done and info.get("TimeLimit.truncated"))
        outcome = float(reward), bool(done) and not truncated, truncated, bool(info.get("is_success"))
        return [env.observation_space.to_jsonable([observation]), *outcome]

    def _make_env(self) -> Any:
        kwargs = json.loads(self.kwargs)  # a fresh copy, which the environment may change
        module = importlib.import_module(self.module) if self.module else None
        if module and self.name.isidentifier():
            return getattr(module, self.name)(**kwargs)
        return importlib.import_module("gym").make(self.name, **kwargs)

    def _switch_slot(self, slot: int) -> None:
        """Give each slot its own state of the global random generators. ABIDES uses NumPy's."""
        if slot != self.slot:
            self.rng_states[self.slot] = random.getstate(), np.random.get_state()  # noqa: NPY002
            if slot in self.rng_states:
                random.setstate(self.rng_states[slot][0])
                np.random.set_state(self.rng_states[slot][1])  # noqa: NPY002
            self.slot = slot


def list_source_files(environment_modules: set[str]) -> list[str]:
    """The loaded files of the environment's own packages, and all that are not installed."""
    packages = {name.partition(".")[0] for name in environment_modules}
    install_directories = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    files = {name: str(getattr(module, "__file__", "")) for name, module in list(sys.modules.items())}
    return [
        file
        for name, file in files.items()
        if name not in ("__main__", "__mp_main__")
        and file.endswith(".py")
        and (name.partition(".")[0] in packages or not file.startswith(install_directories))
        and Path(file).is_file()
    ]


def describe_space(space: Any) -> list[Any]:
    """The name of a space's class, and its constructor's arguments."""
    class_names = [cls.__name__ for cls in type(space).__mro__]
    if "Box" in class_names:
        return ["Box", space.low, space.high, str(space.dtype)]
    if "Discrete" in class_names:
        return ["Discrete", space.n, getattr(space, "start", 0)]
    if "MultiDiscrete" in class_names:
        return ["MultiDiscrete", space.nvec]
    if "MultiBinary" in class_names:
        return ["MultiBinary", space.n]
    if "Tuple" in class_names:
        return ["Tuple", [describe_space(subspace) for subspace in space.spaces]]
    if "Dict" in class_names:
        return ["Dict", {key: describe_space(subspace) for key, subspace in space.spaces.items()}]
    raise TypeError(f"spaces of type {class_names[0]} are not supported")


def serve_requests() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an environment that reads its input gets no request
    os.dup2(2, 1)  # and what it prints is not read as a reply
    server = Server()
    for request in requests:
        replies.write(server.handle_request(request) + "\n")
        replies.flush()
    for env in server.envs.values():
        env.close()


if __name__ == "__main__":
    serve_requests()
