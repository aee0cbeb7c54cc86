"""Merging directories, and extending one."""

import tempfile
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hdpbench
from hdpbench import UserError
from hdpbench.results.extension import extend_manifest
from hdpbench.results.run_set import read_run_set
from hdpbench.results.schema import RunRecord
from hdpbench.results.store import Store

DATA = Path(__file__).with_name("data")
LEARNER, EDITED, TUNED, RANDOM = ("q", "v1", 0.9), ("q", "v2", 0.9), ("q", "v1", 0.5), ("random", None, 0)
SHORT, LONG, HARD = (10, 300, 0), (10, 40_000, 0), (50, 300, 0)

AGENTS = st.dictionaries(
    st.sampled_from("abcd"), st.sampled_from([LEARNER, EDITED, TUNED, RANDOM]), min_size=1, max_size=2
)
TASKS = st.dictionaries(st.sampled_from("wxyz"), st.sampled_from([SHORT, LONG, HARD]), min_size=1, max_size=2)
MATRICES = st.lists(st.tuples(AGENTS, TASKS, st.integers(1, 2)), min_size=2, max_size=3)


def assert_labels_are_unambiguous(results):
    rows, columns, budgets = {}, {}, {}
    for run in results.all_runs:
        spec = run.record.spec
        assert rows.setdefault(run.agent, spec.agent) == spec.agent
        assert columns.setdefault(run.env, spec.task) == spec.task
        if spec.protocol.steps:
            assert budgets.setdefault(run.env, spec.protocol.steps) == spec.protocol.steps


def list_keys(results):
    return {run.key for run in results.all_runs}


def extend_directory(matrix_writer, directory, *matrix):
    store = Store(directory)
    planned, specs = matrix_writer(directory, *matrix)
    extension = extend_manifest(read_run_set(store, store.read_manifest()), planned, specs)
    with store.lock_for_writing():
        store.write_manifest(extension.manifest)
    return planned, extension.superseded


@settings(max_examples=40)
@given(MATRICES)
def test_every_order_gives_the_same_table_with_every_run_or_a_refusal(matrix_writer, matrices):
    with tempfile.TemporaryDirectory() as root:
        directories = [Path(root, str(index)) for index in range(len(matrices))]
        for directory, matrix in zip(directories, matrices, strict=True):
            matrix_writer(directory, *matrix)
        keys = set().union(*(list_keys(hdpbench.load(directory)) for directory in directories))
        tables = set()
        for order in permutations(directories):
            try:
                results = hdpbench.load(*order)
            except UserError:
                tables.add(None)
            else:
                assert list_keys(results) == keys
                assert_labels_are_unambiguous(results)
                tables.add(results.table("csv"))
        assert len(tables) == 1


@settings(max_examples=40)
@given(MATRICES)
def test_a_command_keeps_or_reports_every_finished_run(matrix_writer, matrices):
    with tempfile.TemporaryDirectory() as directory:
        before = set()
        for matrix in matrices:
            planned, superseded = extend_directory(matrix_writer, directory, *matrix)
            results = hdpbench.load(directory)
            assert_labels_are_unambiguous(results)
            for cell in planned.cells:
                assert [run.key for run in results.cells[cell.env, cell.agent]][: len(cell.keys)] == cell.keys
            assert bool(before - list_keys(results)) == bool(superseded)
            before = list_keys(results)


def test_subsets_and_fewer_seeds_extend_the_table(matrix_writer, tmp_path):
    extend_directory(matrix_writer, tmp_path, {"a": LEARNER}, {"x": SHORT}, 3)
    extend_directory(matrix_writer, tmp_path, {"random": RANDOM}, {"x": LONG, "y": HARD}, 1)
    assert not extend_directory(matrix_writer, tmp_path, {"renamed": LEARNER}, {"x": SHORT}, 2)[1]
    results = hdpbench.load(tmp_path)
    counts = {labels: len(runs) for labels, runs in results.cells.items()}
    assert counts == {("x", "renamed"): 3, ("x", "random"): 1, ("y", "random"): 1}
    assert len(results.manifests[0].command.splitlines()) == 3


@pytest.mark.parametrize("changed", [EDITED, TUNED])
def test_a_changed_agent_supersedes_its_cells_on_other_tasks(matrix_writer, tmp_path, changed):
    extend_directory(matrix_writer, tmp_path, {"a": LEARNER, "random": RANDOM}, {"x": SHORT})
    assert extend_directory(matrix_writer, tmp_path, {"a": changed}, {"y": HARD})[1] == {("x", "a"): 2}
    assert list(hdpbench.load(tmp_path).cells) == [("x", "random"), ("y", "a")]


@pytest.mark.parametrize(("changed", "cause"), [(EDITED, "the code is v"), (TUNED, "the option gamma is")])
def test_two_agents_under_one_label_are_refused_without_a_shared_task(
    matrix_writer, tmp_path, changed, cause
):
    matrix_writer(tmp_path / "one", {"a": LEARNER}, {"x": SHORT})
    matrix_writer(tmp_path / "two", {"a": changed}, {"y": HARD})
    with pytest.raises(UserError, match=f"label 'a' to another agent: {cause}"):
        hdpbench.load(tmp_path / "one", tmp_path / "two")


def test_evaluations_must_agree_only_where_they_choose_the_tested_weights(matrix_writer, tmp_path):
    def load_pair(root, selects_weights):
        matrix_writer(root / "one", {"a": LEARNER}, {"x": (10, 300, 100)}, 1, selects_weights)
        matrix_writer(root / "two", {"b": TUNED}, {"x": (10, 300, 10)}, 1, selects_weights)
        return hdpbench.load(root / "one", root / "two")

    assert len(load_pair(tmp_path / "final", False).agents) == 2
    with pytest.raises(UserError, match="eval_every is 10"):
        load_pair(tmp_path / "selected", True)


@pytest.mark.slow
def test_each_budget_stays_under_its_own_caption(tmp_path):
    for name in "ab":
        hdpbench.run(DATA / f"merge-{name}.toml", tmp_path / name, workers=1)
    merged = hdpbench.load(tmp_path / "a", tmp_path / "b")
    assert merged.table() == hdpbench.load(tmp_path / "b", tmp_path / "a").table()
    steps = merged.runs.query("agent != 'random'").groupby(["env", "agent"]).train_steps.mean().round(-2)
    assert steps.to_dict() == {("long", "mine"): 40_000, ("short", "mine"): 300, ("short", "sig-q"): 300}


@pytest.mark.parametrize(("is_subset", "expected"), [(True, ["broken", "random"]), (False, ["random"])])
def test_a_failed_agent_leaves_the_table_with_the_matrix_only(matrix_writer, tmp_path, is_subset, expected):
    store = Store(tmp_path)
    spec = matrix_writer(tmp_path, {"broken": LEARNER}, {"x": SHORT}, 1)[1]["x", "broken"]
    with store.lock_for_writing():
        store.write_run(RunRecord(spec=spec, status="failed"), {})
    planned = matrix_writer(tmp_path, {"random": RANDOM}, {"x": SHORT})
    manifest = extend_manifest(read_run_set(store, store.read_manifest()), *planned, is_subset).manifest
    assert [entry.label for entry in manifest.agents] == expected
