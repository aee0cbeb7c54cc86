"""The statistics, against SciPy and against values computed by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hdpbench.analysis import number_format
from hdpbench.analysis.statistics.bootstrap import StratifiedBootstrap
from hdpbench.analysis.statistics.hypothesis_tests import (
    adjust_holm,
    adjust_pairwise_holm,
    compute_effect_sizes,
    compute_p_values,
    compute_required_seeds,
)
from hdpbench.analysis.statistics.intervals import Estimate, compute_binomial_interval, compute_t_interval

rng = np.random.default_rng


@pytest.mark.parametrize("seeds", [2, 3, 10, 100])
def test_t_interval_matches_scipy(seeds):
    values = rng(seeds).normal(5, 2, seeds)
    estimate = compute_t_interval(values.tolist())
    assert (estimate.low, estimate.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("values", [[0.7], [1.0, 1.0, 1.0], [0.3, 0.1 + 0.2], [0.0, 0.0]])
def test_zero_variance_gives_no_interval(values):
    assert compute_t_interval(values) == Estimate(values[0], len(values))


def test_runs_that_solve_or_fail_give_a_wide_interval():
    assert compute_t_interval([0, 0, 0, 1, 1]).half_width > 0.6
    assert StratifiedBootstrap([[0, 0, 0, 1, 1]]).estimate_iqm().half_width > 0.4


@pytest.mark.parametrize(("successes", "runs"), [(0, 3), (3, 3), (8, 10), (1, 30)])
def test_solve_rate_interval_matches_scipy(successes, runs):
    estimate = compute_binomial_interval(successes, runs)
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(successes, runs).proportion_ci())


def test_paired_test_matches_scipy_on_the_shared_seeds():
    first, second = rng(0).normal(size=(2, 10)) + rng(1).normal(0, 10, 10)
    second[7:] = np.nan
    expected = stats.ttest_rel(first[:7], second[:7]).pvalue
    assert compute_p_values(*compute_effect_sizes(first, second[None])) == pytest.approx([expected])


def test_equal_differences_give_the_minimum_p_value():
    assert compute_p_values(*compute_effect_sizes(np.ones(3), np.zeros((1, 3)))) == pytest.approx([1 / 32])


def test_holm_by_hand():
    assert adjust_holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_all_pairs_are_corrected_together():
    returns = rng(0).normal(size=(3, 12)) + np.array([[1.5], [0], [0.5]])
    raw = [stats.ttest_rel(returns[a], returns[b]).pvalue for a, b in [(0, 1), (0, 2), (1, 2)]]
    p_by_row = [compute_p_values(*compute_effect_sizes(returns[row], returns[row + 1 :])) for row in range(3)]
    assert adjust_pairwise_holm(p_by_row)[[1, 2, 2], [0, 0, 1]] == pytest.approx(adjust_holm(raw))


@pytest.mark.parametrize("effect", [0.2, 0.5, 1.0])
def test_the_required_seed_count_has_the_target_power(effect):
    seeds = compute_required_seeds(effect, 0.05)
    power = stats.nct.sf(stats.t.ppf(0.975, seeds - 1), seeds - 1, effect * np.sqrt(seeds))
    assert 0.79 < power < 0.83
    assert compute_required_seeds(0.01, 0.05) is None


@pytest.mark.parametrize("shape", [(3, 5), (4, 3), (2, 1), (7, 10)])
def test_aggregates_match_scipy(shape):
    scores, rival = rng(0).normal(0.7, 0.4, (2, *shape)).round(1)
    bootstrap = StratifiedBootstrap(scores)
    assert bootstrap.estimate_iqm().value == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
    assert bootstrap.estimate_optimality_gap().value == pytest.approx(1 - np.minimum(scores, 1).mean())
    assert bootstrap.estimate_performance_profile(np.array([0.55]))[0].value == pytest.approx(
        (scores > 0.55).mean()
    )
    wins = stats.mannwhitneyu(scores, rival, axis=1).statistic.mean() / shape[1] ** 2
    assert bootstrap.estimate_improvement(StratifiedBootstrap(rival, stream=1)).value == pytest.approx(wins)


def test_with_many_seeds_the_bootstrap_matches_scipy():
    scores = rng(0).normal([[0.2], [0.5], [0.9]], 0.3, (3, 60))

    def iqm(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    expected = stats.bootstrap(tuple(scores), iqm, method="percentile", rng=rng(0)).confidence_interval
    estimate = StratifiedBootstrap(scores).estimate_iqm()
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=0.1 * estimate.half_width)


def test_a_task_with_more_seeds_weighs_no_more():
    assert StratifiedBootstrap([[0.0] * 2, [1.0] * 30]).estimate_iqm().value == pytest.approx(0.5)


def test_one_seed_on_any_task_gives_no_interval():
    assert StratifiedBootstrap([[0.1, 0.5, 0.9], [0.4]]).estimate_iqm().low is None


@pytest.mark.parametrize(
    ("mean", "half_width", "expected"),
    [
        (0.123456, 0.0042, "0.123 ± 0.004"),
        (0.123456, 0.0017, "0.1235 ± 0.0017"),
        (-0.0004, 0.05, "0.00 ± 0.05"),
        (12345.6, 432, "12,300 ± 400"),
        (1.0, 2e-10, "1.000000 ± 2e-10"),
        (3.21e-8, 4e-9, "3.2e-08 ± 4e-09"),
    ],
)
def test_digits_follow_the_uncertainty(mean, half_width, expected):
    assert (
        "".join(number_format.format_mean(Estimate(mean, 5, mean - half_width, mean + half_width)))
        == expected
    )


@given(st.floats(-1e12, 1e12), st.floats(1e-5, 1e3))
def test_rounding_stays_inside_the_interval_and_never_hides_it(mean, fraction):
    half_width = fraction * max(abs(mean), 1e-9)
    value, spread = number_format.format_mean(Estimate(mean, 5, mean - half_width, mean + half_width))
    assert abs(float(value.replace(",", "")) - mean) <= half_width / 5
    assert float(spread[3:].replace(",", "")) == pytest.approx(half_width, rel=0.2)
