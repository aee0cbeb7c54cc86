"""Skills, twins and user-supplied scales when directories are extended, merged or joined to the reference."""

import pytest
from support.synthetic_stores import describe_ladders

from hdpbench import UserError, load
from hdpbench.api import results as results_module
from hdpbench.results.extension import extend_manifest
from hdpbench.results.packed import pack
from hdpbench.results.schema import Scale
from hdpbench.results.store import Store


@pytest.fixture
def store_ladder(stored):
    def write(agent, sizes, run_sizes=None, twin_sizes=(), is_plain=False, name="x-task"):
        rungs = {size: {agent: [1 / size]} if size in (run_sizes or sizes) else {} for size in sizes}
        arguments = describe_ladders({"x": rungs}, {"x": {size: [1.0] for size in twin_sizes}})
        arguments["names"] = dict.fromkeys(arguments["names"], name)
        return stored(**arguments | ({"entry_fields": {}} if is_plain else {}))

    return write


def get_scores(results):
    return dict(zip(results.skills["agent"], results.skills["score"], strict=True))


def extend_directory(stored_directory, planned_directory, is_subset=True):
    """The task entries, by label, after the second directory's matrix is run in the first."""
    planned = load(planned_directory)
    specs = {labels: runs[0].record.spec for labels, runs in planned.cells.items()}
    manifest = Store(planned_directory).read_manifest()
    return {
        e.label: e for e in extend_manifest(load(stored_directory), manifest, specs, is_subset).manifest.envs
    }


def test_merging_joins_parts_of_a_ladder_and_plain_tasks(store_ladder):
    low, high = store_ladder("a", [1, 2]), store_ladder("a", [1, 2, 4], run_sizes=[4])
    plain = store_ladder("b", [1, 2, 4], is_plain=True)
    assert get_scores(load(low, high, plain)) == pytest.approx({"a": 1.75 / 3, "b": 1.75 / 3})


def test_merging_refuses_two_ladders_for_one_skill(store_ladder):
    with pytest.raises(UserError, match="the skill 'x' has another ladder"):
        load(store_ladder("a", [1, 2]), store_ladder("b", [2, 4]))


def test_merging_adopts_a_scale_and_refuses_two(stored):
    def write(agent, ceiling):
        scale = ceiling and Scale(floor=0, ceiling=ceiling, is_user_supplied=True)
        return stored(
            {"pole": {agent: [5.0]}}, scales={"pole": None}, entry_fields={"pole": {"scale": scale}}
        )

    assert load(write("a", None), write("b", 10)).runs["score"].tolist() == [0.5, 0.5]
    with pytest.raises(UserError, match="another score_floor or score_ceiling"):
        load(write("a", 20), write("b", 10))


def test_extending_applies_the_new_ladder_to_stored_rungs(store_ladder):
    entries = extend_directory(store_ladder("a", [1, 2]), store_ladder("a", [2, 4], run_sizes=[4]))
    assert [entry.rung and entry.rung.sizes for entry in entries.values()] == [None, [2, 4], [2, 4]]


@pytest.mark.parametrize("is_subset", [True, False])
def test_only_a_whole_run_of_the_same_matrix_removes_a_skill(store_ladder, is_subset):
    entries = extend_directory(store_ladder("a", [1, 2]), store_ladder("b", [1, 2], is_plain=True), is_subset)
    assert [entry.rung is not None for entry in entries.values()] == [is_subset] * 2


def test_two_skills_keep_a_shared_task_under_their_own_labels(stored):
    def write(skill):
        arguments = describe_ladders({skill: {1: {"a": [1.0]}}})
        return stored(**arguments | {"names": dict.fromkeys(arguments["names"], "chain")})

    first, second = write("x"), write("y")
    assert [entry.rung.skill for entry in extend_directory(first, second).values()] == ["x", "y"]
    assert set(load(first, second).skills["skill"]) == {"x", "y", "overall"}


def test_the_reference_adds_its_skills_and_twins(store_ladder, tmp_path, monkeypatch):
    reference = Store(store_ladder("gru-q", [1, 2], twin_sizes=[1, 2]))
    pack(reference.read_manifest(), [reference], tmp_path / "packed")
    monkeypatch.setattr(results_module, "REFERENCE", tmp_path / "packed")
    for is_plain in (False, True):
        results = load(store_ladder("mine", [1, 2], is_plain=is_plain)).with_reference()
        assert get_scores(results) == {"mine": 0.75, "gru-q": 0.75}
        assert "x: mlp-q scores 0.9 or more on the twin" in results.table()
    assert get_scores(load(store_ladder("mine", [1, 8])).with_reference()) == {"mine": 0.5625}
