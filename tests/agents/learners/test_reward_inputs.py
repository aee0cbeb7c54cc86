"""The previous reward as an input, and the discount on tasks with immediate rewards."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import hdpbench
from hdpbench.agents.registry import AGENTS
from hdpbench.api.trained_agent import TrainedAgent
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer, train_and_test
from hdpbench.core.errors import UserError

HORIZON = 4
OPTIMAL_RETURN = HORIZON - 1  # the first guess earns 0 on average


class HiddenArm(hdpbench.Task):
    """One of two arms pays +1 and the other −1, and the observation is constant."""

    horizon = HORIZON
    test_episodes = 2000

    def spaces(self):
        self.arms, self.steps = np.zeros((2, self.size), int)
        return Box(-1, 1, (1,)), Discrete(2)

    def reset(self, slots, seeds):  # leaves `reward` as it is, as a careless plug-in might
        self.arms[slots], self.steps[slots] = seeds[slots] * 2654435761 >> 16 & 1, 0

    def step(self, actions, slots):
        self.steps[slots] += 1
        self.reward[slots] = np.where(actions == self.arms, 1, -1)[slots]
        self.terminated[slots] = self.steps[slots] == HORIZON


class WinStayLoseShift(hdpbench.Agent):
    def new_memory(self, size):
        return np.zeros(size, int)

    def act(self, batch):
        assert ((batch.previous_reward == 0) == batch.first).all()
        batch.memory[:] = (batch.memory + (batch.previous_reward < 0)) % 2
        return batch.memory.copy()


def train(agent, **agent_options):
    with closing(
        Trainer(create_run_config(agent, HiddenArm, agent_options, steps=4000, eval_every=0))
    ) as run:
        run.train()
        return run.test().record, run.agent


def test_a_whole_agent_sees_the_reward_in_training_and_in_tests():
    outcome = train_and_test(WinStayLoseShift, HiddenArm, agent_options={"width": 3}, steps=600)
    assert set(outcome.frames["episodes"]["return"]) == {HORIZON, HORIZON - 2}
    assert outcome.frames["training"]["return"].min() >= HORIZON - 2


@pytest.mark.parametrize("agent", ["gru-q", "sig-mlp-q"])
def test_a_deep_agent_learns_from_reward_feedback_only_with_the_option(agent):
    assert train(agent, previous_reward=True)[0].test_return == pytest.approx(OPTIMAL_RETURN, abs=0.1)
    assert train(agent)[0].test_return == pytest.approx(0, abs=0.4)


def test_replayed_rows_hold_the_reward_of_the_row_before():
    agent = train("gru-q", previous_reward=True, context=3)[1]
    sequences = agent.replay.sample(400, np.random.default_rng(0))
    has_action = sequences.actions[:-1] >= 0
    assert has_action.any()
    np.testing.assert_array_equal(sequences.table[1:, :, 1][has_action], sequences.rewards[:-1][has_action])


def load_trained(agent, **options):
    record, trained = train(agent, **options)
    return TrainedAgent(trained, record.spec, HiddenArm(HiddenArm.Options()))


@pytest.mark.parametrize(("agent", "options"), [("gru-q", {"previous_reward": True}), (WinStayLoseShift, {})])
def test_a_trained_agent_that_reads_the_reward_requires_it(agent, options):
    trained = load_trained(agent, **options)
    for reward in 1, np.float32(-1):
        guess = trained.act([0], first=True)
        with pytest.raises(UserError, match="reads the previous reward"):
            trained.act([0])
        assert (trained.act([0], reward=reward) == guess) == (reward > 0)
    for invalid in "1", np.nan, [1, 2]:
        with pytest.raises(UserError, match="finite number"):
            trained.act([0], reward=invalid)


def test_other_trained_agents_ignore_the_reward():
    trained = load_trained("gru-q")
    actions = [[trained.act([0], step == 0, reward) for step in range(HORIZON)] for reward in (None, -1, 1)]
    assert actions[0] == actions[1] == actions[2]


@pytest.mark.parametrize("name", ["sig-q", "sig-lsq", "gru-q", "stack-q"])
def test_immediate_rewards_shorten_every_learners_default_discount(name):
    def get_discount(has_immediate_rewards, **options):
        spaces = Box(-1, 1, (1,)), Discrete(2)
        problem = hdpbench.Problem(*spaces, horizon=100, has_immediate_rewards=has_immediate_rewards)
        return AGENTS[name](problem, AGENTS[name].Options.parse(options), 0).value_discount

    assert get_discount(True) == 0.5 and get_discount(False) >= 0.95 and get_discount(True, gamma=0.9) == 0.9
