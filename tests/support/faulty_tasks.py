"""A plug-in with a slow or faulty task, and agents that diverge, pause or cannot resume."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pandas  # noqa: F401 (pyarrow's own import of it would blur the timing tests)
from gymnasium.spaces import Box, Discrete

import hdpbench


class Configurable(hdpbench.Task):
    name = "configurable"
    test_episodes = 4

    class Options(hdpbench.Options):
        length: int = 2
        reward: float = 1.0
        step_seconds: float = 0.0
        test_step_seconds: float = 0.0
        fault: str = "none"

    def __init__(self, options, size=1, phase="train"):
        super().__init__(options, size, phase)
        self.horizon, self.elapsed_steps = options.length, np.zeros(size, int)

    def spaces(self):
        return Box(0, 1, (3,)), Discrete(2)

    def reset(self, slots, seeds):
        self.elapsed_steps[slots], self.terminated[slots] = 0, False
        if self.options.fault == "replace in reset":
            self.observation = np.zeros((self.size, 2))

    def step(self, actions, slots):
        seconds = self.options.test_step_seconds if self.phase == "test" else self.options.step_seconds
        time.sleep(seconds * slots.sum())
        self.elapsed_steps[slots] += 1
        self.reward[slots] = self.options.reward
        self.terminated[slots] = self.elapsed_steps[slots] >= self.options.length
        if self.options.fault == "replace in step":
            self.observation = np.zeros((self.size, 5))
        elif self.options.fault == "write in step":
            self.observation[slots] = np.zeros(5)


class Referenced(Configurable):
    name = "referenced"
    test_episodes = 32_000

    def references(self):
        return hdpbench.References("random", 10.0)


class Counter(hdpbench.Agent):
    name = "counter"
    checkpointed = ("step_count",)

    class Options(hdpbench.AgentOptions):
        fault: str = "none"
        marker_file: str = ""

    def __init__(self, problem, options, seed):
        super().__init__(problem, options, seed)
        self.step_count = 0

    def act(self, batch):
        if self.options.fault == "hang in test" and not batch.training:
            time.sleep(1000)
        return np.zeros(batch.size, int)

    def learn(self, batch, step):
        self.step_count += 1
        marker = Path(self.options.marker_file)
        if self.options.fault == "sigterm" and self.step_count == 5 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGTERM)
        return float("nan") if self.options.fault == "diverge" else float(self.step_count)
