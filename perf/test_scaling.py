"""Ten times the steps, the seeds or the episodes' length may cost ten times the time and memory, no more."""

import sys
from functools import partial

import pytest
from timing import (
    HDPBENCH,
    create_memory_gauge,
    linux_only,
    mark_long,
    measure_cpu_seconds,
    measure_peak_megabytes,
)
from workloads import LEARNERS, run_on_noise

pytestmark = linux_only

LINEAR = 15
"""The most that counts as tenfold, given noise and the processor's caches. A square would give 100."""
MIN_MEGABYTES = 2
"""Less than this is the allocator's noise."""


def scale_steps(agent, factor):
    run_on_noise(agent, 4000 * factor)


def scale_seeds(agent, factor):
    for seed in range(factor):  # in one process, as a worker takes them
        run_on_noise(agent, 2000, seed=seed)


def scale_length(agent, factor):
    """The episodes stay as many: four rounds of 32, since a deep learner's first round makes no updates."""
    options = {"window": 16, "context": 30} if agent == "transformer-q" else {}
    run_on_noise(agent, 128 * 30 * factor, options, length=30 * factor)


AXES = {"steps": scale_steps, "seeds": scale_seeds, "length": scale_length}


@pytest.mark.parametrize("factor", [1, mark_long(10)])
@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("agent", LEARNERS)
def test_a_learner_grows_linearly(bench, agent, axis, factor):
    small, large = (partial(AXES[axis], agent, size) for size in (factor, 10 * factor))
    small()  # whatever is compiled or loaded once would hide the growth
    get_peak_growth = create_memory_gauge()
    small_seconds, small_megabytes = measure_cpu_seconds(small), max(get_peak_growth(), MIN_MEGABYTES)
    get_peak_growth = create_memory_gauge()
    bench.record_metric("times the time", bench.time(large) / small_seconds, at_most=LINEAR)
    bench.record_metric("MB at the peak", get_peak_growth(), at_most=round(LINEAR * small_megabytes))


@pytest.mark.long
@pytest.mark.parametrize("agent", ["sig-q", "sig-lsq", "lstm-q", "r2d2", "pqn", "ppo"])
def test_memory_is_flat_in_training_steps(bench, agent):
    def get_peak(steps):
        code = "from hdpbench.benchmark.training.trainer import *; "
        code += f"train_and_test({agent!r}, 't-maze', steps={steps})"
        return measure_peak_megabytes(sys.executable, "-c", code)

    _, short = get_peak(10**4), get_peak(10**5)  # the first may compile
    bench.time(lambda: get_peak(10**7))
    bench.record_metric("MB at 10⁵ steps", short)
    bench.record_metric("MB at 10⁷ steps", bench.result, at_most=round(1.1 * short))


@pytest.mark.parametrize(
    ("axis", "size"),
    [("seeds", 100), mark_long("seeds", 1000), ("length", 10_000), mark_long("length", 100_000)],
)
def test_the_command_grows_linearly(bench, tmp_path, axis, size):
    """Storing runs and tracing episodes count here. Start-up, which would hide the growth, is taken off."""

    def run(size, out):
        seeds, length = {"seeds": (size, 10), "length": (1, size)}[axis]
        task = f'{{ name = "memory-chain", length = {length} }}'
        matrix = f'seeds = {seeds}\ntest_episodes = 8\nagents = ["random"]\nenvs = [{task}]'
        (tmp_path / "m.toml").write_text(matrix)
        peaks.append(
            measure_peak_megabytes(
                *HDPBENCH, "run", "m.toml", "--workers", 1, "--out", out, directory=tmp_path
            )
        )

    peaks = []
    run(2, "compiled")
    start, small = (
        measure_cpu_seconds(lambda: run(2, "start")),
        measure_cpu_seconds(lambda: run(size, "small")),
    )
    large = bench.time(lambda: run(10 * size, "large"))
    # Start-up varies by about a tenth, so a smaller difference means nothing.
    bench.record_metric("times the time", (large - start) / max(small - start, start / 10), at_most=LINEAR)
    small_megabytes, large_megabytes = (peak - peaks[1] for peak in peaks[2:])
    limit = round(LINEAR * max(small_megabytes, MIN_MEGABYTES))
    bench.record_metric("MB more than at start-up", large_megabytes, at_most=limit)
