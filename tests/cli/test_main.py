import csv
import os
import select
import subprocess
import sys

import pytest
import torch

import hdpbench
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.plugins.loader import PluginRegistry
from hdpbench.cli import descriptions
from hdpbench.envs.registry import TASKS


def test_run_prints_the_table_that_table_prints(command, tmp_path):
    process = command(
        "run", "--agents", "optimal,td3,random", "--envs", "t-maze", "--seeds", 2, "--steps", 50
    )
    assert (
        process.returncode == 0
        and "6 runs" in process.stderr
        and "needs continuous actions" in process.stdout
    )
    assert process.stdout.strip() == command("table", "results/quick").stdout.strip()
    results = hdpbench.load(tmp_path / "results/quick")
    rows = {row["agent"]: row for row in csv.DictReader(results.table("csv").splitlines())}
    assert float(rows["optimal"]["mean"]) == 1 and float(rows["random"]["ci_high"]) < 0
    assert results.manifests[0].command == (
        "hdpbench run quick --agents optimal,td3,random --envs t-maze --seeds 2 --steps 50"
    )
    assert {"numpy", "numba", "processor", "python"} <= results.record("random", "t-maze")[
        1
    ].provenance.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run quik", "unknown matrix 'quik'; did you mean 'quick'?"),
        ("run absent.toml", "there is no matrix file 'absent.toml'"),
        ("run --agents lstmq", "unknown agent 'lstmq'; did you mean 'lstm-q'?"),
        ("run --agents random --envs t_maze", "unknown task 't_maze'; did you mean 't-maze'?"),
        ("run --seeds 0", "seeds = 0"),
        ("run --sedes 2", "--seeds"),
        ("rnu", "'run'"),
        ("run --agents random --workers 0", "workers = 0"),
        ("run --device gpu", "unknown device 'gpu'"),
        pytest.param(
            "run --device cuda",
            "needs a GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU"),
        ),
    ],
)
def test_invalid_input_prints_one_line_before_any_work(command, tmp_path, arguments, message):
    process = command(*arguments.split())
    assert process.returncode == 2 and message in process.stderr and len(process.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_a_terminal_shows_progress_before_the_matrix_is_checked(command, tmp_path):
    (tmp_path / "slow.py").write_text("import sys; sys.stdin.read()")
    terminal = os.environ | {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    with command("run", "--plugin", "slow.py", wait=False, env=terminal, stdin=subprocess.PIPE) as running:
        assert select.select([running.stderr], [], [], 60)[0]
        assert "checking the matrix" in running.communicate()[1]


@pytest.mark.slow
def test_a_dry_run_estimates_and_writes_nothing(command, tmp_path):
    process = command(
        "run", "--agents", "sig-q", "--envs", "t-maze", "--steps", 10**9, "--dry-run", "--workers", 1
    )
    assert "sig-q on t-maze: 5 seeds of 1,000,000,000 steps; 5 to run" in process.stdout
    assert "5 runs to do: about" in process.stdout and "about 0:0" not in process.stdout
    assert not list(tmp_path.iterdir())


def test_list_describes_everything_and_every_option():
    plugins = PluginRegistry()
    overview = descriptions.format_overview(plugins)
    for registry in (AGENTS, TASKS):
        for name in registry.built_in:
            assert f"\n  {name} " in overview and registry[name].__doc__
            for option, _, text in descriptions.iterate_options(registry[name].Options):
                assert text, f"{name} does not describe {option}"
    assert "length = 10" in descriptions.describe_entry(plugins, "t-maze")
    assert "Search space" in descriptions.describe_entry(plugins, "lstm-q")


@pytest.mark.parametrize("encoding", ["cp1252", pytest.param("ascii", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_output_is_utf_8_whatever_the_encoding_of_standard_output(command, encoding):
    settings = {"env": os.environ | {"PYTHONIOENCODING": encoding}, "encoding": "utf-8", "errors": "replace"}
    process = command("run", "--agents", "random", "--envs", "t-maze", "--seeds", 2, **settings)
    assert process.returncode == 0 and "─" in process.stdout
    listed = command("list", "--markdown", **settings)
    assert listed.returncode == 0 and not listed.stdout.isascii()


@pytest.mark.parametrize("module", ["typer", "numpy", "gymnasium"])
def test_ctrl_c_during_an_import_prints_no_traceback(command, tmp_path, module):
    (tmp_path / "sitecustomize.py").write_text(f"""import signal, sys
def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt_import)
""")
    search_path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    process = command(
        "run", "--agents", "random", "--envs", "t-maze", env=os.environ | {"PYTHONPATH": search_path}
    )
    assert process.returncode == 130 and "Traceback" not in process.stderr


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, hdpbench",
        "import hdpbench, gymnasium",
        "import hdpbench, importlib.util; importlib.util.find_spec('gymnasium'); import gymnasium.spaces",
    ],
)
def test_gymnasium_ids_are_registered_in_any_import_order(imports):
    code = f"{imports}; print(gymnasium.spec('hdpbench/tiger-v0').kwargs)"
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True)
    assert output.strip() == "{'task': 'tiger'}"


@pytest.mark.parametrize("workers", ["2", 1.5, True])
def test_workers_must_be_an_integer(tmp_path, workers):
    with pytest.raises(hdpbench.UserError, match=f"workers = {workers!r}: expected an integer"):
        hdpbench.run({"agents": ["random"], "envs": ["t-maze"]}, tmp_path, workers=workers)


def test_the_command_starts_without_heavy_imports():
    code = "import sys, hdpbench.cli.main; print(*{'torch', 'numba', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
