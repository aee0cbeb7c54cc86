"""An old-style gym environment, such as real ABIDES, driven unmodified under its own interpreter."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field

from hdpbench.envs.base import Phase
from hdpbench.envs.external.base import Env, ExternalOptions, ExternalTask
from hdpbench.envs.external.child_process import ChildProcess

SERVER_SCRIPT = Path(__file__).with_name("old_gym_server.py")


class OldGymOptions(ExternalOptions):
    id: str = Field(min_length=1)
    """A gym id, `module:id` (such as `abides_gym:markets-execution-v0`), or `module:Class`."""
    python: str = Field(min_length=1)
    """The interpreter that has the environment installed."""
    timeout: float = Field(300, gt=0)
    """The seconds that start-up, a reset or a step may take before the environment times out."""


class OldGymTask(ExternalTask):
    """Real ABIDES, or any old-style gym environment, in a child process under another interpreter."""

    Options = OldGymOptions
    test_episodes = 20
    test_width = 4
    replayable = False
    default_max_steps = 25_000  # a trading day in seconds

    def __init__(self, options: OldGymOptions, size: int = 1, phase: Phase = "train") -> None:
        self._child = ChildProcess(options.python, SERVER_SCRIPT, options.timeout)
        self._description = self._child.call("describe", options.id, options.kwargs)
        super().__init__(options, size, phase)

    def make_env(self, slot: int) -> Env:
        return RemoteEnv(self._child, slot, self._description)

    def get_source_files(self) -> list[Path]:
        return [Path(file) for file in self._description["source_files"]]

    def get_step_limit(self, env: Env) -> int | None:
        return self._description["max_steps"]

    def close(self) -> None:
        self._child.close()


class RemoteEnv(gymnasium.Env[Any, Any]):
    """One of the child's environments."""

    def __init__(self, child: ChildProcess, slot: int, description: dict[str, Any]) -> None:
        self.child, self.slot = child, slot
        self.observation_space = build_space(*description["observation_space"])
        self.action_space = build_space(*description["action_space"])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.from_jsonable(self.child.call("reset", self.slot, seed))[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        json_action = self.action_space.to_jsonable([action])
        observation, reward, terminated, truncated, success = self.child.call("step", self.slot, json_action)
        (observation,) = self.observation_space.from_jsonable(observation)
        return observation, reward, terminated, truncated, {"is_success": success}


def build_space(class_name: str, *arguments: Any) -> spaces.Space[Any]:
    """The Gymnasium space for a description from the child."""
    match class_name, arguments:
        case "Box", (low, high, dtype):
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case "Discrete", (n, start):
            return spaces.Discrete(n, start=start)
        case "Tuple", (subspaces,):
            return spaces.Tuple([build_space(*subspace) for subspace in subspaces])
        case "Dict", (subspaces,):
            return spaces.Dict([(key, build_space(*subspace)) for key, subspace in subspaces.items()])
    return {"MultiDiscrete": spaces.MultiDiscrete, "MultiBinary": spaces.MultiBinary}[class_name](*arguments)
