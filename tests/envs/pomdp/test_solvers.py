"""The bounds and the memoryless search, against exhaustive search and published values."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pomdp_models import compute_memoryless_return, compute_optimal_return, sample_model, write_model

from hdpbench.envs.pomdp import memoryless
from hdpbench.envs.pomdp.memoryless import find_memoryless_policy
from hdpbench.envs.pomdp.parser import parse_model
from hdpbench.envs.pomdp.solver import solve_model

random_generators = st.integers(0, 2**32).map(np.random.default_rng)


def solve_text(text, operation_count, horizon=None):
    model = replace(parse_model(text), horizon=horizon)
    return solve_model(model, find_memoryless_policy(model, 1e9), operation_count)


@settings(max_examples=20)
@given(random_generators, st.sampled_from([0.0, 0.7, 1.0]), st.integers(1, 5))
def test_finite_horizon_bounds_close_on_the_exhaustive_optimum(rng, discount, horizon):
    dense = sample_model(rng, discount, max_count=3)
    lower, upper = solve_text(write_model(rng, dense), 1e9, horizon).value
    assert lower - 1e-9 <= compute_optimal_return(dense, horizon) <= upper + 1e-9
    assert upper - lower < 0.01


@settings(max_examples=20)
@given(random_generators, st.sampled_from([1, 1e6, 1e8]))
def test_bounds_hold_at_any_budget_with_and_without_truncation(rng, operation_count):
    dense = sample_model(rng, discount=0.2, min_count=2, max_count=3)
    solution = solve_text(write_model(rng, dense), operation_count)
    truncated = compute_optimal_return(dense, 6)  # 0.2^6 is the first power below 1e-4
    assert solution.episode_return.lower - 1e-9 <= truncated <= solution.episode_return.upper + 1e-9
    max_tail = 0.2**6 * 2 / 0.8
    assert solution.value.lower - max_tail <= truncated <= solution.value.upper + max_tail


@settings(max_examples=10)
@given(random_generators)
def test_a_backup_of_the_alpha_vectors_dominates_each_of_them(rng):
    """This certifies the lower bound, and that the greedy policy earns it."""
    dense = sample_model(rng, min_count=2, max_count=3)
    [policy] = solve_text(write_model(rng, dense), 1e7).policy
    vectors = policy.table.T[: policy.count]
    projections = np.einsum("asto,nt->aons", dense.joint, vectors)
    futures = [np.array([sum(terms) for terms in product(*by_observation)]) for by_observation in projections]
    for vector, action in zip(vectors, policy.actions, strict=False):
        backups = dense.expected_reward[action] + dense.discount * futures[action]
        assert (backups >= vector - 1e-9).all(axis=1).any()


@settings(max_examples=20)
@given(random_generators, st.sampled_from([None, 1, 4]))
def test_branch_and_bound_equals_enumeration(rng, horizon):
    dense = sample_model(rng, discount=0.8)
    model = replace(parse_model(write_model(rng, dense)), horizon=horizon)
    policy = find_memoryless_policy(model, 1e9)
    assert policy.is_exact
    expected = compute_memoryless_return(dense, model.episode_length)
    assert policy.episode_return == pytest.approx(expected, abs=1e-7 if horizon else 1e-4)


@settings(max_examples=5)
@given(random_generators)
def test_local_search_finds_small_optima_and_is_marked(rng):
    dense = sample_model(rng, discount=0.8, min_count=3)
    model = parse_model(write_model(rng, dense))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memoryless, "_BUDGET_FRACTIONS", (0, 0.5, 0.5))
        policy = find_memoryless_policy(model, 1e8)
    assert not policy.is_exact
    assert policy.episode_return == pytest.approx(compute_memoryless_return(dense, 42), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "min_value", "max_value"),
    [
        ("tiger", 19.3713, 19.3715),
        ("cheese", 3.48615, 3.48625),
        ("shuttle", 32.88965, 32.88975),
        ("three-state", 20.8260, 20.8269),
        pytest.param("paint", 3.29355, 3.29365, marks=pytest.mark.slow),
        pytest.param("network", 293.175, 293.19, marks=pytest.mark.slow),
        pytest.param("heaven-hell", 8.6405, 8.6415, marks=pytest.mark.slow),
    ],
)
def test_bounds_bracket_published_values(shared, name, min_value, max_value):
    lower, upper = solve_text((shared / f"pomdp/{name}.POMDP").read_text(), 5e9).value
    assert lower <= max_value and min_value <= upper <= 1.01 * lower
