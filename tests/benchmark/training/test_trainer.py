from contextlib import closing
from itertools import combinations

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, save

import hdpbench
from hdpbench.agents.base import QOptions
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.seeding import MAX_SEEDS, Stream, get_seed_block
from hdpbench.benchmark.training.trainer import Trainer, train_and_test
from hdpbench.core.errors import DivergedError, NotApplicableError, UserError


class Counter(hdpbench.Task):
    """Observes (seed, step), with a reward of 1. It lasts 1 + seed % 5 steps, and odd seeds are truncated."""

    discount = 0.5
    test_width = 7

    def spaces(self):
        return Box(0, np.inf, (2,), np.float64), Discrete(3)

    def reset(self, slots, seeds):
        self.observation[slots, 0], self.observation[slots, 1] = seeds[slots], 0

    def step(self, actions, slots):
        self.observation[slots, 1] += 1
        seed, step = self.observation[slots].T
        self.reward[slots] = 1
        self.terminated[slots] = (step > seed % 5) & (seed % 2 == 0)
        self.truncated[slots] = (step > seed % 5) & (seed % 2 == 1)

    def metrics(self):
        return {"last_step": self.observation[:, 1]}


class SpyAgent(hdpbench.Agent):
    Options = QOptions

    def __init__(self, problem, options, seed):
        super().__init__(problem, options, seed)
        self.seen, self.ended = [], 0

    def act(self, batch):
        assert np.array_equal(batch.first, batch.observation[:, 1] == 0) or not batch.training
        return np.arange(batch.size) % self.problem.action_size

    def learn(self, batch, step):
        self.seen.append((batch.observation, step))

    def end_episodes(self, ended, successes):
        self.ended += ended

    def value(self, batch):
        return batch.observation[:, 1] + 100


def run_with_spy_agent(task=Counter, width=4, **settings):
    return train_and_test(SpyAgent, task, agent_options={"width": width}, test_episodes=30, **settings)


@given(width=st.integers(1, 9), steps=st.integers(9, 200))
def test_no_transition_spans_two_episodes_and_no_array_is_reused(width, steps):
    outcome = run_with_spy_agent(width=width, steps=steps, eval_every=0)
    assert steps <= outcome.record.train_steps == width * len(outcome.agent.seen) < steps + width
    for observation, step in outcome.agent.seen:
        assert np.array_equal(step.next_observation, observation + np.array([0, 1]))
        seed, count = step.next_observation.T
        assert np.array_equal(step.terminated, (count > seed % 5) & (seed % 2 == 0))
        assert np.array_equal(step.truncated, (count > seed % 5) & (seed % 2 == 1))
    assert outcome.agent.ended == outcome.record.train_episodes


def test_test_episodes_are_the_seeds_block_whatever_their_length():
    outcome = run_with_spy_agent(steps=10, seed=3)
    episodes = outcome.frames["episodes"]
    assert episodes["episode_seed"].tolist() == [2**31 + 300_000 + n for n in range(30)]
    lengths = 1 + episodes["episode_seed"] % 5
    assert np.array_equal(episodes["length"], lengths) and np.array_equal(episodes["last_step"], lengths)
    assert np.allclose(episodes["return"], 2 - 2 * 0.5**lengths)
    assert outcome.record.test_return == pytest.approx(np.mean(2 - 2 * 0.5**lengths))
    steps = outcome.frames["steps"]
    assert steps["episode"].tolist() == np.repeat([0, 1, 2], lengths[:3] + 1).tolist()
    assert np.array_equal(steps["step"], steps["observation_1"])


def test_values_are_read_at_the_first_real_decision():
    class WarmsUp(Counter):
        warmup = 2

    episodes = run_with_spy_agent(WarmsUp, steps=10).frames["episodes"]
    assert np.array_equal(episodes["value"], np.where(episodes["length"] > 2, 102, np.nan), equal_nan=True)


def test_a_budget_of_episodes_narrows_a_wider_agent():
    outcome = run_with_spy_agent(width=64, episodes=10)
    assert outcome.agent.options.width == 10
    assert 10 <= outcome.record.train_episodes < 20


@given(seeds=st.lists(st.integers(0, MAX_SEEDS - 1), min_size=2, max_size=2, unique=True))
def test_streams_and_test_blocks_are_disjoint(seeds):
    blocks = [get_seed_block(stream, seeds[0]) for stream in Stream] + [get_seed_block(Stream.TEST, seeds[1])]
    for (base, _, span), (other_base, _, other_span) in combinations(blocks, 2):
        assert base + span <= other_base or other_base + other_span <= base
    assert all(base + span <= 2**32 for base, _, span in blocks)


def test_tuning_uses_no_test_episode():
    assert run_with_spy_agent(steps=10, tuning=True).frames["episodes"]["episode_seed"].max() < 2**31


def test_the_training_log_has_a_fixed_size():
    outcome = run_with_spy_agent(width=64, steps=200_000, eval_every=0)
    log = outcome.frames["training"]
    assert len(log["steps"]) == 1000 and log["episodes"][-1] == outcome.record.train_episodes
    assert np.average(log["length"], weights=np.diff(log["episodes"], prepend=0)) == pytest.approx(
        3, abs=0.01
    )


class Steered(Counter):
    def spaces(self):
        return super().spaces()[0], Box(-2, 2, (1,))


def test_a_continuous_action_is_discretized_for_a_q_learner():
    steps = run_with_spy_agent(Steered, steps=10).frames["steps"]
    assert steps["action_0"][steps["step"] == 1].tolist() == [-2, 0, 2]


def test_several_continuous_actions_are_not_applicable():
    class TwoLevers(Counter):
        def spaces(self):
            return super().spaces()[0], Box(-1, 1, (2,))

    with pytest.raises(NotApplicableError, match="discrete actions"):
        run_with_spy_agent(TwoLevers, steps=10)


@pytest.mark.parametrize(
    ("task", "actions", "error", "message"),
    [
        (Counter, [3], UserError, "3 is outside Discrete"),
        (Counter, [-1], UserError, "outside"),
        (Counter, [0.5], UserError, "float64 of shape"),
        (Counter, [0, 0], UserError, r"shape \(2,\)"),
        (Counter, None, UserError, "invalid actions"),
        (Steered, [[2.1]], UserError, "outside Box"),
        (Steered, [[np.nan]], DivergedError, "nan"),
        (Steered, [[np.inf]], DivergedError, "inf"),
    ],
)
def test_invalid_actions_never_reach_the_task(task, actions, error, message):
    class Clumsy(hdpbench.Agent):
        action_kind = "any"

        def act(self, batch):
            return actions

    with pytest.raises(error, match=message):
        train_and_test(Clumsy, task, steps=5, eval_every=0)


def test_the_best_model_on_validation_is_the_one_tested():
    class Selecting(Counter):
        selection_metric = "quality"

        def step(self, actions, slots):
            super().step(actions, slots)
            self.reward[slots], self.chosen = actions[slots] * (self.phase == "test"), actions.copy()

        def metrics(self):
            return {"quality": np.array([np.nan, 5.0, 1.0])[self.chosen]}

    class Drifting(hdpbench.Agent):
        weights, action = ("action",), 0

        def act(self, batch):
            return np.full(batch.size, self.action)

        def learn(self, batch, step):
            self.action = int(batch.progress * 3)

    outcome = train_and_test(Drifting, Selecting, steps=30, eval_every=5, test_episodes=5)
    assert outcome.frames["curves"]["quality"][-1] == 1.0
    assert outcome.record.metrics["quality"] == 5.0 and outcome.record.test_return > 0


def test_evaluating_and_pausing_change_nothing_even_for_users_of_global_generators(trace_q):
    class Careless(trace_q):
        def act(self, batch):
            return (super().act(batch) + (np.random.random(batch.size) < 0.1)) % 4  # noqa: NPY002

    uninterrupted = train_and_test(Careless, "t-maze", steps=8000, eval_every=0)
    settings = create_run_config(Careless, "t-maze", steps=8000, eval_every=700)
    run = Trainer(settings)
    while not run.is_trained:
        for _ in range(37):
            run.train(deadline=0)
        checkpoint = load(save(run.create_checkpoint()))
        run = Trainer(settings)
        run.resume(checkpoint)
    with closing(run):
        resumed = run.test()
    assert np.array_equal(resumed.agent.table, uninterrupted.agent.table)
    for frame in ("episodes", "training"):
        np.testing.assert_equal(resumed.frames[frame], uninterrupted.frames[frame])


@pytest.mark.slow
def test_the_example_agent_solves_the_maze_and_the_example_task_has_its_optimum(trace_q, examples, tmp_path):
    assert train_and_test(trace_q, "t-maze", steps=50_000).record.test_return == 1
    results = hdpbench.run({"agents": ["optimal"], "seeds": 1}, tmp_path, plugins=[examples / "task.py"])
    assert results.runs[["env", "test_return", "score"]].to_numpy().tolist() == [["majority", 1, 1]]


def test_a_task_that_replaces_its_arrays_is_refused():
    class Rebinding(Counter):
        def step(self, actions, slots):
            super().step(actions, slots)
            self.reward = np.full(self.size, 5.0)

    with pytest.raises(UserError, match="write in place"):
        run_with_spy_agent(Rebinding, steps=10)


@pytest.mark.parametrize(("edge", "scored"), [(0.01, False), (1.0, True)])
def test_a_gap_smaller_than_the_noise_gives_no_score(edge, scored):
    class Lottery(Counter):
        test_episodes = 400

        def step(self, actions, slots):
            super().step(actions, slots)
            self.reward[slots] = (edge * actions + actions * noise.normal(size=self.size))[slots]

        def scripts(self):
            return {"baseline": hdpbench.Script("always 1", lambda seen, _: np.ones(len(seen), int), 0)}

        def references(self):
            return hdpbench.References(-edge, "baseline")

    noise = np.random.default_rng(0)
    assert (train_and_test("random", Lottery, test_episodes=1).record.scale is not None) == scored


def test_an_excessive_learning_rate_diverges_even_where_all_stays_finite():
    with pytest.raises(DivergedError, match="exceeds 1e6 times"):
        train_and_test("sig-q", "t-maze", agent_options={"learning_rate": 1e30}, steps=500, eval_every=0)


class Improving(Counter):
    """One step, which pays the action."""

    def step(self, actions, slots):
        self.reward[slots], self.terminated[slots] = actions[slots], True


class LateLearner(hdpbench.Agent):
    steps = 0

    def act(self, batch):
        return np.full(batch.size, (self.steps >= 80) + (self.steps >= 100))

    def learn(self, batch, step):
        self.steps += 1


@pytest.mark.parametrize(("eval_every", "gain"), [(10, 1.5 - 0.5), (20, 2 - 1), (5, 1.25 - 0.25), (50, None)])
def test_the_late_gain_compares_the_curves_last_two_fifths(eval_every, gain):
    outcome = train_and_test(LateLearner, Improving, steps=100, eval_every=eval_every, test_episodes=1)
    assert outcome.record.late_gain == gain
