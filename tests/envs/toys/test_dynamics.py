"""The toys' dynamics against other libraries and worked examples, their random generator and their cache."""

import math
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from scipy import stats

from hdpbench.envs.registry import BUILT_IN_TASKS, TASKS
from hdpbench.envs.toys.state import compute_uniform

TOYS = [name for name, location in BUILT_IN_TASKS.items() if ".toys." in location]


@pytest.mark.parametrize("seed", range(5))
def test_mountain_car_moves_as_gymnasiums_and_has_the_reward_of_the_thesis(seed):
    env, reference = gymnasium.make("hdpbench/mountain-car-v0"), gymnasium.make("MountainCar-v0").unwrapped
    (_, position), _ = env.reset(seed=seed)
    assert -0.6 <= position <= -0.4
    reference.state = position, 0.0
    for t in range(1, 201):
        action = 2 if reference.state[1] > 0 else 0 if seed else 1
        observation, reward, terminated, truncated, _ = env.step(action)
        at_goal, position = reference.step(action)[2], reference.state[0]
        assert observation == pytest.approx([1 - t / 200, position], abs=1e-12)
        assert reward == pytest.approx(0.01 * (1 - t / 200) ** 2 if at_goal else (position - 0.5) / 200)
        assert (terminated, truncated) == (at_goal or t == 200, False)
        if terminated:
            break
    assert env.unwrapped.task.success[0] == at_goal == (seed > 0)


@pytest.mark.parametrize("seed", range(5))
def test_cartpole_moves_as_gymnasiums(seed):
    env, reference = gymnasium.make("hdpbench/cartpole-position-v0"), gymnasium.make("CartPole-v1").unwrapped
    env.reset(seed=seed)
    env.action_space.seed(seed)
    reference.state = np.array(env.unwrapped.task.states[["x", "x_dot", "theta", "theta_dot"]][0].tolist())
    terminated = False
    while not terminated:
        action = env.action_space.sample()
        observation, reward, terminated, _, _ = env.step(action)
        assert (reward, terminated) == (1 / 200, reference.step(action)[2])
        assert observation == pytest.approx(reference.state[[0, 2]], abs=1e-12)


@pytest.mark.parametrize(("level", "lag"), [("Easy", 3), ("Medium", 31), ("Hard", 63)])
def test_the_repeat_previous_script_solves_popgyms_task_of_the_same_lag(level, lag):
    pytest.importorskip("popgym")
    env, task_class = gymnasium.make(f"popgym-RepeatPrevious{level}-v0"), TASKS["repeat-previous"]
    script = task_class(task_class.Options(lag=lag)).scripts()["optimal"]
    symbol, notes, total, terminated = env.reset(seed=0)[0], np.zeros((1, script.notes)), 0, False
    while not terminated:
        symbol, reward, terminated, _, _ = env.step(script.act(np.eye(4)[[symbol]], notes)[0])
        total += reward
    assert total == pytest.approx(1)


def test_the_t_maze_charges_each_step_behind_schedule_and_shows_its_cue_once():
    right, up, left, _ = range(4)
    env = gymnasium.make("hdpbench/t-maze-v0", length=4)
    assert abs(env.reset(seed=0)[0]).tolist() == [0, 1]
    steps = [env.step(action) for action in (right, up, left, right, right)]
    assert [reward for _, reward, *_ in steps] == [0, -0.25, -0.25, -0.25, 0]
    assert not any(observation.any() for observation, *_ in steps)


def test_the_generator_is_splitmix64():
    first_words = 0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F
    assert [compute_uniform(np.uint64(0), i) for i in range(3)] == [
        math.ldexp(w >> 11, -53) for w in first_words
    ]


def test_consecutive_seeds_give_independent_symbols():
    task_class, size = TASKS["repeat-previous"], 20_000
    task, all_slots = task_class(task_class.Options(), size), np.ones(size, bool)
    task.reset(all_slots, np.arange(size))
    first = task.observation.argmax(axis=1)
    task.step(np.zeros(size, np.int64), all_slots)
    second = task.observation.argmax(axis=1)
    triples = 16 * first[::2] + 4 * second[::2] + first[1::2]
    assert stats.chisquare(np.bincount(triples, minlength=64)).pvalue > 0.001


def test_a_second_process_compiles_nothing():
    program = f"""
import gymnasium, hdpbench
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    for name in {TOYS}:
        env = gymnasium.make(f"hdpbench/{{name}}-v0")
        env.reset(seed=0)
        env.step(0)
"""
    exec(program, {})
    subprocess.run([sys.executable, "-c", program + "assert not compilations.buffer"], check=True)


@pytest.mark.parametrize("name", TOYS)
def test_each_toy_names_its_difficulty_option(name):
    assert TASKS[name].difficulty in TASKS[name].Options.model_fields
