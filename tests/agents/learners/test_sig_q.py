import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.special import softmax

from hdpbench.agents.base import Batch, Step
from hdpbench.agents.learners.sig_q.agent import SigQ, SigQOptions
from hdpbench.agents.signature.transform import signature
from hdpbench.core.problem import Problem

PLAIN = {"depth": 3, "time_channel": False, "scaling": False, "initial_gain": 1.0, "initial_bias": 0.1}
PATHS = ["observations", "previous-action", "candidate-action"]


def create_agent(warmup=0, **options):
    problem = Problem(Box(-9, 9, (2,)), Discrete(3), warmup=warmup)
    return SigQ(problem, SigQOptions.parse(PLAIN | options), seed=0)


def create_batch(agent, size=1, training=True):
    observation, first = np.full((size, 2), 0.5), np.ones(size, bool)
    return Batch(size, training, np.random.default_rng(0), observation, first, agent.new_memory(size))


def compute_torch_q(layer, path, observations, actions):
    """Q by the thesis's definition, from the whole history."""

    def features(channel):
        points = observations if channel is None else np.column_stack([observations, np.add(channel, 1) / 3])
        return torch.from_numpy(signature(np.vstack([np.zeros_like(points[0]), points]), 3))

    if path == "candidate-action":
        return torch.cat([layer(features([*actions, candidate])) for candidate in range(3)])
    return layer(features([-1, *actions] if path == "previous-action" else None))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("width", "warmup"), [(1, 0), (1, 2), (3, 1)])
def test_updates_match_torch(path, width, warmup, backend):
    schedule = {"start": 0.01, "decay": "exponential", "factor": 0.9, "per": "step"}
    agent = create_agent(warmup, path=path, backend=backend, gamma=0.9, learning_rate=schedule, epsilon=0.5)
    layer = torch.nn.Linear(agent.features.size, len(agent.functionals), dtype=torch.float64)
    layer.weight.data, layer.bias.data = map(
        torch.tensor, (agent.functionals[:, :-1], agent.functionals[:, -1])
    )
    adam, rng, batch = (
        torch.optim.Adam(layer.parameters()),
        np.random.default_rng(1),
        create_batch(agent, width),
    )
    histories, losses = [([observation], []) for observation in batch.observation], []

    for count in range(40):
        action, values = agent.act(batch), agent.value(batch)
        next_observation, reward = rng.normal(size=(width, 2)) / 2, rng.normal(size=width)
        terminated, truncated = rng.random((2, width)) < 0.1
        loss = agent.learn(batch, Step(action, reward, next_observation, terminated, truncated))

        estimates, targets = [], []
        for slot, (observations, actions) in enumerate(histories):
            q = compute_torch_q(layer, path, observations, actions)
            assert values[slot] == pytest.approx(q.max().item(), abs=1e-6)
            observations.append(next_observation[slot])
            actions.append(action[slot])
            if len(actions) > warmup:
                best = compute_torch_q(layer, path, observations, actions).max().detach()
                estimates.append(q[action[slot]])
                targets.append(reward[slot] + 0.9 * best * (not terminated[slot]))
        if estimates:
            expected = torch.nn.functional.smooth_l1_loss(torch.stack(estimates), torch.stack(targets))
            adam.zero_grad()
            expected.backward()
            adam.param_groups[0]["lr"] = 0.01 * 0.9 ** (count * width)
            adam.step()
            assert loss == pytest.approx(expected.item(), abs=1e-6)
            losses.append(loss)
        else:
            assert loss is None

        batch.first = terminated | truncated
        batch.observation = np.where(batch.first[:, None], rng.normal(size=(width, 2)), next_observation)
        for slot in np.flatnonzero(batch.first):
            histories[slot] = ([batch.observation[slot]], [])

    assert min(losses) < 0.5 < max(losses), "both branches of the loss must be met"
    expected = torch.column_stack([layer.weight, layer.bias]).detach().numpy()
    np.testing.assert_allclose(agent.functionals, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("options", "training", "probabilities"),
    [
        ({"epsilon": 0.3}, True, [0.1, 0.8, 0.1]),
        ({"exploration": "softmax", "temperature": 0.5}, True, softmax([0, 2, 1])),
        ({"epsilon": 1.0}, False, [0, 1, 0]),
        ({"exploration": "softmax", "temperature": 9}, False, [0, 1, 0]),
    ],
)
def test_exploration_has_the_stated_probabilities(options, training, probabilities):
    agent = create_agent(initial_gain=0.0, **options)
    agent.functionals[:, -1] = [0, 1, 0.5]
    actions = agent.act(create_batch(agent, 20_000, training))
    np.testing.assert_allclose(np.bincount(actions, minlength=3) / len(actions), probabilities, atol=0.01)


@pytest.mark.parametrize(
    ("discount", "horizon", "gamma", "expected"),
    [
        (1.0, 10, None, 0.96),
        (1.0, None, None, 0.98),
        (1.0, 5000, None, 0.99),
        (0.8, 100, None, 0.8),
        (0.8, 100, 1.0, 1.0),
    ],
)
def test_the_default_discount_is_derived_from_the_task(discount, horizon, gamma, expected):
    problem = Problem(Box(-9, 9, (2,)), Discrete(3), horizon=horizon, discount=discount)
    options = SigQOptions.parse({} if gamma is None else {"gamma": gamma})
    assert SigQ(problem, options, seed=0).value_discount == pytest.approx(expected)
    assert SigQ.resolve_options(problem, options).gamma == pytest.approx(expected)


def test_weights_start_xavier_uniform():
    weights = create_agent(depth=7).functionals
    assert abs(weights[:, :-1]).max() == pytest.approx((6 / (254 + 3)) ** 0.5, rel=0.01)
    assert list(weights[:, -1]) == [0.1] * 3


def test_an_unused_action_leaves_no_denormal_moments():
    agent = create_agent(epsilon=0.0, learning_rate=0.0)
    agent.moments[:] = 1e-3
    batch, all_false = create_batch(agent), np.zeros(1, bool)
    for _ in range(7000):
        agent.learn(batch, Step(agent.act(batch), np.ones(1), batch.observation, all_false, all_false))
        batch.first = all_false
    assert not ((agent.moments != 0) & (abs(agent.moments) < np.finfo(np.float32).tiny)).any()
