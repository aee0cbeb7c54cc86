import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

import hdpbench
from hdpbench.benchmark.execution import executors
from hdpbench.benchmark.training.provenance import get_software

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
SMALL_MATRIX = {"agents": ["random"], "envs": ["t-maze"], "seeds": 2, "test_episodes": 5}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def test_other_versions_are_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "get_software", lambda: get_software() | {"numpy": "1.0"})
    with (
        ThreadPoolExecutor(1) as executor,
        pytest.raises(hdpbench.UserError, match=r"has numpy .*, not 1\.0"),
    ):
        hdpbench.run({"agents": ["random"], "envs": ["t-maze"]}, tmp_path / "out", executor=executor)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_any_executor_gives_the_local_results(tmp_path, assert_same_results):
    matrix = {"agents": ["sig-q"], "envs": ["t-maze"], "steps": 30_000, "seeds": 3, "checkpoint_every": 0.02}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        remote = hdpbench.run(matrix, tmp_path / "remote", executor=executor)
    assert_same_results(remote, hdpbench.run(matrix, tmp_path / "local", workers=1))


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(tmp_path, examples, assert_same_results):
    from distributed import LocalCluster

    files = tmp_path / "files"
    files.mkdir()
    shutil.copy(examples / "agent.py", files)
    prices = [
        f"{1_600_000_000 + 86_400 * i},{p},{p + 2},{p - 2},{p + 1}" for i in range(600) if (p := 50 + i % 17)
    ]
    (files / "prices.csv").write_text("\n".join(["time,open,high,low,close", *prices]))
    matrix = {
        "seeds": 3,
        "steps": 30_000,
        "checkpoint_every": 0.1,
        "plugins": [str(files / "agent.py")],
        "agents": ["trace-q", "sig-q", "lstm-q"],
        "envs": ["t-maze", {"name": "trading", "data": str(files / "prices.csv"), "accept_jumps": True}],
    }
    local, out = hdpbench.run(matrix, tmp_path / "local", workers=1), tmp_path / "cluster"
    assert set(local.runs.status) == {"ok"}
    stored_at_kill = []

    def kill_worker(victim):
        while not (out / "manifest.json").exists():
            time.sleep(0.01)
        shutil.rmtree(files)  # from here on, workers have only what the jobs carry
        while len(list(out.glob("runs/*"))) < 3:
            time.sleep(0.01)
        psutil.Process(victim).kill()
        stored_at_kill.append(len(list(out.glob("runs/*"))))

    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        threading.Thread(target=kill_worker, args=(cluster.workers[0].pid,), daemon=True).start()
        remote = hdpbench.run(matrix, out, scheduler=cluster.scheduler_address)
        family = psutil.Process().children(recursive=True)
        assert not [
            process for process in family if "hdpbench.benchmark.execution.worker" in process.cmdline()
        ]
    assert 3 <= stored_at_kill[0] < len(local.runs)
    assert_same_results(remote, local)


@without_gpu
def test_cuda_on_an_executor_without_a_gpu_stops_before_any_work(tmp_path):
    matrix = SMALL_MATRIX | {"agents": ["lstm-q"], "steps": 10}
    with ThreadPoolExecutor(1) as executor, pytest.raises(hdpbench.UserError, match="needs a GPU"):
        hdpbench.run(matrix, tmp_path / "out", executor=executor, device="cuda")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@without_gpu
def test_a_late_dask_worker_without_a_gpu_stores_no_run(tmp_path):
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        cluster.adapt(maximum=1)
        with pytest.raises(hdpbench.UserError, match="needs a GPU"):
            hdpbench.run(SMALL_MATRIX, tmp_path, executor=client, device="cuda")
    assert not list(tmp_path.glob("runs/*"))


class KilledWorker(Exception):
    """A mock of Dask's exception, since the quick tests run without Dask."""


class LossyExecutor(ThreadPoolExecutor):
    """Fails the first `loss_count` submissions of seed 0."""

    def __init__(self, loss_count, error_type=KilledWorker):
        super().__init__(1)
        self.error_type = error_type
        self.remaining_losses = loss_count

    def submit(self, function, first_argument, *arguments):
        if hasattr(first_argument, "spec") and first_argument.spec.seed == 0 and self.remaining_losses:
            self.remaining_losses -= 1
            future = Future()
            future.set_exception(self.error_type())
            return future
        return super().submit(function, first_argument, *arguments)


@pytest.mark.parametrize(("loss_count", "status"), [(3, "ok"), (4, "failed")])
@pytest.mark.slow
def test_a_job_is_resubmitted_three_times_after_killed_worker(tmp_path, capfd, loss_count, status):
    with LossyExecutor(loss_count) as executor:
        runs = hdpbench.run(SMALL_MATRIX, tmp_path, executor=executor).runs
    assert runs.status.tolist() == [status, "ok"]
    assert capfd.readouterr().err.count("(KilledWorker); resubmitting") == 3


@pytest.mark.slow
def test_a_job_that_the_executor_cancels_is_resubmitted(tmp_path):
    with LossyExecutor(1, CancelledError) as executor:
        assert hdpbench.run(SMALL_MATRIX, tmp_path, executor=executor).runs.status.tolist() == ["ok", "ok"]


@pytest.mark.slow
def test_dasks_own_killed_worker_leads_to_resubmission(tmp_path, capfd):
    import dask
    from distributed import Client, LocalCluster

    def kill_busy_worker(worker):
        wait_until(worker.children)
        worker.kill()

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        worker = psutil.Process(cluster.workers[0].pid)
        threading.Thread(target=kill_busy_worker, args=(worker,), daemon=True).start()
        runs = hdpbench.run(SMALL_MATRIX, tmp_path, executor=client).runs
    assert runs.status.tolist() == ["ok", "ok"]
    assert "(KilledWorker); resubmitting" in capfd.readouterr().err


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_a_tls_scheduler_needs_certificates_and_its_lack_of_workers_is_reported(command, tmp_path):
    from distributed import LocalCluster, Security

    security = Security.temporary()
    environment = dict(os.environ)
    for name, content in {
        "CA_FILE": security.tls_ca_file,
        "CLIENT__CERT": security.tls_client_cert,
        "CLIENT__KEY": security.tls_client_key,
    }.items():
        (tmp_path / name).write_text(content)
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{name}"] = str(tmp_path / name)

    with LocalCluster(n_workers=0, threads_per_worker=1, security=security, **LOOPBACK) as cluster:
        assert cluster.scheduler_address.startswith("tls://")
        arguments = "run", "--agents", "random", "--envs", "t-maze", "--scheduler", cluster.scheduler_address
        refused = command(*arguments)
        assert refused.returncode == 2 and "TLS__CA_FILE" in refused.stderr
        assert "Traceback" not in refused.stderr

        with command(*arguments, wait=False, env=environment) as running:
            watchdog = threading.Timer(90, running.kill)
            watchdog.start()
            assert any("no workers are connected" in line for line in running.stderr)
            cluster.scale(1)
            table, _ = running.communicate()
            watchdog.cancel()
    assert running.returncode == 0 and "random" in table


MOCK_SBATCH = """#!{python}
import subprocess, sys
from pathlib import Path
script = Path(sys.argv[1]).read_text()
with open("jobs.log", "a") as log:
    queued = "sleep 3\\n" + script
    job = subprocess.Popen(["bash", "-c", queued], stdout=log, stderr=log, start_new_session=True)
Path("jobs", str(job.pid)).write_text(script)
print("Submitted batch job", job.pid)
"""
MOCK_SCANCEL = "#!/bin/sh\necho $1 >> cancelled.log\n"
GATED_AGENT = """
import os, time
import numpy as np
import hdpbench

class Gated(hdpbench.Agent):
    name = "gated"
    learns = False

    def act(self, batch):
        open("started", "a").close()
        while not os.path.exists("released"):
            time.sleep(0.05)
        return np.zeros(batch.size, int)
"""


def list_processes(job_file):
    """The live processes of a mock SLURM job, which leads a session."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) == int(job_file.name) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def signal_job(job_file, number):
    for process in list_processes(job_file):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.mark.slow
@pytest.mark.parametrize("job_end", ["lifetime", "wall time"])
def test_the_documented_slurm_recipe_replaces_jobs_that_end(tmp_path, job_end):
    page = (Path(__file__).parents[3] / "docs/clusters.md").read_text(encoding="utf-8")
    (recipe,) = [block for block in re.findall(r"(?ms)^```\w+\n(.*?)^```$", page) if "SLURMCluster" in block]
    matrix = SMALL_MATRIX | {"agents": ["gated"], "plugins": ["gated.py"], "seeds": 30}
    substitutions = {
        '"ib0"': '"lo"',
        "cores=16": "cores=1",
        "maximum_jobs=8": "maximum_jobs=1",
        ":8787": ":0",
        '"memory"': f"{matrix!r}, 'out'",
    }
    if job_end == "lifetime":
        substitutions |= {
            "--lifetime=230m": "--lifetime=25s",
            "--lifetime-stagger=5m": "--lifetime-stagger=0s",
        }
    for documented, local in substitutions.items():
        assert documented in recipe
        recipe = recipe.replace(documented, local)
    (tmp_path / "recipe.py").write_text(recipe)
    (tmp_path / "gated.py").write_text(GATED_AGENT)
    (jobs := tmp_path / "jobs").mkdir()
    for name, script in {
        "sbatch": MOCK_SBATCH.format(python=sys.executable),
        "scancel": MOCK_SCANCEL,
    }.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "3s",
    }

    with (tmp_path / "recipe.log").open("w") as log:
        running = subprocess.Popen(
            [sys.executable, "recipe.py"], cwd=tmp_path, env=environment, stdout=log, stderr=log
        )
    try:
        wait_until(lambda: (tmp_path / "started").exists() or running.poll() is not None)
        first_job = min(jobs.iterdir(), key=lambda file: file.stat().st_mtime)
        script = first_job.read_text()
        assert (
            "tls://127.0.0.1" in script
            and "--tls-key" in script
            and "--dashboard-address=127.0.0.1" in script
        )
        if job_end == "wall time":
            signal_job(first_job, signal.SIGTERM)
            time.sleep(2)
            signal_job(first_job, signal.SIGKILL)
        wait_until(lambda: len(list(jobs.iterdir())) > 1)
        (tmp_path / "released").touch()
        assert running.wait(240) == 0
    finally:
        running.kill()
        running.wait()
        for job_file in jobs.iterdir():
            signal_job(job_file, signal.SIGKILL)
    assert hdpbench.load(tmp_path / "out").runs.status.tolist() == ["ok"] * 30
    assert "no workers are connected" in (tmp_path / "recipe.log").read_text()
