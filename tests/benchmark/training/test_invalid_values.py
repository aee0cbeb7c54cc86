"""Errors for what a plug-in's task or agent returns."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import hdpbench
from hdpbench.benchmark.training.trainer import train_and_test

PLUGIN = Path(__file__).parents[2] / "support" / "faulty_tasks.py"
CLASSES = runpy.run_path(str(PLUGIN))
Configurable, Counter = CLASSES["Configurable"], CLASSES["Counter"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("replace in reset", r"Configurable.reset set observation to an array of shape \(1, 2\).*\(1, 3\)"),
        ("replace in step", r"Configurable.step set observation to an array of shape \(1, 5\).*\(1, 3\)"),
        ("write in step", r"Configurable.step used an array of the wrong shape.*\(5,\).*has shape \(1, 3\)"),
    ],
)
def test_an_observation_of_the_wrong_size_is_named(fault, message):
    with pytest.raises(hdpbench.UserError, match=message):
        train_and_test(Counter, Configurable, task_options={"fault": fault}, steps=4, eval_every=0)


def train_with_loss(loss):
    agent = type("Constant", (Counter,), {"learn": lambda *_: loss})
    return train_and_test(agent, Configurable, steps=4)


@pytest.mark.parametrize(
    ("loss", "description"),
    [
        ({"loss": 1.0}, "type dict"),
        ("1.5", "type str"),
        ((1.0, 2.0), "type tuple"),
        (np.ones(3), r"shape \(3,\)"),
    ],
)
def test_a_loss_that_is_not_a_number_is_named(loss, description):
    with pytest.raises(hdpbench.UserError, match=f"learn returned .*{description}; expected the loss"):
        train_with_loss(loss)


@pytest.mark.parametrize("loss", [2, np.float32(2), np.array(2.0)])
def test_any_scalar_is_a_loss(loss):
    assert train_with_loss(loss).frames["training"]["loss"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("length", "steps", "message"),
    [
        (2, 0, r"the return of episode_seed=\d+ overflows"),
        (2, 4, r"the return of episode_seed=\d+ overflows"),
        (1, 0, "a mean of episode returns overflows"),
        (1, 4000, "a mean of episode returns overflows"),
    ],
)
def test_an_overflowing_return_is_an_error(length, steps, message):
    options = {"reward": 1e308, "length": length}
    test_episodes = 1 if steps else 4  # so that only training can overflow a mean
    with pytest.raises(hdpbench.UserError, match=message):
        train_and_test(
            Counter,
            Configurable,
            task_options=options,
            steps=steps,
            eval_every=0,
            test_episodes=test_episodes,
        )


def test_an_overflowing_learning_curve_fails_the_run(tmp_path):
    task = {"name": "configurable", "reward": 1e306}
    matrix = {"agents": ["counter"], "envs": [task], "seeds": 1, "steps": 1000}
    runs = hdpbench.run(matrix, tmp_path, plugins=[PLUGIN], workers=1).runs
    assert runs.status[0] == "failed" and "overflows float64" in runs.cause[0]


def test_large_finite_returns_keep_their_scale():
    class Scaled(Configurable):
        def step(self, actions, slots):
            super().step(actions, slots)
            self.reward[slots] *= actions[slots]

        def references(self):
            return hdpbench.References("random", 2e200)

    Scaled.test_episodes = 200
    scale = train_and_test("random", Scaled, task_options={"reward": 1e200}).record.scale
    assert (scale.floor, scale.ceiling) == (pytest.approx(1e200, rel=0.2), 2e200)
