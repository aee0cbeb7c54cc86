"""Each compiled or hand-optimised path of the tasks and the candle reader, against its plain form."""

from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from stepping import make_task_loop, open_task, sample_actions
from timing import measure_cpu_seconds

import hdpbench
from hdpbench.envs.base import Task
from hdpbench.envs.external import base as external_base
from hdpbench.envs.toys import base as toy_base
from hdpbench.envs.trading import task as trading_task
from hdpbench.prices.reading import times

MIN_SPEEDUP = 1.5


@pytest.fixture
def compare(bench):
    """Times `make_work()` as shipped, and with the attribute `name` of `owner` replaced by `plain`."""

    def compare(make_work, owner, name, plain):
        def time_plain_form():
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(owner, name, plain)
                work = make_work()
                work()
                return measure_cpu_seconds(work)

        elapsed = bench.time(make_work(), rounds=5, warm_up=True, peers={"the plain form": time_plain_form})
        bench.record_speedup(elapsed, at_least=MIN_SPEEDUP)

    return compare


def make_step_loop(name, width, step_count, **options):
    """Resets once, and then only steps."""
    task, slots = open_task(name, width, **options), np.ones(width, bool)
    actions = list(sample_actions(task.action_space, step_count, width))

    def run_steps():
        task.reset(slots, np.arange(width))
        for action in actions:
            task.step(action, slots)

    return run_steps


def test_toy_batch_loop_against_a_python_loop(compare):
    def bind_python_loop(task, batch_kernel, *inputs):
        outputs = task.observation, task.reward, task.terminated, task.truncated, task.success
        return partial(batch_kernel.py_func, *inputs, task.states.view(np.recarray), *outputs)

    compare(partial(make_step_loop, "t-maze", 32, 10), toy_base.Toy, "_bind_arrays", bind_python_loop)


def test_specialized_toy_kernel_against_dispatch(compare):
    make_work = partial(make_step_loop, "t-maze", 1, 10_000, length=10_000)
    compare(make_work, toy_base, "specialize_kernel", lambda kernel, *example: kernel)


def test_arithmetic_seeds_against_a_generator_per_slot(compare):
    def make_work():
        envs = gymnasium.make_vec("hdpbench/tiger-v0", 1024)
        envs.reset(seed=0)
        return lambda: [envs.reset() for _ in range(20)]

    compare(make_work, toy_base.Toy, "make_seed_series", Task.make_seed_series)


def test_scalar_action_check_against_array_validation(bench):
    env = gymnasium.make("hdpbench/repeat-previous-v0", answers=10_000)

    def run_steps(action_count):
        env.unwrapped._action_count = action_count  # with 0, every action takes the array path
        env.reset(seed=0)
        for _ in range(10_000):
            env.step(1)

    peers = {"the plain form": partial(measure_cpu_seconds, partial(run_steps, 0))}
    bench.record_speedup(
        bench.time(partial(run_steps, 4), rounds=5, warm_up=True, peers=peers), at_least=MIN_SPEEDUP
    )


def test_flat_writers_against_gymnasiums_flatten(compare):
    def make_plain_writer(space, start=0):
        def write(observation, row):
            assert observation in space
            row[:] = gymnasium.spaces.flatten(space, observation)

        return write

    def make_work():
        return make_task_loop(open_task("gymnasium", 16, id="popgym-CountRecallEasy-v0"), 100)

    pytest.importorskip("popgym")
    compare(make_work, external_base, "make_flat_writer", make_plain_writer)


def test_compiled_account_against_python(compare):
    def step_in_python(accounts, *arguments, kernel=trading_task.step_accounts):
        kernel.py_func(accounts.view(np.recarray), *arguments)

    compare(partial(make_step_loop, "trading", 1, 1000), trading_task, "step_accounts", step_in_python)


def test_compiled_trading_observation_against_numpy(compare):
    def observe_with_numpy(accounts, slots, features, close, clip, out):
        accounts = accounts[slots]
        rows, values = accounts["row"], accounts["value"]
        out[slots, :-2] = features[rows]
        out[slots, -2] = np.where(values > 0, accounts["units"] * close[rows] / values, 0).clip(-clip, clip)
        out[slots, -1] = np.minimum(1 - values / accounts["peak"], 1)

    compare(partial(make_step_loop, "trading", 1, 1000), trading_task, "observe_accounts", observe_with_numpy)


def test_iso_times_against_the_general_parser(compare, tmp_path):
    prices = {"open": 101.25, "high": 102.25, "low": 100.25, "close": 101.75}
    pd.DataFrame(prices, pd.date_range("2020", periods=200_000, freq="min")).to_csv(tmp_path / "bars.csv")
    read_file = partial(hdpbench.read_candles, tmp_path / "bars.csv")
    compare(lambda: read_file, times, "_parse_iso", lambda cells: None)
