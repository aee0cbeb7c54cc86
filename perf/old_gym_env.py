"""An environment with old gym's interface that does almost no work, so that only the transport is timed."""

import numpy as np
from gymnasium.spaces import Box, Discrete


class Idle:
    observation_space, action_space = Box(-1, 1, (4,)), Discrete(2)

    def seed(self, seed):
        self.steps = seed % 10

    def reset(self):
        return np.zeros(4)

    def step(self, action):
        self.steps += 1
        return np.zeros(4), 1.0, self.steps == 50, {}

    def close(self):
        pass
