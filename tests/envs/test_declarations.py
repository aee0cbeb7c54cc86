import numpy as np
import pytest

from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.envs.registry import BUILT_IN_TASKS, EXTERNAL_TASKS, TASKS

TOYS = [name for name, location in BUILT_IN_TASKS.items() if ".toys." in location]
MARKET_TASKS = [name for name, location in BUILT_IN_TASKS.items() if ".market." in location]


@pytest.mark.parametrize("name", TOYS)
def test_a_toy_declares_a_goal_if_its_best_policy_succeeds(name):
    task = TASKS[name]
    scripts = task(task.Options()).scripts()
    policy = next(name for name in ("optimal", "expert", "baseline") if name in scripts)
    episodes = train_and_test("baseline", name, agent_options={"policy": policy}, test_episodes=20).frames[
        "episodes"
    ]
    assert task.has_goal is bool(np.any(episodes["success"]))


def test_market_tasks_have_no_goal_and_external_tasks_leave_it_undeclared():
    assert {TASKS[name].has_goal for name in MARKET_TASKS} == {False}
    assert {TASKS[name].has_goal for name in EXTERNAL_TASKS} == {None}


@pytest.mark.parametrize("name", ["abides-execution", "abides-daily-investor"])
def test_a_remark_measured_at_the_defaults_is_a_default_remark(name):
    assert TASKS[name].default_remark and not TASKS[name].remark
