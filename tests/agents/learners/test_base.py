"""Any memory pairs with any neural learner, and each mechanism of `normalise` can be ablated."""

import runpy
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import hdpbench
from hdpbench.agents.common.normalization import Normalization
from hdpbench.agents.common.optimizers import polyak_update
from hdpbench.agents.common.sequence_buffers import RolloutBuffer, SequenceReplayBuffer, Sequences
from hdpbench.agents.learners.base import create_agent_class
from hdpbench.agents.memories.recurrent import Gru
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.plugins.loader import PluginRegistry
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer, train_and_test
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Problem

EXAMPLES = Path(__file__).parents[3] / "examples"
QLambda = runpy.run_path(str(EXAMPLES / "learner.py"))["QLambda"]
MEMORIES = {
    name: AGENTS[name].memory_class for name, location in AGENTS.built_in.items() if ".deep_q." in location
} | {"average-q": runpy.run_path(str(EXAMPLES / "memory.py"))["Averages"]}
EVALUATION = {"test_episodes": 100, "eval_every": 0, "tuning": True}


@pytest.mark.parametrize("name", MEMORIES)
def test_the_example_learner_solves_a_t_maze_with_every_memory(name):
    agent_class = create_agent_class(QLambda, MEMORIES[name])
    settings = {"task_options": {"length": 2}, "steps": 12_000, **EVALUATION}
    for seed in range(2):  # a run can settle on a single turn
        outcome = train_and_test(agent_class, "t-maze", seed=seed, **settings)
        if outcome.record.test_return > 0.9:
            break
    assert isinstance(outcome.agent.network.memory, MEMORIES[name])
    assert outcome.record.test_return == pytest.approx(0.5 if name == "mlp-q" else 1, abs=0.1)


def test_an_agent_has_the_options_of_its_learner_and_its_memory():
    agent_class = create_agent_class(QLambda, MEMORIES["stack-q"])
    options = agent_class.Options()
    assert (options.frames, options.lam) == (64, QLambda.Options().lam)
    assert "gap" not in agent_class.Options.model_fields
    assert (agent_class.learner_name, agent_class.memory_name) == ("Q(λ)", "frame stack")


@pytest.mark.slow
def test_the_example_learner_runs_as_a_plugin_and_its_weights_load(tmp_path):
    matrix = {"agents": ["gru-q-lambda"], "envs": ["t-maze"], "seeds": 1, "steps": 1000, "eval_every": 0}
    plugins = [EXAMPLES / "learner.py"]
    results = hdpbench.run(matrix, tmp_path, plugins=plugins, workers=1, quiet=True)
    assert results.runs.status.tolist() == ["ok"] and not results.runs.never_updated.any()
    replayed = hdpbench.load_agent(results, "gru-q-lambda", "t-maze", plugins=plugins).test()
    np.testing.assert_array_equal(replayed["return"], results.episodes["return"])


def test_a_plugin_registers_a_pairing_of_imported_parts(tmp_path):
    for name in ("learner.py", "memory.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    (tmp_path / "pair.py").write_text(
        "from learner import QLambda, create_agent_class\nfrom memory import Averages\n"
        "Pair = create_agent_class(QLambda, Averages, name='pair')"
    )
    assert [reference.name for reference in PluginRegistry().add(tmp_path / "pair.py")] == ["pair"]


def test_a_target_network_follows_the_input_statistics_and_the_polyak_update():
    with closing(Trainer(create_run_config(create_agent_class(QLambda, Gru), "t-maze", steps=2000))) as run:
        network, target = run.agent.network, run.agent.network.create_target()
        run.train()
        sequences = run.agent.rollout.get_sequences(np.arange(4))
    assert not torch.equal(target.unroll(sequences), network.unroll(sequences))
    polyak_update(network.parameters(), target.parameters(), 1.0)
    assert torch.equal(target.unroll(sequences), network.unroll(sequences))


class DoubledGru(Gru):
    def forward(self, inputs, state):
        outputs, state = super().forward(inputs, state)
        return 2 * outputs, state


class PartlyFrozenGru(Gru):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cell.weight_hh_l0.requires_grad_(False)


@pytest.mark.parametrize("memory_class", [*MEMORIES.values(), DoubledGru, PartlyFrozenGru])
def test_the_backward_pass_in_arrays_gives_autograds_gradients(memory_class):
    agent_class, rng = create_agent_class(QLambda, memory_class), np.random.default_rng(0)
    problem = Problem(Box(-1, 1, (2,)), Discrete(3), horizon=9)
    agent = agent_class(problem, agent_class.Options(normalise=False, width=1), 0)
    table = rng.standard_normal((6, 2, agent.rollout.table.shape[2]), np.float32)
    sequences = Sequences(table, agent.rollout.states.repeat(2, axis=0))
    outputs, backward = agent.network.unroll_with_backward(sequences)
    expected, d_outputs = agent.network.unroll(sequences), rng.standard_normal(outputs.shape, np.float32)
    gradients = torch.autograd.grad(expected, agent.optimizer.parameters, torch.from_numpy(d_outputs))
    actual = tuple(map(torch.as_tensor, (outputs, *backward(d_outputs))))
    torch.testing.assert_close(actual, (expected, *gradients))


@pytest.mark.parametrize("name", ["gru-q", "stack-q", "average-q"])
def test_skipping_unneeded_rows_changes_no_needed_output_and_no_gradient(name):
    agent_class, rng = create_agent_class(QLambda, MEMORIES[name]), np.random.default_rng(0)
    agent = agent_class(
        Problem(Box(-1, 1, (2,)), Discrete(3)), agent_class.Options(normalise=False, width=4), 0
    )
    sequences = Sequences(
        rng.standard_normal((9, 4, agent.rollout.table.shape[2]), np.float32), agent.rollout.states
    )
    is_needed = rng.random((9, 4)) < 0.3
    (full, full_backward), (outputs, backward) = (
        agent.network.unroll_with_backward(sequences, mask) for mask in (None, is_needed)
    )
    np.testing.assert_array_equal(outputs, full * is_needed[..., None])
    torch.testing.assert_close(backward(outputs), full_backward(outputs))


def test_outputs_of_another_size_than_output_size_are_rejected():
    class WideGru(Gru):
        def forward(self, inputs, state):
            outputs, state = super().forward(inputs, state)
            return outputs.repeat(1, 1, 2), state

    with pytest.raises(UserError, match=r"shape \(64,\) .* output_size, 32"):
        train_and_test(create_agent_class(QLambda, WideGru), "t-maze", steps=100, **EVALUATION)


def test_an_empty_replay_buffer_names_the_cause():
    with pytest.raises(ValueError, match="empty replay buffer"):
        SequenceReplayBuffer(100, RolloutBuffer(2, 5, 3, 1)).sample(8, np.random.default_rng(0))


@pytest.mark.slow
def test_the_example_learner_passes_every_check():
    assert {result.verdict for result in hdpbench.check(str(EXAMPLES / "learner.py"))} == {"ok"}


def train_weights(normalise, overrides):
    """The rewards of this task are negative, so target clipping binds wherever Q exceeds 0."""
    agent_class = type("Ablated", (AGENTS["gru-q"],), {"normalization_overrides": overrides})
    options = {"normalise": normalise, "width": 2, "context": 8, "batch": 32}
    outcome = train_and_test(
        agent_class, "mountain-car", agent_options=options, steps=200, test_episodes=1, eval_every=0
    )
    return outcome.weights["network.head.layers.0.weight"]


@pytest.mark.parametrize("mechanism", Normalization._fields)
def test_each_mechanism_of_normalise_changes_training(mechanism):
    assert not np.array_equal(train_weights(False, {mechanism: True}), train_weights(False, {}))


def test_normalise_switches_these_mechanisms_and_nothing_else():
    all_off = dict.fromkeys(Normalization._fields, False)
    np.testing.assert_array_equal(train_weights(True, all_off), train_weights(False, {}))
