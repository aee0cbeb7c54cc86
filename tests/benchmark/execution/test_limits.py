"""`time_limit`, `hang_limit`, the random policy's run after divergence, and the dry run's estimate."""

import re
from pathlib import Path

import pytest

import hdpbench
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.dry_run import estimate_plan
from hdpbench.results.store import Store

PLUGIN = str(Path(__file__).parents[2] / "support" / "faulty_tasks.py")
SLOW_ENVIRONMENT = """
import time
import gymnasium

class Slow(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seconds):
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        time.sleep(0.04)
        return 0, {}

    def step(self, action):
        time.sleep(self.seconds)
        return 0, 1.0, True, False, {}

gymnasium.register("Slow-v0", Slow)
"""


def make_matrix(agent=None, task=None, **keys):
    return {
        "plugins": [PLUGIN],
        "agents": [{"name": "counter"} | (agent or {})],
        "envs": [{"name": "configurable"} | (task or {})],
        "seeds": 1,
        "steps": 10,
        "eval_every": 0,
    } | keys


def load_record(output_directory, index=0):
    store = Store(output_directory)
    return store.read_record(store.read_manifest().cells[index].keys[0])


@pytest.mark.slow
def test_a_diverged_run_stores_the_random_policys_metrics_and_steps_and_a_failed_run_does_not(tmp_path):
    agents = [{"name": "faulty", "sweep": {"fault": ["nan", "raise"]}}, "random"]
    plugins = [Path(__file__).parents[2] / "support" / "faulty_agents.py"]
    matrix = {"agents": agents, "envs": ["t-maze"], "seeds": 1, "steps": 10, "test_episodes": 20}
    hdpbench.run(matrix, tmp_path, plugins=plugins, workers=2)
    diverged, failed, random_run = (load_record(tmp_path, index) for index in range(3))
    assert (diverged.status, diverged.random_return) == ("diverged", random_run.test_return)
    assert diverged.random_metrics == random_run.metrics != {}
    assert (
        Store(tmp_path)
        .read_frame(diverged, "random_steps")
        .to_pandas()
        .equals(Store(tmp_path).read_frame(random_run, "steps").to_pandas())
    )
    assert (failed.status, failed.random_return, failed.random_metrics) == ("failed", None, {})


@pytest.mark.slow
def test_time_limit_bounds_the_random_policys_run(tmp_path):
    matrix = make_matrix({"fault": "diverge"}, {"test_step_seconds": 2.0}, time_limit=1.5)
    hdpbench.run(matrix, tmp_path, workers=1)
    record = load_record(tmp_path)
    assert record.status == "failed" and "the loss became nan" in record.cause
    assert "time_limit of 1.5 s" in record.cause


@pytest.mark.slow
def test_time_limit_counts_the_time_of_earlier_commands(tmp_path):
    matrix = make_matrix(task={"step_seconds": 0.1}, steps=40, checkpoint_every=0.1, time_limit=3)
    for _ in range(2):
        runs = hdpbench.run(matrix, tmp_path, workers=1).runs
        assert runs.status[0] == "failed" and "time_limit" in runs.cause[0]
    assert hdpbench.run(matrix | {"time_limit": 60}, tmp_path, workers=1).runs.status[0] == "ok"


@pytest.mark.slow
def test_hang_limit_applies_to_each_external_environment_of_a_batch(tmp_path):
    (tmp_path / "slow_environment.py").write_text(SLOW_ENVIRONMENT)
    task = {"name": "gymnasium", "id": f"{tmp_path}/slow_environment:Slow-v0"}
    envs = [task | {"label": f"{seconds} s", "kwargs": {"seconds": seconds}} for seconds in (0.04, 5)]
    matrix = {"agents": ["random"], "envs": envs, "seeds": 1, "test_episodes": 50, "hang_limit": 1.5}
    runs = hdpbench.run(matrix, tmp_path / "out", workers=1).runs
    assert runs.status.tolist() == ["ok", "failed"]
    assert runs.cause[1].endswith("no step for 1.5 s (hang_limit)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "step_seconds", "test_episodes", "cause"),
    [
        ({}, 0.05, 50, ""),
        ({}, 1000.0, 2, "it hung: no step for 1.5 s (hang_limit), for each of a batch of 2"),
        ({"fault": "hang in test"}, 0.0, 50, "it hung: no step for 1.5 s (hang_limit)"),
    ],
)
def test_hang_limit_allows_for_each_slot_of_a_tasks_step(tmp_path, agent, step_seconds, test_episodes, cause):
    task = {"test_step_seconds": step_seconds}
    hdpbench.run(make_matrix(agent, task, test_episodes=test_episodes, hang_limit=1.5), tmp_path, workers=1)
    assert load_record(tmp_path).cause == cause


@pytest.mark.slow
def test_a_dry_run_includes_the_reference_policies(tmp_path):
    task = {"name": "referenced", "test_step_seconds": 0.001}
    matrix = make_matrix(task=task, agents=["random"], seeds=3, test_episodes=1)
    estimate = estimate_plan(create_plan(matrix), tmp_path, workers=1)
    minutes, seconds = re.search(r"3 runs to do: about 0:(\d+):(\d+)", estimate).groups()
    assert 60 * int(minutes) + int(seconds) >= 32_000 * 2 * 0.001
    assert "reference policies on referenced" in estimate


@pytest.mark.slow
def test_a_worker_stopped_by_sigterm_resumes_from_its_checkpoint(tmp_path, capfd):
    agent = {"fault": "sigterm", "marker_file": str(tmp_path / "marker")}
    matrix = make_matrix(agent, {"step_seconds": 0.02}, checkpoint_every=0.01)
    results = hdpbench.run(matrix, tmp_path / "out", workers=1)
    assert results.training.loss.tolist() == [1.5, 3.5, 5.5, 7.5, 9.5]
    assert "resubmitting (1 of 3)" in capfd.readouterr().err
