"""Loading, merging and selecting."""

import json

import numpy as np
import pytest

from hdpbench.api.results import load
from hdpbench.core.errors import UserError
from hdpbench.results.schema import Scale


def test_runs_hold_returns_scores_and_failures(stored):
    directory = stored(
        {"maze": {"a": [3.0, "diverged", "missing"]}}, scales={"maze": Scale(floor=1, ceiling=5)}
    )
    results = load(directory)
    assert results.runs["status"].tolist() == ["ok", "diverged", "missing"]
    np.testing.assert_array_equal(results.runs["test_return"], [3, np.nan, np.nan])
    np.testing.assert_array_equal(results.runs["score"], [0.5, -0.5, np.nan])
    assert not results.complete


def test_frames_are_labelled_and_may_differ_in_columns(stored):
    def frames(env, agent, seed):
        return {"episodes": {"return": [seed, seed + 0.5], **({"cash": [7, 8]} if env == "market" else {})}}

    results = load(stored({"maze": {"a": [0.0, 0.0]}, "market": {"a": [0.0]}}, frames=frames))
    assert results.episodes.fillna(-1).to_numpy().tolist() == [
        ["maze", "a", 0, 0.0, -1],
        ["maze", "a", 0, 0.5, -1],
        ["maze", "a", 1, 1.0, -1],
        ["maze", "a", 1, 1.5, -1],
        ["market", "a", 0, 0.0, 7],
        ["market", "a", 0, 0.5, 8],
    ]
    assert results.curves.empty


def test_corruption_loses_only_the_affected_run(stored):
    directory = stored({"maze": {"a": [1.0, 2.0, 4.0]}}, frames=lambda *run: {"episodes": {"seen": [run[2]]}})
    keys = [run.key for run in load(directory).all_runs]
    (directory / "runs" / keys[0] / "run.json").write_text("{")
    (directory / "runs" / keys[1] / "episodes.parquet").write_text("")
    results = load(directory)
    assert "Incomplete: 1 of 3 runs" in results.table()
    assert json.loads(results.table("json"))["cells"][0]["mean"] == 3.0
    with pytest.warns(UserWarning, match="episodes.parquet is damaged"):
        assert results.episodes["seen"].tolist() == [2]


def test_record_finds_one_run(stored):
    directory = stored({"maze": {"agent": [1.0, 2.0]}})
    store, record = load(directory).record("agent", "maze", 1)
    assert (store.directory, record.test_return) == (directory, 2.0)
    with pytest.raises(UserError, match="did you mean 'agent'"):
        load(directory).record("agnet", "maze", 1)
    with pytest.raises(UserError, match="seed 2"):
        load(directory).record("agent", "maze", 2)


def test_directories_merge_and_a_run_counts_once(stored):
    first = stored({"maze": {"a": [1.0, "failed"], "random": [0.0]}})
    second = stored({"maze": {"a": [1.0, 2.0, 3.0], "b": [5.0]}})
    runs = load(first, second, first).runs
    assert runs["agent"].tolist() == ["a", "a", "a", "b", "random"]
    assert runs["test_return"].tolist() == [1, 2, 3, 5, 0]


def test_a_run_counts_once_under_two_labels(stored):
    first = stored({"maze": {"a": [1.0]}})
    second = stored({"Maze": {"A": [1.0, 2.0], "b": [3.0]}}, names={"Maze": "maze", "A": "a"})
    runs = load(first, second).runs
    assert runs[["env", "agent"]].to_numpy().tolist() == [["Maze", "A"], ["Maze", "A"], ["Maze", "b"]]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"steps": 2000}, "budget is 2,000 steps in .*1 and 1,000 steps in .*0"),
        ({"steps": None, "episodes": 1000}, "budget is 1,000 episodes in"),
        ({"test_episodes": 7}, "test_episodes is 7 in .* and 50 in"),
        ({"tuning": True}, "tuning is True in"),
        ({"options": {"maze": {"length": 20}}}, "option length is 20 in .* and 10 in"),
        ({"names": {"maze": "tiger"}}, "name is tiger in .* and maze in"),
    ],
)
def test_other_protocols_are_refused_by_name(stored, settings, named):
    common = {"options": {"maze": {"length": 10}}}
    first = stored({"maze": {"random": [0.0], "a": [1.0, 2.0]}}, **common)
    with pytest.raises(UserError, match=named):
        load(first, stored({"maze": {"b": [1.0], "random": [0.0]}}, **common | settings))


def test_fixed_policies_merge_with_any_budget(stored):
    results = load(stored({"maze": {"random": [0.0]}}), stored({"maze": {"a": [1.0]}}, steps=5000))
    assert "Training: 5,000 steps" in results.table()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"options": {"a": {"hidden": 64}}}, "hidden is 64 in .* and 32"),
        ({"names": {"a": "b"}}, "name is b in"),
    ],
)
def test_one_label_for_two_agents_is_refused(stored, settings, named):
    first = stored({"maze": {"a": [1.0, 2.0]}}, options={"a": {"hidden": 32}})
    with pytest.raises(UserError, match=f"label 'a' to another agent.*{named}"):
        load(first, stored({"maze": {"a": [1.0]}}, **settings))


def test_selection_orders_and_understands_commas_and_names(stored):
    agents = {"LSTM, 64 units": [1.0], "sig 3": [1.0], "sig 5": [1.0], "other": [1.0]}
    options = {"sig 3": {"depth": 3}, "sig 5": {"depth": 5}}
    results = load(stored({"x": agents, "y": agents}, names=dict.fromkeys(options, "sig"), options=options))
    chosen = results.select("sig, LSTM, 64 units", ["y"])
    assert list(chosen.cells) == [("y", "sig 3"), ("y", "sig 5"), ("y", "LSTM, 64 units")]


def test_schedules_follow_their_closed_form(two_agents):
    values = load(two_agents).schedules
    assert values["episodes"].iloc[0] == 0
    np.testing.assert_allclose(values["epsilon"], 0.9 ** values["episodes"])


def test_a_directory_without_results_is_named(tmp_path):
    with pytest.raises(UserError, match="holds no results"):
        load(tmp_path)
