import runpy
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

pytest_plugins = ["support.synthetic_stores"]

EXAMPLES = Path(__file__).parents[1] / "examples"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# A shell's background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party reference files beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the third-party reference files (../shared) are absent")
    return directory


@pytest.fixture(scope="session")
def examples():
    return EXAMPLES


@pytest.fixture(scope="session")
def trace_q():
    return runpy.run_path(str(EXAMPLES / "agent.py"))["TraceQ"]


@pytest.fixture
def command(tmp_path):
    """Runs `hdpbench` as a user would, in an empty directory."""

    def run(*words, wait=True, **settings):
        line = [sys.executable, "-m", "hdpbench", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
        return (subprocess.run if wait else subprocess.Popen)(line, **pipes, **settings)

    return run


@pytest.fixture(scope="session")
def assert_same_results():
    """Compares all that two directories hold, but for timings."""

    def compare(one, other):
        for name in ("runs", "episodes", "curves", "training", "steps"):
            frames = [getattr(r, name).drop(columns="seconds", errors="ignore") for r in (one, other)]
            assert len(frames[0]) and frames[0].equals(frames[1]), name

    return compare


@pytest.fixture
def prices(tmp_path):
    """Write closes as a file of weekday bars. Each bar opens at the last close, unless opens are given."""
    names = count()

    def write(close, open_=None, volume=None, freq="B"):
        close = np.asarray(close, float)
        open_ = np.r_[close[0], close[:-1]] if open_ is None else np.asarray(open_, float)
        bars = {
            "open": open_,
            "high": np.maximum(open_, close),
            "low": np.minimum(open_, close),
            "close": close,
        }
        times = pd.date_range("2015-01-01", periods=len(close), freq=freq, name="date")
        file = tmp_path / f"prices-{next(names)}.csv"
        pd.DataFrame(bars | ({} if volume is None else {"volume": volume}), times).to_csv(file)
        return str(file)

    return write


@pytest.fixture
def walk():
    return 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 300).cumsum())
