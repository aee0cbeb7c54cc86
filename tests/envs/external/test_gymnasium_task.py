import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.core.errors import UserError
from hdpbench.envs.external.flattening import make_flat_writer
from hdpbench.envs.external.gymnasium_task import GymnasiumTask

ALL_SLOTS = np.ones(1, bool)
MIXED_SPACE = spaces.Dict(
    card=spaces.Discrete(3, start=5),
    pair=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    position=spaces.Box(-9, 9, (2, 1)),
)
OBSERVATION = {
    "card": 6,
    "pair": (np.array([1, 0]), np.array([0, 1], np.int8)),
    "position": np.float32([[4], [-2]]),
}


class ConstantEnv(gymnasium.Env):
    """Returns one observation forever, and records its actions."""

    def __init__(self, observation_space=MIXED_SPACE, action_space=None, observation=OBSERVATION):
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(2)
        self.observation, self.actions = observation, []

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        assert action in self.action_space
        self.actions.append(action)
        return self.observation, 1.0, False, False, {}


@pytest.fixture
def register_env(monkeypatch):
    def register(*arguments, **attributes):
        env = ConstantEnv(*arguments, **attributes)
        monkeypatch.setitem(
            gymnasium.registry, "Constant-v0", gymnasium.envs.registration.EnvSpec("Constant-v0", lambda: env)
        )
        return env

    return register


def start_task(env_id, seed=0, **options):
    task = GymnasiumTask(GymnasiumTask.Options.parse({"id": env_id, **options}))
    task.reset(ALL_SLOTS, np.array([seed]))
    return task


def run_to_end(task, action=0):
    for length in range(1, 100_000):
        task.step(np.array([action]), ALL_SLOTS)
        if task.terminated[0] or task.truncated[0]:
            return length, task.terminated[0], task.truncated[0]
    return None


def test_slots_reproduce_the_environments_own_episodes():
    task, seeds = GymnasiumTask(GymnasiumTask.Options(id="Pendulum-v1", kwargs={"g": 3.0}), 3), [4, 5, 6]
    envs = [gymnasium.make("Pendulum-v1", g=3.0) for _ in seeds]
    task.reset(np.ones(3, bool), np.array(seeds))
    assert np.array_equal(
        task.observation, [env.reset(seed=s)[0] for env, s in zip(envs, seeds, strict=True)]
    )
    masked_observation = task.observation[1].copy()
    for actions in np.random.default_rng(0).uniform(-2, 2, (200, 3, 1)):
        task.step(actions, np.array([True, False, True]))
        for slot in 0, 2:
            observation, *result, _ = envs[slot].step(actions[slot].astype(np.float32))
            assert np.array_equal(task.observation[slot], observation)
            assert [task.reward[slot], task.terminated[slot], task.truncated[slot]] == result
    assert task.truncated.tolist() == [True, False, True]
    assert np.array_equal(task.observation[1], masked_observation)


def test_structured_observations_are_flattened(register_env):
    register_env()
    assert start_task("Constant-v0").observation[0].tolist() == [0, 1, 0, 0, 1, 1, 0, 0, 0, 1, 4, -2]


def test_wrappers_hide_parts_and_add_the_previous_action_and_time(register_env):
    register_env()
    task = start_task(
        "Constant-v0", hide=["pair", 0, 11], add_previous_action=True, add_time=True, max_steps=4
    )
    observations = [task.observation[0].tolist()]
    for action in 1, 0:
        task.step(np.array([action]), ALL_SLOTS)
        observations.append(task.observation[0].tolist())
        assert task.observation[0] in task.observation_space
    task.reset(ALL_SLOTS, np.array([1]))
    assert observations == [[1, 0, 4, 0, 0, 0], [1, 0, 4, 0, 1, 0.25], [1, 0, 4, 1, 0, 0.5]]
    assert task.observation[0].tolist() == observations[0]


def test_a_continuous_previous_action_is_appended_as_it_is():
    task = start_task("Pendulum-v1", hide=[2], add_previous_action=True)
    task.step(np.array([[-1.5]]), ALL_SLOTS)
    assert task.observation[0, 2:].tolist() == [-1.5]


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([2, 3], start=[1, 0]), 6),
        (spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(3)])), 12),
    ],
)
def test_each_discrete_action_has_one_index(register_env, space, count):
    env = register_env(action_space=space)
    task = start_task("Constant-v0")
    assert task.action_space == spaces.Discrete(count)
    for action in range(count):
        task.step(np.array([action]), ALL_SLOTS)
    assert len(set(map(str, env.actions))) == count


def test_an_environment_without_a_limit_is_truncated_with_a_warning(register_env):
    register_env()
    with pytest.warns(UserWarning, match="set max_steps"):
        assert run_to_end(start_task("Constant-v0")) == (1000, False, True)
    assert run_to_end(start_task("Constant-v0", max_steps=7)) == (7, False, True)
    assert run_to_end(start_task("MountainCar-v0", max_steps=300)) == (300, False, True)


def test_popgym_needs_no_import_and_its_horizons_are_terminations():
    pytest.importorskip("popgym")
    assert run_to_end(start_task("popgym-MultiarmedBanditEasy-v0")) == (200, True, False)
    assert run_to_end(start_task("popgym-MultiarmedBanditEasy-v0", max_steps=9)) == (9, False, True)
    assert start_task("popgym-BattleshipEasy-v0").action_space == spaces.Discrete(64)


def test_every_popgym_environment_stays_within_its_spaces():
    pytest.importorskip("popgym")
    for env_id in [name for name in gymnasium.registry if name.startswith("popgym-") and "Easy" in name]:
        task = start_task(env_id)
        _, terminated, truncated = run_to_end(
            task, np.zeros(task.action_space.shape, task.action_space.dtype)
        )
        assert (terminated, truncated) == (True, False)
        assert task.observation[0] in task.observation_space


def test_missing_popgym_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "popgym", None)
    with pytest.raises(UserError, match="pip install popgym"):
        start_task("popgym-RepeatPreviousEasy-v0")


def test_a_module_in_the_working_directory_can_register_the_id(tmp_path, monkeypatch):
    entry_point = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "my_poles.py").write_text(f"import gymnasium\ngymnasium.register('Mine-v0', {entry_point!r})")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    assert start_task("my_poles:Mine-v0").observation.shape == (1, 4)
    del gymnasium.registry["Mine-v0"]


def test_a_module_can_name_its_directory_and_is_never_mistaken_for_another(tmp_path, monkeypatch):
    entry_point = "gymnasium.envs.classic_control:CartPoleEnv"
    for directory in tmp_path / "first", tmp_path / "second":
        directory.mkdir()
        (directory / "other_poles.py").write_text(
            f"import gymnasium\ngymnasium.register('Other-v0', {entry_point!r})"
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert start_task("first/other_poles:Other-v0").observation.shape == (1, 4)
    with pytest.raises(UserError, match=r"is taken by .*first"):
        start_task("second/other_poles:Other-v0")
    del gymnasium.registry["Other-v0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "Cartpol-v1"}, "did you mean 'CartPole-v1'"),
        ({"id": "Qqqqqqqqqqqq-v7"}, "write 'module:Qqqqqqqqqqqq-v7'"),
        ({"id": "no_such_module:Thing-v0"}, "cannot import 'no_such_module'"),
        ({"id": "CartPole-v1", "kwargs": {"hid": [1]}}, "did you mean 'hide'"),
        ({"id": "FrozenLake-v1", "kwargs": {"slippery": False}}, "did you mean 'is_slippery'"),
        ({"id": "CartPole-v1", "hide": [4]}, "indices 0 to 3, not 4"),
        ({"id": "CartPole-v1", "hide": ["speed"]}, "unknown observation key"),
        ({"id": "CartPole-v1", "hide": [0, 1, 2, 3]}, "nothing to observe"),
    ],
)
def test_invalid_options_give_a_one_line_error_at_construction(options, message):
    with pytest.raises(UserError, match=message) as caught:
        GymnasiumTask(GymnasiumTask.Options.parse(options))
    assert "\n" not in str(caught.value)


def test_a_misspelt_argument_is_named_though_the_annotations_do_not_evaluate(monkeypatch):
    def create(length: OnlyForTypeCheckers = 3): ...  # noqa: F821

    monkeypatch.setitem(gymnasium.registry, "Lazy-v0", gymnasium.envs.registration.EnvSpec("Lazy-v0", create))
    with pytest.raises(UserError, match="did you mean 'length'"):
        start_task("Lazy-v0", kwargs={"lenght": 2})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"observation_space": spaces.Text(5)}, "no fixed flat form"),
        ({"observation_space": spaces.Discrete(10**12)}, "the limit is"),
        ({"action_space": spaces.MultiDiscrete([1000] * 9)}, "combinations"),
        ({"action_space": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])}, "discrete parts"),
        ({"observation_space": spaces.Box(0, 1), "observation": np.float32([np.nan])}, "not finite"),
        ({"observation_space": spaces.Box(0, 1, (3,)), "observation": 0.5}, r"its space has shape \(3,\)"),
        ({"observation": OBSERVATION | {"card": 4}}, "4, outside Discrete"),
        ({"observation": OBSERVATION | {"card": 5.5}}, "has integers"),
        ({"observation": OBSERVATION | {"pair": ([2, 0], [0, 1])}}, "outside MultiDiscrete"),
        ({"observation": OBSERVATION | {"pair": ([1, 0],)}}, "not a tuple of length 2"),
        ({"observation": {"card": 5}}, "not a dict with the keys"),
    ],
)
def test_environments_beyond_the_limits_are_rejected(register_env, attributes, message):
    register_env(**attributes)
    with pytest.raises(UserError, match=message):
        start_task("Constant-v0")


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((OBSERVATION, 1.0, False, {}), "use the task old-gym"),
        ((OBSERVATION, np.ones(2), False, False, {}), "a reward of"),
    ],
)
def test_a_malformed_step_is_named(register_env, result, message):
    register_env().step = lambda action: result
    with pytest.raises(UserError, match=message):
        run_to_end(start_task("Constant-v0"))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-9, 9, (2, 3), np.int8),
        spaces.Box(-1, 1, ()),
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [4, 5]], np.uint8, start=[[0, 7], [1, 0]]),
        spaces.Dict(
            b=spaces.Tuple([spaces.MultiBinary([2, 2]), spaces.Discrete(3)]), a=spaces.Box(0, 1, (2,))
        ),
    ],
)
def test_flattening_equals_gymnasiums_and_touches_nothing_else(space):
    space.seed(0)
    write, row = make_flat_writer(space, 1), np.full(spaces.flatdim(space) + 2, 7.0)
    for observation in [space.sample() for _ in range(20)]:
        write(observation, row)
        assert row.tolist() == [7, *spaces.flatten(space, observation), 7]


def test_an_observation_is_rounded_to_the_type_of_its_space():
    row = np.zeros(1)
    make_flat_writer(spaces.Box(0, 1))(np.array([0.1]), row)
    assert row.item() == float(np.float32(0.1))


def test_the_harness_runs_an_external_environment_without_a_score():
    record = train_and_test("random", "gymnasium", task_options={"id": "CartPole-v1"}, tuning=True).record
    assert 18 < record.test_return < 27
    assert record.scale is None
