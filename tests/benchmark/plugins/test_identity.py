"""A run's key covers the user's code that it executes, and no run inherits another's state."""

import re
import sys
from pathlib import Path

import pytest

import hdpbench
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.execution.executors import open_executor
from hdpbench.core.user_code import is_user_file

BUDGET = {"seeds": 1, "steps": 5, "test_episodes": 1, "eval_every": 0}
SHORT_MAZE = BUDGET | {"envs": [{"name": "t-maze", "length": 3}], "steps": 50}
ENVIRONMENT = """
import gymnasium
from payout import REWARD
class Constant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, REWARD, True, False, {}
gymnasium.register("Constant-v0", Constant)
"""
AGENT = """
import importlib, pathlib, runpy, hdpbench, numpy as np
class Probe(hdpbench.Agent):
    name = "probe"
    def act(self, batch):
        return np.zeros(batch.size, int)
    def learn(self, batch, step):
        return LOSS
"""
COUNTER = """
import hdpbench, numpy as np
TOTAL = [0]
class Counter(hdpbench.Agent):
    name = "counter"
    table = np.zeros(1)
    def act(self, batch):
        return np.zeros(batch.size, int)
    def learn(self, batch, step):
        self.table += 1
        TOTAL[0] += 1
        type(self).added = getattr(type(self), "added", 0) + 1
        return float(self.table[0] + TOTAL[0] + self.added)
"""


@pytest.fixture(autouse=True)
def isolated_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def plan_environment(directory):
    return create_plan(
        BUDGET | {"agents": ["random"], "envs": [f"{directory}/my_envs:Constant-v0"]}
    ).list_jobs()[0]


def write_environment(directory, reward=1):
    directory.mkdir(exist_ok=True)
    (directory / "my_envs.py").write_text(ENVIRONMENT)
    (directory / "payout.py").write_text(f"REWARD = {reward}")


def write_distribution(directory, version, modules):
    (metadata := directory / "my_envs.dist-info").mkdir(exist_ok=True)
    (metadata / "METADATA").write_text(f"Name: my-envs\nVersion: {version}")
    (metadata / "RECORD").write_text("".join(f"{module},,\n" for module in modules))


@pytest.mark.parametrize("file", ["my_envs.py", "payout.py"])
def test_an_edit_to_an_environment_or_its_helper_changes_the_key(tmp_path, file):
    write_environment(tmp_path)
    key = plan_environment(tmp_path).spec.key
    assert plan_environment(tmp_path).spec.key == key
    (tmp_path / file).write_text((tmp_path / file).read_text() + "\nREWARD = 2")
    assert plan_environment(tmp_path).spec.key != key


@pytest.mark.slow
def test_an_uninstalled_environment_reaches_a_worker_that_lacks_its_files(tmp_path):
    write_environment(tmp_path / "study", reward=7)
    job = plan_environment(tmp_path / "study")
    (tmp_path / "study").rename(tmp_path / "elsewhere")
    with open_executor(1) as pool:
        assert pool.submit(job, print).result().record.test_return == 7


def test_an_installed_environment_is_keyed_by_its_distributions_version(tmp_path, monkeypatch):
    write_environment(tmp_path)
    jobs = []
    for version in ("1.0", "1.0", "1.1"):
        write_distribution(tmp_path, version, ["my_envs.py", "payout.py"])
        jobs.append(plan_environment(tmp_path))
    del sys.modules["my_envs"], sys.modules["payout"]
    assert jobs[0].spec.key == jobs[1].spec.key != jobs[2].spec.key and not jobs[0].task.imports


def test_an_old_gym_environment_is_keyed_by_its_code(tmp_path):
    source = ENVIRONMENT.replace("gymnasium.register", "# ") + "def later():\n    import lazy_helper"
    write_environment(tmp_path)
    (tmp_path / "my_envs.py").write_text(source)
    env = {"name": "old-gym", "python": sys.executable, "id": f"{tmp_path}/my_envs:Constant"}
    keys = []
    for file, text in [
        ("lazy_helper", "1"),
        ("lazy_helper", "1"),
        ("lazy_helper", "2"),
        ("payout", "REWARD = 22"),
    ]:
        (tmp_path / f"{file}.py").write_text(text)
        keys.append(create_plan(BUDGET | {"agents": ["random"], "envs": [env]}).list_jobs()[0].spec.key)
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_a_distribution_is_recognised_outside_site_packages(tmp_path, monkeypatch):
    (library := tmp_path / "modules" / "big_library").mkdir(parents=True)
    (library / "__init__.py").write_text("")
    write_distribution(library.parent, "1.0", ["big_library/__init__.py"])
    monkeypatch.syspath_prepend(library.parent)
    (tmp_path / "mine.py").write_text(f"import big_library{AGENT}")
    assert not create_plan({"envs": ["tiger"]}, plugins=[tmp_path / "mine.py"]).list_jobs()[0].agent.imports
    assert is_user_file(str(library.parent / "loose.py"))


@pytest.mark.slow
def test_two_plugins_each_get_their_own_helper_of_the_same_name(tmp_path):
    for name, loss in (("one", 1.0), ("two", 2.0)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"LOSS = {loss}")
        (tmp_path / name / "mine.py").write_text("from helper import LOSS" + AGENT.replace("probe", name))
    plugins = [tmp_path / "one" / "mine.py", tmp_path / "two" / "mine.py"]
    results = hdpbench.run(SHORT_MAZE, tmp_path / "out", plugins=plugins, workers=1)
    assert results.training.groupby("agent").loss.mean().to_dict() == {"one": 1, "two": 2}


@pytest.mark.slow
def test_an_edit_to_a_dynamically_executed_file_starts_new_runs(tmp_path, capfd):
    imported = "importlib.import_module('_'.join(['my', 'losses'])).LOSS"
    executed = "runpy.run_path(str(pathlib.Path(__file__).with_name('offset.py')))['OFFSET']"
    (tmp_path / "mine.py").write_text(AGENT.replace("LOSS", f"{imported} + {executed}"))
    (tmp_path / "offset.py").write_text("OFFSET = 0")

    def run_after_edit(file, text, out="out", **selection):
        (tmp_path / file).write_text(text)
        hdpbench.run(SHORT_MAZE, tmp_path / out, plugins=[tmp_path / "mine.py"], workers=1, **selection)
        return set(hdpbench.load(tmp_path / out).training.loss)

    assert run_after_edit("my_losses.py", "LOSS = 1") == {1}
    assert run_after_edit("my_losses.py", "LOSS = 2", seeds=2) == {2}
    archive = re.search(r"superseded.*: 1 stored run.*hdpbench table (.*)", capfd.readouterr().err)[1]
    assert set(hdpbench.load(archive).training.loss) == {1}
    assert run_after_edit("offset.py", "OFFSET = 10") == {12}
    with pytest.raises(hdpbench.UserError, match=r"file my_losses\.py is"):
        hdpbench.load(archive, tmp_path / "out")
    capfd.readouterr()
    assert run_after_edit("offset.py", "OFFSET = 0") == {2}
    assert "reusing 1, running 0" in capfd.readouterr().err


@pytest.mark.slow
def test_every_run_starts_from_fresh_plugin_state(tmp_path):
    (tmp_path / "counting.py").write_text(COUNTER)
    (tmp_path / "mine.py").write_text("import counting\nclass Heir(counting.Counter):\n    name = 'heir'")
    notebook = {"__name__": "__main__"}
    exec(COUNTER.replace('"counter"', '"live"'), notebook)
    plugins = [tmp_path / "counting.py", tmp_path / "mine.py", notebook["Counter"]]
    matrix = SHORT_MAZE | {"seeds": 3}
    losses = hdpbench.run(matrix, tmp_path / "out", plugins=plugins, workers=1).training
    first_losses = losses.groupby(["agent", "seed"]).loss.first()
    assert len(first_losses) == 9 and first_losses.nunique() == 1


@pytest.mark.slow
def test_a_subset_run_extends_the_directories_table(tmp_path):
    matrix = BUDGET | {"agents": ["baseline", "random"], "envs": ["tiger"]}
    for agent in matrix["agents"]:
        assert list(hdpbench.run(matrix, tmp_path, agents=agent, workers=1).agents) == [agent]
    assert list(hdpbench.load(tmp_path).agents) == matrix["agents"]


@pytest.mark.slow
def test_a_learner_that_never_updates_is_marked(tmp_path):
    silent = AGENT.replace("return LOSS", "self.weight += self.options.rate") + (
        "    weights, weight = ('weight',), 0.0\n"
        "    class Options(hdpbench.AgentOptions):\n        rate: float = 1.0"
    )
    (tmp_path / "mine.py").write_text(silent)
    agents = [{"name": "probe", "sweep": {"rate": [0, 1]}}, "random"]
    matrix = BUDGET | {"agents": agents, "envs": ["tiger"], "plugins": [str(tmp_path / "mine.py")]}
    assert hdpbench.run(matrix, tmp_path / "out", workers=1).runs.never_updated.tolist() == [
        True,
        False,
        False,
    ]


def test_overrides_and_default_remarks_follow_the_options():
    bars = Path(__file__).parents[2] / "prices" / "data" / "bars-140.csv"
    envs = [
        {"name": "trading", "data": bars, "warmup_steps": 5},
        {"name": "abides-execution", "sweep": {"order_fixed_size": [10, 20]}},
    ]
    plan = create_plan({"agents": ["random"], "envs": envs})
    assert plan.list_jobs()[0].spec.task.overrides == {"data": "bars-140.csv", "warmup_steps": 5}
    assert [bool(entry.remark) for entry in plan.create_manifest("").envs[1:]] == [True, False]


def run_environment(directory, **selection):
    matrix = BUDGET | {"agents": ["random"], "envs": [f"{directory}/my_envs:Constant-v0"]}
    hdpbench.run(matrix, directory / "out", workers=1, **selection)
    return hdpbench.load(directory / "out")


@pytest.mark.slow
def test_an_edit_to_a_data_file_that_an_environment_reads_starts_new_runs(tmp_path):
    write_environment(tmp_path, "int(open(__file__ + '.txt').read())")
    for seed_count in (1, 2):
        (tmp_path / "payout.py.txt").write_text(str(seed_count))
        results = run_environment(tmp_path, seeds=seed_count)
    assert results.runs.test_return.tolist() == [2, 2]


@pytest.mark.slow
def test_an_upgrade_of_an_imported_library_marks_the_cell(tmp_path):
    write_environment(tmp_path)
    for seed_count in (1, 2):
        write_distribution(tmp_path, f"{seed_count}.0", ["payout.py"])
        results = run_environment(tmp_path, seeds=seed_count)
    del sys.modules["payout"]
    assert "mixes my-envs 1.0 / 2.0" in " ".join(results.table().split())


@pytest.mark.slow
def test_an_installed_environment_starts_each_run_with_fresh_state(tmp_path):
    source = ENVIRONMENT.replace("from payout import REWARD", "COUNTER = iter(range(99))")
    (tmp_path / "my_envs.py").write_text(source.replace("REWARD", "next(COUNTER)"))
    write_distribution(tmp_path, "1.0", ["my_envs.py"])
    results = run_environment(tmp_path, seeds=3)
    del sys.modules["my_envs"]
    assert results.runs.test_return.tolist() == [0, 0, 0]


@pytest.mark.slow
def test_setup_that_works_once_per_process_gets_a_new_worker(tmp_path):
    setup = "import multiprocessing, sys\nif sys.argv[0].endswith('worker.py'):\n"
    setup += "    multiprocessing.set_start_method('spawn')"
    (tmp_path / "mine.py").write_text(setup + AGENT.replace("LOSS", "1.0"))
    results = hdpbench.run(SHORT_MAZE, tmp_path / "out", plugins=[tmp_path / "mine.py"], seeds=2, workers=1)
    assert results.runs.status.tolist() == ["ok", "ok"]


def test_an_external_environment_can_be_a_price_history():
    envs = ["hdpbench/trading-v0", {"name": "CartPole-v1", "task_kind": "price history"}, "FrozenLake-v1"]
    entries = create_plan({"agents": ["random"], "envs": envs}).create_manifest("").envs
    assert [entry.kind for entry in entries] == ["price history", "price history", None]


def test_a_plugins_own_version_adds_to_that_of_its_built_in_base(tmp_path):
    source = "from hdpbench.envs.trading.task import Trading\n"
    (tmp_path / "mine.py").write_text(source + "class Mine(Trading):\n    name, version = 'mine', 1")
    plan = create_plan({"agents": ["random"], "envs": ["mine", "trading"]}, plugins=[tmp_path / "mine.py"])
    assert len({job.spec.task.version for job in plan.list_jobs()}) == 1
