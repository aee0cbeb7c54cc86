"""The checks of a task: its spaces, its determinism, its slots, and the returns that it states."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from hdpbench.benchmark.checks.references import verify_stated_returns
from hdpbench.benchmark.checks.result import Check, CheckError
from hdpbench.benchmark.checks.trajectories import (
    Trajectory,
    create_random_policy,
    create_script_policy,
    describe_difference,
    has_ended,
    is_within_bounds,
    record_trajectories,
)
from hdpbench.benchmark.training.seeding import GlobalRandomness
from hdpbench.core.errors import NotApplicableError, UserError
from hdpbench.envs.base import Phase, Task

_PHASES: tuple[Phase, ...] = ("train", "validation", "test")
_SEEDS = (17, 0, 1, 2**32 - 1, 2**31, 123_456_789, 42, 99)
_COMPARED_STEPS = 500
_MAX_STEPS = 5_000
_ROUNDING_TOLERANCE = 1e-6


class TaskChecker:
    def __init__(self, task_class: type[Task], options: Mapping[str, Any] | None = None) -> None:
        self.task_class, self._given_options = task_class, options or {}

    def get_checks(self) -> list[Check]:
        return [
            self.check_spaces,
            self.check_determinism,
            self.check_slot_independence,
            self.check_slot_masks,
            self.check_stated_returns,
        ]

    def check_spaces(self) -> str:
        for phase in _PHASES:
            with self._open_task(len(_SEEDS), phase) as task:
                _verify_space_types(task)
                for trajectories in _iterate_policy_trajectories(task):
                    for seed, trajectory in zip(_SEEDS, trajectories, strict=True):
                        if violation := _find_violation(task, trajectory):
                            raise CheckError(f"with episode_seed={seed} in phase {phase!r}, {violation}")
                if task.warmup and not self._nondeterminism:
                    _verify_warmup(task)
        return "its episodes respect its spaces, horizon and warmup"

    def check_determinism(self) -> str:
        if self._nondeterminism:
            error_class = CheckError if self.task_class.replayable else NotApplicableError
            raise error_class(
                f"it is not deterministic: {self._nondeterminism}. "
                "Draw all randomness from the slot's seed, and clear all of the slot's state in reset."
            )
        return "the same seed and actions give the same episode"

    def check_slot_independence(self) -> str:
        if self._nondeterminism:
            raise NotApplicableError("the independence of slots cannot be checked unless it is deterministic")
        for phase, seeds in product(_PHASES, (_SEEDS, _SEEDS[4::-1])):
            with self._open_task(len(seeds), phase) as task:
                difference = self._compare_episodes(task, seeds, _ROUNDING_TOLERANCE)
            if difference:
                raise CheckError(
                    f"an episode depends on its slot or on the others in its batch of {len(seeds)}: "
                    f"{difference}. Give each slot its own state and generator."
                )
        return "an episode does not depend on its slot, the other slots or the batch size"

    def check_slot_masks(self) -> str:
        for phase in _PHASES:
            with self._open_task(len(_SEEDS), phase) as task:
                difference = self._compare_episodes(task, _SEEDS, _ROUNDING_TOLERANCE, staggered=True)
            if difference and not self._nondeterminism:
                raise CheckError(
                    f"an episode changes when other slots are reset or stepped without it: {difference}. "
                    "Update only the state of the flagged slots."
                )
        return "reset and step change only the flagged slots"

    def check_stated_returns(self) -> str:
        with self._open_task(len(_SEEDS), "test") as task:
            if not all(has_ended(t) for batch in _iterate_policy_trajectories(task) for t in batch):
                raise NotApplicableError("returns cannot be measured, since an episode did not end")
            verify_stated_returns(task)
        return "its scripts and references agree with the measured returns"

    def _open_task(self, size: int, phase: Phase) -> closing[Task]:
        try:
            options = self.task_class.Options.parse(self._given_options)
        except UserError as error:
            raise NotApplicableError(f"it has no complete default options: {error}") from None
        return closing(self.task_class(options, size, phase))

    @cached_property
    def _expected_trajectories(self) -> dict[tuple[Phase, int], Trajectory]:
        """Each episode as a new task with one slot produces it."""
        trajectories = {}
        GlobalRandomness.seed(0)
        for phase, seed in product(_PHASES, _SEEDS):
            with self._open_task(1, phase) as task:
                trajectories[phase, seed] = record_trajectories(task, [seed], _COMPARED_STEPS)[0]
        return trajectories

    @cached_property
    def _nondeterminism(self) -> str | None:
        """How an episode differs when it is replayed after other episodes, or None."""
        for phase in _PHASES:
            with self._open_task(1, phase) as task:
                for seed in (*_SEEDS[::-1], *_SEEDS[:2]):
                    if difference := self._compare_episodes(task, [seed]):
                        return difference
        return None

    def _compare_episodes(
        self, task: Task, seeds: Sequence[int], tolerance: float = 0.0, staggered: bool = False
    ) -> str | None:
        expected = self._expected_trajectories
        GlobalRandomness.seed(1)
        trajectories = record_trajectories(task, seeds, _COMPARED_STEPS, staggered=staggered)
        for seed, trajectory in zip(seeds, trajectories, strict=True):
            if difference := describe_difference(trajectory, expected[task.phase, seed], tolerance):
                return f"replaying episode_seed={seed} in phase {task.phase!r}, {difference}"
        return None


def _iterate_policy_trajectories(task: Task) -> Iterator[list[Trajectory]]:
    """Under random actions, and under each script, which may reach states that random actions do not."""
    max_steps = min(task.horizon or _MAX_STEPS, _MAX_STEPS)
    yield record_trajectories(task, _SEEDS, max_steps)
    for name, script in task.scripts().items():
        policies = [create_script_policy(task, name, script) for _ in _SEEDS]
        yield record_trajectories(task, _SEEDS, max_steps, policies)


def _is_vector_space(space: object) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1


def _verify_space_types(task: Task) -> None:
    observations, actions = task.observation_space, task.action_space
    if not _is_vector_space(observations):
        raise CheckError(f"the observation space is {observations}; expected a one-dimensional Box")
    if not (actions.start == 0 if isinstance(actions, Discrete) else _is_vector_space(actions)):
        raise CheckError(
            f"the action space is {actions}; expected a Discrete from 0 or a one-dimensional Box"
        )


def _find_violation(task: Task, trajectory: Trajectory) -> str | None:
    space = task.observation_space
    for step, outputs in enumerate(trajectory):
        observation, reward = outputs["observation"], outputs.get("reward", 0.0)
        if observation.shape != space.shape or not is_within_bounds(observation, space):
            return f"the observation {observation.tolist()} at step {step} is outside {space}"
        if not np.isfinite(reward):
            return f"the reward at step {step} is {reward}"
        if reward and step <= task.warmup:
            return f"the reward at step {step} is {reward}; expected 0 within warmup = {task.warmup}"
    if len(trajectory) - 1 == task.horizon and not has_ended(trajectory):
        return f"the episode is neither terminated nor truncated after horizon = {task.horizon} steps"
    return None


def _verify_warmup(task: Task) -> None:
    """Other actions during the warm-up must change nothing, then or later."""
    max_steps = task.warmup + _COMPARED_STEPS
    policies = [create_random_policy(task, seed, other_warmup=True) for seed in _SEEDS]
    varied = record_trajectories(task, _SEEDS, max_steps, policies)
    original = record_trajectories(task, _SEEDS, max_steps)
    for seed, actual, expected in zip(_SEEDS, varied, original, strict=True):
        if difference := describe_difference(actual, expected, _ROUNDING_TOLERANCE):
            raise CheckError(
                f"actions within warmup = {task.warmup} are not ignored: "
                f"with episode_seed={seed}, {difference}"
            )
