"""At POPGym's sizes, the same policies earn the same returns on the toys and on POPGym itself."""

import math

import gymnasium
import numpy as np
import pytest
from envs.toys.test_known_returns import make_task, run_policy

from hdpbench.core.problem import Script

EPISODE_COUNT = 60
SETTINGS = {
    "AutoencodeEasy": ("autoencode", {"length": 52}),
    "AutoencodeMedium": ("autoencode", {"length": 104}),
    "AutoencodeHard": ("autoencode", {"length": 156}),
    "CountRecallEasy": ("count-recall", {"symbols": 2, "copies": 26}),
    "CountRecallMedium": ("count-recall", {"symbols": 4, "copies": 26}),
    "CountRecallHard": ("count-recall", {"symbols": 13, "copies": 16}),
    "MultiarmedBanditEasy": ("bandit", {"arms": 10, "uniform_means": True}),
    "MultiarmedBanditMedium": ("bandit", {"arms": 20, "uniform_means": True}),
    "MultiarmedBanditHard": ("bandit", {"arms": 30, "uniform_means": True}),
}


def convert_observations(name, options, observations, step, actions):
    if name == "autoencode":
        flags, suits = observations.T
        return np.column_stack([flags, np.eye(4)[suits] * (step < options["length"])])
    if name == "count-recall":
        return np.eye(options["symbols"])[observations].reshape(len(observations), -1)
    return np.column_stack([2 * observations - 1, np.eye(options["arms"])[actions]]) * (step > 0)


def run_on_popgym(envs, name, options, script):
    """Each episode's return, and the length that they share."""
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    notes, actions = np.zeros((len(envs), script.notes)), np.zeros(len(envs), int)
    returns, step, has_ended = np.zeros(len(envs)), 0, False
    while not has_ended:
        actions = script.act(
            convert_observations(name, options, np.array(observations), step, actions), notes
        )
        steps = [env.step(action) for env, action in zip(envs, actions.tolist(), strict=True)]
        observations, rewards, terminated, truncated, _ = zip(*steps, strict=True)
        returns, step, has_ended = returns + rewards, step + 1, any(terminated + truncated)
    return returns, step


@pytest.mark.slow
@pytest.mark.parametrize("peer", SETTINGS)
def test_policies_earn_what_they_do_on_popgym(peer):
    pytest.importorskip("popgym")
    name, options = SETTINGS[peer]
    task, rng = make_task(name, 200, **options), np.random.default_rng(0)
    envs = [gymnasium.make(f"popgym-{peer}-v0").unwrapped for _ in range(EPISODE_COUNT)]
    assert envs[0].action_space == task.action_space
    random_script = Script("random", lambda seen, _: rng.integers(task.action_space.n, size=len(seen)))
    for script in (*task.scripts().values(), random_script):
        expected, length = run_on_popgym(envs, name, options, script)
        actual, lengths = run_policy(task, script.act, script.notes)
        standard_error = math.sqrt(expected.var() / len(expected) + actual.var() / len(actual))
        assert actual.mean() == pytest.approx(expected.mean(), abs=1e-9 + 4 * standard_error)
        assert (lengths == length).all()
