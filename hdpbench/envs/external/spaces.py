"""Conversion of an external environment's spaces to flat observations, and discrete or flat actions."""

import itertools
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.problem import Int64Array

MAX_OBSERVATION_SIZE = 200_000
MAX_ACTION_COUNT = 4096


def flatten_to_box(space: Space[Any]) -> Box:
    """Gymnasium's own flattening: discrete subspaces become one-hot, and a Dict follows its keys' order."""
    for part in _list_leaves(space):
        if not isinstance(part, Box | Discrete | MultiDiscrete | MultiBinary):
            raise UserError(f"observations of type {type(part).__name__} have no fixed flat form")
    if (size := spaces.flatdim(space)) > MAX_OBSERVATION_SIZE:
        raise UserError(f"a flat observation has {size:,} numbers; the limit is {MAX_OBSERVATION_SIZE:,}")
    flat: Any = spaces.flatten_space(space)
    return Box(flat.low.astype(float), flat.high.astype(float), dtype=np.float64)


def get_visible_indices(space: Space[Any], hide: Sequence[int | str]) -> Int64Array:
    """The indices of the flat observation that remain without `hide`, a list of indices and Dict keys."""
    is_visible = np.ones(spaces.flatdim(space), np.bool_)
    parts = space.spaces if isinstance(space, Dict) else {}
    sizes = [spaces.flatdim(part) for part in parts.values()]
    key_of_index = np.repeat(np.array(list(parts), object), sizes or 0)
    for component in hide:
        if isinstance(component, str):
            if component not in parts:
                raise UserError(f"hide: {format_unknown_name('observation key', component, map(str, parts))}")
            is_visible[key_of_index == component] = False
        elif 0 <= component < len(is_visible):
            is_visible[component] = False
        else:
            raise UserError(f"hide: the observation has indices 0 to {len(is_visible) - 1}, not {component}")
    return np.flatnonzero(is_visible)


def convert_action_space(space: Space[Any]) -> tuple[Discrete | Box, Callable[[Any], Any]]:
    """The task's action space, and the function from its actions to the environment's."""
    if isinstance(space, Box) and space.dtype and space.dtype.kind == "f":
        flat = Box(space.low.astype(float).ravel(), space.high.astype(float).ravel(), dtype=np.float64)
        return flat, lambda action: action.astype(space.dtype).reshape(space.shape)
    if isinstance(space, Discrete):
        start = int(space.start)
        return Discrete(space.n), lambda action: start + int(action)
    sizes = [len(values) for part in _list_leaves(space) for values in _list_ranges(part)]
    if math.prod(sizes) > MAX_ACTION_COUNT:
        raise UserError(f"the actions have more than {MAX_ACTION_COUNT:,} combinations")
    actions = _enumerate_actions(space)
    copy = deepcopy if isinstance(space, Dict | Tuple) else np.ndarray.copy  # an environment may modify it
    return Discrete(math.prod(sizes)), lambda index: copy(actions[index])


def _list_leaves(space: Space[Any]) -> list[Space[Any]]:
    if isinstance(space, Dict | Tuple):
        parts = space.values() if isinstance(space, Dict) else space
        return [leaf for part in parts for leaf in _list_leaves(part)]
    return [space]


def _list_ranges(space: Space[Any]) -> list[range]:
    if isinstance(space, Discrete):
        return [range(space.start, space.start + space.n)]
    if isinstance(space, MultiDiscrete):
        return [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, MultiBinary):
        return [range(2)] * math.prod(space.shape)
    raise UserError(f"actions must be one float Box or have only discrete parts, not {type(space).__name__}")


def _enumerate_actions(space: Space[Any]) -> list[Any]:
    """Every action, with the last component varying fastest."""
    if isinstance(space, Tuple):
        return list(itertools.product(*map(_enumerate_actions, space)))
    if isinstance(space, Dict):
        return [dict(zip(space, values, strict=True)) for values in _enumerate_actions(Tuple(space.values()))]
    if isinstance(space, Discrete):
        return list(_list_ranges(space)[0])
    return [
        np.array(values, space.dtype).reshape(space.shape or ())
        for values in itertools.product(*_list_ranges(space))
    ]
