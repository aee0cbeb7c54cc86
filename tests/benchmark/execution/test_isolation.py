import errno
import os
import signal
import time
from pathlib import Path

import psutil
import pytest

import hdpbench
from hdpbench.results import store

PLUGIN = Path(__file__).parents[2] / "support" / "faulty_agents.py"


def write_matrix(directory, faults, keys=""):
    (directory / "m.toml").write_text(f"""seeds = 1
steps = 100
plugins = ['{PLUGIN}']
envs = ["t-maze"]
agents = [{{ name = "faulty", sweep = {{ fault = {faults} }} }}, "random"]
{keys}""")
    return directory / "m.toml"


@pytest.mark.slow
def test_each_fault_fails_its_run_alone(command, tmp_path):
    done = command("run", write_matrix(tmp_path, ["raise", "nan", "invalid", "kill", "exit", "print"]))
    assert done.returncode == 1 and "Traceback" not in done.stderr and "chatter" not in done.stdout
    runs = hdpbench.load(tmp_path / "results/m").runs.set_index("agent")
    for fault, status, cause in [
        ("raise", "failed", "RuntimeError: out of ideas"),
        ("nan", "diverged", "the loss became nan"),
        ("invalid", "failed", "invalid action: 99"),
        ("kill", "failed", "worker was killed"),
        ("exit", "failed", "worker exited with status 3"),
    ]:
        run = runs.loc[f"faulty fault={fault}"]
        assert run.status == status and cause in run.cause and cause in done.stderr
    assert runs.counted_return["faulty fault=nan"] == runs.test_return["random"]
    assert runs.status["faulty fault=print"] == runs.status["random"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "limit"), [("hang", "hang_limit"), ("slow", "time_limit")])
def test_a_run_past_a_limit_is_stopped(tmp_path, monkeypatch, fault, limit):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cold"))  # compiling counts toward neither limit
    earlier = set(psutil.Process().children())  # such as the helper that multiprocessing leaves running
    runs = hdpbench.run(write_matrix(tmp_path, [fault, "none"], f"{limit} = 4"), tmp_path / "out").runs
    assert runs.status.tolist() == ["failed", "ok", "ok"] and limit in runs.cause[0]
    assert set(psutil.Process().children()) <= earlier


@pytest.fixture
def hanging(command, tmp_path):
    """A command that has stored one run and is stuck in another, with the processes that it has started."""
    running = command("run", write_matrix(tmp_path, ["hang"]), "--workers", 2, wait=False)
    while not list(tmp_path.glob("results/m/runs/*")):
        assert running.poll() is None
        time.sleep(0.05)
    workers = psutil.Process(running.pid).children(recursive=True)
    assert len(workers) == 2
    yield running, workers
    running.kill()
    running.communicate()


@pytest.mark.slow
def test_a_busy_directory_can_be_read_but_not_written_and_ctrl_c_leaves_nothing(hanging, command, tmp_path):
    running, workers = hanging
    second = command("run", "m.toml")
    assert second.returncode == 2 and "another command is writing" in second.stderr
    assert "incomplete" in hdpbench.load(tmp_path / "results/m").table().lower()
    running.send_signal(signal.SIGINT)
    _, said = running.communicate(timeout=60)
    assert running.returncode == 130 and "same command again" in said and "Traceback" not in said
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.slow
def test_workers_end_with_a_killed_command(hanging):
    running, workers = hanging
    running.kill()
    running.communicate(timeout=60)  # the workers hold its standard error open while they live
    _, left = psutil.wait_procs(workers, timeout=0.5)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)


@pytest.mark.slow
def test_a_full_disk_loses_no_stored_run(tmp_path, monkeypatch):
    matrix = {"agents": ["random"], "envs": ["t-maze"], "seeds": 2}
    before = hdpbench.run(matrix, tmp_path, workers=1).runs

    def fill_up(descriptor):
        if os.fstat(descriptor).st_size > 2000:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(hdpbench.UserError, match="No space left"):
        patch.setattr(store.os, "fsync", fill_up)
        hdpbench.run(matrix, tmp_path, seeds=3, workers=1)
    after = hdpbench.load(tmp_path).runs
    assert after.test_return[:2].equals(before.test_return) and after.status[2] != "ok"
    assert len(list(tmp_path.glob("runs/*"))) == 2
