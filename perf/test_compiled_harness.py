"""The training loop's compiled bookkeeping, beside the same work in NumPy."""

import numpy as np
import pytest
from timing import measure_cpu_seconds

from hdpbench.benchmark.training.episode_statistics import EPISODE, accumulate_step, validate_actions

STEP_COUNT = 5000


def step_with_kernels(episodes, actions, bounds, rewards, live, ended):
    validate_actions(actions, bounds, live, actions)
    accumulate_step(episodes, rewards, ended, ended, live, 1.0, 0.99, 0, ended)


def step_with_numpy(episodes, actions, bounds, rewards, live, ended):
    assert bounds[0, 0] <= actions.min() and actions.max() <= bounds[1, 0] and np.isfinite(rewards).all()
    for total, weight, discount in (("return", "task_weight", 1.0), ("realised_value", "agent_weight", 0.99)):
        episodes[total] += episodes[weight] * rewards
        episodes[weight] *= discount
    episodes["length"] += live
    np.count_nonzero(live & (ended | ended))


@pytest.mark.parametrize("width", [1, 32, 256])
def test_episode_statistics_beside_numpy(bench, width):
    flags = np.ones(width, bool), np.zeros(width, bool)
    arrays = np.zeros(width, EPISODE), np.zeros(width, int), np.array([[0.0], [1.0]]), np.ones(width), *flags

    def repeat(step):
        return lambda: [step(*arrays) for _ in range(STEP_COUNT)]

    plain = {"NumPy": lambda: measure_cpu_seconds(repeat(step_with_numpy))}
    bench.record_speedup(
        bench.time(repeat(step_with_kernels), rounds=3, warm_up=True, peers=plain), at_least=1.5
    )
