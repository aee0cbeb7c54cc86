"""A memory with complex parameters or a complex state trains, resumes and is stored."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

import hdpbench
from hdpbench.agents.common.optimizers import Optimizer
from hdpbench.agents.learners.deep_q.agents import create_deep_q_class
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer, train_and_test
from hdpbench.core import serialization

EVALUATION = {"test_episodes": 50, "eval_every": 0, "tuning": True}


class ComplexState(hdpbench.Memory):
    """A linear recurrent unit with 8 complex states."""

    dtype = torch.complex64

    def __init__(self, input_size, options, problem):
        super().__init__(input_size, options, problem)
        self.output_size, self.state_size = 16, 8
        self.log_rates = torch.nn.Parameter(torch.randn(8, dtype=self.dtype) / 2 - 2)
        self.projection = torch.nn.Parameter(torch.randn(8, input_size, dtype=self.dtype) / 4)

    def forward(self, inputs, state):
        decay, states = (-self.log_rates.exp()).exp(), []
        for projected in inputs.to(self.dtype) @ self.projection.mH:
            state = decay * state + projected
            states.append(state)
        return torch.view_as_real(torch.stack(states)).flatten(2).float(), state


class RealState(ComplexState):
    def __init__(self, input_size, options, problem):
        super().__init__(input_size, options, problem)
        self.state_size = 16

    def forward(self, inputs, state):
        outputs, _ = super().forward(inputs, torch.view_as_complex(state.reshape(-1, 8, 2)))
        return outputs, outputs[-1]


class DoublePrecision(RealState):
    dtype = torch.complex128


@pytest.mark.parametrize("optimiser", ["soap", "adam"])
def test_a_memory_with_complex_parameters_solves_a_t_maze(optimiser):
    outcome = train_and_test(
        create_deep_q_class(RealState), "t-maze",
        agent_options={"optimiser": optimiser}, task_options={"length": 3},
        steps=15_000, **EVALUATION,
    )  # fmt: skip
    assert outcome.record.test_return == 1
    memory, head = outcome.agent.network.memory, outcome.agent.network.head
    head_count = sum(parameter.numel() for parameter in head.parameters())
    assert outcome.record.parameters == head_count + 2 * (8 + 8 * memory.input_size)


def test_adam_with_clipping_matches_torch_on_complex_parameters():
    generator = torch.Generator().manual_seed(0)
    actual, expected = (torch.ones(3, 2, dtype=torch.complex64, requires_grad=True) for _ in range(2))
    optimizer, reference = Optimizer([actual], "adam", 2.0), torch.optim.Adam([expected], 0.1)
    for scale in (0.1, 10, 0.5, 100):
        expected.grad = scale * torch.randn(3, 2, dtype=torch.complex64, generator=generator)
        optimizer.step([expected.grad.conj().clone().conj()], 0.1)
        torch.nn.utils.clip_grad_norm_([expected], 2.0)
        reference.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("memory_class", [RealState, ComplexState, DoublePrecision])
def test_checkpoints_and_weights_survive_safetensors(memory_class):
    config = create_run_config(
        create_deep_q_class(memory_class), "t-maze", {"context": 4, "width": 4}, steps=400, **EVALUATION
    )
    with closing(Trainer(config)) as uninterrupted, closing(Trainer(config)) as resumed:
        initial = uninterrupted.agent.network.memory.projection.detach().clone()
        while uninterrupted.budget_used < 200:
            uninterrupted.train(deadline=0)
        resumed.resume(load(save(uninterrupted.create_checkpoint())))
        uninterrupted.train()
        resumed.train()
        expected = uninterrupted.test()
        np.testing.assert_equal(resumed.test().weights, expected.weights)
        assert not torch.equal(uninterrupted.agent.network.memory.projection.imag, initial.imag)
    with closing(Trainer(config)) as untrained:
        serialization.restore_weights(untrained.agent, load(save(expected.weights)))
        np.testing.assert_equal(untrained.test().frames["episodes"], expected.frames["episodes"])


def test_complex_arrays_and_scalars_are_restored():
    values = [np.array([[1 + 2j, 3j]]).T, np.complex64(2 - 1j), 1j, torch.tensor(1 + 1j).conj()]
    restored = SimpleNamespace()
    serialization.restore_state(
        restored, load(save(serialization.capture_state(SimpleNamespace(values=values), ["values"])))
    )
    np.testing.assert_equal(restored.values[:3], values[:3])
    assert restored.values[3] == 1 - 1j


def test_complex_outputs_are_rejected_by_name():
    class ComplexOutput(RealState):
        def forward(self, inputs, state):
            outputs, state = super().forward(inputs, state)
            return outputs * 1j, state

    with pytest.raises(hdpbench.UserError, match=r"complex64 outputs; expected torch\.float32"):
        train_and_test(create_deep_q_class(ComplexOutput), "t-maze", steps=100, **EVALUATION)
