"""Every task through every interface, the toys beside POPGym, and external environments."""

import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from stepping import make_single_loop, make_task_loop, make_vector_loop, open_task, sample_actions
from timing import measure_cpu_seconds, wall_clock

from hdpbench.envs.registry import BUILT_IN_TASKS, EXTERNAL_TASKS, TASKS

TOYS = [name for name, location in BUILT_IN_TASKS.items() if ".toys." in location]
EXTERNAL_OPTIONS = {
    "gymnasium": {"id": "CartPole-v1"},
    "old-gym": {"id": f"{Path(__file__).with_name('old_gym_env')}:Idle", "python": sys.executable},
}
VECTOR_LOOPS = {
    "task": lambda name, width, steps: make_task_loop(open_task(name, width), steps),
    "make_vec": lambda name, width, steps: make_vector_loop(f"hdpbench/{name}-v0", width, steps),
}

each_size = pytest.mark.parametrize("size", ["small", "tenfold"])


def get_width_and_steps(name, size):
    """One episode at a time, or ten times a test's number of parallel environments."""
    return (1, 1000) if size == "small" else (10 * TASKS[name].test_width, 100)


@each_size
@pytest.mark.parametrize("interface", VECTOR_LOOPS)
@pytest.mark.parametrize("name", BUILT_IN_TASKS)
def test_batches(bench, name, interface, size):
    width, steps = get_width_and_steps(name, size)
    elapsed = bench.time(VECTOR_LOOPS[interface](name, width, steps), rounds=2)
    bench.record_metric("steps/s", width * steps / elapsed)


@pytest.mark.parametrize("name", BUILT_IN_TASKS)
def test_single_environment(bench, name):
    bench.record_metric("steps/s", 2000 / bench.time(make_single_loop(f"hdpbench/{name}-v0", 2000), rounds=3))


@pytest.mark.parametrize("interface", VECTOR_LOOPS)
@pytest.mark.parametrize("name", TOYS)
def test_toys_at_a_batch_of_1024(bench, name, interface):
    elapsed = bench.time(VECTOR_LOOPS[interface](name, 1024, 200), rounds=7)
    bench.record_metric("million steps/s", 1024 * 200 / elapsed / 1e6, at_least=10)


@pytest.mark.parametrize("name", TOYS)
def test_toys_in_one_slot_without_resets(bench, name):
    task, slot = open_task(name, 1), np.ones(1, bool)
    actions = list(sample_actions(task.action_space, 10_000, 1))
    task.reset(slot, np.zeros(1, np.int64))

    def run_steps():
        for action in actions:
            task.step(action, slot)

    bench.record_metric("µs a step", 1e6 * bench.time(run_steps, rounds=7) / len(actions), at_most=1)


@pytest.mark.parametrize(
    ("name", "options", "peer"),
    [
        ("repeat-previous", {}, "RepeatPreviousEasy"),
        ("repeat-previous", {"lag": 63, "answers": 92}, "RepeatPreviousHard"),
        ("cartpole-position", {}, "PositionOnlyCartPoleEasy"),
        ("memory-chain", {"length": 50}, "RepeatFirstEasy"),
    ],
)
def test_beside_popgym(bench, name, options, peer):
    pytest.importorskip("popgym")
    peers = {"POPGym": partial(measure_cpu_seconds, make_single_loop(f"popgym-{peer}-v0", 10_000))}
    run_steps = make_single_loop(f"hdpbench/{name}-v0", 10_000, **options)
    bench.record_speedup(bench.time(run_steps, rounds=7, peers=peers), at_least=2)


@wall_clock  # an old-style environment steps in a process that is still running
@each_size
@pytest.mark.parametrize("name", EXTERNAL_TASKS)
def test_external_environment(bench, name, size):
    width, steps = get_width_and_steps(name, size)
    with closing(open_task(name, width, **EXTERNAL_OPTIONS[name])) as task:
        bench.record_metric("steps/s", width * steps / bench.time(make_task_loop(task, steps), rounds=2))


def test_an_external_environment_beside_gymnasiums_own_loop(bench):
    peers = {"gymnasium.make": partial(measure_cpu_seconds, make_single_loop("CartPole-v1", 32 * 200))}
    with closing(open_task("gymnasium", 32, id="CartPole-v1")) as task:
        bench.record_speedup(bench.time(make_task_loop(task, 200), rounds=5, peers=peers))
