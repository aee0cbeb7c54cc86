"""Every agent at its defaults: training, testing and acting, on `t-maze` or, if continuous, on `trading`."""

from statistics import median

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from timing import mark_long, measure_cpu_seconds
from workloads import LEARNERS, is_continuous, run_on_noise

import hdpbench
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.training.trainer import train_and_test

agents = pytest.mark.parametrize("agent", AGENTS.built_in)
learners = pytest.mark.parametrize("agent", LEARNERS)


def select_task(agent):
    return "trading" if is_continuous(agent) else "t-maze"


@pytest.fixture(scope="module")
def load_agent(tmp_path_factory):
    entries = [{"name": agent, "envs": [select_task(agent)]} for agent in AGENTS.built_in]
    matrix = {"agents": entries, "envs": ["t-maze", "trading"], "seeds": 1, "steps": 500, "eval_every": 0}
    results = hdpbench.run(matrix, tmp_path_factory.mktemp("trained"), workers=1, quiet=True)
    return lambda agent: hdpbench.load_agent(results, agent, select_task(agent))


@pytest.mark.parametrize("steps", [10_000, mark_long(1_000_000)])
@learners
def test_a_run(bench, agent, steps):
    settings = {"steps": steps}
    if agent == "td3":  # it makes a large update at every step, once these two kinds of step are over
        settings = {"agent_options": {"random_steps": 0}, "task_options": {"warmup_steps": 0}}
        settings |= {"steps": steps // 250, "eval_every": 0}
    elapsed = bench.time(
        lambda: train_and_test(agent, select_task(agent), test_episodes=1, **settings).record
    )
    bench.record_metric("training steps/s", bench.result.train_steps / elapsed)


@pytest.mark.parametrize("factor", [0.1, 10], ids=["small", "tenfold"])
@agents
def test_testing(bench, load_agent, agent, factor):
    trained = load_agent(agent)
    elapsed = bench.time(lambda: trained.test(max(1, round(factor * trained.task.test_episodes))))
    bench.record_metric("test steps/s", bench.result.length.sum() / elapsed)


@agents
def test_acting_in_a_single_environment(bench, load_agent, agent):
    trained = load_agent(agent)
    observation = np.zeros(trained.task.observation_space.shape)
    elapsed = bench.time(lambda: [trained.act(observation, step % 100 == 0) for step in range(300)], rounds=2)
    bench.record_metric("µs an action", 1e6 * elapsed / 300)


@pytest.mark.parametrize("channels", [100, mark_long(1000)])
@learners
def test_wide_observations(bench, agent, channels):
    elapsed = bench.time(lambda: run_on_noise(agent, 4000, channels=channels))
    bench.record_metric("training steps/s", bench.result.train_steps / elapsed)


@learners
def test_acting_at_step_1000_costs_the_same_as_at_step_10(bench, agent):
    options = AGENTS[agent].Options.parse({"window": 8} if agent == "transformer-q" else {})
    actions = Box(-1, 1, (1,)) if is_continuous(agent) else Discrete(3)
    policy = AGENTS[agent](hdpbench.Problem(Box(-1, 1, (2,)), actions, horizon=2000), options, 0)
    rng = np.random.default_rng(0)
    batch = hdpbench.Batch(32, False, rng, rng.normal(size=(32, 2)), np.ones(32, bool), policy.new_memory(32))
    policy.act(batch)
    batch.first = ~batch.first
    bench.time(lambda: [measure_cpu_seconds(lambda: policy.act(batch)) for _ in range(1100)])
    bench.record_metric(
        "times the cost", median(bench.result[1000:]) / median(bench.result[10:110]), at_most=1.5
    )
