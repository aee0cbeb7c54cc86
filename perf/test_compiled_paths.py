"""Each special compiled path against its form in ordinary Numba. A path must be 1.5 times as fast to stay."""

import ctypes
import json
import runpy
import sys
from functools import cache, partial
from time import process_time

import numba
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numba.experimental import jitclass
from numba.extending import overload_attribute
from timing import measure_cpu_seconds, run_process

from hdpbench.agents.signature import histories
from hdpbench.agents.signature.backends import load_backend
from hdpbench.agents.signature.features import SignatureFeatures
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.core.problem import Problem
from hdpbench.envs.base import Task
from hdpbench.envs.registry import TASKS
from hdpbench.jit import noalloc, routines
from hdpbench.jit.c_calls import call_uniform
from hdpbench.jit.kernels import specialize_kernel
from hdpbench.jit.struct_pointer import StructPointer, load_struct

MIN_SPEEDUP = 1.5
plain_kernel = numba.njit(error_model="numpy", fastmath={"contract", "reassoc", "nsz"})


def assert_speedup(bench, special, plain, call_count):
    def call_repeatedly(function):
        for _ in range(call_count):
            function()

    baseline = {"the plain form": partial(measure_cpu_seconds, partial(call_repeatedly, plain))}
    elapsed = bench.time(partial(call_repeatedly, special), rounds=7, warm_up=True, peers=baseline)
    bench.record_metric("µs per call", 1e6 * elapsed / call_count)
    bench.record_speedup(elapsed, at_least=MIN_SPEEDUP)


def bind(kernel, *arguments):
    return partial(specialize_kernel(kernel, *arguments), *arguments)


@plain_kernel
def extend_by_horner(signatures, paths, depth):
    """Signatory's fused multiply-exponentiate, in loops."""
    channels = paths.shape[2]
    increment, scratch = np.empty(channels), np.empty((2, channels**depth))
    for row in range(len(paths)):
        for segment in range(paths.shape[1] - 1):
            for channel in range(channels):
                increment[channel] = paths[row, segment + 1, channel] - paths[row, segment, channel]
            for level in range(depth, 0, -1):
                scratch[0, 0], offset, size = 1.0, 0, 1
                for inner_level in range(level):
                    source = scratch[inner_level & 1]
                    terms = signatures[row, offset:]
                    target = terms if inner_level == level - 1 else scratch[1 - (inner_level & 1)]
                    for channel in range(channels):
                        scaled = increment[channel] / (level - inner_level)
                        for word in range(size):
                            index = numba.uintp(word * channels + channel)
                            target[index] = terms[index] + source[word] * scaled
                    size *= channels
                    offset += size


@pytest.mark.parametrize(("channels", "depth"), [(2, 6), (3, 4), (5, 3), (9, 2)])
@pytest.mark.parametrize("operation", ["extend", "signatures"])
def test_chen_step(bench, operation, channels, depth):
    length = 2 if operation == "extend" else 200
    paths = np.random.default_rng(0).normal(size=(64, length, channels)) / 100
    backend = load_backend("native", channels, depth)
    expected = np.zeros((64, backend.terms))
    plain = partial(extend_by_horner, expected, paths, depth)
    plain()
    np.testing.assert_allclose(backend.compute_signatures(paths), expected, atol=1e-12)
    if operation == "extend":
        assert_speedup(bench, partial(backend.extend, expected.copy(), paths), plain, 500)
    else:
        assert_speedup(bench, partial(backend.compute_signatures, paths), plain, 5)


def make_observe_arguments():
    problem = Problem(Box(-1, 1, (2,)), Discrete(3), horizon=50)
    features = SignatureFeatures(problem, SignatureOptions(), seed=0)
    observation, action, first = np.zeros((1, 2)), np.zeros(1, np.int64), np.zeros(1, np.bool_)
    return features.path_config, features.new_memory(1), observation, action, first, True, True


def test_lean_kernels(bench, monkeypatch):
    """One episode, where the cost per call matters most. The speed-up is smaller for a batch."""
    monkeypatch.setattr(noalloc, "noalloc_kernel", plain_kernel)
    plain, arguments = runpy.run_path(histories.__file__)["update_features"], make_observe_arguments()
    assert_speedup(bench, bind(histories.update_features, *arguments), bind(plain, *arguments), 2000)


def test_specialize_kernel(bench):
    arguments = make_observe_arguments()
    dispatched = partial(histories.update_features, *arguments)
    assert_speedup(bench, bind(histories.update_features, *arguments), dispatched, 5000)


def test_struct_pointer(bench):
    """Both forms are specialised, so only the conversion of the arguments differs."""
    observe, arguments = histories.update_features, make_observe_arguments()
    pointer = StructPointer(arguments)
    by_pointer = numba.njit(_nrt=False)(lambda pointer: observe(*load_struct(pointer)))
    assert_speedup(bench, bind(by_pointer, pointer), bind(observe, *arguments), 5000)


@pytest.mark.parametrize("plain_form", ["Generator", "ctypes"])
def test_c_call(bench, plain_form):
    rng = np.random.default_rng(0)
    interface = rng.bit_generator.ctypes
    address = ctypes.cast(interface.next_double, ctypes.c_void_p).value

    special = bind(
        numba.njit(lambda address, state: call_uniform(address, state)), address, interface.state_address
    )
    if plain_form == "Generator":
        plain = bind(numba.njit(lambda rng: rng.random()), rng)
    else:
        plain = bind(
            numba.njit(lambda draw, state: draw(state)), interface.next_double, interface.state_address
        )
    assert_speedup(bench, special, plain, 5000)


def test_single_info(bench):
    task = TASKS["execution"](TASKS["execution"].Options())
    task.reset(np.ones(1, np.bool_), np.zeros(1, np.int64))
    assert_speedup(bench, task.get_single_info, partial(Task.get_single_info, task), 5000)


def time_market(form):
    """Print the seconds to compile and to simulate 20 trading days. It patches modules, so run it once."""
    if form != "routines":
        routines.routine = numba.njit(error_model="numpy")
        routines.inline_routine = numba.njit(error_model="numpy", forceinline=True)
    from hdpbench.envs.market import batch, initialization, simulation
    from hdpbench.envs.market.engine import clock, options, order_sizes

    @numba.njit(error_model="numpy")
    def simulate_day(market, size_table):
        while clock.to_ns(market.now) <= market.config.close:
            simulation._process_next_event(market, size_table[0])
        return market.exchange.checksums.traded_value

    batch.INITIAL_CAPACITY = 2**15  # simulate_day does not grow the tables
    markets, seeds = batch.MarketBatch(options.MarketOptions(), 21), np.arange(21)
    start = process_time()
    initialization.reset_markets(markets.blocks, np.ones(21, np.bool_), seeds, 0 * seeds)
    size_table, states = order_sizes.get_size_table(), list(markets.view_blocks()["market"])
    if form == "jitclass":
        overload_attribute(numba.types.Array, "length")(lambda array: lambda array: len(array))
        states = [convert_to_jitclass(block["market"], block) for block in markets.view_blocks()]
    simulate_day(states[0], size_table)
    compiled = process_time()
    checksum = sum(simulate_day(state, size_table) for state in states[1:])
    print(json.dumps({"compile": compiled - start, "run": process_time() - compiled, "checksum": checksum}))


def convert_to_jitclass(value, tables, path=""):
    """Records become jitclass instances, and tables become arrays."""
    if not isinstance(value, np.void):
        return value
    if path == "exchange.snapshots":  # assigned to `account.snapshot`, so they need its type
        return tuple(convert_to_jitclass(row, tables) for row in tables[path])
    if "rows" in value.dtype.names:
        return tables[path]
    fields = {n: convert_to_jitclass(value[n], tables, f"{path}.{n}".lstrip(".")) for n in value.dtype.names}
    instance = make_jitclass(tuple((name, numba.typeof(field)) for name, field in fields.items()))()
    for name, field in fields.items():
        setattr(instance, name, field)
    return instance


@cache
def make_jitclass(field_types):
    @jitclass(list(field_types))
    class Struct:
        def __init__(self):
            pass

    return Struct


@pytest.mark.long
def test_market_routines_and_records(bench, tmp_path):
    """Routines against `njit` functions on the same records, and those records against jitclasses."""

    def measure(form):
        return json.loads(run_process(sys.executable, __file__, form, NUMBA_CACHE_DIR=str(tmp_path / form)))

    bench.time(lambda: measure("routines"))
    special, functions, classes = bench.result, measure("njit"), measure("jitclass")
    assert special["checksum"] == functions["checksum"] == classes["checksum"]
    bench.record_metric(
        "compilation speed-up of routines", functions["compile"] / special["compile"], MIN_SPEEDUP
    )
    bench.record_metric("simulation speed-up of records", classes["run"] / functions["run"], MIN_SPEEDUP)


if __name__ == "__main__":
    time_market(sys.argv[1])
