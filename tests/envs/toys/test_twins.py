"""`observe_state = true` appends what the history determines, and changes nothing else."""

import numpy as np
import pytest

from hdpbench.envs.registry import BUILT_IN_TASKS, TASKS

TOYS = [name for name, location in BUILT_IN_TASKS.items() if ".toys." in location]


def create_task(name, size, **options):
    task = TASKS[name](TASKS[name].Options.parse(options), size)
    task.reset(np.ones(size, bool), np.arange(size))
    return task


def iterate_steps(task, act, step_count=250):
    """Yields the slots that have just been reset or stepped."""
    active = np.ones(task.size, bool)
    yield active
    for _ in range(step_count):
        active = active & ~(task.terminated | task.truncated)
        task.step(np.ascontiguousarray(act(task.observation), np.int64), active)
        yield active


def create_random_policy(task, is_shared=False):
    rng = np.random.default_rng(0)
    return lambda _: np.broadcast_to(
        rng.integers(task.action_space.n, size=1 if is_shared else task.size), task.size
    )


@pytest.mark.parametrize("name", TOYS)
def test_a_twin_has_its_tasks_episodes_and_scale(name):
    task, twin = create_task(name, 16), create_task(name, 16, observe_state=True)
    size = task.observation.shape[1]
    assert twin.observation.shape[1] > size and twin.references() == task.references()
    states = []
    for _ in zip(*(iterate_steps(each, create_random_policy(each)) for each in (task, twin)), strict=True):
        np.testing.assert_array_equal(twin.observation[:, :size], task.observation)
        np.testing.assert_array_equal(twin.reward, task.reward)
        states.append(twin.observation.copy())
    states, space = np.concatenate(states), twin.observation_space
    assert (space.low <= states).all() and (states <= space.high).all()
    assert name == "heaven-hell" or np.ptp(states[:, size:], axis=0).any()


@pytest.mark.parametrize("name", TOYS)
def test_scripts_act_on_a_twin_as_on_its_task(name):
    for policy in create_task(name, 1).scripts():
        rewards = []
        for observe_state in False, True:
            task = create_task(name, 4, observe_state=observe_state)
            script = task.scripts()[policy]
            notes, steps = np.zeros((4, script.notes)), []
            for _ in iterate_steps(task, lambda observation: script.act(observation, notes), task.horizon):  # noqa: B023
                steps.append(task.reward.copy())
                if (task.terminated | task.truncated).any():
                    break
            rewards.append(steps)
        np.testing.assert_array_equal(*rewards)


@pytest.mark.parametrize("name", TOYS)
def test_a_twin_reveals_nothing_that_the_history_does_not_determine(name):
    twin = create_task(name, 256, observe_state=True)
    histories = [b""] * twin.size
    for active in iterate_steps(twin, create_random_policy(twin, is_shared=True), 12):
        state_by_history = {}
        for slot in np.flatnonzero(active):
            own, state = np.split(twin.observation[slot], [twin.state_column])
            histories[slot] += own.tobytes()
            assert state_by_history.setdefault(histories[slot], state.tolist()) == state.tolist()


def collect_observations(name, actions, **options):
    """Each step's observation in 50 episodes, as (step, episode, column)."""
    twin, actions = create_task(name, 50, observe_state=True, **options), list(actions)
    steps = iterate_steps(twin, lambda _: np.full(50, actions.pop(0)), len(actions))
    return np.array([twin.observation.copy() for _ in steps])


def test_the_parity_twin_shows_the_running_product():
    seen = collect_observations("parity", [0] * 7)
    np.testing.assert_array_equal(seen[..., 2], seen[..., 1].cumprod(axis=0))


def test_the_repeat_previous_twin_shows_the_queue():
    seen = collect_observations("repeat-previous", [0] * 9, lag=3)
    for age in 1, 2, 3:
        queued = seen[..., 4 * age : 4 * age + 4]
        assert (queued[age:] == seen[:-age, :, :4]).all() and not queued[:age].any()


def test_the_levy_area_twin_shows_the_shoelace_area():
    _, x, y, area = collect_observations("levy-area", [0] * 8).transpose(2, 0, 1)
    np.testing.assert_allclose(area[1:], (x[:-1] * y[1:] - y[:-1] * x[1:]).cumsum(axis=0) / 2, atol=1e-12)


@pytest.mark.parametrize("accuracy", [0.5, 0.7, 1])
@pytest.mark.parametrize(("name", "option"), [("tiger", "accuracy"), ("hidden-drift", "agreement")])
def test_beliefs_follow_bayes_rule(name, option, accuracy):
    signs, beliefs = collect_observations(name, [0] * 9, **{option: accuracy})[1:].transpose(2, 0, 1)
    plus, minus = (np.where(signs == side, accuracy, 1 - accuracy).cumprod(axis=0) for side in (1, -1))
    np.testing.assert_allclose(beliefs, plus / (plus + minus), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "actions", "options", "cue_step", "cue_column", "state_column"),
    [
        ("t-maze", [0] * 5, {}, 0, 1, 2),
        ("t-maze", [2, 0, 0], {"active": True}, 1, 1, 2),
        ("memory-chain", [0] * 5, {"bits": 2}, 0, 2, 6),
        ("heaven-hell", [3, 3, 3, 1, 1], {}, 3, 2, 3),
    ],
)
def test_a_cue_stays_once_it_is_seen(name, actions, options, cue_step, cue_column, state_column):
    seen = collect_observations(name, actions, **options)
    cue = seen[cue_step, :, cue_column]
    assert set(cue) == {-1, 1} and (seen[cue_step:, :, state_column] == cue).all()
    assert not seen[:cue_step, :, state_column].any()


def test_distractors_are_fair_signs_that_are_independent_of_the_cue_and_of_each_other():
    task, plain = create_task("t-maze", 4000, distractors=3), create_task("t-maze", 4000)
    first = task.observation.copy()
    np.testing.assert_array_equal(first[:, :2], plain.observation)
    task.step(np.zeros(4000, np.int64), np.ones(4000, bool))
    signs = np.hstack([first[:, 1:], task.observation[:, 2:]])
    np.testing.assert_allclose(signs.T @ signs / 4000, np.eye(7), atol=0.06)
