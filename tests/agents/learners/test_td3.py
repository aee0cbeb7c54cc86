from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch import nn

from hdpbench import Batch, NotApplicableError, Problem, Step, UserError
from hdpbench.agents.common.ring_buffers import Transitions, WindowReplayBuffer
from hdpbench.agents.learners.td3.agent import Td3
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer, train_and_test
from hdpbench.core.errors import DivergedError
from hdpbench.core.serialization import capture_state

SMALL = {"lookback_window": 4, "frame_stack": 2, "hidden": 16, "batch_size": 16, "random_steps": 50}
TRUE, FALSE = np.array([True]), np.array([False])


def create_agent(actions=None, warmup=0, **options):
    problem = Problem(Box(-9, 9, (2,)), actions or Box(-1, 1, (1,)), warmup=warmup)
    agent = Td3(problem, Td3.Options.parse(SMALL | options), seed=0)
    return agent, Batch(1, True, np.random.default_rng(0), np.ones((1, 2)), TRUE, agent.new_memory(1))


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 6), st.integers(0, 2), st.integers(0, 99))
def test_replay_rebuilds_the_windows_that_were_seen(slots, rows, window, warmup, seed):
    rng = np.random.default_rng(seed)
    replay = WindowReplayBuffer(slots, rows, window, 1, 1)
    histories, seen = [[rng.integers(1, 10**6)] for _ in range(slots)], {}
    for time in range(60):
        ages, names = np.array([len(h) - 1 for h in histories]), time * slots + np.arange(slots)
        terminated, truncated = rng.random((2, slots)) < 0.15
        for name, history, ended in zip(names, histories, terminated, strict=True):
            history.append(rng.integers(1, 10**6))
            if len(history) - 2 >= warmup:
                seen[name] = (([0] * window + history)[-window - 1 :], -name, not ended)
        before, after = np.array([history[-2:] for history in histories], float).T[..., None]
        replay.add(before, ages, Step(names[:, None], -names, after, terminated, truncated), ages >= warmup)
        if (ages >= warmup).any():
            for sampled, name, reward, not_terminated in zip(*replay.sample(8, rng), strict=True):
                assert (sampled[:, 0].tolist(), reward, not_terminated) == seen[name[0]]
        for slot in np.flatnonzero(terminated | truncated):
            histories[slot] = [rng.integers(1, 10**6)]


def test_replay_samples_uniformly():
    replay, zeros = WindowReplayBuffer(2, 100, 3, 1, 1), np.zeros((2, 1))
    for time in range(5):
        step = Step(
            zeros, np.array([time, 5 + time]), zeros, np.array([True, False]), np.array([False, False])
        )
        replay.add(zeros, np.array([0, time]), step, np.array([True, True]))
    rewards = replay.sample(20_000, np.random.default_rng(0)).reward
    assert np.bincount(rewards.astype(int)) == approx([2000] * 10, rel=0.08)


def to_sequential(network):
    weights = network.parameters
    first = torch.cat([weights[name] for name in ("from_state", "from_action") if name in weights])
    layers = []
    for name, weight in {"first": first, "second": weights["second"], "last": weights["last"]}.items():
        bias = weights[f"{name}_bias"]
        layer = nn.Linear(*weight.shape)
        layer.load_state_dict({"weight": weight.T, "bias": bias})
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def generate_transitions(rng):
    arrays = (
        rng.normal(size=(16, 6, 2)),
        rng.uniform(-1, 1, (16, 2)),
        rng.normal(size=16),
        rng.random(16) < 0.7,
    )
    return Transitions(*(array.astype(np.float32) for array in arrays))


def test_updates_equal_the_papers_algorithm_in_plain_torch():
    agent, _ = create_agent(Box(-1, 1, (2,)), tau=0.3, learning_rate=0.01, policy_noise=0.5)
    online, target = (nn.ModuleList(map(to_sequential, (agent.actor, *agent.critics))) for _ in range(2))
    actor_adam, critic_adam = (torch.optim.Adam(part.parameters(), 0.01) for part in (online[0], online[1:]))
    for update in range(1, 7):
        batch = generate_transitions(np.random.default_rng(update))
        rows, action, reward, not_terminated = map(torch.tensor, batch)
        state, next_state = rows[:, :5].flatten(1), rows[:, 1:].flatten(1)
        with torch.no_grad():
            noise = torch.tensor(np.random.default_rng(0).normal(0, 0.5, (16, 2))).float().clamp(-0.35, 0.35)
            pair = torch.cat([next_state, (target[0](next_state).tanh() + noise).clamp(-1, 1)], 1)
            td_target = (
                reward + 0.995 * not_terminated * torch.minimum(target[1](pair), target[2](pair))[:, 0]
            )
        loss = sum(
            nn.functional.mse_loss(q(torch.cat([state, action], 1))[:, 0], td_target) for q in online[1:]
        )
        critic_adam.zero_grad(), loss.backward(), critic_adam.step()
        if update % 2 == 0:
            value = online[1](torch.cat([state, online[0](state).tanh()], 1)).mean()
            actor_adam.zero_grad(), (-value).backward(), actor_adam.step()
            for target_parameter, parameter in zip(target.parameters(), online.parameters(), strict=True):
                target_parameter.data = 0.7 * target_parameter.data + 0.3 * parameter.data
        assert agent.update(batch, np.random.default_rng(0)) == approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(to_sequential(agent.target_actor).state_dict(), target[0].state_dict())


@pytest.mark.parametrize(("terminated", "value"), [(FALSE, 2), (TRUE, 1)])
def test_truncation_is_bootstrapped_and_termination_is_not(terminated, value):
    agent, batch = create_agent(lookback_window=1, frame_stack=1, discount=0.5, tau=0.2, learning_rate=0.01)
    for _ in range(250):
        agent.learn(batch, Step(agent.act(batch), np.ones(1), batch.observation, terminated, ~terminated))
    assert agent.value(batch) == approx([value], abs=0.1)


def test_it_finds_the_best_action_within_any_bounds():
    space = Box(np.array([10.0, -4.0]), np.array([20.0, 0.0]), dtype=np.float64)
    agent, batch = create_agent(space, learning_rate=0.003, hidden=32, batch_size=64, random_steps=300)
    for _ in range(700):
        action = agent.act(batch)
        assert space.contains(action[0])
        reward = -np.square((action - [17, -3]) / [5, 2]).sum(1)
        agent.learn(batch, Step(action, reward, batch.observation, TRUE, FALSE))
    batch.training = False
    assert agent.act(batch)[0] == approx([17, -3], rel=0.12)


def test_the_window_holds_the_latest_observations_of_this_episode_alone():
    def get_last_action(*episodes):
        agent, batch = create_agent()
        batch.training = False
        for episode in episodes:
            for index, number in enumerate(episode):
                batch.observation, batch.first = np.full((1, 2), number), np.array([index == 0])
                action = agent.act(batch)
        return action.item()

    assert get_last_action([7, 8], [1, 2]) == get_last_action([1, 2])
    assert (
        get_last_action([9, 1, 2, 3, 4, 5])
        == get_last_action([1, 2, 3, 4, 5])
        != get_last_action([9, 2, 3, 4, 5])
    )


def test_warm_up_steps_make_no_update():
    agent, batch = create_agent(warmup=3, random_steps=1)
    losses = []
    for _ in range(6):
        losses.append(agent.learn(batch, Step(agent.act(batch), np.ones(1), batch.observation, FALSE, FALSE)))
        batch.first = FALSE
    assert [loss is not None for loss in losses] == [False] * 4 + [True] * 2


@pytest.fixture
def settings(prices, walk):
    options = {"data": prices(walk), "warmup_steps": 4, "max_timesteps": 40}
    return {"agent_options": SMALL, "task_options": options, "episodes": 4, "eval_every": 1}


def test_a_resumed_run_is_identical(settings):
    settings["agent_options"] = SMALL | {"width": 2, "buffer_size": 60}
    with closing(Trainer(create_run_config("td3", "trading", **settings))) as run:
        while run.agent.updates < 33:
            run.train(deadline=0)
        checkpoint = run.create_checkpoint()
        run.train()
    with closing(Trainer(create_run_config("td3", "trading", **settings))) as resumed:
        resumed.resume(checkpoint)
        resumed.train()
    assert run.agent.updates > 100
    networks = ("actor", "critics", "target_actor", "target_critics")
    np.testing.assert_equal(capture_state(run.agent, networks), capture_state(resumed.agent, networks))


def test_global_generators_are_unchanged():
    before = torch.get_rng_state()
    agent, batch = create_agent(random_steps=0)
    agent.learn(batch, Step(agent.act(batch), np.ones(1), batch.observation, FALSE, FALSE))
    assert agent.updates == 1 and torch.equal(before, torch.get_rng_state())


def test_test_rows_do_not_change_the_chosen_model(settings, prices, walk):
    first = train_and_test("td3", "trading", **settings)
    changed = prices(np.r_[walk[:255], 3 * walk[255:][::-1]])
    settings["task_options"] |= {"data": changed, "accept_jumps": True}
    second = train_and_test("td3", "trading", **settings)
    np.testing.assert_equal(first.weights, second.weights)
    assert first.record.test_return != second.record.test_return


def test_the_model_with_the_best_validation_sharpe_is_the_one_tested(settings):
    settings["agent_options"] = SMALL | {"learning_rate": 0.003}
    outcome = train_and_test(
        "td3", "trading", **settings | {"episodes": 6}, tuning=True
    )  # tests on validation
    sharpes = outcome.frames["curves"]["sharpe"][1:]
    assert outcome.record.metrics["sharpe"] == np.nanmax(sharpes) != sharpes[-1]


def test_a_model_is_chosen_even_if_no_sharpe_ratio_is_defined(settings, prices):
    settings["task_options"] |= {"data": prices([100] * 300), "transaction_cost": 0}
    record = train_and_test("td3", "trading", **settings).record
    assert (record.status, record.metrics["sharpe"]) == ("ok", None)
    assert "NaN" not in record.model_dump_json()


def test_divergence_is_reported(settings):
    with pytest.raises(DivergedError):
        train_and_test("td3", "trading", **settings | {"agent_options": SMALL | {"learning_rate": 1e30}})


@pytest.mark.parametrize("space", [Discrete(3), Box(-np.inf, np.inf, (1,))])
def test_it_needs_bounded_continuous_actions(space):
    with pytest.raises(NotApplicableError):
        create_agent(space)


def test_a_state_too_large_is_rejected():
    problem = Problem(Box(-1, 1, (1000,)), Box(-1, 1, (1,)), train_steps=10)
    with pytest.raises(UserError, match="lower lookback_window"):
        Td3.validate(problem, Td3.Options.parse({"lookback_window": 10_000}))


@pytest.mark.slow
def test_it_beats_cash_and_buy_and_hold_on_a_sine_wave(prices):
    task = {"data": prices(100 + 10 * np.sin(2 * np.pi * np.arange(1500) / 37.3))}
    learned = train_and_test("td3", "trading", task_options=task, episodes=2).record.metrics["total_return"]
    held = train_and_test("baseline", "trading", task_options=task).record.metrics["total_return"]
    assert learned > max(held, 0) + 1  # each of the six rises is worth 22%
