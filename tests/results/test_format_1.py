"""Directories that commit e764b90 wrote."""

import json
import shutil
import zlib

import gymnasium
import numpy as np
import pytest

import hdpbench
from hdpbench import UserError
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.execution.checkpoint import Checkpoint
from hdpbench.results.option_history import get_format_1_defaults

LEARNERS = sorted(get_format_1_defaults("agent").keys() - {"random", "baseline", "optimal", "td3"})
TRADERS = ["sig-q", "sig-lsq", "gru-q", "transformer-q", "td3", "baseline"]


@pytest.fixture(scope="module")
def results(format_1):
    return hdpbench.load(format_1 / "learners")


def test_every_run_and_frame_opens(format_1, results):
    records = [json.loads(file.read_text()) for file in format_1.glob("learners/runs/*/run.json")]
    assert sorted(results.runs.test_return) == sorted(record["test_return"] for record in records)
    for name in ("episodes", "curves", "training", "steps"):
        expected = sum(f"{name}.parquet" in record["checksums"] for record in records)
        assert getattr(results, name).groupby(["env", "agent"]).ngroups == expected
    assert all(run.store.is_finished(run.key) for run in results.all_runs)
    assert not results.runs.never_updated.any()


def test_declarations_and_overrides_are_filled_in(results):
    assert [entry.kind for entry in results.envs.values()] == [None, "price history"]
    assert results.record("gru-q", "repeat-previous")[1].spec.agent.overrides == {
        "width": 4,
        "hidden": 8,
        "head": [8],
    }
    assert results.record("sig-q", "repeat-previous")[1].spec.agent.overrides["gamma"] == 0.9
    assert results.runs.success.isna().all() and results.episodes.success.isna().all()


def test_runs_that_made_no_update_are_marked(format_1):
    marked = hdpbench.load(format_1 / "no-update").runs.groupby("agent").never_updated.mean()
    assert marked.to_dict() == {"lr 0": 1, "lstm-q": 1, "sig-q": 0}


def test_unchanged_agents_keep_their_keys(format_1, results):
    plan = create_plan(format_1 / "learners.toml", agents="baseline,average-q", envs="repeat-previous")
    baseline, plugin = (job.spec for job in plan.list_jobs())
    assert baseline.key == results.cells["repeat-previous", "baseline"][0].key
    assert plugin.agent.source == results.record("average-q", "repeat-previous")[1].spec.agent.source


@pytest.mark.parametrize(
    ("agent", "env"),
    [*((agent, "repeat-previous") for agent in [*LEARNERS, "average-q"]), *((a, "trading") for a in TRADERS)],
)
def test_a_trained_agent_replays_its_stored_test(format_1, results, agent, env):
    options = {"data": format_1 / "split-volume.csv"} if env == "trading" else {}
    trained = hdpbench.load_agent(results, agent, env, plugins=[format_1 / "memory.py"], env_options=options)
    stored, replayed = results.episodes.query("agent == @agent and env == @env"), trained.test()
    for column in {"return", "value"} & set(replayed):
        np.testing.assert_allclose(replayed[column], stored[column], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("is_appended", [True, False])
def test_a_newer_price_file_gets_the_old_preprocessing(format_1, results, tmp_path, is_appended):
    original = format_1 / "split-volume.csv"
    lines = original.read_text().splitlines()
    lines += [f"2018-08-{day:02},{lines[-1].partition(',')[2]}" for day in (1, 2, 3)]
    newer = tmp_path / "newer.csv"
    newer.write_text("\n".join(lines), newline="\n" if is_appended else "\r\n")
    arguments = {"env_options": {"data": newer}}
    if not is_appended:
        with pytest.raises(UserError, match="training_files"):
            hdpbench.load_agent(results, "sig-q", "trading", **arguments)
        arguments["training_files"] = {"data": original}
    trained = hdpbench.load_agent(results, "sig-q", "trading", **arguments)

    stored = results.steps.query("agent == 'sig-q' and env == 'trading'").set_index("time")
    observation, info = gymnasium.make("hdpbench/trading-v0", phase="test", **trained.env_options).reset()
    expected = stored.loc[info["time"], [f"observation_{index}" for index in range(11)]]
    np.testing.assert_allclose(observation[:11], expected.astype(float), atol=1e-6)


def test_a_command_extends_the_directory_and_rewrites_no_run(format_1, results, tmp_path):
    copy = shutil.copytree(format_1 / "learners", tmp_path / "copy")
    before = {file: file.read_bytes() for file in copy.glob("runs/*/*")}
    hdpbench.run(
        format_1 / "learners.toml", copy, agents="random", envs="repeat-previous", seeds=2, workers=1
    )
    assert len(hdpbench.load(copy).all_runs) == len(results.all_runs) + 1
    assert all(file.read_bytes() == content for file, content in before.items())


def test_a_checkpoint_decodes():
    assert Checkpoint.decode(zlib.crc32(b"state").to_bytes(4) + b"state") == (b"state", 0)
