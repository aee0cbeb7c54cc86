"""Returns, the optimizer, the replay, standardisation and exploration, each against a known answer."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from hdpbench.agents.base import Batch, Step
from hdpbench.agents.common.exploration import CountBonusExplorer, epsilon_z_greedy
from hdpbench.agents.common.normalization import RunningMeanStd, ValueNormalizer
from hdpbench.agents.common.optimizers import Optimizer
from hdpbench.agents.common.returns import lambda_returns, q_lambda_returns, q_learning_loss
from hdpbench.agents.common.sequence_buffers import RolloutBuffer, SequenceReplayBuffer, Sequences
from hdpbench.core.problem import NO_ACTION, Problem


def to_column(rows):
    return np.array(rows, np.float32)[:, None]


def compute_targets(q, table, unit, gamma, lam):
    sequences = Sequences(table, None)
    rewards, discounts = sequences.rewards.astype(float) / unit, np.where(sequences.terminated, 0.0, gamma)
    returns = q_lambda_returns(q, sequences.actions, rewards, discounts, sequences.is_random, lam)
    return returns * (sequences.actions != NO_ACTION)


@pytest.mark.parametrize(
    ("lambda_", "expected"),
    [(0.0, [3, 5, 7]), (0.5, [3.3125, 5.25, 7]), (np.array([[1.0], [0], [1]]), [3.5, 5, 7])],
)
def test_lambda_returns_take_a_constant_or_a_per_step_lambda(lambda_, expected):
    rewards, values = np.array([[1.0], [2], [3]]), np.array([[4.0], [6], [8]])
    assert lambda_returns(rewards, np.full((3, 1), 0.5), values, lambda_)[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("lam", "terminated", "random", "expected"),
    [
        (0.0, False, False, [3, 5, 7]),
        (1.0, False, False, [3.75, 5.5, 7]),
        (0.5, False, False, [3.3125, 5.25, 7]),
        (0.5, True, False, [3.0625, 4.25, 3]),
        (1.0, True, False, [2.75, 3.5, 3]),
        (1.0, True, True, [3, 3.5, 3]),
    ],
)
def test_lambda_returns_worked_by_hand(lam, terminated, random, expected):
    q = to_column([[9, 9], [4, 0], [-1, 6], [8, 2], [99, 99]])
    final_row = [NO_ACTION, 0, 0, 0]
    table = to_column([[0, 1, 0, 0], [1, 2, 0, random], [1, 3, terminated, 0], final_row, final_row])
    assert compute_targets(q, table, 1.0, 0.5, lam)[:, 0].tolist() == [*expected, 0, 0]
    assert (4 * compute_targets(q / 4, table, 4.0, 0.5, lam))[:3, 0].tolist() == expected


def test_a_return_passes_through_a_random_action_that_is_the_best():
    table = to_column([[0, 1, 0, 0], [1, 2, 1, True], [NO_ACTION, 0, 0, 0]])
    assert compute_targets(to_column([[9, 9], [-1, 6], [0, 0]]), table, 1.0, 0.5, 1.0)[:, 0].tolist() == [
        2,
        2,
        0,
    ]


@pytest.mark.parametrize("limit", [1.0, np.inf])
def test_the_loss_is_torchs_over_the_rows_with_an_action(limit):
    q = torch.tensor([[[1.0, 2.0]], [[3.0, 0.5]], [[7.0, 7.0]]], requires_grad=True)
    table, targets = to_column([[1, 0, 0, 0], [1, 0, 0, 0], [NO_ACTION, 0, 0, 0]]), to_column([-1, 0.75, 0])
    expected = torch.nn.functional.huber_loss(q[:2, 0, 1], torch.tensor([-1, 0.75]), delta=min(limit, 1e9))
    loss, gradient = q_learning_loss(q.detach().numpy(), table[..., 0], targets, 0.0, limit, 2)
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, torch.autograd.grad(expected, q)[0])


def test_the_gap_lowers_only_a_worse_actions_target():
    q, table = to_column([[1, 3], [1, 3]]), to_column([[0, 0, 0, 0], [1, 0, 0, 0]])
    _, gradient = q_learning_loss(q, table[..., 0], to_column([1, 3]), 0.5, np.inf, 2)
    assert gradient[:, 0].tolist() == [[0.5, 0], [0, 0]]


@pytest.mark.parametrize(("small_reward", "knee"), [(0.01, 0.1), (5.0, 50)])
def test_the_value_normalizer_tracks_the_targets_and_the_small_rewards(small_reward, knee):
    scale, rewards = ValueNormalizer(), np.float32([0, 0, small_reward, -small_reward, 9])
    scale.calibrate(np.float32([100]), 1)
    for _ in range(2000):
        scale.update(np.float32([2 / scale.unit]), 1, rewards, 20)
    assert (scale.unit, scale.knee) == pytest.approx((2, knee), rel=0.01)

    outputs = np.float32([-0.5, 0.1, 0.3])
    before = scale.compute_values(outputs) * scale.unit
    assert scale.compute_values(np.float32([-1, 1])) * scale.unit == pytest.approx([-2, 2], rel=0.01)
    factor = scale.update(np.float32([30]), 1, 0 * rewards, 20)
    assert scale.compute_values(outputs * factor) * scale.unit == pytest.approx(before, rel=1e-4)
    assert np.diff(scale.compute_values(np.float32([1, 2, 3])), 2) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("knee", [0.02, 1.0, 100.0])
def test_values_are_a_sinh_of_the_outputs_and_linear_beyond_one(knee):
    scale, outputs = ValueNormalizer(), np.linspace(-2, 2, 101, dtype=np.float32)
    scale.knee, scale.updates, rate = knee, 1, np.arcsinh(1 / knee)
    clipped = outputs.astype(float).clip(-1, 1)
    expected = knee * (np.sinh(rate * clipped) + (outputs - clipped) * rate * np.cosh(rate))
    np.testing.assert_allclose(scale.compute_values(outputs), expected, rtol=2e-6)


def test_the_optimizer_updates_a_copy_and_a_parameter_whose_data_was_replaced():
    original = Optimizer([torch.zeros(3, requires_grad=True)], "adam", 0)
    original.step([torch.ones(3)], 1.0)
    clone = copy.deepcopy(original)
    original.parameters[0].data = torch.full((3,), 5.0)
    for optimizer, expected in ((clone, -2), (original, 4)):
        optimizer.step([torch.ones(3)], 1.0)
        assert optimizer.parameters[0].tolist() == pytest.approx([expected] * 3, rel=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "torch_class"), [("adam", torch.optim.Adam), ("radam", torch.optim.RAdam)]
)
def test_the_optimizer_is_torchs_with_clipping(algorithm, torch_class):
    torch.manual_seed(0)
    actual, expected = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    expected.load_state_dict(actual.state_dict())
    optimizer, reference = (
        Optimizer(actual.parameters(), algorithm, 2.0),
        torch_class(expected.parameters(), 0.01),
    )
    for x in torch.randn(50, 3):
        optimizer.step(torch.autograd.grad(actual(x).square().sum(), optimizer.parameters), 0.01)
        reference.zero_grad()
        expected(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(expected.parameters(), 2.0)
        reference.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("algorithm", ["adam", "radam", "soap"])
def test_the_optimizer_takes_the_same_steps_in_tensors_as_a_gpu_needs(algorithm, monkeypatch):
    def run_optimizer():
        torch.manual_seed(0)
        optimizer = Optimizer([weights := torch.zeros(40, 6, requires_grad=True)], algorithm, 60)
        for _ in range(70):
            optimizer.step([torch.randn(40, 6) * torch.arange(1, 7)], 0.01)
        return type(optimizer.moments), weights

    array_type, in_arrays = run_optimizer()
    monkeypatch.setattr("hdpbench.agents.common.optimizers._as_array", lambda tensor: tensor)
    tensor_type, in_tensors = run_optimizer()
    assert (array_type, tensor_type) == (np.ndarray, torch.Tensor)
    torch.testing.assert_close(in_tensors, in_arrays, rtol=1e-3, atol=1e-4)


def test_soap_fits_correlated_inputs_that_stall_adam():
    torch.manual_seed(0)
    inputs = torch.randn(256, 1) + 0.02 * torch.randn(256, 8)
    targets, errors = inputs @ torch.randn(8, 4), {}
    for soap in (False, True):
        weights = torch.zeros(4, 8, requires_grad=True)
        optimizer = Optimizer([weights], "soap" if soap else "adam", 0)
        for step in range(300):
            errors[soap] = (inputs @ weights.T - targets).square().mean()
            optimizer.step(torch.autograd.grad(errors[soap], weights), 0.05 * (1 - step / 300))
    assert errors[True] < errors[False] / 10


@given(
    capacity=st.integers(1, 80), context=st.integers(1, 9), width=st.integers(1, 4), ending=st.floats(0, 1)
)
def test_a_replayed_sequence_is_consecutive_steps_of_one_episode_with_its_own_state(
    capacity, context, width, ending
):
    rng, rollout = np.random.default_rng(0), RolloutBuffer(width, context, 2, 2)
    replay, zeros = SequenceReplayBuffer(capacity, rollout), np.zeros(width, np.int64)
    inputs = np.stack([np.arange(1, width + 1), zeros], axis=1).astype(
        np.float32
    )  # the episode, and its step
    for _ in range(100):
        ended = rng.random(width) < ending
        rollout.append(inputs, zeros, zeros, Step(zeros, zeros, inputs, ended, ended))
        inputs[:, 1] += 1
        rollout.write_final_rows(inputs)
        complete_slots = np.flatnonzero(ended | (rollout.lengths == context))
        replay.add(rollout, complete_slots)
        rollout.start_sequences(complete_slots, inputs, ended)
        inputs[ended] = inputs[ended] * [1, 0] + [width, 0]
        if len(replay):
            sequences = replay.sample(40, rng)
            table, states = sequences.table, sequences.states
            steps = (sequences.actions != NO_ACTION).sum(0)
            assert (table[..., 0] == table[0, :, 0]).all()
            assert (table[..., 1] == table[0, :, 1] + np.minimum(np.arange(len(table))[:, None], steps)).all()
            assert (states == table[0, :, :2] * (table[0, :, 1:2] > 0)).all()


def test_standardization_scales_tiny_columns_and_not_constant_ones():
    rows = (np.random.default_rng(0).normal(size=(300, 3)) * [1e-9, 5, 0] + [0, 1e3, 0.1]).astype(np.float32)
    standardize = RunningMeanStd(3)
    for part in np.split(rows, 10):
        standardize.update(part)
    np.testing.assert_allclose(standardize(rows).mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(standardize(rows).std(0), [1, 1, 0], atol=1e-4)
    assert standardize(np.array([[1, -1e9, 0.6]], np.float32))[0].tolist() == pytest.approx([10, -10, 0.5])


def create_explorer(bonus=30.0, epsilon_spread=4.0, max_repeat=40):
    return CountBonusExplorer(Problem(Box(-9, 9, (1,)), Discrete(4)), 3, bonus, epsilon_spread, max_repeat, 0)


def sample_actions(explorer, steps, epsilon, observation=0.0):
    q, inputs = np.tile(np.float32([0, 0, 1, 0]), (3, 1)), np.full((3, 1), observation, np.float32)
    batch = Batch(3, True, np.random.default_rng(0), inputs, np.zeros(3, bool))
    return np.array([explorer.select(batch, q, inputs, epsilon) for _ in range(steps)])


def test_a_random_action_is_repeated_for_its_duration_and_is_not_interrupted():
    q, repeat = np.array([0.0, 0, 1, 0]), np.zeros(2, np.int64)
    calls = [(False, 0.0), (True, 0.3), (True, 0.9), (False, 0.0), (False, 0.0)]
    assert [epsilon_z_greedy(q, explores, draw, 3, repeat) for explores, draw in calls] == [2, 1, 1, 1, 2]


@pytest.mark.parametrize("max_repeat", [1, 6])
def test_each_slot_acts_at_random_for_its_fraction_of_steps(max_repeat):
    actions = sample_actions(create_explorer(0.0, 2.0, max_repeat), 20_000, 0.5)
    np.testing.assert_allclose((actions != 2).mean(0), 0.75 * np.array([0.5, 0.25, 0.125]), atol=0.02)


def test_the_count_bonus_decays_per_observation():
    explorer = create_explorer()
    known = sample_actions(explorer, 200, 0.0)
    assert (known[:10] == 2).mean() < 0.5 < 0.95 < (known[150:] == 2).mean()
    assert set(sample_actions(explorer, 10, 0.0, 8.0).flat) == {0, 1, 2, 3}
