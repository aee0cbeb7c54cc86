"""Memories at their defaults: training speed beside `gru-q`'s, and what they solve on test seeds."""

import runpy
from functools import partial
from pathlib import Path
from statistics import median

import pytest
from timing import measure_cpu_seconds
from workloads import Noise

from hdpbench.agents.learners.deep_q.agents import create_deep_q_class
from hdpbench.benchmark.training.trainer import train_and_test

SETTINGS = {"task_options": {"length": 50}, "steps": 16_000, "eval_every": 0, "test_episodes": 1}
EXAMPLE = Path(__file__).parents[1] / "examples/scan_memory.py"


def time_beside(bench, agent, peer):
    """The training seconds of `agent` and of `peer`, which take turns."""
    train, train_peer = (partial(train_and_test, each, Noise, **SETTINGS) for each in (agent, peer))
    peers = {peer: partial(measure_cpu_seconds, train_peer)}
    return bench.time(train, rounds=7, warm_up=True, peers=peers, statistic=median), bench.peer_seconds[peer]


@pytest.mark.parametrize(
    ("agent", "target"),
    [
        ("lru-q", 1),
        ("mingru-q", 1),
        ("ffm-q", None),
        ("deltanet-q", None),
        ("mamba-q", None),
        ("sig-fading-q", None),
    ],
)
def test_training_speed_beside_the_gru(bench, agent, target):
    seconds, _ = time_beside(bench, agent, "gru-q")
    bench.record_speedup(seconds, at_least=target)


def test_a_plugin_with_linear_scan_beside_its_built_in_twin(bench):
    plugin = create_deep_q_class(runpy.run_path(str(EXAMPLE))["GatedAverages"])
    seconds, twin_seconds = time_beside(bench, plugin, "mingru-q")
    bench.record_metric("times the time of mingru-q", seconds / twin_seconds, at_most=1.3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("agent", "task", "options", "steps"),
    [
        ("lru-q", "repeat-previous", {"lag": 31}, 300_000),
        ("sig-fading-q", "repeat-previous", {"lag": 3}, 60_000),
        ("sig-fading-q", "repeat-previous", {"lag": 7}, 60_000),
        ("sig-fading-q", "levy-area", {}, 60_000),
    ],
)
def test_seeds_that_solve_a_toy(bench, agent, task, options, steps):
    train = partial(train_and_test, agent, task, task_options=options, steps=steps, eval_every=0)
    bench.time(lambda: [train(seed=seed).record for seed in range(10)])
    scores = [record.scale.score(record.test_return) for record in bench.result]
    bench.record_metric("lowest score", min(scores))
    bench.record_metric("seeds in ten", sum(score >= 0.9 for score in scores), at_least=8)
