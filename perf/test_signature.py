"""Every signature backend, and the native one against the fastest library that is installed."""

from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import get_args

import numpy as np
import pytest
import torch
from timing import measure_cpu_seconds

from hdpbench import UserError, signature
from hdpbench.agents.signature.backends import BackendName, check_installed, load_backend

shapes = pytest.mark.parametrize(("channels", "depth"), [(2, 7), (3, 5), (5, 4), (8, 3)])


def make_random_walks(count, length, channels):
    return np.random.default_rng(0).normal(size=(count, length, channels)).cumsum(axis=1) / np.sqrt(length)


def make_loop(call_count, work, *arguments):
    def loop():
        for _ in range(call_count):
            work(*arguments)

    return loop


@pytest.mark.parametrize(("count", "length"), [(1, 20), (32, 2000)], ids=["small", "tenfold"])
@pytest.mark.parametrize("work", ["updates", "whole", "prefixes"])
@pytest.mark.parametrize("backend", get_args(BackendName))
def test_backend(bench, backend, work, count, length):
    try:
        check_installed(backend)
    except UserError as error:
        pytest.skip(str(error))
    paths, instance = make_random_walks(count, length, 3), load_backend(backend, 3, 4)
    call = {
        "updates": make_loop(length, instance.extend, np.zeros((count, instance.terms)), paths[:, :2] / 100),
        "whole": lambda: signature(paths, 4, backend),
        "prefixes": lambda: signature(paths, 4, backend, prefixes=True),
    }[work]
    bench.record_metric("points/s", count * length / bench.time(call, rounds=2, warm_up=True))


def compare_with_libraries(bench, native_call, library_calls, call_count, target):
    """`library_calls` holds a call for each library, which takes the library's module."""
    peers = {}
    for name, call in library_calls.items():
        with suppress(ModuleNotFoundError):
            peers[name] = partial(measure_cpu_seconds, make_loop(call_count, call, import_module(name)))
    if not peers:
        pytest.skip(f"none of {', '.join(library_calls)} is installed")
    elapsed = bench.time(make_loop(call_count, native_call), rounds=7, warm_up=True, peers=peers)
    bench.record_metric("µs per call", 1e6 * elapsed / call_count)
    bench.record_speedup(elapsed, at_least=target)


@shapes
@pytest.mark.parametrize(("batch", "call_count", "target"), [(1, 300, 2), (256, 20, 5)])
def test_one_point_update(bench, channels, depth, batch, call_count, target):
    native, segment = load_backend("native", channels, depth), make_random_walks(batch, 2, channels) / 100
    previous = signature(make_random_walks(batch, 10, channels), depth).copy()
    running, increment = previous.copy(), segment[:, 1] - segment[:, 0]
    start, end, initial = map(torch.tensor, (segment[:, 0], segment[:, 1:], previous))
    library_calls = {
        "signatory": lambda library: library.signature(end, depth, basepoint=start, initial=initial),
        "iisignature": lambda library: library.sigjoin(previous, increment, depth),
        "pysiglib": lambda library: library.sig_join(previous, increment, channels, depth),
    }
    compare_with_libraries(bench, lambda: native.extend(running, segment), library_calls, call_count, target)


@shapes
@pytest.mark.parametrize(
    ("prefixes", "batch", "target"), [(False, 1, 1.5), (False, 256, 1.5), (True, 1, 2), (True, 64, 2)]
)
def test_paths(bench, channels, depth, prefixes, batch, target):
    paths = make_random_walks(batch, 200, channels)
    tensor = torch.tensor(paths)
    library_calls = {
        "signatory": lambda library: library.signature(tensor, depth, stream=prefixes),
        "iisignature": lambda library: library.sig(paths, depth, 2 if prefixes else 0),
    }
    if not prefixes:
        library_calls["pysiglib"] = lambda library: library.sig(paths, depth)
    native_call = partial(signature, paths, depth, prefixes=prefixes)
    compare_with_libraries(bench, native_call, library_calls, 20 if batch == 1 else 1, target)
