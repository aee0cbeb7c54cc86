"""A user's runs among the reference's, with a made-up reference."""

import json

import pytest
from typer.testing import CliRunner

import hdpbench
from hdpbench import UserError
from hdpbench.api import results as results_module
from hdpbench.cli.main import app
from hdpbench.results.packed import pack
from hdpbench.results.store import Store

THEIRS = {"lstm-q": [0.5, 0.6, 0.7], "random": [-1.0, -0.9, -1.1]}
MINE = {"mine": [0.9, 0.8]}
MAZES = {"t-maze": {"length": 10}, "long": {"length": 50}}


def create_frames(env, agent, seed):
    columns = {"steps": [0, 1000], "episodes": [0, 9], "seconds": [0.0, 0.1 / 3], "return": [0.0, seed / 7]}
    return {} if agent == "random" else {"curves": columns, "episodes": {"return": [1.0]}}


@pytest.fixture(autouse=True)
def unpacked(stored, tmp_path, monkeypatch):
    returns = dict.fromkeys(["t-maze", "long", "tiger"], THEIRS)
    directory = stored(returns, names={"long": "t-maze"}, options=MAZES, frames=create_frames)
    pack(Store(directory).read_manifest(), [Store(directory)], tmp_path / "packed")
    monkeypatch.setattr(results_module, "REFERENCE", tmp_path / "packed")
    return directory


def get_cell_returns(results):
    return {labels: [run.counted_return for run in runs] for labels, runs in results.cells.items()}


def test_packing_keeps_the_tables_and_the_curves(unpacked):
    before, after = hdpbench.load(unpacked), hdpbench.load_reference()
    assert after.table("json") == before.table("json")
    assert after.curves.equals(before.curves) and after.episodes.empty


@pytest.mark.parametrize("status", ["missing", "failed"])
def test_unfinished_results_are_not_packed(stored, tmp_path, status):
    store = Store(stored({"tiger": {"mine": [0.5, status]}}))
    with pytest.raises(UserError, match="mine has not finished on tiger"):
        pack(store.read_manifest(), [store], tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_only_the_users_tasks_are_added_and_under_the_users_labels(stored):
    settings = {"names": {"t-maze": "t-maze"}, "options": {"t-maze": {"length": 50}}}
    placed = hdpbench.load(stored({"t-maze": MINE, "my task": MINE}, **settings)).with_reference()
    expected = {("t-maze", agent): returns for agent, returns in (MINE | THEIRS).items()}
    assert get_cell_returns(placed) == expected | {("my task", "mine"): MINE["mine"]}
    assert {run.record.spec.task.options["length"] for run in placed.select(envs="t-maze").all_runs} == {50}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 999}, "the budget is 999 steps here and 1,000 steps in the reference"),
        ({"episodes": 1000, "steps": None}, "the budget is 1,000 episodes here"),
        ({"test_episodes": 5}, "test_episodes is 5 here and 50 in the reference"),
        ({"tuning": True}, "tuning is True here"),
        ({"options": {"t-maze": {"length": 7}}}, "option length is 7 here and 10 in the reference"),
    ],
)
def test_another_protocol_is_refused_with_the_remedy(stored, settings, cause):
    results = hdpbench.load(stored({"t-maze": MINE}, **{"options": MAZES} | settings))
    with pytest.raises(UserError, match=f"{cause}.*hdpbench run reference --envs t-maze"):
        results.with_reference()


def test_results_on_no_task_of_the_reference_are_refused(stored):
    with pytest.raises(UserError, match="which has t-maze, tiger"):
        hdpbench.load(stored({"my task": MINE})).with_reference()


def test_a_rerun_of_a_reference_agent_counts_once(stored):
    placed = hdpbench.load(stored({"tiger": {"lstm-q": [0.55]}})).with_reference()
    assert get_cell_returns(placed)["tiger", "lstm-q"] == [0.55, 0.6, 0.7]
    assert list(placed.agents) == ["lstm-q", "random"]


@pytest.mark.parametrize("other", [{"options": {"lstm-q": {"hidden": 3}}}, {"names": {"lstm-q": "gru-q"}}])
def test_another_agent_under_a_reference_label_stays_separate(stored, other):
    placed = hdpbench.load(stored({"tiger": {"lstm-q": [0.1]}}, **other)).with_reference()
    assert get_cell_returns(placed)["tiger", "lstm-q"] == [0.1]
    assert get_cell_returns(placed)["tiger", "lstm-q (reference)"] == THEIRS["lstm-q"]


def test_the_command_can_leave_out_a_task_that_differs(stored):
    directory = stored({"t-maze": MINE, "tiger": MINE}, options={"t-maze": {"length": 7}})
    line = ["table", str(directory), "--with-reference", "--format", "json"]
    assert isinstance(CliRunner().invoke(app, line).exception, UserError)
    shown = json.loads(CliRunner().invoke(app, [*line, "--envs", "tiger", "--agents", "lstm-q,mine"]).stdout)
    assert [(cell["agent"], cell["seeds"]) for cell in shown["cells"]] == [("lstm-q", 3), ("mine", 2)]


def test_without_a_directory_the_command_shows_the_reference_or_asks_for_one():
    shown = CliRunner().invoke(app, ["table", "--with-reference"]).stdout
    assert shown == hdpbench.load_reference().table()
    assert "name a results directory" in str(CliRunner().invoke(app, ["table"]).exception)


def test_an_unfinished_agent_does_not_reuse_reference_runs_with_its_label(stored):
    directory = stored({"tiger": MINE | {"lstm-q": ["missing"]}}, options={"lstm-q": {"hidden": 3}})
    placed = hdpbench.load(directory).with_reference()
    assert get_cell_returns(placed)["tiger", "lstm-q"] == [None] and not placed.complete


def test_a_sweep_is_selected_by_its_label(stored):
    results = hdpbench.load(stored(dict.fromkeys(["long length=1", "long length=2", "long way"], MINE)))
    assert list(results.select(envs="long").envs) == ["long length=1", "long length=2"]
