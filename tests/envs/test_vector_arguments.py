"""The native vector environment against Gymnasium's own `SyncVectorEnv`."""

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import hdpbench


def make_pair(task, **options):
    return [
        gymnasium.make_vec(f"hdpbench/{task}-v0", 3, mode, **options)
        for mode in ("vector_entry_point", "sync")
    ]


@pytest.mark.parametrize("task", ["tiger", pytest.param("execution", marks=pytest.mark.slow)])
@pytest.mark.parametrize("max_episode_steps", [None, 1, 3])
def test_max_episode_steps_and_reset_mask_match_sync(task, max_episode_steps):
    native, sync = make_pair(task, max_episode_steps=max_episode_steps)
    rng, truncation_count = np.random.default_rng(0), 0
    np.testing.assert_equal(native.reset(seed=5)[0], sync.reset(seed=5)[0])
    for step in range(80):
        if step % 7 == 6:
            mask, seed = np.arange(3) != step % 3, step if step % 2 else None
            actual, expected = (env.reset(seed=seed, options={"reset_mask": mask}) for env in (native, sync))
            np.testing.assert_equal(actual[0], expected[0])
            np.testing.assert_equal(actual[1].get("_inventory"), expected[1].get("_inventory"))
        actions = rng.integers(3, size=3)
        actual, expected = (env.step(actions)[:4] for env in (native, sync))
        np.testing.assert_equal(actual, expected)
        truncation_count += actual[3].sum()
    assert bool(truncation_count) == bool(max_episode_steps)


@pytest.mark.parametrize("mask", [[1, 0, 1], [True, False], [False] * 3, None])
def test_an_invalid_reset_mask_is_rejected(mask):
    env = gymnasium.make_vec("hdpbench/tiger-v0", 3)
    with pytest.raises(hdpbench.UserError, match=r"reset_mask must be a boolean array of shape \(3,\)"):
        env.reset(options={"reset_mask": mask})


def test_the_first_reset_must_cover_every_environment():
    with pytest.raises(ResetNeeded):
        gymnasium.make_vec("hdpbench/tiger-v0", 2).reset(options={"reset_mask": np.array([True, False])})


@pytest.mark.parametrize("limit", [0, 2.5, "3", True])
def test_an_invalid_max_episode_steps_is_rejected(limit):
    with pytest.raises(hdpbench.UserError, match=f"max_episode_steps = {limit!r}: expected a positive"):
        gymnasium.make_vec("hdpbench/tiger-v0", 2, max_episode_steps=limit)
