"""A plug-in that has a built-in's name takes precedence, and its runs never pass for the built-in's."""

from pathlib import Path

import pytest

import hdpbench
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.plugins.loader import PluginRegistry

AGENT = """
import hdpbench, numpy as np
class Listener(hdpbench.Agent):
    name = "baseline"
    learns = False
    def act(self, batch):
        return np.zeros(batch.size, int)
"""
MATRIX = {"agents": ["baseline"], "envs": ["tiger"], "seeds": 1, "test_episodes": 5}
SETTINGS = {"workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def agent_file(tmp_path_factory):
    (file := tmp_path_factory.mktemp("plugin") / "listener.py").write_text(AGENT)
    return file


@pytest.fixture
def task_file(tmp_path):
    source = (Path(__file__).parents[3] / "examples/task.py").read_text()
    (file := tmp_path / "task.py").write_text(source.replace('name = "majority"', 'name = "tiger"'))
    return file


@pytest.mark.slow
def test_the_plugin_and_the_built_in_have_their_own_rows_runs_and_trained_agents(tmp_path, agent_file):
    alone = hdpbench.run(MATRIX, tmp_path, plugins=[agent_file], **SETTINGS)
    assert "baseline (plug-in)" in alone.table()
    with pytest.raises(hdpbench.UserError, match="'baseline' is a plug-in; pass its file"):
        hdpbench.load_agent(alone, "baseline", "tiger")

    hdpbench.run(MATRIX, tmp_path, **SETTINGS)
    both = hdpbench.load(tmp_path)
    assert len({run.key for run in both.all_runs}) == both.runs.test_return.nunique() == 2
    for label, class_name in (("baseline", "Baseline"), ("baseline (plug-in)", "Listener")):
        trained = hdpbench.load_agent(both, label, "tiger", plugins=[agent_file])
        assert type(trained.agent).__name__ == class_name


@pytest.mark.slow
def test_the_references_row_stands_beside_the_plugins(tmp_path, agent_file):
    hdpbench.run(
        "reference", tmp_path, agents="baseline", envs="tiger", seeds=1, plugins=[agent_file], **SETTINGS
    )
    joined = hdpbench.load(tmp_path).with_reference()
    sources = {
        agent: {run.record.spec.agent.source for run in runs} for (_, agent), runs in joined.cells.items()
    }
    assert sources["baseline"] == {None} and None not in sources["baseline (plug-in)"]


@pytest.mark.slow
def test_a_plugin_task_gets_no_reference_runs_and_no_built_in_task(tmp_path, task_file):
    results = hdpbench.run(MATRIX | {"agents": ["random"]}, tmp_path / "out", plugins=[task_file], **SETTINGS)
    assert list(results.envs) == ["tiger (plug-in)"]
    with pytest.raises(hdpbench.UserError, match="no finished run is on a task of the reference"):
        results.with_reference()
    with pytest.raises(hdpbench.UserError, match="the task 'tiger' is a plug-in"):
        hdpbench.load_agent(results, "random", "tiger")
    assert (
        type(hdpbench.load_agent(results, "random", "tiger", plugins=[task_file]).task).__name__ == "Majority"
    )


def test_own_labels_are_marked_too_and_still_select_tasks(agent_file, task_file):
    agents = [{"name": "baseline", "label": "mine", "envs": ["small pairs=1"]}]
    envs = [{"name": "tiger", "label": "small", "sweep": {"pairs": [1, 2]}}]
    plan = create_plan({"agents": agents, "envs": envs, "steps": 10}, plugins=[agent_file, task_file])
    manifest = plan.create_manifest("")
    assert [(cell.agent, cell.env) for cell in manifest.cells] == [
        ("mine (plug-in)", "small pairs=1 (plug-in)")
    ]
    assert (manifest.agents[0].name, manifest.envs[0].name) == ("baseline (plug-in)", "tiger (plug-in)")
    assert (
        plan.cells[0].jobs[0].spec.agent.name == "baseline"
    )  # keys predate the built-in, and must not change


def test_an_entry_point_overrides_a_built_in_for_the_planner_and_for_a_worker(tmp_path, monkeypatch):
    (tmp_path / "listener_package.py").write_text(AGENT)
    (info := tmp_path / "listener_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: listener-package\nVersion: 1")
    (info / "entry_points.txt").write_text("[hdpbench.agents]\nlru-q = listener_package:Listener")
    monkeypatch.syspath_prepend(tmp_path)
    component, reference = PluginRegistry().find("agent", "lru-q")
    assert component.__name__ == "Listener" and reference.load(tmp_path) is component
    assert reference.qualify("lru-q") == "lru-q (plug-in)"


def test_two_plugins_cannot_share_a_name(tmp_path, agent_file):
    (other := tmp_path / "other.py").write_text(AGENT.replace("zeros", "ones"))
    with pytest.raises(hdpbench.UserError, match="already another agent named 'baseline'"):
        PluginRegistry([agent_file, other])
