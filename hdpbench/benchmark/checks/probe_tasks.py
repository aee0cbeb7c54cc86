"""Probe environments: minimal tasks with two actions, on which a correct agent's behaviour is known."""

from contextlib import closing
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from hdpbench.agents.base import Agent
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer
from hdpbench.core import options as base
from hdpbench.core.problem import Actions, BoolArray, Int64Array
from hdpbench.envs.base import Phase, Task


class ProbeOptions(base.Options):
    continuous: bool = False
    """Whether the choice is made by the sign of a continuous action."""


class ProbeTask(Task):
    Options: ClassVar[type[base.Options]] = ProbeOptions
    test_episodes = 200

    def spaces(self) -> tuple[Box, Discrete | Box]:
        return Box(-1, 1, (2,)), Box(-1, 1, (1,)) if self.options.continuous else Discrete(2)

    def decode_choices(self, actions: Actions) -> BoolArray:
        return actions.reshape(self.size) > 0


class SignMatchingTask(ProbeTask):
    """One step that shows a sign, with a reward of 1 for the matching action."""

    horizon = 1

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        self.observation[slots, 0] = seeds[slots] * 2654435761 >> 16 & 1
        self.observation[slots, 1] = 1 - self.observation[slots, 0]

    def step(self, actions: Actions, slots: BoolArray) -> None:
        self.reward[slots] = (self.decode_choices(actions) == self.observation[:, 0])[slots]
        self.terminated[slots] = True


class SignRecallTask(ProbeTask):
    """The reward is the previous observation, signed by the action, so a learner uses its memory."""

    horizon: int = 12

    def __init__(self, options: ProbeOptions, size: int = 1, phase: Phase = "train") -> None:
        super().__init__(options, size, phase)
        self._sequences = np.zeros((size, self.horizon + 2, 2))
        self._steps = np.zeros(size, np.int64)

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        for slot in np.flatnonzero(slots):
            self._sequences[slot] = np.random.default_rng(seeds[slot]).uniform(-1, 1, (self.horizon + 2, 2))
        self._steps[slots] = 0
        self.observation[slots] = self._sequences[slots, 1]

    def step(self, actions: Actions, slots: BoolArray) -> None:
        steps = self._steps[slots]
        signs = np.where(self.decode_choices(actions)[slots], 1, -1)
        self.reward[slots] = signs * self._sequences[slots, steps, 0]
        self.observation[slots] = self._sequences[slots, steps + 2]
        self._steps[slots] += 1
        self.terminated[slots] = steps + 1 == self.horizon


class LongSignRecallTask(SignRecallTask):
    """Longer than the chunks of 64 or 128 steps in which memories often scan."""

    horizon = 150


class TruncationTask(ProbeTask):
    """Leaving has reward 1.5 and terminates the episode. Staying has reward 1 and truncates it.

    Staying is worth 1 plus the discounted value of choosing again, so it is optimal at any discount above
    1/3. An agent that treats truncation as termination values it at 1, and leaves.
    """

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        self.observation[slots] = 1.0, 0.0

    def step(self, actions: Actions, slots: BoolArray) -> None:
        stays = self.decode_choices(actions)[slots]
        self.reward[slots] = np.where(stays, 1.0, 1.5)
        self.terminated[slots], self.truncated[slots], self.success[slots] = ~stays, stays, stays


def create_probe_run(
    agent_class: type[Agent], task_class: type[ProbeTask], steps: int, eval_every: int = 0
) -> closing[Trainer]:
    options = {"continuous": agent_class.action_kind == "continuous"}
    config = create_run_config(
        agent_class, task_class, task_options=options, steps=steps, eval_every=eval_every
    )
    return closing(Trainer(config))
