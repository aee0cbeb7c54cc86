import json
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdpbench.agents.signature import backends
from hdpbench.agents.signature.backends import load_backend
from hdpbench.agents.signature.transform import signature
from hdpbench.core.errors import UserError

CASES = json.loads(Path(__file__).with_name("signature_vectors.json").read_text())["cases"]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_random_walks(*shape):
    return np.random.default_rng(0).normal(size=shape).cumsum(axis=-2) / np.sqrt(shape[-2])


def compute_reference_signature(path, depth):
    """The product of the segments' tensor exponentials."""
    levels = [np.ones(1)] + [np.zeros(path.shape[1] ** level) for level in range(1, depth + 1)]
    for increment in np.diff(path, axis=0):
        powers = [
            reduce(np.kron, [increment / k for k in range(1, n + 1)], np.ones(1)) for n in range(depth + 1)
        ]
        levels = [sum(np.kron(levels[k], powers[n - k]) for k in range(n + 1)) for n in range(depth + 1)]
    return np.concatenate(levels[1:])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_vectors(case, backend):
    result = signature(case["path"], case["depth"], backend)
    assert result.dtype == np.float64
    np.testing.assert_allclose(result, case["signature"], atol=1e-13, rtol=0)
    if "prefix_signatures" in case:
        prefixes = signature(case["path"], case["depth"], backend, prefixes=True)
        np.testing.assert_allclose(prefixes, case["prefix_signatures"], atol=1e-13, rtol=0)


def test_whole_and_incremental_signatures_agree_up_to_length_600(backend):
    paths = make_random_walks(2, 600, 3)
    expected = signature(paths, 3, prefixes=True)
    np.testing.assert_allclose(expected[0, -1], compute_reference_signature(paths[0], 3), atol=1e-12)
    np.testing.assert_allclose(signature(paths, 3, backend, prefixes=True), expected, atol=1e-12, rtol=0)
    implementation, running = load_backend(backend, 3, 3), np.zeros((2, 39))
    for length in range(2, 601):
        implementation.extend(running, paths[:, length - 2 : length].copy())
        whole_path = signature(paths[:, :length], 3, backend)
        np.testing.assert_allclose([running, whole_path], [expected[:, length - 2]] * 2, atol=1e-12, rtol=0)


def test_large_values_keep_their_precision(backend):
    path = make_random_walks(1000, 2)
    shifted = signature(path + 100_000, 4, backend, prefixes=True)
    np.testing.assert_allclose(shifted, signature(path, 4, prefixes=True), atol=1e-8, rtol=0)


@pytest.mark.parametrize("shape", [(1, 6), (2, 11), (3, 5), (7, 3), (11, 3), (40, 2), (1100, 1)], ids=str)
def test_generated_code_matches_the_definition(shape):
    """Nine paths: eight in SIMD lanes, and one remainder. Their segment count is odd."""
    channels, depth = shape
    paths = make_random_walks(9, 18, channels)
    result = signature(paths, depth)
    np.testing.assert_allclose(
        result[[3, 8]], [compute_reference_signature(paths[row], depth) for row in (3, 8)], atol=1e-11
    )


@settings(max_examples=20)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 10), st.integers(1, 20))
def test_a_retraced_path_has_a_zero_signature(channels, depth, batch, length):
    paths = make_random_walks(batch, length, channels)
    np.testing.assert_allclose(signature(np.hstack([paths, paths[:, ::-1]]), depth), 0, atol=1e-10)


def test_any_layout_and_real_dtype_is_accepted(backend):
    path = np.array([[0, 0], [1, 0], [1, 1]])
    read_only = path.astype(float)
    read_only.flags.writeable = False
    for variant in (path.tolist(), path.astype(np.float32), np.asfortranarray(path), read_only):
        assert signature(variant, 2, backend).tolist() == [1, 1, 0.5, 1, 0, 0.5]
    assert signature(np.broadcast_to(path, (4, 5, 3, 2)), 2, backend).shape == (4, 5, 6)
    assert signature(np.zeros((0, 3, 2)), 2, backend).shape == (0, 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], 2), "needs the shape"),
        ((np.zeros((0, 2)), 2), "needs the shape"),
        (([[1, 2], [3]], 2), "rectangular"),
        (([[1j]], 2), "real numbers"),
        (([["1"]], 2), "real numbers"),
        (([[1, 2]], 0), "depth must be"),
        (([[1, 2]], 2.5), "depth must be"),
        ((np.zeros((2, 10)), 12), "1,111,111,111,110 terms"),
        (([[1, 2]], 2, "signatori"), "did you mean 'signatory'"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(UserError, match=message):
        signature(*arguments)


def test_a_missing_library_gets_its_install_command(monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install --no-build-isolation iisignature"):
        signature([[0], [1]], 2, "iisignature")
