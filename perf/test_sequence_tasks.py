"""The sequence toys beside POPGym, at its easy and hard sizes."""

from functools import partial

import pytest
from stepping import make_single_loop, make_vector_loop
from timing import measure_cpu_seconds

STEP_COUNT, WIDTH = 5000, 1024

each_pair = pytest.mark.parametrize(
    ("name", "options", "peers"),
    [
        ("autoencode", {"length": 52}, ["AutoencodeEasy"]),
        ("autoencode", {"length": 156}, ["AutoencodeHard"]),
        ("count-recall", {"symbols": 2, "copies": 26}, ["CountRecallEasy"]),
        ("count-recall", {"symbols": 13}, ["CountRecallHard"]),
        ("bandit", {"arms": 10, "uniform_means": True}, ["MultiarmedBanditEasy"]),
        ("bandit", {"arms": 30, "uniform_means": True}, ["MultiarmedBanditHard"]),
        ("endless-t-maze", {"channels": 6}, ["MultiarmedBanditHard", "AutoencodeHard", "RepeatFirstHard"]),
    ],
    ids=str,
)


def make_peer_timers(peers):
    pytest.importorskip("popgym")
    return {
        peer: partial(measure_cpu_seconds, make_single_loop(f"popgym-{peer}-v0", STEP_COUNT))
        for peer in peers
    }


@each_pair
def test_make_beside_popgym(bench, name, options, peers):
    run_steps = make_single_loop(f"hdpbench/{name}-v0", STEP_COUNT, **options)
    elapsed = bench.time(run_steps, rounds=9, peers=make_peer_timers(peers))
    bench.record_metric("steps/s", STEP_COUNT / elapsed)
    bench.record_speedup(elapsed, at_least=2)


@each_pair
def test_make_vec_beside_popgym(bench, name, options, peers):
    run_steps = make_vector_loop(f"hdpbench/{name}-v0", WIDTH, STEP_COUNT // 10, **options)
    elapsed = bench.time(run_steps, rounds=5, peers=make_peer_timers(peers)) * 10 / WIDTH
    bench.record_metric("steps/s", STEP_COUNT / elapsed)
    bench.record_speedup(elapsed, at_least=20)
