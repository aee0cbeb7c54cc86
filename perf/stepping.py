"""Random actions through each interface of a task. Each `_loop` function returns one that takes `steps`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from hdpbench.envs.registry import TASKS


def sample_actions(space, *shape):
    rng = np.random.default_rng(0)
    if isinstance(space, Discrete):
        return rng.integers(space.n, size=shape)
    return rng.uniform(space.low, space.high, (*shape, *space.shape))


def open_task(name, width, **options):
    return TASKS[name](TASKS[name].Options.parse(options), width)


def make_task_loop(task, steps):
    actions = list(sample_actions(task.action_space, steps, task.size))
    all_slots, seeds = np.ones(task.size, bool), np.arange(task.size)
    task.reset(all_slots, seeds)

    def run_steps():
        for batch in actions:
            task.step(batch, all_slots)
            if 1 in (is_done := task.terminated | task.truncated).tobytes():
                np.add(seeds, task.size, out=seeds)
                task.reset(is_done, seeds)

    return run_steps


def make_vector_loop(env_id, width, steps, **options):
    envs = gymnasium.make_vec(env_id, width, **options)
    actions = list(sample_actions(envs.single_action_space, steps, width))
    envs.reset(seed=0)

    def run_steps():
        for batch in actions:
            envs.step(batch)

    return run_steps


def make_single_loop(env_id, steps, **options):
    env = gymnasium.make(env_id, **options)
    actions = sample_actions(env.action_space, steps)
    actions = actions.tolist() if actions.ndim == 1 else list(actions)
    env.reset(seed=0)

    def run_steps():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run_steps
