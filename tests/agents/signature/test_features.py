import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from hdpbench.agents.signature.features import SignatureFeatures
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.agents.signature.transform import signature
from hdpbench.agents.signature.words import list_lyndon_words
from hdpbench.core import serialization
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Problem

CASES = json.loads(Path(__file__).with_name("signature_vectors.json").read_text())["cases"]
FIRST, NOT_FIRST = np.array([True]), np.array([False])


def make_problem(channels):
    return Problem(Box(-np.inf, np.inf, (channels,)), Discrete(4), horizon=10)


def make_features(channels, actions=False, seed=0, **options):
    return SignatureFeatures(
        make_problem(channels), SignatureOptions(**{"scaling": False, **options}), seed, actions
    )


def observe_all(features, observations, training=True):
    memory = features.new_memory(1)
    for step, observation in enumerate(np.array(observations, float)):
        features.observe(memory, observation[None], NOT_FIRST if step else FIRST, training)
    return memory.features[0]


def build_reference_path(observations, actions, basepoint, window, lead_lag, time_channel):
    """The path as the documentation describes it, from a whole history."""
    points = [([*o, *a], [t / 10]) for t, (o, a) in enumerate(zip(observations, actions, strict=True))]
    points = points[-window:] if window else points
    if basepoint is not False:
        start = [0, 0] if basepoint is True else basepoint
        points.insert(0, (start + [0] * len(actions[0]), [0]))
    path = []
    for index, (lead, time) in enumerate(points):
        lags = [points[max(index - 1, 0)][0], lead] if lead_lag else [[]]
        path += [lead + lag + time * time_channel for lag in lags]
    return path


@given(
    basepoint=st.sampled_from([True, False, [0.5, -1.0]]),
    window=st.sampled_from([None, 2, 3]),
    lead_lag=st.booleans(),
    time_channel=st.booleans(),
    with_actions=st.booleans(),
)
def test_running_features_are_the_signature_of_the_described_path(with_actions, **path_options):
    rng = np.random.default_rng(0)
    features = make_features(2, with_actions, depth=3, **path_options)
    memory, histories = features.new_memory(3), [[], [], []]
    for step in range(12):
        observation, action = rng.normal(size=(3, 2)), rng.integers(4, size=3)
        first, only_first = (rng.random(3) < 0.2) | (step == 0), step % 4 == 3
        result = features.observe(memory, observation, first, True, action, only_first)
        for slot, history in enumerate(histories):
            if first[slot]:
                history.clear()
            if first[slot] or not only_first:
                history.append((observation[slot], [(action[slot] + 1) / 4] * with_actions))
            path = build_reference_path(*zip(*history, strict=True), **path_options)
            np.testing.assert_allclose(result[slot], signature(path, 3), atol=1e-11)


@pytest.mark.parametrize("case", [c for c in CASES if "logsig_lyndon_words" in c], ids=lambda c: c["name"])
def test_log_signatures_match_the_reference_vectors(case, backend):
    options = {"basepoint": False, "time_channel": False, "backend": backend}
    features = make_features(case["dim"], depth=case["depth"], log_signature=True, **options)
    assert [list(word) for word in list_lyndon_words(case["dim"], case["depth"])] == case["lyndon_words"]
    np.testing.assert_allclose(observe_all(features, case["path"]), case["logsig_lyndon_words"], atol=1e-13)


def test_lead_lag_area_is_the_quadratic_variation():
    features = make_features(1, depth=2, lead_lag=True, time_channel=False, basepoint=False)
    _, _, _, lead_lag, lag_lead, _ = observe_all(features, [[0], [1], [-1], [2]])
    assert lead_lag - lag_lead == pytest.approx(1 + 4 + 9)


def test_scaling_is_learned_in_training_only_and_can_be_saved():
    features, restored = (make_features(1, depth=1, time_channel=False, scaling=True) for _ in range(2))
    assert observe_all(features, [[-8], [2]]) == [0.25]
    assert observe_all(features, [[100]], training=False) == [1]
    serialization.restore_state(restored, serialization.capture_state(features, features.checkpointed))
    assert observe_all(restored, [[4]], training=False) == [0.5]


def test_peek_does_not_modify_the_memory():
    features = make_features(2, depth=3)
    memory = features.new_memory(1)
    features.observe(memory, np.ones((1, 2)), FIRST, True)
    next_observation = np.array([[2.0, -1.0]])
    np.testing.assert_array_equal(
        features.peek(memory, next_observation), features.observe(memory, next_observation, NOT_FIRST, True)
    )


def test_wide_observations_are_projected_onto_orthonormal_directions():
    def project_basis(seed):
        features = make_features(40, depth=1, projection=5, time_channel=False, seed=seed)
        return np.array([observe_all(features, [unit]) for unit in np.eye(40)])

    np.testing.assert_allclose(project_basis(0).T @ project_basis(0), np.eye(5), atol=1e-12)
    assert np.array_equal(project_basis(0), project_basis(0))
    assert not np.allclose(project_basis(0), project_basis(1))


@pytest.mark.parametrize(("observed", "shape"), [(1, (2, 6)), (2, (3, 4)), (4, (5, 3)), (2400, (9, 2))])
def test_the_default_depth_fits_the_term_budget(observed, shape):
    assert SignatureFeatures.validate(make_problem(observed), SignatureOptions()) == shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 20}, "5,230,176,600 signature terms"),
        ({"basepoint": [1.0]}, "basepoint has 1 numbers"),
        ({"basepoint": False, "window": 1}, "window of one point"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(UserError, match=message):
        SignatureFeatures.validate(make_problem(2), SignatureOptions(**options))


def test_any_layout_is_accepted_and_a_wrong_size_is_rejected():
    features = make_features(2, depth=1, time_channel=False)
    memory, observation = features.new_memory(2), np.array([[1, 3], [2, 4]], np.float32).T
    assert features.observe(memory, observation, [1, 1], True).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="cannot reshape"):
        features.observe(memory, np.zeros((2, 3)), [1, 1], True)
