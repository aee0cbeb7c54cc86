"""How the benchmarks measure: clocks, peak memory, and the `Bench` that records figures."""

import ctypes
import gc
import os
import re
import resource
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import pytest

from hdpbench.jit import compile_timer

HDPBENCH = [sys.executable, "-m", "hdpbench"]

wall_clock = pytest.mark.benchmark(timer=perf_counter)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is measured on Linux only")


def mark_long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def get_cpu_seconds():
    """The CPU time of this process, excluding Numba's compilation, and of its terminated children."""
    return compile_timer.get_cpu_seconds() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_cpu_seconds(work):
    start = get_cpu_seconds()
    work()
    return get_cpu_seconds() - start


def run_process(*line, directory=None, **environment):
    done = subprocess.run(
        list(map(str, line)), capture_output=True, text=True, cwd=directory, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_cli(*words, **settings):
    return run_process(*HDPBENCH, *words, **settings)


_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_peak_megabytes(*line, **settings):
    """Of the largest process. A child's peak starts at its parent's size, so a small launcher starts it."""
    return int(run_process(sys.executable, "-c", _PEAK, *line, **settings)) * 1024 / 1e6


def create_memory_gauge():
    """A function that returns this process's peak RSS, in megabytes above its current RSS."""

    def get_peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # otherwise freed memory is reused without raising the peak
    Path("/proc/self/clear_refs").write_text("5")  # lowers the peak to the present size
    start = get_peak()
    return lambda: get_peak() - start


class Metric(NamedTuple):
    name: str
    value: float
    target: str
    missed: bool


class Bench:
    """One test's timing, which pytest-benchmark stores, and the figures that follow from it."""

    def __init__(self, benchmark):
        self.benchmark = benchmark
        self.metrics = []
        self.result = None
        """What the timed work last returned."""
        self.peer_seconds = {}
        """The seconds of each peer."""

    def time(self, work, rounds=1, warm_up=False, peers=None, statistic=min):
        """The seconds that `work` takes.

        `peers` names peers, which each return their own seconds. They run before every round, so that
        all are timed under the same load.
        """
        peer_times = {name: [] for name in peers or ()}

        def time_peers():
            for name, elapsed in peer_times.items():
                elapsed.append(peers[name]())

        self.result = self.benchmark.pedantic(
            work, setup=time_peers, rounds=rounds, warmup_rounds=int(warm_up)
        )
        self.peer_seconds = {name: statistic(elapsed[-rounds:]) for name, elapsed in peer_times.items()}
        self.benchmark.extra_info |= {
            f"seconds of {name}": elapsed for name, elapsed in self.peer_seconds.items()
        }
        return statistic(self.benchmark.stats["data"])

    def record_metric(self, name, value, at_least=None, at_most=None):
        """Add a line to the summary. A missed target fails the test, once all of its figures are in."""
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        bounds = {"at least": at_least, "at most": at_most}
        target = ", ".join(f"{words} {bound:,g}" for words, bound in bounds.items() if bound is not None)
        self.metrics.append(Metric(name, float(value), target, not met))
        self.benchmark.extra_info[name] = float(value)

    def record_speedup(self, ours, at_least=None):
        """Our speed as a multiple of the fastest peer's."""
        fastest = min(self.peer_seconds, key=self.peer_seconds.get)
        self.record_metric(f"times the speed of {fastest}", self.peer_seconds[fastest] / ours, at_least)
