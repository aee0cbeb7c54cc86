"""The bandit's returns and beliefs, against Bayes' rule on whole histories."""

import itertools
import math

import numpy as np
import pytest
from envs.toys.test_known_returns import make_task, run_policy, run_script
from envs.toys.test_sequence_tasks import record_episodes
from hypothesis import given, settings
from hypothesis import strategies as st

each_prior = pytest.mark.parametrize("uniform_means", [False, True])


def make_prior(arms, uniform_means):
    """Rows of means and their probabilities. The quadrature is exact for up to 11 pulls of an arm."""
    if not uniform_means:
        return 0.25 + 0.5 * np.eye(arms), np.full(arms, 1 / arms)
    nodes, weights = np.polynomial.legendre.leggauss(6)
    indices = np.array(list(itertools.product(range(6), repeat=arms)))
    return (nodes[indices] + 1) / 2, (weights[indices] / 2).prod(axis=1)


def search_histories(means, weights, pulls_left):
    """The largest expected sum of outcomes for each row of `weights`, over every tree of pulls."""
    if not pulls_left:
        return np.zeros(len(weights))
    successors = weights[:, None, None] * np.array([1 - means.T, means.T])
    future = search_histories(means, successors.reshape(-1, len(means)), pulls_left - 1)
    return (weights @ (2 * means - 1) + future.reshape(len(weights), 2, -1).sum(axis=1)).max(axis=1)


def compute_script_return(task, policy, means, weights):
    """The exact return of a script, from every sequence of outcomes."""
    script, signs = task.scripts()[policy], np.array(list(itertools.product((-1, 1), repeat=task.horizon)))
    observation = np.zeros((len(signs), 1 + means.shape[1]))
    notes, likelihood = np.zeros((len(signs), script.notes)), np.ones((len(signs), len(means)))
    for sign in signs.T:
        arms = script.act(observation, notes)
        likelihood *= 0.5 + sign[:, None] * (means.T[arms] - 0.5)
        observation = np.column_stack([sign, np.eye(means.shape[1])[arms]])
    return signs.mean(axis=1) @ likelihood @ weights


@pytest.mark.parametrize(
    ("arms", "length", "uniform_means"),
    [(2, 9, False), (3, 7, False), (4, 6, False), (2, 7, True), (3, 5, True)],
)
def test_exhaustive_search_finds_the_optimal_return(arms, length, uniform_means):
    task = make_task("bandit", arms=arms, length=length, uniform_means=uniform_means)
    means, weights = make_prior(arms, uniform_means)
    expected = search_histories(means, weights[None], length)[0] / length
    assert task.references().ceiling == pytest.approx(expected, abs=1e-12)
    assert compute_script_return(task, "optimal", means, weights) == pytest.approx(expected, abs=1e-12)


@each_prior
def test_the_baseline_is_near_the_best_policy_that_sees_the_time_and_the_last_pull(uniform_means):
    task = make_task("bandit", length=5, uniform_means=uniform_means)
    means, weights = make_prior(2, uniform_means)
    rules = np.eye(2)[list(itertools.product(range(2), repeat=4))]  # (rule, last outcome and arm, next arm)
    occupancy, totals = np.array([[weights, 0 * weights]]), np.array([weights @ means[:, 0]])
    for _ in range(task.horizon - 1):
        joint = np.concatenate([occupancy * (1 - means.T), occupancy * means.T], axis=1)
        occupancy = np.einsum("pjm,rja->pram", joint, rules).reshape(-1, 2, len(means))
        totals = totals.repeat(len(rules)) + np.einsum("pam,ma->p", occupancy, means)
    best_return = 2 * totals.max() / task.horizon - 1
    assert best_return < task.references().ceiling
    assert compute_script_return(task, "baseline", means, weights) == pytest.approx(best_return, abs=2e-3)


@pytest.mark.parametrize(("arms", "uniform_means"), [(2, False), (5, False), (10, False), (2, True)])
def test_the_optimal_script_earns_the_ceiling_and_the_baseline_beats_win_stay_lose_shift(arms, uniform_means):
    task = make_task(
        "bandit", 1000, arms=arms, length=24 if uniform_means else None, uniform_means=uniform_means
    )
    optimal, baseline = (run_script(task, policy)[0] for policy in ("optimal", "baseline"))
    tolerance = 4 * optimal.std() / math.sqrt(task.size)
    assert optimal.mean() == pytest.approx(task.references().ceiling, abs=tolerance)
    shifting, _ = run_policy(task, lambda seen, _: (seen[:, 1:].argmax(axis=1) + (seen[:, 0] < 0)) % arms)
    assert shifting.mean() + 0.01 < baseline.mean() < optimal.mean() - 0.04


@pytest.mark.parametrize(("arms", "length"), [(2, 10), (3, 10), (4, 10)])
def test_the_index_policy_is_near_the_optimum(arms, length):
    task = make_task("bandit", arms=arms, length=length, uniform_means=True)
    regret = task.references().ceiling - compute_script_return(task, "index", *make_prior(arms, True))
    assert -1e-12 < regret < 0.003


def test_the_ceiling_is_a_script_where_the_optimum_is_not_computed():
    task = make_task("bandit", arms=10, uniform_means=True)
    assert task.references()[:2] == ("baseline", "index") and "optimal" not in task.scripts()
    assert make_task("bandit", length=2).references() is None


@each_prior
@settings(max_examples=20)
@given(st.lists(st.integers(0, 2), min_size=2, max_size=10))
def test_the_twin_follows_bayes_rule(uniform_means, actions):
    task = make_task("bandit", arms=3, length=len(actions), uniform_means=uniform_means, observe_state=True)
    observations, rewards = record_episodes(task, actions.__getitem__)
    means, weights = make_prior(3, uniform_means)
    for step, (sign, *columns) in enumerate(observations[1:, 0]):
        assert sign == pytest.approx(rewards[step, 0] * len(actions))
        assert columns[:3] == np.eye(3)[actions[step]].tolist()
        weights = weights * (0.5 + sign * (means[:, actions[step]] - 0.5))
        weights /= weights.sum()
        fractions = np.bincount(actions[: step + 1], minlength=3) / len(actions)
        assert columns[3:] == pytest.approx([*weights @ means, *fractions] if uniform_means else weights)
