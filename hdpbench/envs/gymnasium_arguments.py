"""Validation and conversion of the arguments that callers pass to the Gymnasium adapters."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.problem import Actions, BoolArray, Int64Array
from hdpbench.envs.base import Phase, Task
from hdpbench.envs.registry import TASKS


def create_task(name: str, options: dict[str, Any], size: int, phase: Phase) -> Task:
    if phase not in get_args(Phase):
        raise UserError(format_unknown_name("phase", phase, get_args(Phase)))
    task_class = TASKS[name]
    return task_class(task_class.Options.parse(options), size, phase)


def to_array(value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except ValueError:  # ragged, which the caller rejects with its own message
        return np.fromiter(value, object)


def validate_seed(seed: Any) -> int:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UserError(f"seed = {seed!r}: expected a non-negative integer")
    return int(seed)


def parse_market_seeds(options: dict[str, Any] | None, size: int, keys: Sequence[str]) -> Int64Array | None:
    """The `market_seed` among reset's `options`, whose keys must be in `keys`."""
    if not options:
        return None
    if not isinstance(options, Mapping):
        raise UserError(f"options = {options!r}: it must be a dict, such as {{'market_seed': 1}}")
    if unknown_keys := options.keys() - set(keys):
        raise UserError(format_unknown_name("reset option", unknown_keys.pop(), keys))
    if "market_seed" not in options:
        return None
    seeds = np.atleast_1d(to_array(options["market_seed"]))
    if seeds.shape != (size,) or seeds.dtype.kind not in "iu" or seeds.min() < 0 or int(seeds.max()) >= 2**32:
        expected = "an integer" if size == 1 else f"{size} integers, one for each environment,"
        raise UserError(f"market_seed must be {expected} from 0 to 2**32 - 1")
    return seeds.astype(np.int64)


def validate_reset_mask(value: Any, size: int) -> BoolArray:
    mask = to_array(value)
    if mask.dtype != np.bool_ or mask.shape != (size,) or not mask.any():
        raise UserError(f"reset_mask must be a boolean array of shape ({size},) with at least one True")
    return mask.copy()


def validate_step_limit(max_episode_steps: Any) -> int | None:
    """As in `gymnasium.make`, None and -1 mean no limit."""
    is_integer = isinstance(max_episode_steps, int | np.integer) and not isinstance(max_episode_steps, bool)
    if max_episode_steps is None or (is_integer and max_episode_steps == -1):
        return None
    if not is_integer or max_episode_steps < 1:
        raise UserError(f"max_episode_steps = {max_episode_steps!r}: expected a positive integer, or None")
    return int(max_episode_steps)


def validate_actions(value: Any, space: Discrete | Box, batch_shape: tuple[int, ...]) -> Actions:
    """A new array with the dtype and layout that the task's kernels assume."""
    actions, is_discrete = to_array(value), isinstance(space, Discrete)
    shape = batch_shape + (space.shape or ())
    if actions.shape != shape or actions.dtype.kind not in ("iub" if is_discrete else "iuf"):
        expected = f"{'integers' if is_discrete else 'numbers'} of shape {shape}" if shape else "an integer"
        raise UserError(
            f"invalid action: {space} needs {expected}, not {actions.dtype} of shape {actions.shape}"
        )
    actions = actions.astype(np.int64 if is_discrete else np.float64, order="C")
    if isinstance(space, Discrete):
        is_valid = actions.view(np.uint64) < int(space.n)  # negative values wrap around
    else:
        is_valid = (space.low <= actions) & (actions <= space.high)
    if np.count_nonzero(is_valid) < actions.size:
        raise UserError(f"invalid action: {actions[~is_valid][0]} is outside {space}")
    return actions
