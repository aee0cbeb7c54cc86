"""Each compiled path of the learners beside its plain NumPy or torch form, at the default sizes.

A path is kept only while it is at least 1.5 times as fast in some benchmark. Where both forms are
deterministic, their results are compared first, so that the plain form does the same work.
"""

import copy
from functools import partial
from time import perf_counter

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from timing import get_cpu_seconds, wall_clock

from hdpbench import Batch, Problem, Step
from hdpbench.agents.common import ring_buffers
from hdpbench.agents.common.adam import BETAS, EPSILON, adam_step
from hdpbench.agents.common.mlp import MLP
from hdpbench.agents.common.normalization import RunningMeanStd, ValueNormalizer
from hdpbench.agents.common.returns import q_lambda_returns, q_learning_loss
from hdpbench.agents.learners.sig_lsq import kernels, polynomial_features
from hdpbench.agents.memories.inputs import TimeStep
from hdpbench.agents.registry import AGENTS
from hdpbench.jit.kernels import kernel
from hdpbench.jit.matmul import matmul

MIN_SPEEDUP = 1.5
PROBLEM = Problem(Box(-1, 1, (3,)), Discrete(3), horizon=20)
STEPS, SEQUENCES, WIDTH, INPUT_SIZE = 20, 26, 32, 7
"""An update of the deep learner has about 512 rows, and follows every fourth step of 32 episodes."""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def create_agent(name, problem=PROBLEM):
    return AGENTS[name](problem, AGENTS[name].Options(), 0)


def create_batch(agent, rng):
    size = agent.options.width
    return Batch(size, True, rng, rng.normal(size=(size, 3)), np.zeros(size, bool), agent.new_memory(size))


def measure_speedup(bench, compiled, plain, calls, compare=True, clock=get_cpu_seconds):
    def repeat(function):
        start = clock()
        for _ in range(calls):
            function()
        return clock() - start

    actual, expected = compiled(), plain()
    if compare:
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, check_dtype=False)
    peers = {"the plain form": partial(repeat, plain)}
    bench.record_speedup(bench.time(partial(repeat, compiled), rounds=15, peers=peers), at_least=MIN_SPEEDUP)


def measure_module(bench, module, acting_arguments, training_arguments):
    """Four acting steps and one update, as in training."""
    leaves = [tensor for tensor in (*training_arguments, *module.tensors) if tensor.requires_grad]

    def run_training_cycle(forward):
        with torch.no_grad():
            for _ in range(4):
                forward(*acting_arguments)
        outputs = forward(*training_arguments)[0]
        return torch.autograd.grad(outputs, leaves, torch.ones_like(outputs))

    forms = (partial(run_training_cycle, forward) for forward in (module.forward, module.forward_in_torch))
    measure_speedup(bench, *forms, calls=10)


@pytest.mark.parametrize("name", ["rnn-q", "gru-q", "lstm-q", "transformer-q"])
def test_memory(bench, name):
    memory = create_agent(name).network.memory
    acting, training = (
        (torch.randn(steps, size, INPUT_SIZE), torch.zeros(size, memory.state_size))
        for steps, size in ((1, WIDTH), (STEPS, SEQUENCES))
    )
    measure_module(bench, memory, acting, training)


@torch.no_grad()
def test_fused_head_in_acting(bench):
    head = create_agent("gru-q").network.head
    head.layers[-1].reset_parameters()
    arguments = torch.randn(WIDTH, head.feature_size), torch.randn(WIDTH, INPUT_SIZE)
    measure_speedup(bench, partial(head.forward, *arguments), partial(head.forward_in_torch, *arguments), 200)


def test_fused_head_in_training(bench):
    head = create_agent("gru-q").network.head
    head.layers[-1].reset_parameters()
    acting, training = (
        (torch.randn(rows, head.feature_size, requires_grad=rows > WIDTH), torch.randn(rows, INPUT_SIZE))
        for rows in (WIDTH, STEPS * SEQUENCES)
    )
    measure_module(bench, head, acting, training)


@kernel
def unroll_products(states, weights):
    for t in range(1, len(states)):
        matmul(states[t - 1], weights, None, states[t])
    return states[-1].copy()


@kernel
def unroll_products_in_blas(states, weights):
    for t in range(1, len(states)):
        np.dot(states[t - 1], weights, states[t])
    return states[-1].copy()


def test_small_matrix_products(bench, rng):
    """A recurrent cell's, on 6 episodes of 100 steps. On large matrices BLAS is as fast."""
    states, weights = rng.random((100, 6, 32), np.float32), np.full((32, 32), 1 / 32, np.float32)
    forms = (partial(form, states, weights) for form in (unroll_products, unroll_products_in_blas))
    measure_speedup(bench, *forms, calls=100)


def test_input_encoding_and_rollout(bench, rng):
    agent, all_false = create_agent("gru-q"), np.zeros(WIDTH, bool)
    observation, actions, rollout = rng.normal(size=(WIDTH, 3)), rng.integers(3, size=WIDTH), agent.rollout
    step, one_hot = Step(actions, rng.random(WIDTH), observation, all_false, all_false), np.eye(4, 3)

    def compiled():
        rollout.lengths[:] = 0
        rollout.append(
            agent.encoder.peek(None, TimeStep(observation, actions, actions)), actions, all_false, step
        )
        return rollout.table[:, 0].copy()

    def plain():
        rollout.lengths[:] = 0
        parts = observation, one_hot[actions], np.minimum(actions[:, None] / PROBLEM.horizon, 1)
        rows = np.empty((WIDTH, INPUT_SIZE + 4), np.float32)
        rows[:, :-4] = np.concatenate(parts, axis=1, dtype=np.float32)
        rows[:, -4], rows[:, -3], rows[:, -2], rows[:, -1] = actions, step.reward, all_false, all_false
        rollout.table[rollout.slots, rollout.lengths] = rows
        rollout.lengths += 1
        return rollout.table[:, 0].copy()

    measure_speedup(bench, compiled, plain, 300)


def test_value_transform(bench, q_and_actions):
    (outputs, _), scale, rate = q_and_actions, ValueNormalizer(), float(np.arcsinh(1))
    scale.knee, scale.updates = 1.0, 1

    def plain():
        clipped = np.minimum(np.maximum(outputs, -1), 1)
        return np.sinh(clipped * rate) + (outputs - clipped) * (rate * 2**0.5)

    measure_speedup(bench, partial(scale.compute_values, outputs), plain, 200)


def compute_adam_change(gradient, moments, learning_rate, step):
    moments[0] += (1 - BETAS[0]) * (gradient - moments[0])
    moments[1] += (1 - BETAS[1]) * (gradient * gradient - moments[1])
    denominator = np.sqrt(moments[1] / (1 - BETAS[1] ** step)) + EPSILON
    return learning_rate / (1 - BETAS[0] ** step) * moments[0] / denominator


def test_adam(bench, rng):
    gradient = rng.standard_normal(create_agent("gru-q").parameter_count(), np.float32)
    moments, plain_moments = np.zeros((2, 2, len(gradient)), np.float32)

    def compiled():
        adam_step(change := gradient.copy(), moments, 0.1, 1, BETAS, 0.0, 1e-8)
        return change

    measure_speedup(bench, compiled, partial(compute_adam_change, gradient, plain_moments, 0.1, 1), 200)


@pytest.fixture
def q_and_actions(rng):
    actions = rng.integers(3, size=(STEPS, SEQUENCES)).astype(np.float32)
    actions[-1] = -1
    return rng.standard_normal((STEPS, SEQUENCES, 3), np.float32), actions


def test_lambda_returns(bench, rng, q_and_actions):
    q, actions = q_and_actions
    rewards, discounts = rng.random((2, *actions.shape))
    is_random = (rng.random(actions.shape) < 0.2).astype(np.float32)

    def plain():
        values, elapsed = q.max(axis=2), np.take_along_axis(q, actions.astype(int)[..., None], 2)[..., 0]
        lambdas = np.where((actions < 0) | ((is_random > 0) & (elapsed < values)), 0, 0.8)
        offsets = rewards[:-1] + discounts[:-1] * (1 - lambdas[1:]) * values[1:]
        decays, returns = discounts[:-1] * lambdas[1:], rewards.copy()
        for t in reversed(range(STEPS - 1)):
            returns[t] = offsets[t] + decays[t] * returns[t + 1]
        return returns

    compiled = partial(q_lambda_returns, q, actions, rewards, discounts, is_random, 0.8)
    measure_speedup(bench, compiled, plain, 100)


def test_q_learning_loss(bench, rng, q_and_actions):
    (q, actions), count = q_and_actions, (STEPS - 1) * SEQUENCES
    targets = rng.standard_normal(actions.shape, np.float32)

    def plain():
        index = (*(rows := (actions >= 0).nonzero()), actions[rows].astype(int))
        elapsed, d_q = q[index], np.zeros_like(q)
        errors = elapsed - targets[rows] + 0.5 * (q.max(axis=2)[rows] - elapsed)
        d_q[index] = (gradient := errors.clip(-1, 1)) / count
        return float(gradient @ (errors - gradient / 2)) / count, d_q

    measure_speedup(bench, partial(q_learning_loss, q, actions, targets, 0.5, 1.0, count), plain, 100)


def test_running_mean_and_standard_deviation(bench, rng):
    inputs, statistics = rng.standard_normal((WIDTH, INPUT_SIZE), np.float32), RunningMeanStd(INPUT_SIZE)
    sums = np.zeros((2, INPUT_SIZE))

    def compiled():
        statistics.update(inputs)
        return statistics(inputs)

    def plain():
        sums[0] += inputs.sum(axis=0, dtype=np.float64)
        sums[1] += np.square(inputs, dtype=np.float64).sum(axis=0)
        mean, square = sums / statistics.count
        return ((inputs - mean) / np.sqrt(square - mean * mean)).clip(-10, 10).astype(np.float32)

    measure_speedup(bench, compiled, plain, 500)


def select_epsilon_z_greedy(scores, explores, draws, durations, repeats):
    repeats[:, 1] = np.maximum(repeats[:, 1] - 1, 0)
    starts = explores & (repeats[:, 1] == 0)
    repeats[starts, 0], repeats[starts, 1] = draws[starts] * scores.shape[1], durations[starts]
    return np.where(repeats[:, 1], repeats[:, 0], scores.argmax(axis=1))


def test_count_bonus_exploration(bench, rng):
    agent = create_agent("gru-q")
    explorer, batch, exponents = agent.explorer, create_batch(agent, rng), np.linspace(1, 5, WIDTH)
    q, inputs = rng.standard_normal((2, WIDTH, 3), np.float32)

    def plain():
        explorer.repeats[batch.first] = 0
        draws, fractions = rng.random((WIDTH, 6)), 0.2**exponents
        cells = np.floor(inputs @ explorer.projections.T + 0.5).astype(int) % 16 @ [256, 16, 1]
        scores = q + 30 * draws[:, 3:] / (1 + explorer.counts[cells])
        np.add.at(explorer.counts, (cells, scores.argmax(axis=1)), 1)
        explores = draws[:, 0] * (fractions + (1 - fractions) * 3) < fractions
        return select_epsilon_z_greedy(scores, explores, draws[:, 1], 9 ** draws[:, 2], explorer.repeats)

    measure_speedup(bench, partial(explorer.select, batch, q, inputs, 0.2), plain, 200, compare=False)


def test_posterior_sampling_exploration(bench, rng):
    agent = create_agent("sig-lsq")
    explorer, batch, size = agent.explorer, create_batch(agent, rng), agent.functionals.shape[1]
    q, features, whitening = rng.random((batch.size, 3)), rng.random((batch.size, size)), np.eye(size)

    def plain():
        draws, whitened = rng.random((batch.size, 3)), features @ whitening
        novelty, scores = np.vecdot(whitened, whitened), q + np.matvec(explorer.perturbations, features)
        explores = (novelty == 0) | (draws[:, 0] < np.minimum(explorer.epsilons * novelty, 0.5))
        durations = np.minimum(1 / draws[:, 2], 5)
        return select_epsilon_z_greedy(scores, explores, draws[:, 1], durations, explorer.repeats)

    measure_speedup(bench, partial(explorer.select, batch, q, features, whitening), plain, 200, compare=False)


@pytest.fixture
def buffer(rng):
    """8,000 rows of sig-lsq's features, in episodes of 20 steps."""
    ring = ring_buffers.RingBuffer.create(8, 1000, create_agent("sig-lsq").functionals.shape[1])
    ring.states[:], ring.rewards[:] = rng.normal(size=ring.states.shape), rng.normal(size=(8, 1000))
    ring.actions[:], ring.written[:] = rng.integers(3, size=ring.actions.shape), 1000
    ring.kinds[:, 19::20] = ring_buffers.TERMINAL
    return ring


def test_appending_to_a_ring_buffer(bench, buffer):
    mask, columns = np.ones(8, bool), [array[:, 0].copy() for array in buffer[:4]]

    def plain():
        (slots,) = mask.nonzero()
        rows = buffer.written[slots] % buffer.kinds.shape[1]
        for array, column in zip(buffer[:4], columns, strict=True):
            array[slots, rows] = column[slots]
        buffer.written[slots] += 1

    compiled = partial(ring_buffers.append_rows, buffer, mask, *columns)
    measure_speedup(bench, compiled, plain, 500, compare=False)


def test_least_squares_sweep(bench, rng, buffer):
    functionals, weights = rng.normal(size=(4, buffer.states.shape[2])) / 10, rng.random((8, 1000))

    def compiled():
        errors, moments = np.zeros((8, 1000)), np.zeros_like(functionals)
        kernels.sweep_buffer(
            buffer, functionals, (0.99, 0.95, 0.7, 0.5), (-9.0, 9.0), weights, errors, moments
        )
        return moments

    def plain():
        states, is_taken = buffer.states.astype(float), buffer.actions == np.arange(3)
        outputs, discounts = states @ functionals.T, 0.99 * (buffer.kinds == ring_buffers.CONTINUED)
        values = outputs[..., 3].clip(-9, 9)
        regrets = outputs[..., :3].max(axis=2) - (outputs[..., :3] * is_taken).sum(axis=2)
        one_step = buffer.rewards + discounts * np.roll(values, -1, axis=1)
        targets, lambdas, trace = one_step + 0.5 * regrets, np.where(regrets > 0, 0.95 * 0.7, 0.95), 0
        for t in reversed(range(1000)):
            targets[:, t] = np.minimum(np.maximum(targets[:, t] + discounts[:, t] * trace, -9), 9)
            trace = (targets[:, t] - values[:, t]) * lambdas[:, t]
        columns = np.dstack([is_taken * (one_step - values)[..., None], targets]) * weights[..., None]
        return columns.reshape(8000, -1).T @ states.reshape(8000, -1)

    measure_speedup(bench, compiled, plain, 2)


def test_return_range(bench, buffer):
    def plain():
        lows, highs = np.zeros((2, 1001, 8))
        rewards, discounts = buffer.rewards.T, 0.99 * (buffer.kinds.T == ring_buffers.CONTINUED)
        for t in reversed(range(1000)):
            lows[t] = np.minimum(rewards[t] + discounts[t] * lows[t + 1], 0)
            highs[t] = np.maximum(rewards[t] + discounts[t] * highs[t + 1], 0)
        return float(lows.min()), float(highs.max())

    measure_speedup(bench, partial(kernels.find_return_range, buffer, 0.99, (-9.0, 9.0)), plain, 2)


def test_gathering_weighted_rows(bench, rng, buffer):
    features, weights = buffer.states.reshape(8000, -1), rng.random(8000)
    rows, block = np.sort(rng.choice(1500, 512, replace=False)), np.empty((512, features.shape[1]))

    def compiled():
        kernels.gather_rows(features, rows, weights, block)
        return block

    measure_speedup(bench, compiled, lambda: features[rows] * np.sqrt(weights[rows, None]), 50)


def test_polynomial_features(bench, rng):
    factors, path = polynomial_features.list_monomial_factors(3, 3), rng.normal(size=(8, 2, 4))
    first, signature = np.ones(8, bool), rng.normal(size=(8, 84))
    current, features = np.zeros((8, 12)), np.zeros((8, 1 + len(factors) + 84))
    variable_indices = [[12] * 3]  # column 12 is the constant 1
    for parent, variable in factors:
        variable_indices.append([variable, *variable_indices[parent][:2]])
    variable_indices = np.array(variable_indices).T

    def compiled():
        polynomial_features.compute_features(factors, path, first, signature, current, features)
        return features

    def plain():
        latest, continues = path[:, -1, :3], ~first[:, None]
        changes, sums = (latest - current[:, :3]) * continues, latest + current[:, 9:] * continues
        variables = np.hstack([latest, changes, abs(latest), sums, np.ones((8, 1))])
        return np.hstack([variables[:, variable_indices].prod(axis=1), signature])

    measure_speedup(bench, compiled, plain, 200)


def test_sig_q_step(bench, rng):
    agent = create_agent("sig-q")
    batch, all_false = create_batch(agent, rng), np.zeros(1, bool)
    observation, reward = np.zeros((1, 3)), np.ones(1)
    batch.first = np.ones(1, bool)
    agent.act(batch)
    batch.first, histories = all_false, copy.deepcopy(batch.memory.histories)
    weights, moments = agent.functionals.copy(), np.zeros((2, *agent.functionals.shape))

    def compiled():
        agent.learn(batch, Step(agent.act(batch), reward, observation, all_false, all_false))

    def plain():
        inputs = np.append(histories.features[0], 1)
        q, gradient = weights @ inputs, np.zeros_like(weights)
        action = rng.integers(3) if rng.random() < 0.06 else q.argmax()
        features = agent.features.observe(histories, observation, all_false, True)[0]
        error = q[action] - reward[0] - 0.96 * (weights[:, :-1] @ features + weights[:, -1]).max()
        gradient[action] = min(max(error, -1), 1) * inputs
        weights[:] -= compute_adam_change(gradient, moments, 5e-4, 100)

    measure_speedup(bench, compiled, plain, 300, compare=False)


def test_mlp_backward(bench):
    """At TD3's sizes for Pendulum. At its default sizes, matrix products dominate either form."""
    critic = MLP(3, 1, 64, 1, torch.Generator().manual_seed(0), "cpu")
    state, action, target = torch.rand(128, 3), torch.rand(128, 1), torch.rand(128, 1)

    @torch.no_grad()
    def compiled():
        activations = critic.forward(state, action)
        return critic.compute_gradients(activations, (activations.output - target) * (2 / len(target)))

    def plain():
        loss = torch.nn.functional.mse_loss(critic(state, action), target)
        return list(torch.autograd.grad(loss, list(critic.parameters.values())))

    measure_speedup(bench, compiled, plain, 100)


@wall_clock
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")
def test_td3_cuda_graph(bench, rng):
    agent = create_agent("td3", Problem(Box(-1, 1, (16,)), Box(-1, 1, (1,)), device="cuda"))
    size, graph = agent.options.batch_size, agent._graphs[True]
    shapes = (size, agent.options.window + 1, 16), (size, 1), size, size, (size, 1)
    arrays = [rng.random(shape, np.float32) for shape in shapes]

    def plain():
        return graph.function(*(torch.from_numpy(array).cuda() for array in arrays)).tolist()

    measure_speedup(bench, lambda: graph(*arrays).tolist(), plain, 20, compare=False, clock=perf_counter)
