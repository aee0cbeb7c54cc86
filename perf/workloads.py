"""What several benchmarks run. Agents come from the registry, so that a new one is timed without an edit."""

import numpy as np
import pandas as pd
import pyarrow
from gymnasium.spaces import Box, Discrete
from pyarrow.csv import write_csv

from hdpbench import Options, Task
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.training.trainer import train_and_test

LEARNERS = [name for name in AGENTS.built_in if AGENTS[name].learns]


def is_continuous(agent):
    return AGENTS[agent].action_kind == "continuous"


class Noise(Task):
    """Random observations of any width, in episodes of any length. It pays for matching the first's sign."""

    class Options(Options):
        length: int = 10
        channels: int = 2
        continuous: bool = False

    def __init__(self, options, size=1, phase="train"):
        super().__init__(options, size, phase)
        self.horizon = options.length
        self.rows = np.random.default_rng(0).uniform(-1, 1, (251, options.channels))
        self.start, self.episode_step = np.zeros((2, size), np.int64)

    def spaces(self):
        actions = Box(-1, 1, (1,)) if self.options.continuous else Discrete(2)
        return Box(-1, 1, (self.options.channels,)), actions

    def reset(self, slots, seeds):
        self.start[slots], self.episode_step[slots] = seeds[slots], 0
        self._observe()

    def step(self, actions, slots):
        self.reward[:] = ((actions.ravel() > 0) == (self.observation[:, 0] > 0)) / self.horizon
        self.episode_step += slots
        self._observe()

    def _observe(self):
        self.observation[:] = self.rows[(self.start + self.episode_step) % len(self.rows)]
        self.terminated[:] = self.episode_step == self.horizon


def run_on_noise(agent, steps, options=None, seed=0, **shape):
    """A run that is nearly all training. TD3 updates at every step, so it gets fewer, and small networks."""
    if agent == "td3":
        steps, options = steps // 40, {"hidden": 16, "batch_size": 16, "random_steps": 0}
    settings = {"agent_options": options, "task_options": shape | {"continuous": is_continuous(agent)}}
    return train_and_test(
        agent, Noise, steps=steps, seed=seed, eval_every=0, test_episodes=1, **settings
    ).record


def evaluate_recurrent_ppo(model, make_envs, episodes, discount):
    envs, state = make_envs(episodes), None
    observation, starts = envs.reset(), np.ones(episodes, bool)
    returns, weight = np.zeros(episodes), np.ones(episodes)
    while weight.any():
        actions, state = model.predict(observation, state, starts, deterministic=True)
        observation, rewards, starts, _ = envs.step(actions)
        returns += weight * rewards
        weight *= discount * ~starts
    return returns.mean()


def write_bars(file, count):
    rng = np.random.default_rng(0)
    close = np.round(1000 * np.exp(rng.normal(0, 5e-4, count).cumsum()), 4)
    bars = {
        "time": pd.date_range("2020-01-01", periods=count, freq="min", tz="UTC", unit="s"),
        **{"open": close, "high": np.round(close + 0.5, 4), "low": np.round(close - 0.5, 4), "close": close},
        "volume": rng.integers(1, 10**6, count),
    }
    write_csv(pyarrow.table(bars), file)
    return file
