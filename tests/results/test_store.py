"""Checksums, stored keys and changes of schema."""

import json
import shutil

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import hdpbench
from hdpbench import UserError
from hdpbench.agents.learners.sig_q.agent import SigQ
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.config.option_records import get_first_defaults
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.plugins.loader import ClassReference
from hdpbench.envs.registry import TASKS
from hdpbench.results import option_history
from hdpbench.results.documents import DamagedError, read_document
from hdpbench.results.identity import describe_difference, get_task_identity
from hdpbench.results.schema import ComponentSpec, Protocol, RunSpec
from hdpbench.results.store import Store


@pytest.fixture
def directory(matrix_writer, tmp_path):
    matrix_writer(tmp_path / "out", {"a": ("q", None, 0.9)}, {"x": (10, 300, 0)})
    return tmp_path / "out"


@pytest.mark.parametrize("pattern", ["manifest.json", "runs/*/run.json"])
def test_no_flipped_bit_changes_a_document_unnoticed(directory, pattern):
    file = next(directory.glob(pattern))
    content, expected = file.read_bytes(), read_document(file, dict)

    @given(st.integers(0, 8 * len(content) - 1))
    @example(8 * content.index(b"2"))  # format 2 becomes format 3
    def flip_bit(index):
        flipped = bytearray(content)
        flipped[index // 8] ^= 1 << index % 8
        file.write_bytes(flipped)
        try:
            assert read_document(file, dict) == expected
        except DamagedError as error:
            assert f"{file.name} is damaged" in str(error)

    flip_bit()


def test_an_edited_return_is_corruption(directory):
    file = next(directory.glob("runs/*/run.json"))
    file.write_text(file.read_text().replace('"test_return": 0', '"test_return": 1'))
    assert sorted(hdpbench.load(directory).runs.status) == ["damaged", "ok"]
    assert not Store(directory).is_finished(file.parent.name)


def test_reformatting_is_not_corruption(directory):
    for file in directory.rglob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert hdpbench.load(directory).complete


@pytest.mark.parametrize("pattern", ["manifest.json", "runs/*/run.json"])
def test_a_directory_in_place_of_a_document_is_corruption(directory, pattern):
    file = next(directory.glob(pattern))
    file.unlink()
    file.mkdir()
    with pytest.raises(DamagedError, match=rf"{file.name} is damaged \(is a directory\)"):
        Store(directory).read_manifest()
        Store(directory).read_record(file.parent.name)


def test_loaded_results_survive_a_change_of_directory(format_1, monkeypatch, tmp_path):
    monkeypatch.chdir(format_1)
    results = hdpbench.load("learners")
    monkeypatch.chdir(tmp_path)
    assert set(results.episodes.agent) == set(results.agents)


def test_a_new_protocol_field_enters_the_key_only_at_another_value(directory):
    class LaterProtocol(Protocol):
        burn_in: int = 0

    spec = hdpbench.load(directory).all_runs[0].record.spec

    def compute_run_key(**fields):
        protocol = LaterProtocol(**spec.protocol.model_dump(), **fields)
        return RunSpec(agent=spec.agent, task=spec.task, protocol=protocol, seed=0).key

    assert compute_run_key() == spec.key != compute_run_key(burn_in=1)


def test_a_stored_key_is_never_recomputed(directory, monkeypatch):
    monkeypatch.setattr(ComponentSpec, "get_key_fields", lambda part: {"a later": "scheme"})
    assert hdpbench.load(directory).complete


def test_a_new_option_keeps_a_runs_identity_at_its_first_default_only(monkeypatch):
    def compute_run_key(**options):
        matrix = {"agents": [{"name": "sig-q", **options}], "envs": ["tiger"], "seeds": 1}
        return create_plan(matrix).list_jobs()[0].spec.key

    def add_option(default):
        members = {"__module__": SigQ.__module__, "__annotations__": {"dropout": float}, "dropout": default}
        monkeypatch.setattr(SigQ, "Options", type("Later", (released_options,), members))

    released_options, released_key = SigQ.Options, compute_run_key()
    add_option(0.0)
    other_key = compute_run_key(dropout=0.5)
    assert compute_run_key() == released_key != other_key
    monkeypatch.setitem(option_history.ADDED_OPTIONS["agent"], "dropout", 0.0)
    add_option(0.5)
    assert (compute_run_key(), compute_run_key(dropout=0.0)) == (other_key, released_key)


def test_a_run_without_an_option_matches_only_its_first_default():
    def get_identity(options, implicit=()):
        return get_task_identity(
            ComponentSpec(name="maze", version=1, options=options, implicit_options=implicit)
        )

    assert not describe_difference(get_identity({"noise": 0}, ["noise"]), get_identity({}))
    assert describe_difference(get_identity({"noise": 1}), get_identity({})).endswith("differ in noise")


@pytest.mark.parametrize("registry", [AGENTS, TASKS], ids=["agents", "tasks"])
def test_every_added_option_has_its_first_default_on_record(registry):
    for name in registry.built_in:
        added = get_first_defaults(ClassReference(registry.kind, name), registry[name].Options)
        assert added.keys() <= option_history.ADDED_OPTIONS[registry.kind].keys(), name


def test_a_later_format_is_refused_by_name(directory):
    (directory / "manifest.json").write_text('{"format": 99, "checksum": "of another kind"}')
    with pytest.raises(UserError, match="format 99, from a later hdpbench"):
        hdpbench.load(directory)


def test_a_format_1_record_is_checked_against_its_key_and_episodes(format_1, tmp_path):
    copy = shutil.copytree(format_1 / "learners", tmp_path / "copy")
    first, second = sorted(copy.glob("runs/*/run.json"))[:2]
    first.write_text(first.read_text().replace('"seed": 0', '"seed": 1'))
    fields = json.loads(second.read_text())
    second.write_text(json.dumps(fields | {"test_return": fields["test_return"] + 0.01}))
    assert hdpbench.load(copy).runs.status.tolist().count("damaged") == 2
