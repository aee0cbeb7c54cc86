"""On a GPU, every torch agent computes what it computes on a CPU."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from hdpbench import Batch, Problem, Step
from hdpbench.agents.common.optimizers import Optimizer
from hdpbench.agents.learners.deep_q.agents import create_deep_q_class
from hdpbench.agents.learners.pairing import create_paired_class
from hdpbench.agents.registry import AGENTS, PAIRED_LEARNERS
from hdpbench.core import serialization

DEVICES = "cpu", "cuda"
DEEP = {name: AGENTS[name] for name, location in AGENTS.built_in.items() if ".deep_q." in location}
DEEP["average-q"] = create_deep_q_class(
    runpy.run_path(str(Path(__file__).parents[2] / "examples/memory.py"))["Averages"]
)
VARIANTS = [
    *((name, {}) for name in DEEP),
    ("rnn-q", {"activation": "relu"}),
    ("lstm-q", {"hidden": 256}),
    ("transformer-q", {"layers": 2, "window": 3}),
]


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """By default cuDNN's recurrent cells keep only ten bits of each factor's mantissa."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def create_agent_pair(agent_class, actions, **options):
    problems = (Problem(Box(-1, 1, (2,)), actions, horizon=12, device=device) for device in DEVICES)
    return [
        agent_class(problem, agent_class.Options.parse({"width": 4} | options), 0) for problem in problems
    ]


def run_steps(agent, steps, training):
    """The actions, values and losses in episodes of noise, which end at random."""
    rng, size = np.random.default_rng(1), agent.options.width
    observation, first = rng.normal(size=(size, 2)), np.ones(size, bool)
    batch = Batch(size, training, np.random.default_rng(0), observation, first, agent.new_memory(size))
    actions, values, losses = [], [], []
    for _ in range(steps):
        actions.append(agent.act(batch))
        values.append(agent.value(batch))
        ending = rng.integers(20, size=size)
        step = Step(actions[-1], rng.normal(size=size), rng.normal(size=(size, 2)), ending == 0, ending == 1)
        if training and (loss := agent.learn(batch, step)) is not None:
            losses.append(loss)
        batch.first, batch.observation = step.terminated | step.truncated, step.next_observation
    return np.array(actions), np.array(values), np.array(losses)


def assert_agree(actual, expected, tolerance=1e-4):
    actual, expected = (torch.as_tensor(x).detach().cpu().double() for x in (actual, expected))
    assert ((actual - expected).norm() / expected.norm()).item() < tolerance


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_deep_agent_has_the_cpus_values_loss_and_gradients(name, options):
    on_cpu, on_gpu = create_agent_pair(DEEP[name], Discrete(3), batch=32, context=5, **options)
    run_steps(on_cpu, 40, training=True)
    serialization.restore_state(on_gpu, serialization.capture_state(on_cpu, ("network", "reward_range")))
    assert {parameter.device.type for parameter in on_gpu.network.parameters()} == {DEVICES[1]}

    (actions, values, _), (gpu_actions, gpu_values, _) = (run_steps(a, 30, False) for a in (on_cpu, on_gpu))
    np.testing.assert_array_equal(gpu_actions, actions)
    assert_agree(gpu_values, values)

    sequences = on_cpu.replay.sample(200, np.random.default_rng(0))
    (loss, gradients, _), (gpu_loss, gpu_gradients, _) = (a.compute_loss(sequences) for a in (on_cpu, on_gpu))
    assert_agree(gpu_loss, loss)
    for actual, expected in zip(gpu_gradients, gradients, strict=True):
        assert_agree(actual, expected)


@pytest.mark.parametrize("options", [{"batch": 32, "context": 5}, {"replay": 0}])
def test_deep_training_follows_the_cpus_update_by_update(options):
    settings = options | {"optimiser": "adam", "learning_rate": 1e-3, "epsilon": 1, "epsilon_spread": 0}
    losses, gpu_losses = (
        run_steps(a, 40, True)[2] for a in create_agent_pair(DEEP["lstm-q"], Discrete(3), **settings)
    )
    assert len(losses) > 10
    assert_agree(gpu_losses, losses, 1e-3)


@pytest.mark.parametrize("memory", ["gru-q", "lru-q", "mamba-q", "transformer-q"])
@pytest.mark.parametrize("learner", PAIRED_LEARNERS)
def test_a_published_learner_follows_the_cpus_losses(learner, memory):
    options = {"memory": memory, "context": 4, "normalise": False, "learning_rate": 1e-4}
    options |= {"period": 2, "burn_in": 2, "batch": 32} if learner == "r2d2" else {"epochs": 1}
    agents = create_agent_pair(
        create_paired_class(learner, memory, DEEP[memory].memory_class), Discrete(3), **options
    )
    losses, gpu_losses = (run_steps(agent, 24, True)[2] for agent in agents)
    assert len(losses) > 5
    assert_agree(gpu_losses, losses, 1e-3)


@pytest.mark.parametrize("algorithm", ["adam", "radam", "soap"])
def test_the_optimizer_takes_the_cpus_steps(algorithm):
    actual = []
    for device in DEVICES:
        generator = torch.Generator().manual_seed(0)
        parameters = [torch.zeros(shape, device=device, requires_grad=True) for shape in ((40, 6), (40,))]
        optimizer = Optimizer(parameters, algorithm, max_norm=60)
        for _ in range(70):
            # Columns of unequal size, so that the eigenvectors are distinct.
            matrix = torch.randn(40, 6, generator=generator) * torch.arange(1, 7)
            optimizer.step([matrix.to(device), torch.randn(40, generator=generator).to(device)], 0.01)
        actual.append(torch.cat([parameter.flatten() for parameter in parameters]))
    assert_agree(actual[1], actual[0])


@pytest.mark.parametrize("policy_freq", [1, 2, 3])
def test_td3_has_the_cpus_actions_values_losses_and_gradients(policy_freq):
    options = {"lookback_window": 4, "hidden": 32, "batch_size": 16, "random_steps": 20, "tau": 0.3}
    on_cpu, on_gpu = create_agent_pair(AGENTS["td3"], Box(-1, 1, (2,)), policy_freq=policy_freq, **options)
    for actual, expected in zip(run_steps(on_gpu, 12, True), run_steps(on_cpu, 12, True), strict=True):
        assert_agree(actual, expected)
    assert on_gpu.updates == 28
    assert on_gpu.actor.parameters["last"].device.type == DEVICES[1]

    # Adam's first moments are those of the gradients.
    parts = "optimizers", "actor", "critics", "target_actor", "target_critics"
    actual, expected = (serialization.capture_state(agent, parts) for agent in (on_gpu, on_cpu))
    for name in expected:
        assert_agree(actual[name].copy(), expected[name].copy(), 1e-3)
