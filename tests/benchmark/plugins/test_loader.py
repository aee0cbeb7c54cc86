import sys
from types import ModuleType, SimpleNamespace

import cloudpickle
import gymnasium
import pytest

import hdpbench
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.execution.executors import open_executor
from hdpbench.benchmark.plugins import source_hash
from hdpbench.benchmark.plugins.loader import PluginRegistry

CELL = """
import hdpbench, numpy as np
CHOICE = 1
def choose(size):
    return np.full(size, CHOICE)
class Steady(hdpbench.Agent):
    class Options(hdpbench.AgentOptions):
        rate: float = 0.5
    def act(self, batch):
        return choose(batch.size)
"""


def execute_cell(source, cell="<cell 1>"):
    names = {"__name__": "__main__"}
    with pytest.MonkeyPatch.context() as patch:  # a notebook's __main__ has no source file, unlike pytest's
        patch.setitem(sys.modules, "__main__", ModuleType("__main__"))
        exec(compile(source, cell, "exec"), names)
    return names["Steady"]


def get_class_digest(kind):
    return source_hash.hash_class(kind)[0].digest


ANNOTATED = """
import dataclasses, typing, numpy as np, torch, hdpbench
@dataclasses.dataclass
class Rule:
    action: int = 1
class Pair(typing.NamedTuple):
    rule: Rule
    size: int
class Steady(hdpbench.Agent):
    learns: typing.ClassVar[bool] = False
    @torch.no_grad()
    def act(self, batch: hdpbench.Batch) -> np.ndarray:
        pair = Pair(Rule(), batch.size)
        return np.full(pair.size, pair.rule.action)
"""


@pytest.mark.parametrize("annotation", ["hdpbench.Batch", "ImportedForTypeCheckers"])
def test_a_notebooks_annotated_classes_are_keyed_and_sent(annotation):
    code, pickled = source_hash.hash_class(execute_cell(ANNOTATED.replace("hdpbench.Batch", annotation)))
    assert code.digest == get_class_digest(execute_cell("\n" + ANNOTATED, "<cell 2>"))
    assert code.digest != get_class_digest(execute_cell(ANNOTATED.replace("int = 1", "int = 0")))
    assert list(cloudpickle.loads(pickled).act(None, SimpleNamespace(size=2))) == [1, 1]


def test_a_function_behind_a_partial_is_keyed_and_sent():
    source = CELL.replace("choose(size)", "choose(size: Size)")
    source += "import functools\nchoose = functools.partial(choose)"
    code, pickled = source_hash.hash_class(execute_cell(source))
    assert code.digest != get_class_digest(execute_cell(source.replace("CHOICE = 1", "CHOICE = 0")))
    assert list(cloudpickle.loads(pickled).act(None, SimpleNamespace(size=2))) == [1, 1]


def test_an_agent_that_does_not_learn_is_a_fixed_policy_in_tables():
    plan = create_plan({"agents": [execute_cell(ANNOTATED), "random", "sig-q"], "envs": ["tiger"]})
    assert [agent.learner for agent in plan.create_manifest("").agents] == [
        "fixed",
        "fixed",
        "online linear Q",
    ]


def test_variables_that_a_class_does_not_use_do_not_change_its_digest():
    assert get_class_digest(execute_cell(CELL)) == get_class_digest(execute_cell(CELL + "size, full = 5, 6"))


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.slow
def test_workers_run_the_code_that_the_key_covers(tmp_path, monkeypatch, live):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "picks.py").write_text("def pick():\n    return 1")
    source = "from picks import pick" + CELL.replace("size, CHOICE", "size, pick()") + "    name = 'steady'"
    (tmp_path / "mine.py").write_text(source)
    plugin = execute_cell(source) if live else tmp_path / "mine.py"
    plan = create_plan({"envs": ["tiger"], "seeds": 1, "steps": 1, "test_episodes": 1}, plugins=[plugin])
    del sys.modules["picks"]
    (tmp_path / "picks.py").write_text("raise RuntimeError('edited since')")
    with open_executor(1) as pool:
        record = pool.submit(plan.list_jobs()[0], print).result().record
    assert (record.status, record.metrics.get("length")) == ("ok", 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate: float", "seeds: float", "a key of the matrix; rename it"),
        ("hdpbench.AgentOptions", "hdpbench.Options", "subclass of hdpbench.AgentOptions"),
        ("0.5", "float('inf')", "rate"),
        ("rate: float = 0.5", "rate: object = print", "must be numbers"),
    ],
)
def test_options_that_could_not_work_are_refused_before_any_run(old, new, message):
    with pytest.raises(hdpbench.UserError, match=message):
        create_plan({"agents": [execute_cell(CELL.replace(old, new))], "envs": ["tiger"]})


def test_a_notebooks_class_runs_on_the_workers_and_is_reused(tmp_path, capfd):
    matrix = {"agents": [execute_cell(CELL)], "envs": ["tiger"], "seeds": 2, "steps": 10, "test_episodes": 5}
    results = hdpbench.run(matrix, tmp_path, workers=2)
    assert set(results.runs.agent) == {"steady"} and set(results.steps.action.dropna()) == {1}
    hdpbench.run(matrix | {"agents": [execute_cell("\n\n" + CELL, "<cell 7>")]}, tmp_path)
    assert "reusing 2, running 0" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("old", "new"),
    [("CHOICE = 1", "CHOICE = 2"), ("np.full", "np.repeat"), ("0.5", "0.6"), ("choose(b", "-choose(b")],
)
def test_any_edit_that_a_class_can_reach_changes_its_digest(old, new):
    assert get_class_digest(execute_cell(CELL)) != get_class_digest(execute_cell(CELL.replace(old, new)))


@pytest.mark.parametrize("statement", ["import choices", "def later():\n    from choices import CHOICE"])
def test_an_edit_to_a_file_that_a_plugin_imports_changes_its_digest(tmp_path, monkeypatch, statement):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text(f"{CELL}    name = 'steady'\n{statement}")
    digests = []
    for choice in (1, 1, 2):
        (tmp_path / "choices.py").write_text(f"CHOICE = {choice}")
        digests.append(PluginRegistry().add(tmp_path / "mine.py")[0].digest)
    sys.modules.pop("choices", None)
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.slow
def test_an_entry_point_adds_an_agent(tmp_path, monkeypatch):
    (tmp_path / "steady_package.py").write_text(CELL)
    (info := tmp_path / "steady_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: steady-package\nVersion: 1")
    (info / "entry_points.txt").write_text("[hdpbench.agents]\nsteady = steady_package:Steady")
    monkeypatch.syspath_prepend(tmp_path)
    results = hdpbench.run(
        {"agents": ["steady"], "envs": ["tiger"], "seeds": 1, "steps": 5}, tmp_path / "out"
    )
    assert results.runs.status.tolist() == ["ok"] and results.record("steady", "tiger")[1].spec.agent.source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0", "bad.py, line 2: ZeroDivisionError"),
        ("def f(:", "bad.py: SyntaxError"),
        (CELL, "defines no Agent, Memory or Task class with a name"),
        ("import hdpbench\nclass T(hdpbench.Task): name = 'gymnasium'", "another task named 'gymnasium'"),
        (CELL.replace("def act", "def choose") + "    name = 'x'", "must define act"),
    ],
)
def test_a_broken_plugin_gets_its_cause(tmp_path, source, message):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(hdpbench.UserError, match=message):
        PluginRegistry([tmp_path / "bad.py"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory, examples):
    agents = ["trace-q", "sig-q", "lstm-q"]
    matrix = {
        "agents": agents,
        "envs": ["t-maze", "CartPole-v1"],
        "seeds": 1,
        "test_episodes": 10,
        "eval_every": 0,
    }
    matrix["envs"] = [{"name": "t-maze", "steps": 50_000}, {"name": "CartPole-v1", "steps": 100}]
    return hdpbench.run(matrix, tmp_path_factory.mktemp("trained"), plugins=[examples / "agent.py"])


@pytest.mark.parametrize("agent", ["trace-q", "sig-q", "lstm-q"])
def test_a_loaded_agent_repeats_its_test(trained, examples, agent):
    again = hdpbench.load_agent(trained, agent, "t-maze", plugins=[examples / "agent.py"]).test()
    stored = trained.episodes.query("agent == @agent and env == 't-maze'")
    for column in {"return", "length", "value"} & set(again):
        assert again[column].tolist() == stored[column].tolist()


def test_a_loaded_agent_acts_through_gymnasium(trained, examples):
    agent = hdpbench.load_agent(trained, "trace-q", "t-maze", plugins=[examples / "agent.py"])
    env = gymnasium.make("hdpbench/t-maze-v0")
    for seed in range(6):
        (observation, _), first, done, total = env.reset(seed=seed), True, False, 0
        while not done:
            observation, reward, done, _, _ = env.step(agent.act(observation, first))
            first, total = False, total + reward
        assert total == 1


def test_results_never_choose_the_code_that_runs(trained):
    with pytest.raises(hdpbench.UserError, match="pass its file"):
        hdpbench.load_agent(trained, "trace-q", "t-maze")
    with pytest.raises(hdpbench.UserError, match="needs id in env_options"):
        hdpbench.load_agent(trained, "sig-q", "CartPole-v1")
    assert (
        len(hdpbench.load_agent(trained, "sig-q", "CartPole-v1", env_options={"id": "CartPole-v1"}).test(3))
        == 3
    )
