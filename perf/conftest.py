"""CPU time on one thread by default, the `bench` fixture, and the summary of figures and targets."""

import pytest
import torch
from timing import Bench, get_cpu_seconds

torch.set_num_threads(1)
_metrics = {}


def pytest_collection_modifyitems(items):
    for item in items:
        if "bench" in item.fixturenames and not item.get_closest_marker("benchmark"):
            item.add_marker(pytest.mark.benchmark(timer=get_cpu_seconds))


@pytest.fixture
def bench(benchmark, request):
    bench = Bench(benchmark)
    _metrics[request.node.nodeid] = bench.metrics
    return bench


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:  # a test that skips because a peer is missing still fails on a missed target
        if missed := [metric for metric in _metrics.get(item.nodeid, ()) if metric.missed]:
            pytest.fail("; ".join(f"{f.name}: {f.value:,.4g}, not {f.target}" for f in missed), pytrace=False)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures and targets")
    for test, metrics in _metrics.items():
        if metrics:
            terminalreporter.line(test.rpartition("/")[2], bold=True)
        for name, value, target, missed in metrics:
            formatted = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
            verdict = target and f" ({'MISSED' if missed else 'met'}: {target})"
            terminalreporter.line(f"{formatted:>14}  {name}{verdict}", red=missed)
