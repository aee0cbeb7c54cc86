import json
import random
import shutil
import time
from pathlib import Path

import pytest

import hdpbench
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.results.store import Store

STORED = Path(__file__).with_name("store_format_1")


def get_modification_times(directory):
    return {file: file.stat().st_mtime_ns for file in directory.glob("runs/*/run.json")}


def test_a_directory_grows_and_changed_code_neither_reuses_nor_destroys(examples, tmp_path, capfd):
    plugin = Path(shutil.copy(examples / "agent.py", tmp_path))
    out, matrix = tmp_path / "out", {"agents": ["trace-q"], "envs": ["t-maze"], "seeds": 1, "steps": 500}
    hdpbench.run(matrix, out, plugins=[plugin], workers=1)
    first = get_modification_times(out)
    hdpbench.run(matrix, out, plugins=[plugin], seeds=2, agents="trace-q,random", workers=1)
    assert "reusing 1, running 3" in capfd.readouterr().err
    plugin.write_text(plugin.read_text().replace("return np.mean(errors**2)", "return 7.0"))
    changed = hdpbench.run(matrix, out, plugins=[plugin], workers=1)
    assert len(changed.runs) == 1 and set(changed.training.loss) == {7.0}
    assert len(get_modification_times(out)) == 5 and first.items() <= get_modification_times(out).items()


@pytest.mark.slow
def test_corrupt_files_invalidate_only_their_own_runs(tmp_path, assert_same_results, capfd):
    matrix = {"agents": ["sig-q"], "envs": ["t-maze"], "seeds": 4, "steps": 300, "test_episodes": 20}
    hdpbench.run(matrix, tmp_path / "whole", workers=1)
    out = shutil.copytree(tmp_path / "whole", tmp_path / "damaged")
    runs = sorted(out.glob("runs/*"))
    (runs[0] / "run.json").write_text('{"format": 1, "spec"')
    (runs[1] / "episodes.parquet").write_bytes((runs[1] / "episodes.parquet").read_bytes()[:-9])
    (runs[2] / "weights.safetensors").unlink()
    (out / "checkpoints").mkdir()
    (out / "checkpoints" / f"{runs[0].name}.checkpoint").write_bytes(b"nonsense")
    assert (hdpbench.load(out).runs.status == "ok").sum() == 3
    (out / "manifest.json").write_bytes(b"\0" * 50)
    assert_same_results(hdpbench.run(matrix, out, workers=2), hdpbench.load(tmp_path / "whole"))
    messages = capfd.readouterr().err
    assert "reusing 1, running 3" in messages
    assert "cannot resume from its checkpoint (checksum mismatch)" in messages


def test_another_programs_manifest_is_not_modified(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web page"}')
    for _ in range(2):
        with pytest.raises(hdpbench.UserError, match="not hdpbench's"):
            hdpbench.run({"agents": ["random"], "envs": ["t-maze"]}, tmp_path)
    assert "a web page" in (tmp_path / "manifest.json").read_text()


def test_a_data_file_keys_a_run_by_content_and_not_by_name(tmp_path):
    def key(name, price):
        rows = [
            f"{1900 + i}-01-01,{price + i},{price + i + 2},{price + i - 1},{price + i + 1},5"
            for i in range(270)
        ]
        (tmp_path / name).write_text("\n".join(["date,open,high,low,close,volume", *rows]))
        envs = [{"name": "trading", "data": str(tmp_path / name)}]
        return create_plan({"agents": ["random"], "envs": envs}).list_jobs()[0].spec.key

    assert key("a.csv", 10) == key("b.csv", 10) != key("a.csv", 11)


def test_format_1_opens_whole():
    results = hdpbench.load(STORED)
    expected = json.loads((STORED / "expected.json").read_text())
    assert results.runs.status.tolist() == expected["status"]
    assert results.runs.counted_return.dropna().tolist() == expected["counted_return"]
    for name in ("episodes", "curves", "training", "steps"):
        assert len(getattr(results, name)) == expected[name]
    assert "t-maze" in results.table()
    assert all(
        Store(STORED).is_finished(run.record.spec.key) for run in results.all_runs if run.status == "ok"
    )


def test_a_later_format_is_refused(tmp_path):
    manifest = shutil.copytree(STORED, tmp_path / "later") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(hdpbench.UserError, match="format 99"):
        hdpbench.load(manifest.parent)


LONG = """seeds = 2
steps = 30_000
test_episodes = 20
checkpoint_every = 0.05
agents = ["sig-q", "sig-lsq", "lstm-q", "random"]
envs = ["execution", "mountain-car", "tiger"]
"""


@pytest.mark.slow
def test_twenty_kills_and_two_workers_give_the_results_of_one_uninterrupted_worker(
    command, tmp_path, assert_same_results
):
    (tmp_path / "m.toml").write_text(LONG)
    (tmp_path / "uninterrupted.toml").write_text(LONG.replace("0.05", "1000"))
    assert command("run", "uninterrupted.toml", "--workers", 1).returncode == 0
    moments, out, interrupted_midway = random.Random(0), tmp_path / "results/m", 0

    def state():
        return {file: file.name for file in out.glob("runs/*")} | {out: stamp(out / "checkpoints")}

    def stamp(directory):
        return directory.stat().st_mtime_ns if directory.exists() else 0

    for kill in range(20):
        before, running = state(), command("run", "m.toml", "--workers", 2, wait=False)
        while kill % 5 and state() == before and running.poll() is None:  # most kills wait for work to begin
            time.sleep(0.005)
        time.sleep(moments.uniform(0, 0.15 if kill % 5 else 2))
        assert running.poll() is None, "the matrix is too short for twenty kills"
        running.kill()
        running.communicate()
        interrupted_midway += bool(list(out.glob("checkpoints/*")))
    assert interrupted_midway >= 10
    (tmp_path / "m.toml").write_text(LONG.replace("0.05", "2"))  # such frequent checkpoints take minutes
    assert command("run", "m.toml", "--workers", 2).returncode == 0
    assert_same_results(hdpbench.load(out), hdpbench.load(tmp_path / "results/uninterrupted"))
    assert not list(out.glob("checkpoints/*"))


UNREPEATABLE_TASK = """
import os
import numpy as np
from gymnasium.spaces import Box, Discrete
import hdpbench

class Unrepeatable(hdpbench.Task):
    name = "unrepeatable"
    test_episodes = 1

    def spaces(self):
        return Box(0, np.inf, (1,)), Discrete(2)

    def reset(self, slots, seeds):
        self.observation[slots] = os.getpid()

    def step(self, actions, slots):
        self.terminated[slots] = True
"""


@pytest.mark.slow
def test_a_resume_that_raises_is_reported_and_the_run_restarts(tmp_path, monkeypatch, capfd):
    (tmp_path / "task.py").write_text(UNREPEATABLE_TASK)
    plugins = [tmp_path / "task.py", Path(__file__).parents[1] / "support" / "faulty_tasks.py"]
    matrix = {"agents": ["counter"], "envs": ["unrepeatable"], "seeds": 1, "steps": 5000}
    matrix |= {"eval_every": 0, "checkpoint_every": 0.01}
    write_checkpoint = Store.write_checkpoint

    def write_and_interrupt(*arguments):
        write_checkpoint(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "write_checkpoint", write_and_interrupt)
        hdpbench.run(matrix, tmp_path / "out", plugins=plugins, workers=1)
    results = hdpbench.run(matrix, tmp_path / "out", plugins=plugins, workers=1)
    assert results.training.loss.mean() == 2500.5  # the agent's loss is its step count
    message = "counter on unrepeatable, seed 0: cannot resume from its checkpoint (the task is not determin"
    assert message in capfd.readouterr().err
