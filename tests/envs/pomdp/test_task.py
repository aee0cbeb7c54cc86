"""The `pomdp` task: its dynamics, rewards, twin, scripts and score."""

import copy
from typing import get_args

import numpy as np
import pytest
from support.pomdp_models import sample_model, write_model

from hdpbench.benchmark.config.selection import create_plan
from hdpbench.core.errors import UserError
from hdpbench.envs.pomdp import task as task_module
from hdpbench.envs.pomdp.loading import INSTANCE_DIRECTORY
from hdpbench.envs.pomdp.options import PomdpOptions
from hdpbench.envs.pomdp.task import Pomdp

# The observation shows the hidden bit after `look` only, and the reward of a guess would show it too.
GUESSING_TEXT = """
discount: 0.5 values: reward states: 2 actions: guess-0 guess-1 look observations: none zero one
T: * identity
O: * : * : none 1
O: look 0 1 0 0 0 1
R: guess-0 : 0 : * : * 1
R: guess-1 : 1 : * : * 1
R: look : * : * : * 0.25
"""


def make_task(size=1, **options):
    return Pomdp(PomdpOptions.parse(options), size)


@pytest.fixture
def write_file(tmp_path):
    def write_text(text):
        (tmp_path / "model.POMDP").write_text(text, encoding="utf-8")
        return tmp_path / "model.POMDP"

    return write_text


def reset_all(task):
    task.reset(np.ones(task.size, bool), np.arange(task.size))


def step_all(task, action):
    task.step(np.full(task.size, action), np.ones(task.size, bool))


def assert_mean_return(task, script_name, lower, upper):
    script, returns = task.scripts()[script_name], np.zeros(task.size)
    notes = np.zeros((task.size, script.notes))
    reset_all(task)
    for step in range(task.horizon):
        assert not (task.terminated | task.truncated).any()
        step_all(task, script.act(task.observation, notes))
        returns += task.discount**step * task.reward
    assert (task.terminated if task.options.horizon else task.truncated).all()
    margin = 4 * returns.std() / np.sqrt(task.size) + 1e-9
    assert lower - margin <= returns.mean() <= upper + margin


def assert_stated_returns(task):
    floor = task.get_memoryless_policy().episode_return
    assert_mean_return(task, "baseline", floor, floor)
    assert_mean_return(task, "optimal", *task.get_solution().episode_return)


def test_every_shipped_file_is_an_instance():
    names = get_args(get_args(PomdpOptions.model_fields["instance"].annotation)[0])
    assert set(names) == {path.stem for path in INSTANCE_DIRECTORY.iterdir()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"instance": "ring", "observe_state": True},
        {"instance": "machine-repair", "discount": 1, "horizon": 12},
        pytest.param({"instance": "machine-repair"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_scripts_earn_the_exact_scale(options):
    task = make_task(2000, **options)
    assert_stated_returns(task)
    floor, ceiling, _, caveat = task.references()
    assert (floor, ceiling) == (
        task.get_memoryless_policy().episode_return,
        task.get_solution().episode_return[0],
    )
    assert ceiling > floor and not caveat


@pytest.mark.parametrize(("period", "needs_defect", "expected"), [(13, False, -27.73), (4, True, -23.89)])
def test_a_clock_exceeds_the_floor_of_machine_repair(period, needs_defect, expected):
    task = make_task(2000, instance="machine-repair")
    returns = np.zeros(task.size)
    reset_all(task)
    for step in range(task.horizon):
        repairs = (task.observation[:, 1] >= needs_defect) & (step % period == period - 1)
        step_all(task, repairs.astype(np.int64))
        returns += task.discount**step * task.reward
    margin = 4 * returns.std() / np.sqrt(task.size)
    assert returns.mean() == pytest.approx(expected, abs=margin)
    assert returns.mean() - margin > task.get_memoryless_policy().episode_return


def test_a_path_under_an_unknown_users_home_is_a_missing_file():
    with pytest.raises(UserError, match="there is no file"):
        create_plan({"agents": ["random"], "envs": [{"name": "pomdp", "file": "~no-such-user/a.POMDP"}]})
    with pytest.raises(UserError, match="there is no file"):
        make_task(file="~no-such-user/a.POMDP")


def test_an_unfinished_search_is_marked_and_its_scripts_keep_their_guarantees():
    task = make_task(500, instance="ring", solver_budget=0.02)
    assert_stated_returns(task)
    floor, ceiling, _, caveat = task.references()
    assert (floor, ceiling) == ("baseline", "optimal") and "only bounds the optimum between" in caveat


def test_a_floor_from_local_search_is_marked(monkeypatch):
    task = make_task()
    inexact = task.get_memoryless_policy()._replace(is_exact=False)
    monkeypatch.setattr(task, "get_memoryless_policy", lambda: inexact)
    assert task.references().caveat == "the memoryless baseline comes from a local search"


@pytest.mark.parametrize("seed", range(3))
def test_steps_and_beliefs_follow_the_file(write_file, seed):
    rng = np.random.default_rng(seed)
    dense = sample_model(rng, min_count=3)
    task = make_task(20_000, file=write_file(write_model(rng, dense)), observe_state=True, reward="sampled")
    observation_count = dense.emission.shape[2]
    reset_all(task)
    assert not task.observation[:, :observation_count].any()
    for action in (1, 0, 2):
        states, beliefs = task.episodes["state"].copy(), task.observation[:, observation_count:].copy()
        step_all(task, action)
        cells = states, task.episodes["state"], task.observation[:, :observation_count].argmax(axis=1)
        frequency = np.zeros_like(dense.joint[action])
        np.add.at(frequency, cells, 1 / task.size)
        expected = beliefs.mean(axis=0)[:, None, None] * dense.joint[action]
        np.testing.assert_allclose(frequency, expected, atol=0.015)
        np.testing.assert_array_equal(task.reward, dense.reward[action][cells])
        posterior = np.einsum("bs,stb->bt", beliefs, dense.joint[action][..., cells[2]])
        posterior /= posterior.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(task.observation[:, observation_count:], posterior, atol=1e-12)


def test_a_reward_does_not_reveal_the_state(write_file):
    file = write_file(GUESSING_TEXT)
    task, sampled = make_task(50, file=file), make_task(50, file=file, reward="sampled")
    for each in (task, sampled):
        reset_all(each)
        step_all(each, 1)
    assert set(task.reward) == {0.5}
    np.testing.assert_array_equal(sampled.reward, sampled.episodes["state"])
    step_all(task, 2)
    step_all(task, 1)
    np.testing.assert_array_equal(task.reward, task.episodes["state"])
    assert not task.references().caveat and "rewards may reveal" in sampled.references().caveat


def test_a_reward_that_tells_nothing_about_the_next_state_is_the_files(write_file):
    task = make_task(50, file=write_file(GUESSING_TEXT + "T: guess-1 uniform"))
    reset_all(task)
    states = task.episodes["state"].copy()
    step_all(task, 1)
    np.testing.assert_array_equal(task.reward, states)


def test_the_twin_has_the_same_scale_and_shows_the_time_of_a_finite_horizon():
    task, twin = (make_task(horizon=8, observe_state=flag) for flag in (False, True))
    assert twin.references() == task.references() is not None
    reset_all(twin)
    step_all(twin, 0)
    assert twin.observation.shape == (1, 4 + 10 + 1) and twin.observation[0, -1] == 1 / 8


def test_a_model_in_which_memory_does_not_help_has_no_score(write_file):
    assert make_task(file=write_file(GUESSING_TEXT + "R: look : * : * : * 2")).references() is None


def test_the_solver_runs_once_and_only_when_needed(write_file, monkeypatch):
    calls, solve_model = [], task_module.solve_model
    monkeypatch.setattr(task_module, "solve_model", lambda *args: calls.append(args) or solve_model(*args))
    file = write_file(GUESSING_TEXT + "# a text that no other test has solved")
    task = make_task(file=file)
    task.scripts()
    reset_all(task)
    assert not calls
    for each in task, copy.deepcopy(task), make_task(3, file=file, observe_state=True):
        each.references()
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount": 1}, "a discount of 1, .* set the option horizon"),
        ({"discount": 0.99999}, "episodes would have 921,030 steps"),
        ({"instance": "rink"}, "did you mean 'ring'"),
        ({"instance": "ring", "file": "x.POMDP"}, "file and instance are both set"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(UserError, match=message):
        make_task(**options)


@pytest.mark.slow
def test_a_matrix_with_a_relative_file_prints_marked_scores(command, tmp_path):
    directory = tmp_path / "study"
    directory.mkdir()
    (directory / "guess.POMDP").write_text(GUESSING_TEXT)
    (directory / "matrix.toml").write_text(
        'seeds = 1\ntest_episodes = 100\nagents = [{ name = "optimal" }]\nenvs = [\n'
        '{ name = "pomdp", label = "exact", file = "guess.POMDP" },\n'
        '{ name = "pomdp", label = "open", instance = "ring", solver_budget = 0.02 },\n]'
    )
    result = command("run", "study/matrix.toml")
    output = " ".join(result.stdout.split())
    assert result.returncode == 0, result.stderr
    assert "open †" in output and "exact †" not in output and "only bounds the optimum between" in output
