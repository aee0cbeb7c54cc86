"""The contract of every built-in task, directly and through Gymnasium."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from hdpbench.core.errors import UserError
from hdpbench.envs.base import Task
from hdpbench.envs.gymnasium_adapter import TaskEnv
from hdpbench.envs.registry import BUILT_IN_TASKS, TASKS

SHORT_EPISODE_OPTIONS = {
    "abides-daily-investor": {"mkt_close": "10:00:00"},
    "abides-execution": {"mkt_close": "10:00:00"},
}
TRUNCATED_ON_ACTION_0 = ("tiger", "heaven-hell", "pomdp")

each_task = pytest.mark.parametrize("name", BUILT_IN_TASKS)


def make_env(name, **options):
    return gymnasium.make(f"hdpbench/{name}-v0", **SHORT_EPISODE_OPTIONS.get(name, {}) | options)


def make_vec(name, size, **options):
    return gymnasium.make_vec(f"hdpbench/{name}-v0", size, **SHORT_EPISODE_OPTIONS.get(name, {}) | options)


def open_task(name, size):
    return TASKS[name](TASKS[name].Options.parse(SHORT_EPISODE_OPTIONS.get(name, {})), size)


def sample_actions(task, steps):
    space = batch_space(task.action_space, task.size)
    space.seed(0)
    return np.array([space.sample() for _ in range(steps)], np.int64 if space.dtype.kind == "i" else float)


def copy_outputs(task, slot):
    outputs = task.observation, task.reward, task.terminated, task.truncated, task.success
    return [array[slot].tobytes() for array in (*outputs, *task.info().values())]


def run_episode(task, slot, seed, actions, others):
    """Every step of `slot`, while the slots in the mask `others` run their own episodes."""
    active = others | (np.arange(task.size) == slot)
    task.reset(active, np.where(np.arange(task.size) == slot, seed, np.arange(task.size)))
    steps = [task.observation[slot].tobytes()]
    for action in actions:
        task.step(np.repeat(action[None], task.size, axis=0), active)
        steps.append(copy_outputs(task, slot))
        active = active & ~(task.terminated | task.truncated)
        if not active[slot]:
            break
    return steps


@each_task
@pytest.mark.filterwarnings("ignore:.*Box observation space m..imum value is")
def test_check_env(name):
    check_env(gymnasium.make(f"hdpbench/{name}-v0").unwrapped)


@each_task
def test_native_vectors_equal_gymnasiums_vectors_of_single_environments(name):
    native, sync = make_vec(name, 3), make_vec(name, 3, vectorization_mode="sync")
    assert native.metadata["autoreset_mode"] == sync.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    assert (native.observation_space, native.action_space) == (
        sync.observation_space,
        sync.action_space,
    )
    assert data_equivalence(native.reset(seed=7)[0], sync.reset(seed=7)[0], exact=True)
    native.action_space.seed(0)
    actual, expected, episode_counts = [], [], np.zeros(3)
    while episode_counts.min() < 2:
        actions = native.action_space.sample()
        actual.append(native.step(actions))
        expected.append(sync.step(actions))
        episode_counts += actual[-1][2] | actual[-1][3]
    for (*actual_step, actual_info), (*expected_step, expected_info) in zip(actual, expected, strict=True):
        assert data_equivalence(actual_step, expected_step, exact=True)
        assert actual_step[0] in native.observation_space
        assert actual_info.keys() == expected_info.keys()
        for key in (key for key in actual_info if not key.startswith("_")):
            assert np.array_equal(
                actual_info[key].astype(float), expected_info[key].astype(float), equal_nan=True
            )


@each_task
def test_an_episode_depends_only_on_its_seed_and_actions(name):
    single, batched = open_task(name, 1), open_task(name, 4)
    actions = sample_actions(single, 500)[:, 0]
    expected = run_episode(single, 0, 2**32 - 1, actions, np.zeros(1, bool))
    run_episode(batched, 2, 5, actions[::-1][:7], np.ones(4, bool))
    assert run_episode(batched, 2, 2**32 - 1, actions, np.ones(4, bool)) == expected
    assert run_episode(batched, 2, 2**32 - 1, actions, np.zeros(4, bool)) == expected


@each_task
def test_slots_outside_the_mask_are_unchanged(name):
    task, first = open_task(name, 2), np.array([True, False])
    task.reset(np.ones(2, bool), np.array([1, 2]))
    task.step(sample_actions(task, 1)[0], np.ones(2, bool))
    before = copy_outputs(task, 1)
    for seed, actions in enumerate(sample_actions(task, 20)):
        if seed % 10 == 0 or task.terminated[0] or task.truncated[0]:
            task.reset(first, np.full(2, seed))
        task.step(actions, first)
        assert copy_outputs(task, 1) == before


@pytest.mark.parametrize("name", [name for name in BUILT_IN_TASKS if name != "trading"])
def test_termination_and_truncation_are_distinguished(name):
    env, length, terminated, truncated = make_env(name), 0, False, False
    env.reset(seed=0)
    while not (terminated or truncated):
        _, _, terminated, truncated, _ = env.step(0)
        length += 1
    assert (terminated, truncated) == (name not in TRUNCATED_ON_ACTION_0, name in TRUNCATED_ON_ACTION_0)
    assert length <= env.unwrapped.task.horizon
    with pytest.raises(ResetNeeded):
        env.step(0)


@pytest.mark.parametrize("name", ["execution", "memory-chain", "repeat-previous", "parity", "levy-area"])
def test_warm_up_steps_ignore_the_action_and_have_zero_reward(name):
    task, all_slots = open_task(name, 2), np.ones(2, bool)
    task.reset(all_slots, np.array([3, 3]))
    assert task.warmup
    for _ in range(task.warmup):
        task.step(np.array([0, 1]), all_slots)
        assert copy_outputs(task, 0) == copy_outputs(task, 1)
        assert not task.reward.any()


def test_seeds_select_episodes():
    single, vector = make_env("mountain-car"), make_vec("mountain-car", 3)
    starts = {seed: [single.reset(seed=seed)[0][1], single.reset()[0][1]] for seed in (4, 5, 6, 9)}
    assert len(set(np.ravel(list(starts.values())))) == 8
    assert vector.reset(seed=4)[0][:, 1].tolist() == [starts[4][0], starts[5][0], starts[6][0]]
    assert vector.reset(seed=[9, None, 4])[0][:, 1].tolist() == [starts[9][0], starts[5][1], starts[4][0]]

    series = vector.unwrapped.task.make_seed_series()
    for slot, seed in enumerate((6, 9, 5)):
        series.start(slot, seed)
    episode_seeds = [series.draw(slot) for slot in range(3)]
    assert single.reset(options={"market_seed": episode_seeds[0]})[0][1] == starts[6][0]
    assert vector.reset(options={"market_seed": episode_seeds})[0][:, 1].tolist() == [
        starts[s][0] for s in (6, 9, 5)
    ]


@pytest.mark.parametrize(
    "name", ["execution", "abides-daily-investor", "tiger", "mountain-car", "pomdp", "trading"]
)
@pytest.mark.parametrize("vector", [False, True])
def test_a_copy_continues_on_its_own_through_later_episodes(name, vector):
    def run_steps(env):
        return [env.step(action), env.reset(), env.step(action), env.reset(), env.step(action)]

    original = copy.deepcopy(make_vec(name, 2) if vector else make_env(name))
    original.action_space.seed(0)
    action = 0 * original.action_space.sample()
    original.reset(seed=3)
    run_steps(original)
    clones = copy.deepcopy(original), pickle.loads(pickle.dumps(original))
    expected = run_steps(original)
    for clone in clones:
        np.testing.assert_equal(run_steps(clone), expected)


@pytest.mark.parametrize("vector", [False, True])
def test_an_episode_cannot_continue_after_its_market_has_failed(vector):
    unstable = {"mm_pov": 1, "mm_level_spacing": 0, "mm_price_skew": 1000, "first_interval": "0s"}
    env, wait = (
        (make_vec("execution", 2, **unstable), [2, 2]) if vector else (make_env("execution", **unstable), 2)
    )
    with pytest.raises(UserError, match=r"diverged"):
        for seed in range(20):
            env.reset(seed=seed)
            for _ in range(200):
                env.step(wait)
    with pytest.raises(ResetNeeded):
        env.step(wait)


def test_unseeded_environments_differ():
    assert make_env("mountain-car").reset()[0][1] != make_env("mountain-car").reset()[0][1]
    assert (
        len({*make_vec("mountain-car", 2).reset()[0][:, 1], *make_vec("mountain-car", 2).reset()[0][:, 1]})
        == 4
    )


def test_a_missing_value_is_none_or_masked(monkeypatch):
    monkeypatch.setattr(TASKS["tiger"], "info", lambda task: {"bid": np.array([np.nan, 5.0])[: task.size]})
    check_env(env := TaskEnv("tiger"), skip_render_check=True)
    assert env.reset()[1] == env.step(0)[4] == {"bid": None}
    assert make_vec("tiger", 2).reset()[1]["_bid"].tolist() == [False, True]


@pytest.mark.parametrize("action", [-1, 4, 2**70, 1.0, "up", None, [1], np.array([1, 2])], ids=repr)
def test_invalid_actions_are_rejected(action):
    env = make_env("t-maze", disable_env_checker=True)
    env.reset(seed=0)
    with pytest.raises(UserError, match="invalid action"):
        env.step(action)


@pytest.mark.parametrize("actions", [[0, -1], [4, 0], [0.0, 1.0], [0], [[0, 1]], 1, [0, [1]]], ids=repr)
def test_invalid_batches_of_actions_are_rejected(actions):
    envs = make_vec("t-maze", 2)
    envs.reset(seed=0)
    with pytest.raises(UserError, match="invalid action"):
        envs.step(actions)


@pytest.mark.parametrize("action", [[np.nan], [1.5], [0.1, 0.2], 0], ids=repr)
def test_invalid_continuous_actions_are_rejected(action):
    env = make_env("trading", disable_env_checker=True)
    env.reset(seed=0)
    with pytest.raises(UserError, match="invalid action"):
        env.step(action)


def test_actions_of_any_integer_type_and_layout_mean_the_same():
    envs, env = make_vec("t-maze", 2), make_env("t-maze")
    for actions in [0, 2], np.array([0, 2], np.uint8), np.array([0, 9, 2, 9], ">i4")[::2]:
        envs.reset(seed=0)
        assert envs.step(actions)[1].tolist() == [0, -0.1]
    for action in 2, np.int8(2), np.uint64(2), np.array(2):
        env.reset(seed=0)
        assert env.step(action)[1] == -0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_env("t-maze", lenght=3), "did you mean 'length'"),
        (lambda: make_vec("t-maze", 2, length=0), "length = 0"),
        (lambda: make_vec("t-maze", 0), "num_envs = 0"),
        (lambda: make_env("t-maze", phase="tests"), "did you mean 'test'"),
        (lambda: make_env("t-maze").reset(seed=-1), "seed = -1"),
        (lambda: make_env("t-maze").reset(options={"marketseed": 1}), "did you mean 'market_seed'"),
        (lambda: make_env("t-maze").reset(options={"market_seed": 2**32}), "market_seed must be"),
        (lambda: make_env("t-maze").reset(options=5), "must be a dict"),
        (lambda: make_vec("t-maze", 2).reset(seed=[1, [2]]), "non-negative integer"),
        (lambda: make_vec("t-maze", 2).reset(options={"market_seed": 1}), "2 integers"),
        (lambda: make_vec("t-maze", 2).reset(seed=[1, 2, 3]), "one for each of 2"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_stable_baselines_trains_on_execution_as_it_is():
    baselines = pytest.importorskip("stable_baselines3")
    model = baselines.PPO(
        "MlpPolicy", "hdpbench/execution-v0", n_steps=512, learning_rate=1e-3, seed=0, device="cpu"
    )

    def measure_return():
        envs, total = make_vec("execution", 64), 0
        observation, _ = envs.reset(seed=1)
        for _ in range(181):
            observation, reward, *_ = envs.step(model.predict(observation)[0])
            total += reward
        return total.mean()

    before = measure_return()
    model.learn(8192)
    assert measure_return() > before / 2 > before


@pytest.mark.parametrize("name", ["execution", "abides-daily-investor"])
def test_a_markets_compiled_info_equals_the_generic_one(name):
    env = make_env(name)
    env.reset(seed=0)
    for action in (0, 1, 2, 1, 0, 0):
        assert repr(env.step(action)[4]) == repr(Task.get_single_info(env.unwrapped.task))
