"""A task: hdpbench run --plugin examples/task.py --agents sig-q,optimal --envs majority"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

import hdpbench


class Majority(hdpbench.Task):
    """Observe an odd number of random signs, one per step, then output whether most were positive.

    The observation is the sign, or 0 when the answer is due. The reward is 1 if correct, and otherwise −1.
    """

    name = "majority"
    difficulty = "pairs"
    has_goal = False

    class Options(hdpbench.Options):
        pairs: int = Field(2, ge=0, le=1000)
        """There are 2 × pairs + 1 signs."""

    def __init__(self, options, size=1, phase="train"):
        super().__init__(options, size, phase)
        self.horizon = 2 * options.pairs + 2
        self.signs = np.zeros((size, self.horizon + 1))
        self.time = np.zeros(size, int)

    def spaces(self):
        return Box(-1, 1, (1,)), Discrete(2)

    def reset(self, slots, seeds):
        for slot in np.flatnonzero(slots):
            self.signs[slot, :-2] = np.random.default_rng(seeds[slot]).choice([-1, 1], self.horizon - 1)
        self.time[slots] = 0
        self.observation[slots, 0] = self.signs[slots, 0]

    def step(self, actions, slots):
        self.time[slots] += 1
        is_last = self.time[slots] == self.horizon
        self.reward[slots] = is_last * (2 * actions[slots] - 1) * np.sign(self.signs[slots].sum(axis=1))
        self.terminated[slots] = is_last
        self.observation[slots, 0] = self.signs[slots, self.time[slots]]

    def scripts(self):
        def sum_signs(observation, notes):
            notes += observation
            return (notes[:, 0] > 0).astype(int)

        return {"optimal": hdpbench.Script("keeps count", sum_signs, notes=1)}

    def references(self):
        return hdpbench.References(0.0, 1.0, "any policy that sees only the present sign")
