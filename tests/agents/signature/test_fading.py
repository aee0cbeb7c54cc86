"""Signatures that forget, against their defining integrals."""

from itertools import product

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import expm

from hdpbench.agents.signature.fading import compute_mode_rates
from hdpbench.agents.signature.features import SignatureFeatures
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Problem

HORIZON = 10
OBSERVATIONS = np.random.default_rng(0).normal(size=(7, 2))


def make_features(channels=2, **options):
    problem = Problem(Box(-np.inf, np.inf, (channels,)), Discrete(2), horizon=HORIZON)
    return SignatureFeatures(problem, SignatureOptions.parse({"scaling": False, **options}), 0)


def observe_all(features, observations):
    memory = features.new_memory(1)
    for step, observation in enumerate(observations):
        features.observe(memory, observation[None], np.array([step == 0]), True)
    return memory.features[0]


def integrate_signature(increments, generator, depth, substeps=400):
    """Trapezoid integrals of the path whose increment of age n is multiplied by exp(−n generator)."""
    weighted = [expm(-age * generator) @ increment for age, increment in enumerate(increments[::-1])][::-1]
    path = np.cumsum([0 * weighted[0], *np.repeat(weighted, substeps, axis=0) / substeps], axis=0)
    integrals = {(): np.ones(len(path))}
    for level in range(1, depth + 1):
        for word in product(range(path.shape[1]), repeat=level):
            integrals[word] = cumulative_trapezoid(integrals[word[:-1]], path[:, word[-1]], initial=0)
    return [integral[-1] for word, integral in integrals.items() if word]


def test_fading_signatures_match_numerical_integration(backend):
    rates, times = [0.7, 0.0, 0.1], np.arange(len(OBSERVATIONS)) / HORIZON
    increments = np.diff(np.column_stack([OBSERVATIONS, times]), axis=0, prepend=0)
    expected = [integrate_signature(increments, rate * np.eye(3), 3) for rate in rates]
    actual = observe_all(make_features(depth=3, fading_rates=rates, backend=backend), OBSERVATIONS)
    np.testing.assert_allclose(actual, np.concatenate(expected), atol=2e-5)


def test_exponentially_weighted_signatures_match_numerical_integration(backend):
    features = make_features(depth=2, oscillation_terms=5 * 84, oscillation_depth=3, backend=backend)
    increments = np.column_stack([OBSERVATIONS, 0 * OBSERVATIONS])
    expected = [
        integrate_signature(increments, np.kron([[r.real, -r.imag], [r.imag, r.real]], np.eye(2)), 3)
        for r in compute_mode_rates(5, HORIZON)
    ]
    np.testing.assert_allclose(observe_all(features, OBSERVATIONS)[12:], np.concatenate(expected), atol=2e-5)


@settings(max_examples=12)
@given(basepoint=st.booleans(), lead_lag=st.booleans(), log_signature=st.booleans())
def test_the_rate_0_gives_the_ordinary_signature(**options):
    expected = observe_all(make_features(depth=2, **options), OBSERVATIONS)
    features = make_features(depth=2, fading_rates=[0.5, 0], oscillation_terms=8, **options)
    actual = observe_all(features, OBSERVATIONS)
    np.testing.assert_array_equal(actual[len(expected) : 2 * len(expected)], expected)


def test_a_logsignature_is_taken_of_every_signature():
    options = {"depth": 2, "fading_rates": [0.3], "oscillation_terms": 20, "oscillation_depth": 2}
    terms = observe_all(make_features(**options), OBSERVATIONS)
    expected = []
    for channels, block in ((3, terms[:12]), (4, terms[12:])):
        second = block[channels:].reshape(channels, channels)
        expected += [*block[:channels], *((second - second.T) / 2)[np.triu_indices(channels, 1)]]
    actual = observe_all(make_features(log_signature=True, **options), OBSERVATIONS)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_restarting_one_history_neither_fades_nor_extends_the_others():
    features = make_features(fading_rates=[0.4], oscillation_terms=20)
    memory = features.new_memory(2)
    for step, observation in enumerate(OBSERVATIONS):
        features.observe(memory, np.tile(observation, (2, 1)), np.full(2, step == 0), True)
    actual = features.observe(memory, OBSERVATIONS[:2], np.array([True, False]), True, only_first=True)
    expected = [observe_all(features, OBSERVATIONS[:1]), observe_all(features, OBSERVATIONS)]
    np.testing.assert_array_equal(actual, expected)


def test_each_of_the_latest_observations_is_a_linear_function_of_the_modes():
    features = make_features(1, depth=1, oscillation_terms=16)  # 3 slow modes, and 5 that resolve 10 steps
    series = np.random.default_rng(0).normal(size=(200, HORIZON, 1))
    terms = np.array([observe_all(features, observations)[2:] for observations in series])
    weights = np.linalg.lstsq(terms, series[..., 0])[0]
    np.testing.assert_allclose(terms @ weights, series[..., 0], atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 3, "fading_rates": [0.1]}, "window cannot be combined"),
        ({"fading_rates": [-0.1]}, "fading_rates = -0.1"),
        ({"fading_rates": []}, "at least 1 item"),
        ({"oscillation_terms": 1, "oscillation_depth": 20}, "signature terms, and the limit is 100,000"),
    ],
)
def test_invalid_options_name_the_cause(options, message):
    with pytest.raises(UserError, match=message):
        make_features(**options)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("sig-q", {"oscillation_terms": 80, "depth": 1, "epsilon": 0.5}),
        ("sig-lsq", {"oscillation_terms": 80, "depth": 1, "degree": 0, "history_ridge": 1}),
        ("sig-fading-q", {"oscillation_terms": 80}),
    ],
)
def test_every_signature_learner_repeats_an_earlier_symbol_with_them(agent, options):
    settings = {"steps": 12_000, "eval_every": 0, "test_episodes": 20, "tuning": True}
    record = train_and_test(
        agent, "repeat-previous", agent_options=options | {"gamma": 0.1}, **settings
    ).record
    assert record.scale.score(record.test_return) > 0.9
