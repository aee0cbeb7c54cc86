"""Learning starts early in the budget, however long the episodes are."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer, train_and_test
from hdpbench.core.problem import Problem

LONG_EPISODES = {"lag": 1, "answers": 700}
EVALUATION = {"test_episodes": 4, "eval_every": 0, "tuning": True}


def get_first_update_step(agent, options, **settings):
    with closing(
        Trainer(create_run_config(agent, "repeat-previous", options, **settings, **EVALUATION))
    ) as run:
        while not (run.is_trained or run.has_updated):
            run.train(deadline=0)
        return run.rollout.steps if run.has_updated else None


def test_lstm_q_learns_within_a_budget_that_ends_before_any_episode():
    outcome = train_and_test(
        "lstm-q", "repeat-previous", task_options=LONG_EPISODES, steps=20_000, **EVALUATION
    )
    assert outcome.record.train_episodes == 0
    assert outcome.record.test_return > 0.2  # an untrained agent earns −0.5


@pytest.mark.parametrize(
    ("agent", "options", "budget", "expected_step"),
    [
        ("gru-q", {}, {"steps": 20_000}, 2500),
        ("gru-q", {"width": 4}, {"episodes": 4}, 351),
        ("gru-q", {"learning_starts": 640}, {"steps": 20_000}, 640),
        ("mlp-q", {"width": 1024}, {"steps": 16_000}, 2000),
        ("sig-lsq", {"depth": 2, "degree": 1}, {"episodes": 8}, 701),
    ],
)
def test_the_first_update_comes_at_learning_starts(agent, options, budget, expected_step):
    width = AGENTS[agent].Options.parse(options).width
    first_step = get_first_update_step(agent, options, task_options=LONG_EPISODES, **budget)
    assert first_step is not None
    assert expected_step <= first_step <= expected_step + 2 * width


def test_a_run_resumed_before_the_first_sequence_is_complete_is_bit_identical():
    config = create_run_config(
        "gru-q", "repeat-previous", {"width": 4}, {"answers": 100}, steps=600, **EVALUATION
    )
    with closing(Trainer(config)) as uninterrupted, closing(Trainer(config)) as resumed:
        while uninterrupted.budget_used < 200:
            uninterrupted.train(deadline=0)
        assert uninterrupted.agent.optimizer.steps and not len(uninterrupted.agent.replay)
        resumed.resume(uninterrupted.create_checkpoint())
        uninterrupted.train()
        resumed.train()
        np.testing.assert_equal(resumed.test().weights, uninterrupted.test().weights)


def test_a_run_whose_first_sequence_ends_early_is_unchanged():
    """Random actions end these episodes long before their horizon of 200 steps."""
    default, disabled = (
        train_and_test("gru-q", "cartpole-position", agent_options=options, steps=6000, **EVALUATION)
        for options in ({}, {"learning_starts": 10**9})
    )
    assert default.agent.options.learning_starts == 750
    np.testing.assert_equal(default.weights, disabled.weights)


@pytest.mark.parametrize(
    ("agent", "options", "horizon", "expected"),
    [
        ("lstm-q", {}, 391, None),
        ("lstm-q", {}, 392, 12_500),
        ("lstm-q", {"context": 64}, 5000, None),
        ("lstm-q", {"replay": 0}, 5000, None),
        ("lstm-q", {"learning_starts": 7}, 5000, 7),
        ("sig-lsq", {}, 1000, None),
        ("sig-lsq", {}, 5000, 12_500),
    ],
)
def test_learning_starts_is_recorded_only_where_it_can_take_effect(agent, options, horizon, expected):
    problem = Problem(Box(-1, 1, (2,)), Discrete(2), horizon=horizon, train_steps=100_000)
    agent_class = AGENTS[agent]
    assert (
        agent_class.resolve_options(problem, agent_class.Options.parse(options)).learning_starts == expected
    )
