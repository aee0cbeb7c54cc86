"""Records a task's episodes under different slot assignments and masks, for comparison."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from hdpbench.benchmark.checks.result import CheckError
from hdpbench.core.problem import Actions, BoolArray, Float64Array, Script
from hdpbench.envs.base import Task

OUTPUT_NAMES = ("observation", "reward", "terminated", "truncated", "success")
_FLOAT32_ROUNDING = 1e-6

Trajectory = list[dict[str, NDArray[Any]]]
"""One episode's outputs by name: after the reset, and then after each step."""
Policy = Callable[[Float64Array], Actions]
"""The action for one episode's next observation."""


def create_random_policy(task: Task, seed: int, other_warmup: bool = False) -> Policy:
    """With `other_warmup`, only the actions within the task's warm-up differ."""
    space, steps = copy.deepcopy(task.action_space), itertools.count()
    space.seed(2 * seed + 1 + other_warmup)

    def act(observation: Float64Array) -> Actions:
        if next(steps) == task.warmup:
            space.seed(2**40 + seed)
        return np.asarray(space.sample())

    return act


def create_script_policy(task: Task, name: str, script: Script) -> Policy:
    space, notes = task.action_space, np.zeros((1, script.notes))

    def act(observation: Float64Array) -> Actions:
        action = np.asarray(script.act(observation[None].copy(), notes))
        if isinstance(space, Discrete):
            is_valid = action.size == 1 and action.dtype.kind in "biu" and 0 <= action.item() < space.n
        else:
            is_valid = action.size == space.shape[0] and is_within_bounds(action.ravel(), space)
        if not is_valid:
            raise CheckError(
                f"the script {name!r} returns {action.tolist()}, outside the action space {space}"
            )
        return action

    return act


def is_within_bounds(values: Float64Array, space: Box) -> bool:
    margin = _FLOAT32_ROUNDING * abs(values)  # a Box keeps its bounds in float32 by default
    return bool(
        np.isfinite(values).all() and ((space.low - margin <= values) & (values <= space.high + margin)).all()
    )


def record_trajectories(
    task: Task,
    seeds: Sequence[int],
    max_steps: int,
    policies: Sequence[Policy] | None = None,
    staggered: bool = False,
) -> list[Trajectory]:
    """One episode per slot. By default its actions are random, and depend only on its seed.

    With `staggered`, each call flags a random subset of the slots, and the others' outputs must not change.
    """
    policies = policies or [create_random_policy(task, seed) for seed in seeds]
    space, rng = task.action_space, np.random.default_rng(0)
    dtype = np.int64 if isinstance(space, Discrete) else np.float64
    actions: Actions = np.array([create_random_policy(task, 0)(task.observation[0])] * task.size, dtype)
    trajectories: list[Trajectory] = [[] for _ in seeds]
    pending, running = np.ones(task.size, np.bool_), np.zeros(task.size, np.bool_)
    if staggered:
        task.reset(pending.copy(), np.arange(task.size))
    while pending.any() or running.any():
        selected = rng.random(task.size) < (0.5 if staggered else 1)
        if (slots := pending & selected).any():
            _call_task(task, "reset", slots, np.where(slots, seeds, 0), verify_mask=staggered)
            for slot in np.flatnonzero(slots).tolist():
                trajectories[slot].append({"observation": task.observation[slot].copy()})
            pending, running = pending & ~slots, running | slots
        elif (slots := running & selected).any():
            for slot in np.flatnonzero(slots).tolist():
                actions[slot] = policies[slot](task.observation[slot]).reshape(actions.shape[1:])
            _call_task(task, "step", slots, actions.copy(), verify_mask=staggered)
            for slot in np.flatnonzero(slots).tolist():
                trajectories[slot].append(_read_step(task, slot))
                running[slot] = not has_ended(trajectories[slot]) and len(trajectories[slot]) <= max_steps
    return trajectories


def has_ended(trajectory: Trajectory) -> bool:
    return bool(trajectory[-1]["terminated"] or trajectory[-1]["truncated"])


def describe_difference(actual: Trajectory, expected: Trajectory, tolerance: float = 0.0) -> str | None:
    """The first output that differs, or None."""
    for step, (actual_outputs, expected_outputs) in enumerate(zip(actual, expected, strict=False)):
        for name, expected_value in expected_outputs.items():
            if not _are_equal(actual_outputs.get(name), expected_value, tolerance):
                return f"{name} differs at step {step}"
    return None


def _are_equal(actual: Any, expected: NDArray[Any], tolerance: float) -> bool:
    if actual is None or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def _read_step(task: Task, slot: int) -> dict[str, NDArray[Any]]:
    outputs = {name: np.array(getattr(task, name)[slot]) for name in OUTPUT_NAMES}
    if outputs["terminated"] or outputs["truncated"]:
        return outputs | {f"metric {n!r}": np.array(values[slot]) for n, values in task.metrics().items()}
    del outputs["success"]  # like the metrics, it is defined only at an episode's end
    return outputs


def _call_task(task: Task, method: str, slots: BoolArray, values: NDArray[Any], verify_mask: bool) -> None:
    arrays = {name: getattr(task, name) for name in OUTPUT_NAMES}
    unflagged = {name: array[~slots] for name, array in arrays.items()} if verify_mask else {}
    if method == "reset":
        task.reset(slots.copy(), values)
    else:
        task.step(values, slots.copy())
    for name, array in arrays.items():
        # The harness keeps references to the other arrays, and re-reads only observation and success.
        if getattr(task, name) is not array and name not in ("observation", "success"):
            raise CheckError(f"{method} replaces self.{name}. Write in place, as in self.{name}[slots] = ...")
        if verify_mask and not _are_equal(getattr(task, name)[~slots], unflagged[name], 0.0):
            raise CheckError(f"{method} changes {name} in slots that are not flagged. Write only to [slots].")
