"""A loaded agent is the one that was trained."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import hdpbench
from hdpbench.agents.learners.sig_q.agent import SigQ

BARS = Path(__file__).parents[1] / "prices" / "data"
AGENTS = ["lmu-q", "transformer-q", "sig-q"]


@pytest.fixture(scope="module")
def plugin(tmp_path_factory, examples):
    return Path(shutil.copy(examples / "agent.py", tmp_path_factory.mktemp("plugin")))


@pytest.fixture(scope="module")
def results(tmp_path_factory, plugin):
    agents = [{"name": name, "envs": ["t-maze"]} for name in ("lmu-q", "transformer-q", "trace-q", "optimal")]
    envs = ["t-maze", {"name": "trading", "data": BARS / "bars-140.csv", "warmup_steps": 5}]
    matrix = {"agents": [*agents, "sig-q"], "envs": envs, "seeds": 1, "steps": 800, "test_episodes": 2}
    return hdpbench.run(matrix, tmp_path_factory.mktemp("trained"), plugins=[plugin], workers=1)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_loaded_agent_keeps_its_training_problem_on_a_longer_task(results, agent):
    original = hdpbench.load_agent(results, agent, "t-maze")
    moved = hdpbench.load_agent(results, agent, "t-maze", env_options={"length": 20})
    assert moved.task.horizon > moved.agent.problem.horizon == original.task.horizon
    observations = np.random.default_rng(0).uniform(-1, 1, (30, original.agent.problem.observation_size))
    for step, observation in enumerate(observations):
        assert moved.act(observation, step == 0) == original.act(observation, step == 0)
        assert moved.agent.value(moved._episode) == original.agent.value(original._episode)
    assert len(moved.test()) == 2


def test_a_scripted_policy_follows_the_new_task(results):
    optimal = hdpbench.load_agent(results, "optimal", "t-maze", env_options={"length": 20})
    assert optimal.test()["return"].tolist() == [1, 1]


def test_the_training_scaler_applies_to_newer_bars(results):
    stored = results.steps.query("env == 'trading' and episode == 0").set_index("time")
    trained = hdpbench.load_agent(results, "sig-q", "trading", env_options={"data": BARS / "bars-150.csv"})
    observation, info = gymnasium.make("hdpbench/trading-v0", phase="test", **trained.env_options).reset()
    assert observation[:11].tolist() == [stored.loc[info["time"], f"observation_{i}"] for i in range(11)]
    assert np.isfinite(trained.test()["return"]).all()


def test_an_edited_plugin_loads_with_a_warning(results, plugin):
    plugin.write_text(plugin.read_text() + "# a comment\n")
    with pytest.warns(UserWarning, match="has changed since that run"):
        trained = hdpbench.load_agent(results, "trace-q", "t-maze", plugins=[plugin])
    assert trained.test()["return"].mean() == results.record("trace-q", "t-maze")[1].test_return


def test_a_later_version_and_a_new_option_leave_an_agent_loadable(results, monkeypatch):
    class LaterOptions(SigQ.Options):
        dropout: float = 0.0

    monkeypatch.setattr(SigQ, "version", SigQ.version + 1)
    monkeypatch.setattr(SigQ, "Options", LaterOptions)
    trained = hdpbench.load_agent(results, "sig-q", "t-maze")
    assert trained.test()["value"].mean() == results.record("sig-q", "t-maze")[1].metrics["value"]


def test_an_observation_of_another_size_is_refused(results):
    with pytest.raises(hdpbench.UserError, match="observation has 1 components"):
        hdpbench.load_agent(results, "sig-q", "t-maze").act([0.0])
