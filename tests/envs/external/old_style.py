"""Small environments with old gym's interface, and with ABIDES-Gym's side effects."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces


class Leaky:
    """Prints, uses NumPy's global generator, and keeps its wealth from one episode to the next."""

    observation_space = spaces.Dict(price=spaces.Box(-np.inf, np.inf, (1, 1), float), t=spaces.Discrete(9))
    action_space = spaces.MultiDiscrete([2, 2])

    def __init__(self, length=3, truncate=False):
        self.length, self.truncate, self.wealth = length, truncate, 0

    def seed(self, seed):
        self.given_seed = seed

    def reset(self):
        np.random.seed(self.given_seed)  # noqa: NPY002
        self.t = 0
        return self.get_observation()

    def step(self, action):
        print('{"result": "a line that looks like a reply"}')
        os.write(1, b"\xff" * 100_000)
        assert sys.stdin.read() == ""
        assert action in self.action_space
        self.t += 1
        self.wealth += 10 * action[0] + action[1]
        return (
            self.get_observation(),
            self.wealth,
            self.t == self.length,
            {"TimeLimit.truncated": self.truncate},
        )

    def close(self):
        pass

    def get_observation(self):
        return {"price": np.random.random((1, 1)), "t": np.int64(self.t)}  # noqa: NPY002


class Failing(Leaky):
    """Starts a process of its own, and then fails in its first step."""

    def __init__(self, failure):
        super().__init__()
        self.failure = failure

    def step(self, action):
        helper = subprocess.Popen(["sleep", "600"])
        Path("pids.part").write_text(f"{os.getpid()} {helper.pid}")
        Path("pids.part").rename("pids")
        print("about to fail")
        if self.failure == "raise":
            raise KeyError("no such\nticker")
        if self.failure == "exit":
            os._exit(3)
        if self.failure == "crash":
            os.kill(os.getpid(), 9)
        ctypes.PyDLL(None).sleep(600)  # holds the GIL, so no thread of this process could end it
