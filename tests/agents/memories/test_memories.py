"""Each memory against torch, against a closed form, and against itself one step at a time."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre

from hdpbench.agents.common.heads import Head
from hdpbench.agents.registry import AGENTS
from hdpbench.core.problem import Problem

PROBLEM = Problem(Box(-1, 1, (2,)), Discrete(3), horizon=20)
INPUT_SIZE = 5


def create_memory(name, **options):
    torch.manual_seed(0)
    agent = AGENTS[name]
    return agent.memory_class(INPUT_SIZE, agent.Options.parse(options), PROBLEM)


def assert_same_in_torch(module, first, second):
    first.requires_grad_()
    outcomes = []
    for forward in (module, module.forward_in_torch):
        results = forward(first, second)
        weights = torch.linspace(-1, 1, results[0].numel()).view(results[0].shape).sin()
        outcomes.append((*results, *torch.autograd.grad(results[0], [first, *module.parameters()], weights)))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"), [("rnn-q", {}), ("rnn-q", {"activation": "relu"}), ("gru-q", {}), ("lstm-q", {})]
)
@given(hidden=st.integers(1, 37), steps=st.integers(1, 9), batch=st.integers(1, 4), long_init=st.booleans())
def test_compiled_cells_give_torchs_outputs_and_gradients(name, options, hidden, steps, batch, long_init):
    memory = create_memory(name, hidden=hidden, long_init=long_init, **options)
    assert_same_in_torch(
        memory, 3 * torch.randn(steps, batch, INPUT_SIZE), torch.randn(batch, memory.state_size)
    )


@given(
    head=st.lists(st.integers(8, 40), max_size=3),
    flags=st.fixed_dictionaries(dict.fromkeys(("shortcut", "duelling", "layer_norm"), st.booleans())),
)
def test_compiled_head_gives_torchs_outputs_and_gradients(head, flags):
    torch.manual_seed(0)
    module = Head((32, *head, 3), flags["shortcut"] * INPUT_SIZE, flags["layer_norm"], flags["duelling"])
    assert_same_in_torch(module, torch.randn(7, 32), torch.randn(7, INPUT_SIZE))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("rnn-q", "gru-q", "lstm-q", "lmu-q", "transformer-q", "stack-q", "mlp-q")),
        ("transformer-q", {"window": 3, "layers": 2}),
        ("stack-q", {"frames": 1}),
    ],
)
@pytest.mark.parametrize("chunk_length", [1, 7])
def test_chunks_with_carried_state_equal_the_whole_sequence(name, options, chunk_length):
    memory, inputs = create_memory(name, **options), torch.randn(70, 3, INPUT_SIZE)
    state = torch.zeros(3, memory.state_size)
    whole, last = memory(inputs, state)
    outputs = []
    with torch.no_grad():
        for chunk in inputs.split(chunk_length):
            output, state = memory(chunk, state)
            outputs.append(output)
    assert whole.shape == (70, 3, memory.output_size)
    assert state.shape == (3, memory.state_size)
    torch.testing.assert_close((torch.cat(outputs), state), (whole, last), rtol=1e-3, atol=1e-4)


def test_a_stack_holds_the_latest_frames():
    memory, inputs = create_memory("stack-q", frames=3), torch.randn(4, 1, INPUT_SIZE)
    stacks, _ = memory(inputs, torch.zeros(1, memory.state_size))
    assert stacks[0, 0].tolist() == [0] * 2 * INPUT_SIZE + inputs[0, 0].tolist()
    assert stacks[3, 0].tolist() == inputs[1:].flatten().tolist()


def test_a_transformer_sees_its_window_and_no_further():
    memory, inputs = (
        create_memory("transformer-q", window=4),
        torch.randn(9, 1, INPUT_SIZE, requires_grad=True),
    )
    outputs, _ = memory(inputs, torch.zeros(1, memory.state_size))
    (influence,) = torch.autograd.grad(outputs[6].sum(), inputs)
    assert influence.abs().sum((1, 2)).nonzero().flatten().tolist() == [2, 3, 4, 5, 6]


@given(
    shape=st.sampled_from([(32, 4, 1), (3, 3, 1), (38, 2, 3)]),
    window=st.sampled_from([1, 5, 60]),
    steps=st.sampled_from([1, 7, 49, 100]),
    lengths=st.lists(st.integers(0, 60), min_size=1, max_size=3),
)
def test_a_compiled_transformer_gives_torchs_outputs_and_gradients(shape, window, steps, lengths):
    options = dict(zip(("hidden", "attention_heads", "layers"), shape, strict=True))
    memory = create_memory("transformer-q", window=window, **options)
    state = torch.randn(len(lengths), memory.state_size)
    state[:, 0] = torch.tensor(lengths).clamp(max=window)
    assert_same_in_torch(memory, 3 * torch.randn(steps, len(lengths), INPUT_SIZE), state)


def test_the_position_bias_is_indexed_by_distance():
    memory, inputs = create_memory("transformer-q", window=6), torch.randn(9, 1, INPUT_SIZE)
    attention, x = memory.attention[0], memory.embed(inputs)
    attention.bias.detach()[:, 3] = 50
    outputs, _ = memory(inputs, torch.zeros(1, memory.state_size))
    torch.testing.assert_close(outputs[3:], x[3:] + attention.merge(attention.project(x)[:-3, :, 64:]))


def test_an_lmu_holds_the_legendre_coefficients_of_its_window():
    window, order = 200, 8
    memory = create_memory("lmu-q", channels=1, order=order, window=window)
    torch.nn.init.ones_(memory.mix.weight)
    signal = np.sin(np.arange(1000) / 60)
    inputs = torch.tensor(signal / INPUT_SIZE).float()[:, None, None].expand(-1, 1, INPUT_SIZE)
    _, state = memory(inputs, torch.zeros(1, order))
    coefficients = state[0].detach().numpy() * np.sqrt((2 * np.arange(order) + 1) / window)
    rebuilt = legendre.legval((np.arange(window) + 0.5) * 2 / window - 1, coefficients)
    np.testing.assert_allclose(rebuilt, signal[-window:], atol=0.01)


@torch.no_grad()
def test_a_copy_computes_with_its_own_weights():
    memory, arguments = create_memory("gru-q"), (torch.randn(2, 1, INPUT_SIZE), torch.zeros(1, 32))
    before, _ = memory(*arguments)
    clone = copy.deepcopy(memory)
    clone.cell.bias_ih_l0 += 1
    torch.testing.assert_close(clone(*arguments), clone.forward_in_torch(*arguments))
    assert torch.equal(memory(*arguments)[0], before)
