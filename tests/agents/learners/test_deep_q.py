"""The whole learner: episode isolation, bootstrapping, and runs repeat and resume."""

import random
import runpy
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from hdpbench.agents.base import Batch, Step
from hdpbench.agents.common.sequence_buffers import Sequences
from hdpbench.agents.learners.deep_q.agents import create_deep_q_class
from hdpbench.agents.memories.recurrent import Gru
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.core import serialization
from hdpbench.core.errors import DivergedError, UserError
from hdpbench.core.problem import Problem

DEEP = [name for name, location in AGENTS.built_in.items() if ".deep_q." in location]
SMALL = {"width": 4, "batch": 32, "head": [16]}
THESIS = {
    "width": 1, "replay": 0, "head": [], "shortcut": False, "duelling": False, "normalise": False,
    "previous_action": False, "clock": False, "long_init": False, "optimiser": "adam", "loss": "smooth-l1",
    "max_gradient_norm": 0, "gap": 0, "novelty": 0, "hold": 1, "gamma": 1.0, "learning_rate": 1e-3,
}  # fmt: skip


def create_agent(name, warmup=0, horizon=12, seed=0, **options):
    problem = Problem(Box(-1, 1, (2,)), Discrete(2), horizon=horizon, warmup=warmup, train_steps=10_000)
    return AGENTS[name](problem, AGENTS[name].Options.parse(SMALL | options), seed)


def create_batch(agent, size, training):
    first = np.ones(size, bool)
    return Batch(size, training, np.random.default_rng(0), np.zeros((size, 2)), first, agent.new_memory(size))


def train(agent, steps, simulate_step, batch=None):
    """`simulate_step(t, batch, actions)` returns the fields of a `Step` that follow `action`."""
    batch, losses = batch or create_batch(agent, agent.options.width, True), []
    for t in range(steps):
        actions = agent.act(batch)
        step = Step(actions, *simulate_step(t, batch, actions))
        losses.append(agent.learn(batch, step))
        batch.first, batch.observation = step.terminated | step.truncated, step.next_observation
    return batch, losses


def simulate_noise(t, batch, actions):
    ending = batch.rng.integers(10, size=batch.size)
    return batch.rng.normal(size=batch.size), batch.rng.normal(size=(batch.size, 2)), ending == 0, ending == 1


def compute_values(agent, batch, observations):
    values = []
    for batch.observation in observations:
        agent.act(batch)
        values.append(agent.value(batch))
        batch.first = np.zeros(batch.size, bool)
    return np.array(values)


def has_same_state(one, other):
    one, other = (
        serialization.capture_state(agent, agent.weights + agent.checkpointed) for agent in (one, other)
    )
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("name", DEEP)
def test_an_episode_is_valued_the_same_alone_after_another_and_beside_others(name):
    agent, observations = create_agent(name), np.random.default_rng(1).normal(size=(12, 3, 2))
    train(agent, 30, simulate_noise)
    alone = compute_values(agent, create_batch(agent, 1, False), observations[6:, :1])
    batch = create_batch(agent, 3, False)
    compute_values(agent, batch, observations[:6])
    batch.first = np.array([True, False, False])
    assert np.ptp(alone) > 1e-3
    np.testing.assert_allclose(compute_values(agent, batch, observations[6:])[:, :1], alone, atol=1e-5)


@pytest.mark.parametrize("name", DEEP)
def test_only_mlp_q_ignores_the_past(name):
    agent, observations = create_agent(name), np.random.default_rng(1).normal(size=(4, 2, 2))
    train(agent, 30, simulate_noise)
    observations[-1] = 0.5
    one, other = compute_values(agent, create_batch(agent, 2, False), observations)[-1]
    assert (one == pytest.approx(other, abs=1e-6)) == (name == "mlp-q")


@pytest.mark.parametrize("name", DEEP)
def test_replay_from_stored_states_gives_the_values_computed_while_acting(name):
    agent = create_agent(name, context=5, normalise=False, learning_rate=0, width=1, warmup=2)
    acting_outputs = []

    def simulate_step(t, batch, actions):
        acting_outputs.append(batch.memory.outputs[0])
        return np.ones(1), batch.rng.normal(size=(1, 2)), np.zeros(1, bool), np.zeros(1, bool)

    train(agent, 16, simulate_step)
    for _ in range(6):
        sequences = agent.replay.sample(1, np.random.default_rng(_))
        q = agent.network.unroll(sequences).detach().numpy()[:, 0]
        assert any(np.allclose(q, acting_outputs[start : start + 6], atol=1e-5) for start in (0, 5, 10))


@pytest.mark.parametrize("name", DEEP)
def test_padding_changes_neither_loss_nor_gradient(name):
    def simulate_step(t, batch, actions):
        ended = (t + 1) % np.array([2, 50]) == 0
        return *simulate_noise(t, batch, actions)[:2], ended, np.zeros(2, bool)

    agent = create_agent(name, width=2, horizon=50, context=50)
    train(agent, 100, simulate_step)
    sequences = agent.replay.sample(5000, np.random.default_rng(0))
    table, states = sequences.table, sequences.states
    assert set((sequences.actions >= 0).sum(0)) == {2, 50}
    padded = np.concatenate([table, table[-1:].repeat(20, axis=0)])
    (loss, gradients, _), (padded_loss, padded_gradients, _) = (
        agent.compute_loss(Sequences(t, states)) for t in (table, padded)
    )
    assert padded_loss == pytest.approx(loss, rel=1e-5)
    torch.testing.assert_close(padded_gradients, gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("truncated", "reward", "expected"), [(True, 1, 10), (True, 1e-6, 1e-5), (False, 1e6, 1e6)]
)
def test_truncation_is_bootstrapped_and_termination_is_not(truncated, reward, expected):
    def simulate_step(t, batch, actions):
        ended = np.full(batch.size, t % 5 == 4 or not truncated)
        return np.full(batch.size, reward), batch.observation, ended & (not truncated), ended & truncated

    agent = create_agent("mlp-q", gamma=0.9)
    batch, _ = train(agent, 1000, simulate_step)
    assert agent.value(batch) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("name", ["lstm-q", "sig-mlp-q"])
def test_warmup_actions_do_not_affect_training(name):
    def create_simulator(flip):
        def flip_actions(t, batch, actions):
            if flip and t % 6 < 2:
                actions[:] = 1 - actions
            return *simulate_noise(t, batch, actions)[:2], np.full(4, t % 6 == 5), np.zeros(4, bool)

        return flip_actions

    agents = [create_agent(name, warmup=2) for _ in range(3)]
    for agent, flip in zip(agents, (False, True), strict=False):
        train(agent, 30, create_simulator(flip))
    assert has_same_state(agents[0], agents[1])
    assert not has_same_state(agents[0], agents[2])


@pytest.mark.parametrize(("name", "options"), [*((name, {"context": 5}) for name in DEEP), ("rnn-q", THESIS)])
def test_a_resumed_run_is_bit_identical_and_uses_no_global_randomness(name, options):
    def get_global_rng_states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = get_global_rng_states()
    agent, restored = create_agent(name, **options), create_agent(name, **options)
    batch, _ = train(agent, 23, simulate_noise)
    restored_batch = create_batch(restored, batch.size, True)
    serialization.restore_state(
        restored, serialization.capture_state(agent, agent.weights + agent.checkpointed)
    )
    serialization.restore_state(restored_batch, serialization.capture_state(batch, batch.checkpointed))
    assert (
        train(agent, 40, simulate_noise, batch)[1] == train(restored, 40, simulate_noise, restored_batch)[1]
    )
    assert has_same_state(agent, restored)
    assert get_global_rng_states() == before


@pytest.mark.parametrize("name", ["lstm-q", "transformer-q", "sig-mlp-q"])
def test_memory_use_does_not_grow_in_an_endless_episode(name):
    def simulate_step(t, batch, actions):
        return *simulate_noise(t, batch, actions)[:2], np.zeros(4, bool), np.zeros(4, bool)

    agent, batch, sizes = create_agent(name, replay=100, reuse=0.5), None, []
    for steps in (20, 300):
        batch, _ = train(agent, steps, simulate_step, batch)
        saved = serialization.capture_state(agent, agent.checkpointed) | serialization.capture_state(
            batch, ["memory"]
        )
        sizes.append(sum(array.nbytes for key, array in saved.items() if key != "layout"))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(("name", "options"), [("rnn-q", {"activation": "relu"}), ("lstm-q", {})])
def test_the_thesis_settings_make_one_torch_update_per_step_on_the_whole_history(name, options):
    agent = create_agent(name, horizon=100, **THESIS | options)
    cell = torch.nn.LSTM(2, 32) if name == "lstm-q" else torch.nn.RNN(2, 32, nonlinearity="relu")
    readout = torch.nn.Linear(32, 2)
    cell.load_state_dict(agent.network.memory.cell.state_dict())
    readout.load_state_dict(agent.network.head.layers[0].state_dict())
    parameters, history = [*cell.parameters(), *readout.parameters()], []
    adam = torch.optim.Adam(parameters, 1e-3)

    def simulate_step(t, batch, actions):
        reward, next_observation, terminated, _ = outcome = simulate_noise(t, batch, actions)
        history[:] = [*([] if batch.first[0] else history), batch.observation[0]]
        q = readout(cell(torch.tensor(np.array([*history, next_observation[0]])).float())[0])
        target = float(reward[0]) + (not terminated[0]) * q[-1].max().detach()
        adam.zero_grad()
        torch.nn.functional.smooth_l1_loss(q[-2, actions[0]], target).backward()
        adam.step()
        return outcome

    train(agent, 40, simulate_step)
    torch.testing.assert_close(agent.network.parameters(), parameters, rtol=1e-3, atol=1e-4)
    assert agent.parameter_count() == sum(parameter.numel() for parameter in parameters)


@pytest.mark.parametrize("name", ["lstm-q", "transformer-q"])
def test_an_excessive_learning_rate_diverges(name):
    with pytest.raises(DivergedError):
        train_and_test(name, "t-maze", agent_options={"learning_rate": 1e30}, steps=5000, eval_every=0)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("mlp-q", {"previous_action": True}, "previous_action"),
        ("transformer-q", {"hidden": 30}, "no multiple"),
        ("sig-mlp-q", {"depth": 12}, "signature terms"),
        ("lstm-q", {"replay": 10**9}, "GB"),
        ("transformer-q", {"window": 4096, "context": 1}, "GB"),
        ("lstm-q", {"head": [0]}, "head"),
        ("stack-q", {"gap": 1}, "less than 1"),
    ],
)
def test_bad_options_are_rejected_by_validate(name, options, cause):
    problem = Problem(Box(-1, 1, (2,)), Discrete(2), horizon=12, train_steps=10**9)
    with pytest.raises(UserError, match=cause):
        AGENTS[name].validate(problem, AGENTS[name].Options.parse(options))


def test_a_memory_changes_the_learners_defaults_for_its_own_agent_alone():
    def options_with(**defaults):
        return create_deep_q_class(type("Changed", (Gru,), {"learner_defaults": defaults})).Options()

    options = options_with(lam=0.25, learning_rate=0.5)
    assert (options.lam, options.learning_rate.start, options.hidden) == (0.25, 0.5, 32)
    assert AGENTS["gru-q"].Options().lam == 0.8
    with pytest.raises(UserError, match="did you mean 'lam'"):
        options_with(lamb=0.25)
    with pytest.raises(UserError, match="lam = 2"):
        options_with(lam=2)


@pytest.mark.parametrize("name", DEEP)
def test_the_search_space_holds_valid_options(name):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    sampled = [AGENTS[name].Options.parse(AGENTS[name].search_space(study.ask())) for _ in range(5)]
    assert len({options.model_dump_json() for options in sampled}) == 5


@pytest.mark.backends
def test_the_signature_backend_is_used_and_changes_no_value(monkeypatch):
    import pysiglib

    calls = []
    for name in ("sig_join", "sig", "sig_combine"):
        real = getattr(pysiglib, name)
        monkeypatch.setattr(pysiglib, name, lambda *a, real=real, **k: calls.append(1) or real(*a, **k))
    native, external = (
        train(create_agent("sig-mlp-q", backend=b), 12, simulate_noise)[0] for b in ("native", "pysiglib")
    )
    assert calls
    np.testing.assert_allclose(external.memory.inputs, native.memory.inputs, atol=1e-5)


def test_the_example_memory_solves_a_t_maze():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "memory.py"))
    outcome = train_and_test(
        create_deep_q_class(example["Averages"]), "t-maze",
        agent_options={"averages": 8}, task_options={"length": 3},
        steps=15_000, eval_every=0, test_episodes=100, tuning=True,
    )  # fmt: skip
    assert outcome.agent.network.memory.state_size == 8
    assert outcome.record.test_return == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", DEEP)
def test_every_memory_recalls_a_cue_and_no_memory_cannot(name):
    outcome = train_and_test(
        name, "t-maze", task_options={"length": 6}, steps=30_000, eval_every=0, tuning=True
    )
    assert outcome.record.test_return == pytest.approx(0.5 if name == "mlp-q" else 1, abs=0.05)


def test_an_overestimate_does_not_compound():
    """No reward here reaches 0.01, yet bootstrapping without a bound takes the value to millions."""
    record = train_and_test(
        "mlp-q", "execution", episodes=200, test_episodes=4, eval_every=0, tuning=True
    ).record
    assert -2 < record.metrics["value"] < 0.1
