import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from hdpbench.agents.base import Batch, Step
from hdpbench.agents.common.ring_buffers import CONTINUED, NO_TRANSITION, TERMINAL, RingBuffer, append_rows
from hdpbench.agents.learners.sig_lsq import kernels, polynomial_features
from hdpbench.agents.learners.sig_lsq.agent import SigLsq, SigLsqOptions
from hdpbench.agents.learners.sig_lsq.least_squares import LeastSquaresQ
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Problem

PLAIN = {"weighting": 0, "outliers": 0}


def create_buffer(rows, capacity=None):
    """One slot's rows of (features, action, reward, kind)."""
    buffer = RingBuffer.create(1, capacity or len(rows), len(rows[0][0]))
    for features, action, reward, kind in rows:
        arrays = (
            np.array([features], float),
            np.array([[action]]),
            np.array([reward], float),
            np.array([kind]),
        )
        append_rows(buffer, np.array([True]), *arrays)
    return buffer


def test_targets_worked_by_hand():
    """Three histories with the values 1, 2 and 4. Action 1 has the regret 1, and is taken in the second."""
    first, second, third = np.eye(3)
    rows = [
        (third, 0, 99, TERMINAL),
        (first, 0, 1, CONTINUED),
        (second, 1, 2, CONTINUED),
        (third, 0, 8, TERMINAL),
    ]
    functionals = np.array([[0.0, 0, 0], [-1, -1, -1], [1, 2, 4]])
    errors, moments = np.zeros((1, 3)), np.zeros((3, 3))
    options = 0.5, 0.5, 0.5, 0.25  # gamma, trace_decay, off_policy_decay, refund
    kernels.sweep_buffer(
        create_buffer(rows, 3), functionals, options, (-99.0, 99.0), np.ones((1, 3)), errors, moments
    )
    assert moments[:2].tolist() == [[1 + 1 - 1, 0, 8 - 4], [0, 2 + 2 - 2, 0]]
    second_target = 2 + 0.25 + 0.5 * (4 + 0.5 * (8 - 4))
    assert moments[2].tolist() == [1 + 0.5 * (2 + 0.25 * (second_target - 2)), second_target, 8]


def test_one_step_episodes_give_ordinary_least_squares():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(400), rng.normal(size=(400, 2)) * [1e-4, 1e4]]).astype(np.float32)
    actions, rewards = rng.integers(2, size=400), rng.uniform(-1, 1, 400) + 1e3 * features[:, 1]
    solver = LeastSquaresQ(2, np.full(3, 1e-3), SigLsqOptions(gamma=0.99, **PLAIN))
    fit = solver.fit(
        create_buffer([(*row, TERMINAL) for row in zip(features, actions, rewards, strict=True)])
    )
    for action in range(2):
        expected = np.linalg.lstsq(features[actions == action].astype(float), rewards[actions == action])[0]
        np.testing.assert_allclose(fit.q[action], expected, rtol=1e-3)


def test_a_full_refund_converges_to_the_optimal_q():
    """In state 0, action 0 ends with 0.5 and action 1 leads to state 1. There, they end with 0 and 1."""
    start, end = [1, 0], [1, 1]
    rows = [(start, 0, 0.5, TERMINAL)]
    for action in (0, 0, 0, 1):
        rows += [(start, 1, 0, CONTINUED), (end, action, action, TERMINAL)]
    solver = LeastSquaresQ(2, np.full(2, 1e-3), SigLsqOptions(gamma=0.9, refund=1, sweeps=50, **PLAIN))
    q = np.array([start, end]) @ solver.fit(create_buffer(rows)).q.T
    np.testing.assert_allclose(q, [[0.5, 0.9], [0, 1]], atol=2e-3)


@pytest.mark.parametrize(("ending", "bounds"), [(TERMINAL, (-1, 3)), (CONTINUED, (-6, 8))])
def test_values_are_bounded_by_what_was_or_could_be_earned(ending, bounds):
    rows = [([1], 0, -1, CONTINUED), ([1], 0, 3, ending), ([1], 0, 0, NO_TRANSITION)][
        : 2 + (ending == CONTINUED)
    ]
    assert kernels.find_return_range(create_buffer(rows), 0.5, (-6.0, 8.0)) == bounds


def test_truncations_are_bootstrapped_in_bounded_memory():
    """A reward of 1 for ever is worth 10, however often it is truncated."""
    agent = SigLsq(
        Problem(Box(0, 1, (1,)), Discrete(2)),
        SigLsqOptions(gamma=0.9, width=1, capacity=60, time_channel=False),
        0,
    )
    observation, all_false = np.ones((1, 1)), np.array([False])
    batch = Batch(1, True, np.random.default_rng(0), observation, ~all_false, agent.new_memory(1))
    for count in range(1, 1201):
        truncated = np.array([count % 5 == 0])
        agent.learn(batch, Step(agent.act(batch), np.ones(1), observation, all_false, truncated))
        batch.first = truncated
    assert agent.value(batch) == pytest.approx([10], abs=0.01)
    assert agent.replay.kinds.size == 60


@pytest.mark.parametrize(("channels", "degree"), [(1, 0), (1, 1), (2, 2), (2, 4), (3, 3)])
def test_monomials_are_independent_and_counted(channels, degree):
    factors, points = (
        polynomial_features.list_monomial_factors(channels, degree),
        np.random.default_rng(0).normal(size=(4, 300, 1, channels)),
    )
    variables, features = np.ones((300, 4 * channels)), np.zeros((300, len(factors) + 1))
    for step, path in enumerate(points):
        polynomial_features.compute_features(
            factors, path, np.full(300, step == 0), np.zeros((300, 0)), variables, features
        )
    latest, before = points[-1, :, 0], points[-2, :, 0]
    np.testing.assert_allclose(
        variables, np.hstack([latest, latest - before, abs(latest), points.sum(axis=(0, 2))])
    )
    count = polynomial_features.count_monomials(channels, degree) + polynomial_features.count_sum_monomials(
        channels, degree
    )
    assert np.linalg.matrix_rank(features) == features.shape[1] == count


@pytest.mark.parametrize(
    ("options", "message"),
    [({"depth": 8}, "9,840 signature terms"), ({"degree": 16}, "5,276 terms"), ({"capacity": 10**9}, "GiB")],
)
def test_sizes_past_the_limits_are_rejected(options, message):
    with pytest.raises(UserError, match=message):
        SigLsq.validate(Problem(Box(0, 1, (2,)), Discrete(2)), SigLsqOptions(**options))
