"""Runs policies on `concentration`, `battleship` and `minesweeper`."""

import numpy as np

from hdpbench.envs.registry import TASKS

LAYOUT_FIELDS = {"concentration": "rank", "battleship": "has_ship", "minesweeper": "has_mine"}


def create_task(name, size=1, seeds=None, **options):
    task = TASKS[name](TASKS[name].Options.parse(options), size)
    task.reset(np.ones(size, bool), np.arange(size) if seeds is None else seeds)
    return task


def get_layouts(name, task):
    """Each slot's hidden value for each card or cell."""
    return task.states[LAYOUT_FIELDS[name]][:, : task.action_space.n]


def create_policy(task, policy):
    """The script named `policy`, or "random", as a function from observations to actions."""
    if policy == "random":
        rng = np.random.default_rng(0)
        return lambda observation: rng.integers(task.action_space.n, size=task.size)
    script = task.scripts()[policy]
    notes = np.zeros((task.size, script.notes))
    return lambda observation: script.act(observation, notes)


def measure_returns(task, policy):
    """The return of each slot of a task that has just been reset."""
    act, active, returns = create_policy(task, policy), np.ones(task.size, bool), np.zeros(task.size)
    while active.any():
        task.step(act(task.observation), active)
        returns += active * task.reward
        active &= ~task.terminated
    return returns
