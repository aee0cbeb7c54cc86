"""The market against real ABIDES. Set HDPBENCH_ABIDES_PYTHON to an interpreter that has `abides_gym`."""

import os
import runpy
import sys
from itertools import count
from pathlib import Path
from statistics import median

import pytest
from stepping import make_single_loop, make_task_loop, make_vector_loop, open_task
from timing import HDPBENCH, linux_only, measure_peak_megabytes, run_cli, run_process

import hdpbench

STEPS = 181
EXECUTION = "hdpbench/execution-v0"
ABIDES = os.environ.get("HDPBENCH_ABIDES_PYTHON")

# ABIDES-Gym's own execution task, on the market and the clock of `execution`, with limit orders only.
ABIDES_EPISODE = """
import random, sys, time
from abides_gym.envs import SubGymMarketsExecutionEnv_v0

env = SubGymMarketsExecutionEnv_v0(
    mkt_close="10:05:00", first_interval="00:05:00", timestep_duration="10s", execution_window="01:00:00",
    order_fixed_size=50, parent_order_size=100_000, state_history_length=2, market_data_buffer_length=1,
)
env.seed(int(sys.argv[1]))
choices, done, start = random.Random(0), False, time.process_time()
env.reset()
while not done:
    done = env.step(choices.choice([1, 1, 2]))[2]
print(time.process_time() - start)
"""
FIRST_EPISODE = """
import time, gymnasium, hdpbench
start = time.process_time()
env = gymnasium.make("hdpbench/execution-v0")
env.reset(seed=0)
env.step(1)
env.unwrapped.task.metrics()
print(time.process_time() - start)
"""


def read_printed_seconds(*arguments, **environment):
    return float(run_process(*arguments, **environment).splitlines()[-1])


def time_abides_episode(seed):
    return read_printed_seconds(ABIDES, "-c", ABIDES_EPISODE, seed)


def report_speedup(bench, elapsed, abides_elapsed, target):
    """Both are seconds per episode. Without ABIDES, `elapsed` is still reported."""
    bench.record_metric("ms per episode", 1000 * elapsed)
    if not ABIDES:
        pytest.skip("no ratio, since HDPBENCH_ABIDES_PYTHON is not set")
    bench.record_metric("seconds per episode of ABIDES", abides_elapsed)
    bench.record_metric("times the speed of ABIDES", abides_elapsed / elapsed, at_least=target)


@pytest.mark.parametrize(
    ("interface", "width", "episodes", "target"),
    [("make_vec", 32, 128, 2000), ("make_vec", 256, 256, 1000), ("task", 1, 128, 2000), ("make", 1, 32, 500)],
)
def test_an_episode(bench, interface, width, episodes, target):
    per_slot, seeds = episodes // width, count()
    loop = {
        "make_vec": lambda: make_vector_loop(
            EXECUTION, width, per_slot * (STEPS + 1)
        ),  # a reset takes a step
        "task": lambda: make_task_loop(open_task("execution", width), per_slot * STEPS),
        "make": lambda: make_single_loop(EXECUTION, per_slot * STEPS),
    }[interface]()
    peers = {"ABIDES": lambda: time_abides_episode(next(seeds))} if ABIDES else {}
    elapsed = bench.time(loop, rounds=5, peers=peers, statistic=median)
    report_speedup(bench, elapsed / episodes, bench.peer_seconds.get("ABIDES"), target)


@pytest.mark.long
@linux_only
def test_the_thesis_matrix(bench, tmp_path):
    """The whole command counts: its start, its workers, training, testing, storing and the table."""
    run_cli("run", "thesis", "--seeds", 1, "--steps", 500, directory=tmp_path)  # compiles
    before = [time_abides_episode(seed) for seed in range(3) if ABIDES]
    elapsed = bench.time(lambda: measure_peak_megabytes(*HDPBENCH, "run", "thesis", directory=tmp_path))
    after = [time_abides_episode(seed) for seed in range(3, 6) if ABIDES]
    bench.record_metric("MB in the largest process", bench.result, at_most=1000)
    report_speedup(bench, elapsed / 52_000, ABIDES and median(before + after), 800)


@pytest.mark.long
def test_first_compilation(bench, tmp_path):
    def time_first_step():
        return read_printed_seconds(sys.executable, "-c", FIRST_EPISODE, NUMBA_CACHE_DIR=str(tmp_path))

    bench.time(time_first_step)
    bench.record_metric("seconds to the first step, from an empty cache", bench.result, at_most=25)
    bench.record_metric("the same from a full cache", time_first_step(), at_most=bench.result / 4)


def test_a_recorded_day(bench, tmp_path):
    """Both keep ten levels after every change of the book."""

    def record_day():
        recording = hdpbench.simulate_market(1, mkt_close="16:00:00")
        return recording.trades, recording.orders, recording.book

    elapsed = bench.time(record_day, rounds=7, warm_up=True, statistic=median)
    bench.record_metric("seconds", elapsed, at_most=1)
    run_abides = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/abides_standalone.py"))[
        "run_abides"
    ]
    report_speedup(bench, elapsed, ABIDES and run_abides(1, "16:00:00", tmp_path)["seconds"], 200)
