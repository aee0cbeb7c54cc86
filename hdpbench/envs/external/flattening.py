"""Writes an observation in the flat form that Gymnasium gives it, and validates it against its space.

Gymnasium's `flatten` inspects the space at every call, which can take longer than the environment's step.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Space, Tuple, flatdim
from numpy.typing import NDArray

from hdpbench.core.problem import Float64Array

Writer = Callable[[Any, Float64Array], None]
"""(observation, row)"""


class SpaceMismatchError(Exception):
    """An observation does not match its space. The message continues "an observation …"."""


def make_flat_writer(space: Space[Any], start: int = 0) -> Writer:
    """The function that writes the space's observations into a row, from index `start`."""
    if isinstance(space, Dict | Tuple):
        return _make_composite_writer(space, start)
    span = slice(start, start + flatdim(space))
    if isinstance(space, Discrete):
        return _make_discrete_writer(space, span)
    if isinstance(space, MultiDiscrete):
        return _make_multi_discrete_writer(space, span)
    return _make_array_writer(space, span)


def _make_composite_writer(space: Dict | Tuple, start: int) -> Writer:
    is_dict = isinstance(space, Dict)
    writers: dict[Any, Writer] = {}
    for key, subspace in space.items() if isinstance(space, Dict) else enumerate(space):
        writers[key] = make_flat_writer(subspace, start)
        start += flatdim(subspace)

    def write(observation: Any, row: Float64Array) -> None:
        if is_dict:
            if not isinstance(observation, Mapping) or not writers.keys() <= observation.keys():
                raise SpaceMismatchError(f"that is not a dict with the keys {list(writers)}")
        elif not isinstance(observation, (Sequence, np.ndarray)) or len(observation) != len(writers):
            raise SpaceMismatchError(f"that is not a tuple of length {len(writers)}")
        for key, write_component in writers.items():
            write_component(observation[key], row)

    return write


def _make_discrete_writer(space: Discrete, span: slice) -> Writer:
    minimum, count = int(space.start), int(space.n)

    def write(observation: Any, row: Float64Array) -> None:
        value = observation if type(observation) is int else _to_array(observation, (), "biu").item()
        if not 0 <= value - minimum < count:
            raise SpaceMismatchError(f"of {observation}, outside {space}")
        row[span] = 0.0
        row[span.start + value - minimum] = 1.0

    return write


def _make_multi_discrete_writer(space: MultiDiscrete, span: slice) -> Writer:
    shape, minima, counts = space.shape, space.start.ravel().astype(np.int64), space.nvec.ravel()
    starts, limits = span.start + (counts.cumsum() - counts).astype(np.int64), counts.astype(np.uint64)

    def write(observation: Any, row: Float64Array) -> None:
        values = _to_array(observation, shape, "biu")
        offsets = values.ravel().astype(np.int64) - minima
        if 0 in (offsets.view(np.uint64) < limits).tobytes():  # negative offsets wrap around
            raise SpaceMismatchError(f"of {values.tolist()}, outside {space}")
        row[span] = 0.0
        row[starts + offsets] = 1.0

    return write


def _make_array_writer(space: Space[Any], span: slice) -> Writer:
    """A Box's bounds are not enforced."""
    shape, dtype, flat = space.shape or (), space.dtype, (flatdim(space),)

    def write(observation: Any, row: Float64Array) -> None:
        if not (type(observation) is np.ndarray and observation.dtype is dtype and observation.shape == flat):
            _to_array(observation, shape, "biuf")
            observation = np.asarray(observation, dtype).ravel()
        row[span] = observation

    return write


def _to_array(observation: Any, shape: tuple[int, ...], dtype_kinds: str) -> NDArray[Any]:
    try:
        values = np.asarray(observation)
    except ValueError:
        raise SpaceMismatchError(f"that is ragged, where its space has shape {shape}") from None
    if values.dtype.kind not in dtype_kinds or values.size != math.prod(shape):
        expected = f"shape {shape}" if "f" in dtype_kinds else f"integers of shape {shape}"
        raise SpaceMismatchError(f"of {values.dtype} and shape {values.shape}; its space has {expected}")
    return values
