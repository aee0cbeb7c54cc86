"""Training on a GPU, beside one thread of the same machine's CPU and beside Stable-Baselines3's TD3.

Rates are per second of wall time, with acting and the task included.
"""

import math
from contextlib import closing
from functools import partial
from statistics import median
from time import perf_counter

import gymnasium
import pytest
import torch
from gymnasium.wrappers import FlattenObservation, FrameStackObservation
from timing import mark_long, wall_clock

from hdpbench.agents.learners.td3.agent import Td3Options
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.training.rollout import Budget
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer

pytestmark = [
    wall_clock,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU"),
]

LARGE = {
    "lstm-q": {"hidden": 512, "head": [512, 512], "batch": 1024},
    "transformer-q": {"hidden": 256, "layers": 4, "attention_heads": 8, "head": [512, 512], "batch": 1024},
    "td3": {"hidden": 1024, "batch_size": 1024},
}
BUDGET = Budget(steps=10**7)
DEEP_STEPS = 8192
"""Enough for the 32 updates in which the optimiser updates its eigenbases once."""


def get_options(name, size):
    return LARGE[name] if size == "large" else {}


def create_trainer(name, task, size, device):
    options = get_options(name, size)
    config = create_run_config(name, task, options, device=device, steps=BUDGET.steps, eval_every=0)
    return closing(Trainer(config))


def train(run, steps):
    run.rollout.advance(math.inf, Budget(steps=run.rollout.steps + steps), BUDGET)
    torch.cuda.synchronize()


def run_updates(run, count):
    """Counted, since TD3 makes no update in an episode's warm-up steps."""
    target_updates = run.agent.updates + count
    while run.agent.updates < target_updates:
        train(run, target_updates - run.agent.updates)


def measure_wall_seconds(work, *arguments):
    start_time = perf_counter()
    work(*arguments)
    torch.cuda.synchronize()
    return perf_counter() - start_time


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *((name, "default") for name in AGENTS.built_in if hasattr(AGENTS[name], "memory_class")),
        *(mark_long(name, "large") for name in ("lstm-q", "transformer-q")),
    ],
)
def test_deep_steps_beside_a_cpu(bench, name, size):
    """The task's episodes have one length, so that the work does not depend on what is learned."""
    with (
        create_trainer(name, "repeat-previous", size, "cuda") as gpu,
        create_trainer(name, "repeat-previous", size, "cpu") as cpu,
    ):
        peers = {"a CPU core": partial(measure_wall_seconds, train, cpu, DEEP_STEPS)}
        rounds = 2 if size == "large" else 3
        elapsed = bench.time(
            lambda: train(gpu, DEEP_STEPS), rounds, warm_up=True, peers=peers, statistic=median
        )
    bench.record_metric("steps/s", DEEP_STEPS / elapsed)
    bench.record_speedup(elapsed)


@pytest.mark.parametrize("size", ["default", mark_long("large")])
def test_td3_updates_beside_a_cpu(bench, size):
    with (
        create_trainer("td3", "trading", size, "cuda") as gpu,
        create_trainer("td3", "trading", size, "cpu") as cpu,
    ):
        peers = {"a CPU core": partial(measure_wall_seconds, run_updates, cpu, 10)}
        elapsed = bench.time(
            lambda: run_updates(gpu, 10), rounds=7, warm_up=True, peers=peers, statistic=median
        )
    bench.record_metric("updates/s", 10 / elapsed)
    bench.record_speedup(elapsed)


def create_sb3_td3(options):
    """Stable-Baselines3's TD3 with networks and batches of the same size, ready to make updates."""
    sb3 = pytest.importorskip("stable_baselines3")
    env = FlattenObservation(FrameStackObservation(gymnasium.make("hdpbench/trading-v0"), options.window))
    return sb3.TD3(
        "MlpPolicy",
        env,
        buffer_size=10_000,
        learning_starts=options.random_steps,
        batch_size=options.batch_size,
        policy_delay=options.policy_freq,
        policy_kwargs={"net_arch": [options.hidden] * 2},
        device="cuda",
    ).learn(options.random_steps + 4)


@pytest.mark.parametrize("size", ["default", "large"])
def test_td3_updates_beside_stable_baselines3(bench, size):
    """Only ours includes acting and the task."""
    sb3_model = create_sb3_td3(Td3Options(**get_options("td3", size)))
    peers = {"Stable-Baselines3": partial(measure_wall_seconds, sb3_model.train, 100, sb3_model.batch_size)}
    with create_trainer("td3", "trading", size, "cuda") as run:
        elapsed = bench.time(
            lambda: run_updates(run, 100), rounds=7, warm_up=True, peers=peers, statistic=median
        )
    bench.record_metric("updates/s", 100 / elapsed)
    bench.record_speedup(elapsed, at_least=2)
