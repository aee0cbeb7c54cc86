"""Every command from a cold start, the first progress line, and the harness's own cost."""

import os
import subprocess
from functools import cache
from time import perf_counter

import numpy as np
import oanda_server
import pytest
import tomli_w
import typer.main
from timing import HDPBENCH, mark_long, run_cli, wall_clock
from workloads import write_bars

import hdpbench
from hdpbench.analysis.tables.render import DATA_EXPORTERS, TABLE_RENDERERS
from hdpbench.benchmark.config.matrix import list_built_in_matrices
from hdpbench.benchmark.execution.executors import resolve_worker_count
from hdpbench.cli.main import app
from hdpbench.results.documents import dump_document
from hdpbench.results.schema import CellEntry
from hdpbench.results.store import Store

QUICK, TENFOLD, HUGE = (5, 3, 5), (5, 30, 5), (20, 50, 10)
"""Results directories, as (agents, tasks, seeds)."""
SMALL_MATRIX = {"agents": ["sig-q"], "envs": ["t-maze"], "seeds": 2, "steps": 1000}
TENFOLD_MATRIX = {"agents": ["sig-q"], "envs": [{"name": "t-maze", "sweep": {"length": [*range(10, 20)]}}]}


def list_inputs(node, words=()):
    """Each command of the program, with the names of its arguments."""
    if not hasattr(node, "commands"):
        return {" ".join(words): [each.name for each in node.params if each.param_type_name == "argument"]}
    found = (list_inputs(child, (*words, name)) for name, child in node.commands.items())
    return {line: names for part in found for line, names in part.items()}


COMMANDS = list_inputs(typer.main.get_command(app))
del COMMANDS["candles fetch"], COMMANDS["table"]  # one needs a server, and the other comes in each format
COMMANDS |= {f"table --format {format}": ["directories"] for format in TABLE_RENDERERS | DATA_EXPORTERS}
COMMANDS |= {"run --dry-run": ["matrix"], "check": ["agent"]}
DRAWING = ("plot", "report", "leaderboard")
SLOW_AT_TENFOLD = ("run", "tune", "check", *DRAWING)


@pytest.fixture(scope="session")
def real_run(tmp_path_factory):
    results = hdpbench.run(SMALL_MATRIX, tmp_path_factory.mktemp("real"), workers=1, quiet=True)
    return results.record("sig-q", "t-maze")


@pytest.fixture(scope="session")
def make_results(real_run, tmp_path_factory):
    """Copies of a real run, each with its own return. The store would flush each to the disk."""
    source, record = real_run
    manifest, rng = source.read_manifest(), np.random.default_rng(0)

    def copy(directory, agent, env, seed):
        named = {"agent": (record.spec.agent, agent), "task": (record.spec.task, env)}
        parts = {key: part.model_copy(update={"name": name}) for key, (part, name) in named.items()}
        spec = type(record.spec)(**parts, protocol=record.spec.protocol, seed=seed)
        own = record.model_copy(
            update={"spec": spec, "test_return": rng.random(), "curve_return": rng.random()}
        )
        (run := directory / "runs" / spec.key).mkdir(parents=True)
        (run / "run.json").write_bytes(dump_document(own))
        for name in record.checksums:
            os.link(source.directory / "runs" / record.spec.key / name, run / name)
        return spec.key

    def entries(like, count):
        return [
            like.model_copy(update=dict.fromkeys(("label", "name"), f"{like.name}-{n}")) for n in range(count)
        ]

    @cache
    def write(agent_count, task_count, seeds):
        store = Store(tmp_path_factory.mktemp("copies"))
        agents, envs = entries(manifest.agents[0], agent_count), entries(manifest.envs[0], task_count)
        cells = [
            CellEntry(
                agent=a.name,
                env=e.name,
                keys=[copy(store.directory, a.name, e.name, n) for n in range(seeds)],
            )
            for e in envs
            for a in agents
        ]
        with store.lock_for_writing():
            store.write_manifest(manifest.model_copy(update={"agents": agents, "envs": envs, "cells": cells}))
        return store.directory

    return write


def write_matrix(directory, fields):
    (directory / "m.toml").write_text(tomli_w.dumps(fields))
    return directory / "m.toml"


@pytest.mark.parametrize(
    ("line", "size"),
    [(line, "small") for line in COMMANDS]
    + [
        (mark_long if line in SLOW_AT_TENFOLD else pytest.param)(line, "tenfold")
        for line, names in COMMANDS.items()
        if set(names) - {"name"}
    ],
)
def test_command(bench, make_results, tmp_path, line, size):
    small = size == "small"
    inputs = {
        "directories": lambda: make_results(*QUICK if small else TENFOLD),
        "matrix": lambda: write_matrix(tmp_path, SMALL_MATRIX if small else TENFOLD_MATRIX),
        "agent": lambda: "sig-q" if small else "lstm-q",
        "file": lambda: write_bars(tmp_path / "bars.csv", 300 if small else 100_000),
    }
    arguments = [inputs[name]() for name in COMMANDS[line] if name in inputs]
    elapsed = bench.time(lambda: run_cli(*line.split(), *arguments, directory=tmp_path))
    limit = ({"table": 2} | dict.fromkeys(DRAWING, 10)).get(line.split()[0])
    bench.record_metric("seconds", elapsed, at_most=limit if small else None)


@pytest.mark.parametrize("count", [300, 100_000], ids=["small", "tenfold"])
def test_fetching_candles(bench, tmp_path, count):
    with oanda_server.serve_candles(count) as url:
        words = f"candles fetch EUR_USD --granularity M1 --start {oanda_server.START} --url {url}".split()
        bench.record_metric(
            "seconds", bench.time(lambda: run_cli(*words, directory=tmp_path, OANDA_TOKEN="none"))
        )
    assert f"wrote {count:,} candles" in bench.result


@pytest.mark.parametrize(("name", "limit"), [("table", 10), *(mark_long(name, 90) for name in DRAWING)])
def test_on_the_shipped_reference(bench, tmp_path, name, limit):
    elapsed = bench.time(lambda: run_cli(name, "--with-reference", directory=tmp_path))
    bench.record_metric("seconds", elapsed, at_most=limit)


def test_a_table_of_own_runs_among_the_reference(bench, tmp_path):
    hdpbench.run("reference", tmp_path, agents="sig-q", envs="t-maze", seeds=2, workers=1, quiet=True)
    bench.record_metric(
        "seconds", bench.time(lambda: run_cli("table", tmp_path, "--with-reference")), at_most=2
    )
    assert "lstm-q" in bench.result


@pytest.mark.long
@pytest.mark.parametrize(
    ("line", "shape", "limit"),
    [
        (f"table --format {format}", shape, 10)
        for shape in (HUGE, (2, 2, 2500), (500, 10, 2))
        for format in ("text", "json")
    ]
    + [(name, HUGE, 90) for name in DRAWING],
    ids=str,
)
def test_on_10_000_runs(bench, make_results, line, shape, limit):
    directory = make_results(*shape)
    bench.record_metric("seconds", bench.time(lambda: run_cli(*line.split(), directory)), at_most=limit)


@pytest.mark.parametrize("shape", [QUICK, TENFOLD], ids=["small", "tenfold"])
@pytest.mark.parametrize("frame", ["runs", "episodes", "curves"])
def test_loading_results_in_python(bench, make_results, frame, shape):
    directory = make_results(*shape)
    bench.record_metric("seconds", bench.time(lambda: len(getattr(hdpbench.load(directory), frame))))


@wall_clock
@pytest.mark.parametrize("runs", [5, 750], ids=["small", "tenfold"])
def test_writing_results(bench, real_run, tmp_path, runs):
    (source, record), store = real_run, Store(tmp_path)
    files = {name: source.read(record, name) for name in record.checksums}
    specs = [type(record.spec)(**dict(record.spec) | {"seed": seed}) for seed in range(runs)]
    with store.lock_for_writing():
        elapsed = bench.time(
            lambda: [store.write_run(record.model_copy(update={"spec": s}), files) for s in specs]
        )
    bench.record_metric("ms a run", 1000 * elapsed / runs)


@wall_clock
def test_help(bench):
    bench.record_metric("seconds", bench.time(lambda: run_cli("--help"), rounds=5), at_most=0.5)


@wall_clock
@pytest.mark.parametrize(
    "matrix",
    [name if name in ("quick", "reference") else mark_long(name) for name in list_built_in_matrices()]
    + [mark_long("reference --seeds 100")],
)
def test_first_progress_line(bench, tmp_path, matrix):
    """Up to the line of a log that counts the runs. A terminal shows a spinner long before."""

    def start():
        line = [*HDPBENCH, "run", *matrix.split()]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as running:
            announced = any(": running " in said for said in running.stderr)
            running.kill()
        assert announced

    bench.record_metric("seconds", bench.time(start, rounds=2), at_most=3)


@wall_clock
@pytest.mark.parametrize("runs", [500, mark_long(10_000)])
def test_a_tiny_run(bench, real_run, tmp_path, runs):
    matrix = SMALL_MATRIX | {"steps": 20, "test_episodes": 2, "eval_every": 0}
    elapsed = bench.time(lambda: hdpbench.run(matrix, tmp_path, seeds=runs, workers=1, quiet=True))
    assert set(bench.result.runs.status) == {"ok"}
    bench.record_metric("ms a run on one worker, all included", 1000 * elapsed / runs, at_most=20)


@pytest.mark.long
@wall_clock
def test_first_compilation_and_run(bench, tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    bench.record_metric(
        "seconds",
        bench.time(lambda: run_cli("run", "--workers", 2, directory=tmp_path, **cache)),
        at_most=240,
    )
    runs = hdpbench.load(tmp_path / "results/quick").runs.query("env != 'mountain-car'")
    returns = runs.pivot(index=["env", "seed"], columns="agent", values="test_return")
    assert returns[["sig-q", "rnn-q", "lstm-q"]].gt(returns["random"], axis=0).all(axis=None)


@pytest.mark.long
@wall_clock
@pytest.mark.skipif(resolve_worker_count(None) < 2, reason="needs two cores")
def test_two_workers_on_quick(bench, tmp_path):
    def run_on_one_worker():
        start = perf_counter()
        run_cli("run", "--workers", 1, "--out", tmp_path / "one")
        return perf_counter() - start

    run_cli("run", "--seeds", 1, "--steps", 1000, directory=tmp_path)  # compiles
    elapsed = bench.time(
        lambda: run_cli("run", "--workers", 2, "--out", tmp_path / "two"),
        peers={"one worker": run_on_one_worker},
    )
    bench.record_metric("seconds", elapsed)
    bench.record_speedup(elapsed, at_least=1.8)
