"""Whole runs on a GPU: they learn, resume, share the GPU, and leave weights that open without one."""

import io
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import hdpbench
from hdpbench.agents.registry import AGENTS, PAIRED_LEARNERS
from hdpbench.benchmark.checks.probe_tasks import SignMatchingTask
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer
from hdpbench.core.errors import DivergedError

DEVICE = "cuda"
DEEP = [name for name, location in AGENTS.built_in.items() if ".deep_q." in location]
EXAMPLE = Path(__file__).parents[2] / "examples" / "memory.py"
SMALL_TD3 = {
    "lookback_window": 2,
    "hidden": 32,
    "batch_size": 64,
    "random_steps": 100,
    "learning_rate": 0.003,
}


def create_trainer(agent, task, **settings):
    settings = {"device": DEVICE, "eval_every": 0, "tuning": True} | settings
    return closing(Trainer(create_run_config(agent, task, **settings)))


def create_short_run(name, **options):
    if name == "td3":
        task = {"task_options": {"continuous": True}, "steps": 1000}
        return create_trainer(name, SignMatchingTask, agent_options=SMALL_TD3 | options, **task)
    lengths = {"context": 20} | ({"period": 10, "burn_in": 10} if name == "r2d2" else {})
    return create_trainer(name, "repeat-previous", agent_options=lengths | options, steps=6000)


def finish_run(run):
    run.train()
    return run.test()


@pytest.mark.parametrize("name", DEEP)
def test_every_memory_recalls_a_cue_and_no_memory_cannot(name):
    with create_trainer(name, "t-maze", task_options={"length": 6}, steps=30_000) as run:
        assert finish_run(run).record.test_return == pytest.approx(0.5 if name == "mlp-q" else 1, abs=0.05)


def test_td3_learns():
    with create_short_run("td3") as run:
        assert finish_run(run).record.test_return > 0.9


@pytest.mark.parametrize("name", [*DEEP, *PAIRED_LEARNERS, "td3"])
def test_a_resumed_run_ends_as_an_uninterrupted_one(name):
    with create_short_run(name) as run:
        while run.budget_used < 0.8 * run.budget:
            run.train(deadline=0)
        checkpoint, uninterrupted = run.create_checkpoint(), finish_run(run)
    with create_short_run(name) as run:
        run.resume(checkpoint)
        resumed = finish_run(run)
    for key, array in uninterrupted.weights.items():
        np.testing.assert_allclose(resumed.weights[key], array, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", ["lstm-q", "transformer-q", *PAIRED_LEARNERS, "td3"])
def test_divergence_is_reported(name):
    with create_short_run(name, learning_rate=1e30) as run, pytest.raises(DivergedError):
        run.train()


class Noisy(hdpbench.Agent):
    """It draws on the GPU's global generator."""

    checkpointed = ()

    def act(self, batch):
        return torch.randint(2, (batch.size,), device=self.problem.device).cpu().numpy()


def test_the_gpus_global_generator_is_checkpointed():
    with create_trainer(Noisy, "tiger", steps=200) as run:
        while run.budget_used < 100:
            run.train(deadline=0)
        checkpoint, uninterrupted = run.create_checkpoint(), finish_run(run)
    with create_trainer(Noisy, "tiger", steps=200) as run:
        run.resume(checkpoint)
        np.testing.assert_equal(finish_run(run).frames["training"], uninterrupted.frames["training"])


def run_python(*words, directory, **environment):
    line = [sys.executable, *map(str, words)]
    done = subprocess.run(line, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


FIRST_DRAWS = f"""
import torch
from hdpbench.benchmark.training.seeding import GlobalRandomness
for _ in range(2):
    GlobalRandomness.seed(7)
    print(torch.rand((), device="{DEVICE}").item())
"""


def test_the_gpus_global_generator_is_seeded_in_a_workers_first_run_too(tmp_path):
    first, later = run_python("-c", FIRST_DRAWS, directory=tmp_path).split()
    assert first == later


MATRIX = """
seeds = 2
steps = 15_000
test_episodes = 100
eval_every = 0
checkpoint_every = 0.5
agents = [
    { name = "meeting-q", envs = ["t-maze"] },
    { name = "average-q", envs = ["t-maze"] },
    { name = "lstm-q", envs = ["t-maze"] },
    { name = "transformer-q", envs = ["t-maze"] },
    { name = "sig-lsq", envs = ["t-maze"] },
    { name = "td3", envs = ["trading"], lookback_window = 4, hidden = 32, batch_size = 32 },
]
envs = [{ name = "t-maze", length = 3 }, { name = "trading", steps = 1500, test_episodes = 1 }]
"""
MEETING = '''
import os
import time
from pathlib import Path

import hdpbench


class Meeting(hdpbench.Memory):
    """It goes on only once a second process has put its inputs on the device too."""

    name = "meeting-q"

    def __init__(self, input_size, options, problem):
        super().__init__(input_size, options, problem)
        self.output_size, self.state_size = input_size, 0

    def forward(self, inputs, state):
        Path(f"{os.getpid()}.{inputs.device.type}").touch()
        while len(list(Path().glob(f"*.{inputs.device.type}"))) < 2:
            time.sleep(0.1)
        return inputs, state
'''
RETEST = """
import sys, torch, hdpbench
assert not torch.cuda.is_available()
for run in hdpbench.load("out").runs.query("agent != 'meeting-q'").itertuples():
    agent = hdpbench.load_agent("out", run.agent, run.env, run.seed, plugins=sys.argv[1:])
    print(agent.test()["return"].mean())
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Where the command has run the matrix, on two workers."""
    directory = tmp_path_factory.mktemp("cuda")
    (directory / "matrix.toml").write_text(MATRIX)
    (directory / "meeting.py").write_text(MEETING)
    command = f"-m hdpbench run matrix.toml --device {DEVICE} --workers 2 --out out --plugin meeting.py"
    (directory / "table.txt").write_text(
        run_python(*command.split(), "--plugin", EXAMPLE, directory=directory)
    )
    return directory


def test_two_workers_share_the_gpu(directory):
    assert len(list(directory.glob(f"*.{DEVICE}"))) == 2


def test_each_run_records_where_it_computed(directory):
    results = hdpbench.load(directory / "out")
    for run in results.runs.itertuples():
        facts = results.record(run.agent, run.env, run.seed)[1].provenance
        expected = ("cpu", None) if run.agent == "sig-lsq" else (DEVICE, torch.cuda.get_device_name())
        assert (facts["device"], facts.get("gpu")) == expected


def test_the_table_shows_the_runs(directory):
    results = hdpbench.load(directory / "out")
    assert results.runs.status.tolist() == ["ok"] * 12
    assert (directory / "table.txt").read_text().strip() == results.table().strip()
    csv = run_python("-m", "hdpbench", "table", "out", "--format", "csv", directory=directory)
    means = pd.read_csv(io.StringIO(csv)).dropna(subset="mean").set_index("agent")["mean"]
    assert means.to_dict() == pytest.approx(results.runs.groupby("agent").test_return.mean().to_dict())
    assert means[["average-q", "lstm-q", "transformer-q"]].tolist() == [1, 1, 1]


def test_stored_weights_give_the_same_return_without_a_gpu(directory):
    runs = hdpbench.load(directory / "out").runs.query("agent != 'meeting-q'")
    returns = run_python("-c", RETEST, EXAMPLE, directory=directory, CUDA_VISIBLE_DEVICES="").split()
    assert list(map(float, returns)) == pytest.approx(runs.test_return.tolist(), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(("agent", "env"), [("lstm-q", "t-maze"), ("td3", "trading")])
def test_stored_weights_load_on_a_gpu(directory, agent, env):
    trained = hdpbench.load_agent(directory / "out", agent, env, device=DEVICE)
    stored = hdpbench.load(directory / "out").record(agent, env)[1].test_return
    assert trained.test()["return"].mean() == pytest.approx(stored)
