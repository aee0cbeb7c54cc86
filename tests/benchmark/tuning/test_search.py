import json
import tomllib
from pathlib import Path

import pytest
import tomli_w

import hdpbench
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.tuning.tuned_matrix import TunedOptions, create_tuned_matrix, extend_tuned_matrix

READER = """
import hdpbench
class Reader(hdpbench.Agent):
    name = "reader"
    class Options(hdpbench.AgentOptions):
        input_files = ("notes", "more")
        notes: str = ""
        more: str = ""
    def act(self, batch): ...
"""
WITH_FILES = """
plugins = ["reader.py"]
agents = [{ name = "reader", sweep = { notes = ["a", "b"] }, on.tiger = { more = "c" } }]
envs = ["tiger", "beside_the_matrix:CartPole-v1"]
"""


@pytest.mark.slow
def test_tuning_is_fair_resumable_and_ready_to_run(tmp_path, examples, capfd):
    matrix = {
        "steps": 3000,
        "test_episodes": 50,
        "plugins": [str(examples / "agent.py")],
        "agents": [{"name": "trace-q", "fade": 0.9, "sweep": {"width": [8, 16]}}, "random"],
        "envs": [{"name": "t-maze", "sweep": {"length": [3]}}],
    }
    hdpbench.tune(matrix, tmp_path / "stopped", trials=3, seeds=1, workers=1)
    capfd.readouterr()
    tuned = hdpbench.tune(matrix, tmp_path / "stopped", trials=9, seeds=1, workers=1)
    assert capfd.readouterr().err.count("running 0 of 2") == 3
    assert (
        tuned.read_text() == hdpbench.tune(matrix, tmp_path / "uninterrupted", trials=9, seeds=1).read_text()
    )

    trials = json.loads((tuned.parent / "trials.json").read_text())
    specs = [json.loads(file.read_text())["spec"] for file in tuned.parent.glob("runs/*/run.json")]
    assert len(specs) == len(trials) == 18
    assert all(spec["protocol"]["tuning"] and spec["agent"]["options"]["fade"] == 0.9 for spec in specs)
    assert {key for trial in trials for key in trial["options"]} == {"learning_rate"}
    assert "trace-q width=8" in [entry.get("label") for entry in tomllib.loads(tuned.read_text())["agents"]]
    for cell in create_plan(tuned).cells[:2]:
        best = max(
            (trial for trial in trials if trial["agent"] == cell.agent.label), key=lambda t: t["value"]
        )
        spec = cell.jobs[0].spec
        assert best["trial"] > 0 and spec.agent.options["learning_rate"] == best["options"]["learning_rate"]
        assert spec.agent.options["fade"] == 0.9 and not spec.protocol.tuning and len(cell.jobs) == 5


def test_a_tuned_matrix_finds_every_file_from_its_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (study := tmp_path / "study").mkdir()
    for name in ("a", "b", "c", "beside_the_matrix.py"):
        (study / name).write_text(f"# {name}")
    (study / "reader.py").write_text(READER)
    (study / "m.toml").write_text(WITH_FILES)
    plan, base = create_plan("study/m.toml"), Path("far", "away")
    base.mkdir(parents=True)
    (base / "m.toml").write_text(tomli_w.dumps(create_tuned_matrix(plan, [], (), base)))
    assert (
        create_plan(base / "m.toml").create_manifest("") == plan.create_manifest("") and len(plan.cells) == 4
    )


@pytest.mark.slow
def test_a_search_in_which_no_trial_runs_is_an_error(tmp_path, trace_q, capfd):
    class Misspelt(trace_q):
        @classmethod
        def search_space(cls, trial):
            return {"fdae": trial.suggest_float("fdae", 0, 1)}

    with pytest.raises(hdpbench.UserError, match="no trial of 'misspelt' on 'tiger' finished"):
        hdpbench.tune({"agents": [Misspelt], "envs": ["tiger"], "steps": 20}, tmp_path, trials=2, seeds=1)
    assert "did you mean 'fade'" in capfd.readouterr().err and not list(tmp_path.glob("*.toml"))


@pytest.mark.slow
def test_a_subset_or_a_shorter_search_keeps_what_was_tuned(tmp_path, trace_q):
    matrix = {"steps": 1000, "test_episodes": 50, "agents": [trace_q], "envs": ["tiger", "t-maze"]}
    tuned = hdpbench.tune(matrix, tmp_path, trials=4, seeds=1, workers=1)
    expected, trial_log = tomllib.loads(tuned.read_text()), (tmp_path / "trials.json").read_text()
    assert "tiger" in expected["agents"][0]["on"]
    hdpbench.tune(matrix, tmp_path, trials=1, seeds=1, envs="t-maze", workers=1)
    assert (tomllib.loads(tuned.read_text()), (tmp_path / "trials.json").read_text()) == (expected, trial_log)

    hdpbench.tune(matrix, tmp_path, trials=1, seeds=1, envs="t-maze", steps=200, workers=1)
    specs = {cell.env.label: cell.jobs[0].spec for cell in create_plan(tuned, plugins=[trace_q]).cells}
    assert [spec.protocol.steps for spec in specs.values()] == [1000, 200]
    assert expected["agents"][0]["on"]["tiger"].items() <= specs["tiger"].agent.options.items()
    assert (tmp_path / "history" / "1-trials.json").read_text() == trial_log


def test_a_subset_search_keeps_jointly_tuned_options_for_the_other_tasks():
    matrix = {"agents": ["sig-q"], "envs": ["tiger", "t-maze"]}
    joint = create_tuned_matrix(create_plan(matrix), [TunedOptions("sig-q", None, {"depth": 2})], (), Path())
    plan = create_plan(matrix, envs="tiger")
    subset = create_tuned_matrix(plan, [TunedOptions("sig-q", "tiger", {"depth": 3})], (), Path())
    cells = create_plan(extend_tuned_matrix(joint, subset, plan)).cells
    assert [cell.jobs[0].spec.agent.options["depth"] for cell in cells] == [3, 2]
