"""Signatures of whole paths, through any backend."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from hdpbench.agents.signature.backends import load_backend
from hdpbench.agents.signature.words import MAX_DEPTH, count_terms
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Float64Array

MAX_RESULT_SIZE = 2**30
"""The size of the largest result: 8 GiB."""


def signature(
    path: ArrayLike, depth: int, backend: str = "native", *, prefixes: bool = False
) -> Float64Array:
    """The signature of a piecewise-linear path of shape (..., length, channels), in float64.

    The result's last axis holds levels 1 to `depth`, each in lexicographic order, without the scalar term.
    With `prefixes`, the axis before it holds the signature up to each point after the first.
    """
    points = _convert_path(path)
    if isinstance(depth, bool) or not isinstance(depth, Integral) or not 1 <= depth <= MAX_DEPTH:
        raise UserError(f"depth must be an integer from 1 to {MAX_DEPTH}, not {depth!r}")
    *batch, length, channels = points.shape
    terms = count_terms(channels, int(depth))
    shape = (*batch, length - 1, terms) if prefixes else (*batch, terms)
    if max(terms, math.prod(shape)) > MAX_RESULT_SIZE:
        raise UserError(
            f"depth {depth} with {channels} channels gives {terms:,} terms per signature "
            f"and {math.prod(shape):,} in all; the limit is {MAX_RESULT_SIZE:,}"
        )
    implementation = load_backend(backend, channels, int(depth))
    if length == 1 or points.size == 0:
        return np.zeros(shape)
    paths = points.reshape(-1, length, channels)
    compute = implementation.compute_prefixes if prefixes else implementation.compute_signatures
    return compute(paths).reshape(shape)


def _convert_path(path: ArrayLike) -> Float64Array:
    try:
        points = np.asarray(path).astype(np.float64, order="C", casting="same_kind", copy=False)
    except TypeError, ValueError:
        raise UserError("a path must be a rectangular array of real numbers") from None
    if points.ndim < 2 or 0 in points.shape[-2:]:
        raise UserError(f"a path needs the shape (..., length, channels) and a point, not {points.shape}")
    return points
