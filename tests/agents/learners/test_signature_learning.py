import tomllib
from contextlib import closing
from importlib.resources import files

import numpy as np
import pytest

from hdpbench.agents.signature.backends import libraries
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer, train_and_test
from hdpbench.core import serialization

QUICK = {"eval_every": 0, "test_episodes": 200, "tuning": True}
BOTH = pytest.mark.parametrize("agent", ["sig-q", "sig-lsq"])


@pytest.mark.parametrize(("agent", "length"), [("sig-q", 10), ("sig-lsq", 50)])
def test_the_cue_is_remembered(agent, length):
    outcome = train_and_test(agent, "t-maze", task_options={"length": length}, steps=50_000, **QUICK)
    assert outcome.record.test_return == 1


@pytest.mark.slow
def test_default_sig_q_plans_to_the_end_of_an_undiscounted_task():
    """The optimal return is −0.25, and gamma = 0.9 earns −0.289."""
    assert train_and_test("sig-q", "transient-impact", steps=150_000, **QUICK).record.test_return > -0.275


@pytest.mark.parametrize(("depth", "low", "high"), [(2, 0.75, 1), (1, -0.2, 0.2)])
def test_the_levy_area_needs_level_two(depth, low, high):
    outcome = train_and_test(
        "sig-lsq", "levy-area", agent_options={"depth": depth, "degree": 0}, steps=30_000, **QUICK
    )
    assert low < outcome.record.test_return < high


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("sig-q", {}),
        ("sig-q", {"path": "candidate-action", "window": 3, "width": 2}),
        ("sig-q", {"path": "previous-action", "exploration": "softmax", "lead_lag": True}),
        ("sig-lsq", {"capacity": 500, "scaling": True, "log_signature": True}),
    ],
)
def test_a_resumed_run_is_identical(agent, options):
    config = create_run_config(agent, "t-maze", options, steps=2000, **QUICK)
    with closing(Trainer(config)) as uninterrupted, closing(Trainer(config)) as resumed:
        for _ in range(137):
            uninterrupted.train(deadline=0)
        resumed.resume(uninterrupted.create_checkpoint())
        uninterrupted.train()
        resumed.train()
        assert uninterrupted.agent.functionals.any()
        np.testing.assert_array_equal(resumed.agent.functionals, uninterrupted.agent.functionals)


def train_with_backend(agent, backend):
    return train_and_test(
        agent, "levy-area", agent_options={"backend": backend, "depth": 2}, steps=900, **QUICK
    )


def test_sig_q_learns_the_same_values_with_every_backend(backend):
    actual, expected = (
        train_with_backend("sig-q", name).frames["episodes"]["value"] for name in (backend, "native")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_what_sig_lsq_learns_with_any_backend_holds_with_the_native_one(backend):
    """Two trainings cannot be compared so closely: its fits magnify the last bit of a feature."""
    trained = train_with_backend("sig-lsq", backend)
    with closing(
        Trainer(create_run_config("sig-lsq", "levy-area", {"depth": 2}, steps=900, **QUICK))
    ) as native:
        serialization.restore_state(native.agent, trained.weights)
        values = native.test().frames["episodes"]["value"]
    assert values.std() > 0.1
    np.testing.assert_allclose(values, trained.frames["episodes"]["value"], atol=1e-8)


@BOTH
def test_the_chosen_backend_does_the_work(agent, monkeypatch):
    """With a stub that returns zeros, the signature's weights stay at zero."""
    monkeypatch.setattr("hdpbench.agents.signature.backends.find_spec", lambda name: True)
    monkeypatch.setattr(
        libraries.Esig, "compute_signatures", lambda self, paths: np.zeros((len(paths), self.terms))
    )
    learned = {}
    for backend in ("esig", "native"):
        outcome = train_and_test(agent, "t-maze", agent_options={"backend": backend}, steps=500, **QUICK)
        learned[backend] = outcome.agent.functionals[:, -30:-1].any()
    assert learned == {"esig": False, "native": True}


@pytest.mark.slow
def test_the_published_mountain_car_result_reproduces():
    matrix = tomllib.loads(files("hdpbench.benchmark").joinpath("matrices/mountain-car.toml").read_text())
    options = {key: value for key, value in matrix["agents"][0].items() if key != "name"}
    record = train_and_test("sig-q", "mountain-car", agent_options=options, episodes=4000, **QUICK).record
    assert record.metrics["success"] >= 0.99
    assert record.test_return == pytest.approx(-0.65, abs=0.05)
    assert record.metrics["value"] > 200  # the thesis's overestimate


@pytest.mark.slow
def test_least_squares_does_better_with_an_accurate_value():
    record = train_and_test("sig-lsq", "mountain-car", episodes=800, **QUICK).record
    assert record.test_return > -0.56
    assert record.metrics["value"] == pytest.approx(record.metrics["realised_value"], abs=0.15)
