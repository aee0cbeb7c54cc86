import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from hdpbench.benchmark.config.selection import create_plan
from hdpbench.core.errors import UserError
from hdpbench.envs.external.old_gym_task import OldGymTask

ALL_SLOTS = np.ones(1, bool)


@pytest.fixture(autouse=True)
def enter_environment_directory(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("old_style.py"), tmp_path)
    monkeypatch.chdir(tmp_path)


def open_task(env_id, size=1, python=sys.executable, **options):
    return closing(OldGymTask(OldGymTask.Options.parse({"id": env_id, "python": python, **options}), size))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def have_processes_exited():
    pids = Path("pids").read_text().split()
    listing = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True, text=True)
    return all(state.startswith("Z") for state in listing.stdout.split())


def test_episodes_survive_prints_leaks_and_shared_global_randomness():
    with open_task("old_style:Leaky", 2) as task:
        assert task.action_space == gymnasium.spaces.Discrete(4)
        all_slots = np.ones(2, bool)
        for seeds in [5, 2**32 - 1], [7, 5]:
            prices = np.array([np.random.RandomState(seed).random(4) for seed in seeds])
            task.reset(all_slots, np.array(seeds))
            assert task.observation[:, 0].tolist() == prices[:, 0].tolist()
            for t in 1, 2, 3:
                task.step(np.array([1, 2]), all_slots)
                assert task.observation.tolist() == [[price, *np.eye(9)[t]] for price in prices[:, t]]
                assert task.reward.tolist() == [t, 10 * t]
                assert task.terminated.tolist() == [t == 3] * 2
                assert not task.truncated.any()


def test_the_server_and_installed_packages_are_not_source_files():
    with Path("old_style.py").open("a") as source:
        source.write("import multiprocessing")  # it registers the server script under a second name
    with open_task("old_style:Leaky") as task:
        assert [file.name for file in task.get_source_files()] == ["old_style.py"]


def test_this_interpreters_search_path_does_not_reach_the_child(monkeypatch):
    Path("ours").mkdir()
    Path("ours/numpy.py").write_text("raise ImportError('built for another Python')")
    monkeypatch.setenv("PYTHONPATH", "ours")
    with open_task("old_style:Leaky") as task:
        assert task.observation.shape == (1, 10)


def test_a_matrix_finds_the_module_and_the_interpreter_from_its_own_directory():
    Path("study").mkdir()
    shutil.move("old_style.py", "study")
    Path("study/python").write_text(f'#!/bin/sh\ncat | "{sys.executable}" "$@" | cat')  # relays, as ssh does
    Path("study/python").chmod(0o755)
    Path("study/matrix.toml").write_text(
        'agents = ["random"]\nenvs = [{ name = "old-gym", id = "old_style:Leaky", python = "./python" }]'
    )
    options = create_plan("study/matrix.toml").list_jobs()[0].spec.task.options
    assert (options["id"], options["python"]) == ("study/old_style:Leaky", "study/python")


def test_gyms_time_limit_is_a_truncation_also_from_another_directory():
    Path("elsewhere").mkdir()
    shutil.move("old_style.py", "elsewhere")
    with open_task("elsewhere/old_style:Leaky", kwargs={"length": 1, "truncate": True}) as task:
        task.reset(ALL_SLOTS, np.array([0]))
        task.step(np.array([0]), ALL_SLOTS)
        assert (task.terminated[0], task.truncated[0]) == (False, True)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raise", "KeyError: .no such"),
        ("exit", "exited with status 3 during step; its last output was: about to fail"),
        ("crash", "was killed"),
        ("hang", "did not finish step within timeout = 0.5 s"),
    ],
)
def test_a_failing_child_gives_one_line_and_leaves_no_process(failure, message):
    with open_task("old_style:Failing", kwargs={"failure": failure}) as task:
        task.reset(ALL_SLOTS, np.array([0]))
        if failure == "hang":
            task._child.timeout = 0.5  # as an option, it would also limit the start-up
        with pytest.raises(UserError, match=message) as caught:
            task.step(np.array([0]), ALL_SLOTS)
        assert "\n" not in str(caught.value)
        wait_until(have_processes_exited)


def test_a_blocked_child_exits_with_its_killed_parent():
    program = """
import sys, numpy as np
from hdpbench.envs.external.old_gym_task import OldGymTask as Task
task = Task(Task.Options(id="old_style:Failing", python=sys.executable, kwargs={"failure": "hang"}))
task.reset(np.ones(1, bool), np.array([0]))
task.step(np.array([0]), np.ones(1, bool))
"""
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        try:
            wait_until(Path("pids").exists)
            assert not have_processes_exited()
        finally:
            parent.kill()
    wait_until(have_processes_exited)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("old_style:Leaky", {"python": "missing/python"}, "cannot start the interpreter missing/python"),
        ("old_style:Leaky", {"python": "false"}, "exited with status 1 during describe"),
        ("absent:markets-execution-v0", {}, "No module named 'absent'"),
        ("old_style:Leaky", {"kwargs": {"lenght": 2}}, "unexpected keyword argument 'lenght'"),
    ],
)
def test_invalid_options_are_named_at_construction(env_id, options, message):
    with pytest.raises(UserError, match=message):
        open_task(env_id, **options)


@pytest.mark.slow
@pytest.mark.skipif("HDPBENCH_ABIDES_PYTHON" not in os.environ, reason="HDPBENCH_ABIDES_PYTHON is not set")
def test_real_abides_gives_the_rewards_of_our_simulator():
    options = {"timestep_duration": "10s", "order_fixed_size": 20}
    built_in, rng = gymnasium.make("hdpbench/abides-execution-v0", **options), np.random.default_rng(0)
    kwargs, python = {"background_config": "rmsc04", **options}, os.environ["HDPBENCH_ABIDES_PYTHON"]
    with open_task("abides_gym:markets-execution-v0", python=python, kwargs=kwargs) as real:
        for seed in range(5):
            real.reset(ALL_SLOTS, np.array([seed]))
            assert built_in.reset(seed=seed)[0] == pytest.approx(real.observation[0], rel=1e-6)
            rewards = set()
            while not real.terminated[0]:
                action = rng.integers(3, size=1)
                real.step(action, ALL_SLOTS)
                observation, reward, terminated, _, _ = built_in.step(action[0])
                assert (reward, terminated) == (real.reward[0], real.terminated[0])
                assert observation == pytest.approx(real.observation[0], rel=1e-6)
                rewards.add(reward)
            assert len(rewards) > 5
