"""The deep Q-learner beside hdpbench 0.1.0, whose source directory `HDPBENCH_BASELINE_PATH` names."""

import json
import os
import subprocess
import sys
from functools import partial
from statistics import median

import pytest

from hdpbench.benchmark.training.trainer import train_and_test

BASELINE = os.environ.get("HDPBENCH_BASELINE_PATH")
SERVER = """
import json, sys, time
from hdpbench.benchmark.loop import train_and_test
for line in sys.stdin:
    start = time.process_time()
    train_and_test(**json.loads(line))
    print(time.process_time() - start, flush=True)
"""

pytestmark = [pytest.mark.long, pytest.mark.skipif(not BASELINE, reason="HDPBENCH_BASELINE_PATH is not set")]


@pytest.fixture(scope="module")
def time_baseline():
    """A function that returns a run's CPU seconds in the baseline's process, which stays warm."""

    def request_run(settings):
        print(json.dumps(settings), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    line, environment = [sys.executable, "-P", "-c", SERVER], os.environ | {"PYTHONPATH": BASELINE}
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield request_run


@pytest.mark.parametrize(
    ("agent", "task", "length", "min_speedup"),
    [
        ("gru-q", "memory-chain", 100, 2),
        ("gru-q", "repeat-previous", None, 2),
        ("transformer-q", "repeat-previous", None, None),
        ("stack-q", "repeat-previous", None, None),
    ],
)
def test_steps_per_second(bench, time_baseline, agent, task, length, min_speedup):
    steps = 30_000  # a shorter run would start its updates earlier than in 0.1.0
    settings = {"agent": agent, "task": task, "task_options": {"length": length} if length else {}}
    settings |= {"steps": steps, "eval_every": 0, "test_episodes": 1, "tuning": True}
    peers = {"0.1.0": partial(time_baseline, settings)}
    seconds = bench.time(
        partial(train_and_test, **settings), rounds=15, warm_up=True, peers=peers, statistic=median
    )
    bench.record_metric("steps/s", steps / seconds)
    bench.record_speedup(seconds, at_least=min_speedup)
