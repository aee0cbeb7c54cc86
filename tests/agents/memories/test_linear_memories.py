"""Each linear-recurrent memory against its paper's equations, evaluated one step and one head at a time."""

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import conv1d, pad, silu, softplus

import hdpbench
from hdpbench.agents.memories.scans.matrix import matrix_scan, matrix_scan_in_torch
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.training.trainer import train_and_test

INPUT_SIZE, EPSILON = 5, 1e-5


def create_memory(name, horizon=20, **options):
    torch.manual_seed(0)
    agent, problem = AGENTS[name], hdpbench.Problem(Box(-1, 1, (2,)), Discrete(3), horizon=horizon)
    return agent.memory_class(INPUT_SIZE, agent.Options.parse(options), problem)


def run_lru(memory, inputs):
    eigenvalues = torch.polar((-memory.log_rate.exp()).exp(), memory.log_phase.exp())
    matrix, h = torch.complex(memory.projection[0::2], memory.projection[1::2]), 0
    for x in inputs:
        h = eigenvalues * h + memory.log_gain.exp() * (matrix @ (x + 0j))
        yield torch.stack([h.real, h.imag], dim=1).flatten()


def run_mingru(memory, inputs):
    size, states = memory.options.hidden, [0] * memory.options.layers
    for x in inputs:
        for index, layer in enumerate(memory.layers):
            z, candidate = layer(x)[:size].sigmoid(), layer(x)[size:]
            states[index] = (1 - z) * states[index] + z * candidate
            x = sum(states[: index + 1])
        yield x


def run_ffm(memory, inputs):
    options, traces = memory.options, 0
    decay = torch.outer((-memory.log_rate.exp()).exp(), (-1j * memory.log_frequency.exp()).exp())
    for x in inputs:
        l1, l2, l5, l4 = memory.projection(x).split([options.traces] * 2 + [options.hidden] * 2)
        traces = decay * traces + (l1 * l2.sigmoid())[:, None]
        z = memory.readout(torch.stack([traces.real, traces.imag], dim=2).flatten())
        z = (z - z.mean()) / (z.var(correction=0) + EPSILON).sqrt()
        yield z * l4.sigmoid() + l5 * (1 - l4.sigmoid())


def convolve(module, inputs):
    channels = pad(module.projection @ inputs.T, (module.kernel_size - 1, 0))
    return silu(conv1d(channels, module.kernel.mT, module.bias, groups=len(channels))).T


def normalize_rms(vector):
    return vector / (vector.square().mean() + EPSILON).sqrt()


def run_deltanet(memory, inputs):
    heads, key_size, value_size = memory.options.heads, memory.options.key_size, memory.options.value_size
    states = [torch.zeros(value_size, key_size)] * heads
    for x, features in zip(inputs, convolve(memory.convolution, inputs), strict=True):
        outputs = []
        for head in range(heads):
            q, k, v = features.chunk(heads)[head].split([key_size, key_size, value_size])
            q, k = (vector / (vector @ vector + EPSILON).sqrt() for vector in (q, k))
            gates = memory.gates(x).chunk(heads)[head]
            alpha, beta = (-memory.log_rate[head].exp() * softplus(gates[0])).exp(), gates[1].sigmoid()
            states[head] = alpha * states[head] @ (torch.eye(key_size) - beta * k.outer(k)) + beta * v.outer(
                k
            )
            outputs.append(normalize_rms(states[head] @ q) * silu(gates[2:]))
        yield torch.cat(outputs)


def run_mamba(memory, inputs):
    heads, key_size = memory.options.heads, memory.options.key_size
    states = [0] * heads
    for x, features in zip(inputs, convolve(memory.convolution, inputs), strict=True):
        channels, b, c = features.split([memory.output_size, key_size, key_size])
        outputs = []
        for head in range(heads):
            u, delta = channels[head::heads], softplus(memory.gates(x)[head])
            states[head] = (-delta * memory.log_rate[head].exp()).exp() * states[head] + delta * u.outer(b)
            outputs.append(states[head] @ c + memory.skip[head] * u)
        yield normalize_rms(torch.stack(outputs, dim=1).flatten() * silu(memory.gates(x)[heads:]))


EQUATIONS = {
    "lru-q": run_lru,
    "mingru-q": run_mingru,
    "ffm-q": run_ffm,
    "deltanet-q": run_deltanet,
    "mamba-q": run_mamba,
}
VARIANTS = [
    *((name, {}) for name in EQUATIONS),
    ("lru-q", {"embedding": 7, "modes": 3, "slow_fraction": 1}),
    ("lru-q", {"modes": 1, "slow_fraction": 0}),
    ("mingru-q", {"embedding": 7, "hidden": 9, "layers": 3}),
    ("ffm-q", {"embedding": 7, "hidden": 6, "traces": 3, "frequencies": 1}),
    ("deltanet-q", {"embedding": 7, "heads": 1, "key_size": 3, "value_size": 5, "kernel_size": 1}),
    ("mamba-q", {"embedding": 7, "heads": 3, "key_size": 2, "value_size": 5, "kernel_size": 2}),
]
memories = pytest.mark.parametrize("name", EQUATIONS)
variants = pytest.mark.parametrize(("name", "options"), VARIANTS)


def attach_gradients(results, arguments):
    """`results`, then the gradients of a fixed random projection of them."""
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(result.shape, generator=generator) for result in results]
    return *results, *torch.autograd.grad(results, arguments, weights)


@variants
def test_outputs_and_gradients_match_the_equations(name, options):
    memory = create_memory(name, **options)
    for parameter in memory.parameters():  # a constant initial value could hide a transposed index
        parameter.detach().add_(0.2 * torch.randn_like(parameter))
    inputs = torch.randn(7, 2, INPUT_SIZE, requires_grad=True)
    embedded = memory.embedding(inputs).relu() if options.get("embedding") else inputs
    expected = torch.stack([torch.stack(list(EQUATIONS[name](memory, x))) for x in embedded.unbind(1)], dim=1)
    arguments = [inputs, *memory.parameters()]
    expected = attach_gradients([expected], arguments)
    for forward in {memory.forward, getattr(memory, "forward_in_torch", memory.forward)}:
        outputs, _ = forward(inputs, torch.zeros(2, memory.state_size))
        torch.testing.assert_close(attach_gradients([outputs], arguments), expected, rtol=1e-3, atol=2e-4)


@variants
@pytest.mark.parametrize("chunk_length", [1, 6])
def test_chunks_with_carried_state_equal_the_whole_sequence(name, options, chunk_length):
    memory, inputs = create_memory(name, **options), torch.randn(20, 3, INPUT_SIZE)
    state, outputs = torch.zeros(3, memory.state_size), []
    whole, last = memory(inputs, state)
    with torch.no_grad():
        for chunk in inputs.split(chunk_length):
            output, state = memory(chunk, state)
            outputs.append(output)
    assert (whole.shape, state.shape) == ((20, 3, memory.output_size), (3, memory.state_size))
    torch.testing.assert_close((torch.cat(outputs), state), (whole, last), rtol=1e-3, atol=1e-4)


@variants
def test_the_gpu_path_gives_the_cpus_results_from_a_carried_state(name, options, monkeypatch):
    memory, inputs = create_memory(name, **options), torch.randn(13, 3, INPUT_SIZE)
    state, parameters = torch.randn(3, memory.state_size), list(memory.parameters())
    outputs, last = memory(inputs, state)
    expected = last, *attach_gradients([outputs], parameters)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.setattr(torch.Tensor, "numpy", None, raising=False)
    outputs, last = memory(inputs, state)
    torch.testing.assert_close(
        (last, *attach_gradients([outputs], parameters)), expected, rtol=1e-3, atol=2e-4
    )


@memories
@pytest.mark.parametrize("horizon", [30, 1000])
def test_the_first_input_reaches_the_last_output_at_initialization(name, horizon):
    memory = create_memory(name, horizon)
    inputs = torch.zeros(horizon, 2, INPUT_SIZE)
    inputs[0], inputs[-1] = 3 * torch.randn(2, INPUT_SIZE), torch.randn(INPUT_SIZE)
    with torch.no_grad():
        outputs, _ = memory(inputs, torch.zeros(2, memory.state_size))
    assert (outputs[-1, 0] - outputs[-1, 1]).abs().max() > 1 / horizon


@memories
@pytest.mark.parametrize(("observation_size", "action_count"), [(1, 2), (4, 4), (24, 8)])
def test_the_default_size_is_within_a_quarter_of_the_grus(name, observation_size, action_count):
    problem = hdpbench.Problem(Box(-1, 1, (observation_size,)), Discrete(action_count), horizon=50)
    count, gru_count = (AGENTS[n](problem, AGENTS[n].Options(), 0).parameter_count() for n in (name, "gru-q"))
    assert count == pytest.approx(gru_count, rel=0.25)


@pytest.mark.parametrize("name", ["ffm-q", "deltanet-q", "mamba-q"])
def test_a_huge_state_is_rejected_before_it_is_allocated(name):
    options = {"traces": 1024, "frequencies": 256} if name == "ffm-q" else {"heads": 64, "key_size": 256}
    problem = hdpbench.Problem(Box(-1, 1, (2,)), Discrete(3), horizon=2)
    with pytest.raises(hdpbench.UserError, match="buffers would take"):
        AGENTS[name].validate(problem, AGENTS[name].Options.parse(options))


def scan_matrices_step_by_step(queries, keys, values, decay, state, erase=None):
    outputs = []
    for t, (query, key, value) in enumerate(zip(queries, keys, values, strict=True)):
        state = state * decay[t, :, None]
        if erase is not None:
            value = value - erase[t] * torch.einsum("rkv,rk->rv", state, key)
        state = state + torch.einsum("rk,rv->rkv", key, value)
        outputs.append(torch.einsum("rkv,rk->rv", state, query))
    return torch.stack(outputs), state


def create_scan_arguments(steps, rows, key_size, value_size, erases):
    """Some decays are exactly 0."""
    torch.manual_seed(0)
    queries, keys = torch.nn.functional.normalize(torch.randn(2, steps, rows, key_size), dim=3)
    decay = torch.rand(steps, rows, 1 if erases else value_size) ** 0.1
    decay[torch.rand_like(decay) < 0.1] = 0
    values, state = torch.randn(steps, rows, value_size), torch.randn(rows, key_size, value_size)
    arguments = queries, keys, values, decay, state, *[torch.rand(steps, rows, 1)] * erases
    return [argument.requires_grad_() for argument in arguments]


def assert_matrix_scans_agree(arguments):
    expected = attach_gradients(scan_matrices_step_by_step(*arguments), arguments)
    for scan in (matrix_scan, matrix_scan_in_torch):
        torch.testing.assert_close(
            attach_gradients(scan(*arguments), arguments), expected, rtol=1e-4, atol=1e-4
        )


@settings(max_examples=25)
@given(st.integers(1, 11), st.integers(1, 3), st.integers(1, 5), st.integers(1, 41), st.booleans())
def test_matrix_scans_match_a_loop(steps, rows, key_size, value_size, erases):
    assert_matrix_scans_agree(create_scan_arguments(steps, rows, key_size, value_size, erases))


@pytest.mark.parametrize("erases", [False, True])
def test_matrix_scans_match_a_loop_on_a_long_sequence(erases):
    assert_matrix_scans_agree(create_scan_arguments(301, 1, 2, 3, erases))


def test_a_vanishing_matrix_state_becomes_zero_and_not_subnormal():
    zeros, state = torch.zeros(130, 1, 1), torch.ones(1, 1, 1, requires_grad=True)
    _, last = matrix_scan(zeros, zeros, zeros, zeros + 0.5, state)  # 2⁻¹³⁰ is subnormal
    assert last.item() == torch.autograd.grad(last.sum(), state)[0].item() == 0


def test_chrono_time_scales_are_half_fast_and_half_log_spaced_to_twice_the_horizon():
    assert hdpbench.chrono_time_scales(7, 32).tolist() == pytest.approx([0.1, 0.1, 0.1, 1, 4, 16, 64])
    with pytest.raises(hdpbench.UserError, match="size and horizon must be at least 1, not 8 and None"):
        hdpbench.chrono_time_scales(8, None)


@pytest.mark.slow
def test_the_lru_learns_a_lag_of_7():
    settings = {"steps": 40_000, "eval_every": 0, "test_episodes": 100, "tuning": True}
    outcome = train_and_test("lru-q", "repeat-previous", task_options={"lag": 7}, **settings)
    assert outcome.record.test_return > 0.9
