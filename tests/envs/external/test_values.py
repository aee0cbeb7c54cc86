"""Actions and observations that pass between a task and an external environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete, Tuple, flatten

import hdpbench
from hdpbench.envs.external.gymnasium_task import GymnasiumTask

ALL_SLOTS, SEEDS = np.ones(1, bool), np.zeros(1, int)


class Mutating(gymnasium.Env):
    """Records each action, and then overwrites its arrays."""

    observation_space = Box(0, 1, (3,))
    observation = np.zeros(3)

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        self.received.append(flatten(self.action_space, action).tolist())
        parts = (
            action.values() if isinstance(action, dict) else action if isinstance(action, tuple) else [action]
        )
        for part in parts:
            part[:] = 0
        return self.observation, 0.0, False, False, {}


def make_task(monkeypatch, **attributes):
    spec = gymnasium.envs.registration.EnvSpec("Mutating-v0", type("Env", (Mutating,), attributes))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    return GymnasiumTask(GymnasiumTask.Options(id=spec.id))


@pytest.mark.parametrize(
    "space",
    [MultiDiscrete([2, 2]), MultiBinary(2), Tuple([MultiDiscrete([2, 2])]), Dict(move=MultiBinary(2))],
    ids=lambda space: type(space).__name__,
)
def test_an_environment_that_modifies_its_action_does_not_change_later_ones(monkeypatch, space):
    received = []
    task = make_task(monkeypatch, action_space=space, received=received)
    task.reset(ALL_SLOTS, SEEDS)
    for action in (3, 3, 0):
        task.step(np.array([action]), ALL_SLOTS)
    assert received[0] == received[1] != received[2]


def test_a_ragged_observation_is_named(monkeypatch):
    task = make_task(monkeypatch, action_space=MultiBinary(1), observation=[0.0, [0.0, 1.0]])
    with pytest.raises(hdpbench.UserError, match=r"observation that is ragged.*\(3,\)"):
        task.reset(ALL_SLOTS, SEEDS)
