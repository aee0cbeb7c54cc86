"""Any task as a Gymnasium environment, and as a native vector environment."""

import operator
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.envs.base import Phase
from hdpbench.envs.gymnasium_arguments import (
    create_task,
    parse_market_seeds,
    to_array,
    validate_actions,
    validate_reset_mask,
    validate_seed,
    validate_step_limit,
)
from hdpbench.envs.toys.base import Toy
from hdpbench.envs.toys.state import Outcome

Info = dict[str, Any]

MAX_ENVS = 2**20
_INTEGERS = int, np.int64


class TaskEnv(gymnasium.Env[Any, Any]):
    """One episode at a time. In `info`, a missing value, such as an empty book's bid, is None."""

    def __init__(self, task: str, phase: Phase = "train", render_mode: object = None, **options: Any) -> None:
        # There is no rendering. Libraries pass render_mode by default, and Gymnasium has already warned.
        self.task = create_task(task, options, 1, phase)
        self.observation_space, self.action_space = self.task.observation_space, self.task.action_space
        self._action_count = int(self.action_space.n) if isinstance(self.action_space, Discrete) else 0
        self._series = self.task.make_seed_series()
        self._is_running = False
        self._slots = np.ones(1, np.bool_)
        self._seeds, self._discrete_action = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._dtype = self.observation_space.dtype
        self._create_views()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_views": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._create_views()

    def _create_views(self) -> None:
        """A memoryview reads and writes Python scalars several times as fast as an array."""
        arrays = self._discrete_action, self.task.reward, self.task.terminated, self.task.truncated
        self._views: tuple[Any, ...] = (self.task.observation[0], *(array.data for array in arrays))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Float64Array, Info]:
        market_seeds = parse_market_seeds(options, 1, ("market_seed",))
        if seed is not None:
            seed = validate_seed(seed)
            super().reset(seed=seed)
            self._series.start(0, seed)
        elif not self._series.root_seeds:
            self._series.start(0, int(self.np_random.integers(2**63)))
        self._seeds[0] = self._series.draw(0) if market_seeds is None else market_seeds[0]
        self._is_running = False
        self.task.reset(self._slots, self._seeds)
        self._is_running = True
        return self._views[0].astype(self._dtype), self.task.get_single_info()

    def step(self, action: Any) -> tuple[Float64Array, float, bool, bool, Info]:
        if not self._is_running:
            raise ResetNeeded("no episode is running: call reset before step")
        task, (observation, discrete_action, reward, terminated, truncated) = self.task, self._views
        try:
            is_valid_index = 0 <= operator.index(action) < self._action_count
        except TypeError:
            is_valid_index = False
        if is_valid_index:  # validating an array would take longer than a toy's step
            discrete_action[0], actions = action, self._discrete_action
        else:
            actions = validate_actions(action, task.action_space, ())[None]
        self._is_running = False  # a failed step leaves an inconsistent state, so it ends the episode
        task.step(actions, self._slots)
        terminated, truncated = terminated[0], truncated[0]
        self._is_running = not (terminated or truncated)
        return observation.astype(self._dtype), reward[0], terminated, truncated, task.get_single_info()

    def close(self) -> None:
        self.task.close()


class ToyEnv(TaskEnv):
    """`TaskEnv` for a toy, with a faster step: its kernel returns scalars, and fills no arrays."""

    task: Toy
    _step_single: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_step_single": None}

    def step(self, action: Any) -> tuple[Float64Array, float, bool, bool, Info]:
        if (step_single := self._step_single) is None:
            if self.task.observes_state:
                return super().step(action)
            step_single = self._step_single = self.task.compile_single_step()
        if not (type(action) in _INTEGERS and 0 <= action < self._action_count and self._is_running):
            return super().step(action)
        reward, outcome = step_single(action)
        if not outcome:
            return self._views[0].copy(), reward, False, False, {}
        self._is_running, is_truncated = False, outcome == Outcome.TRUNCATED
        self.task.success[0] = outcome == Outcome.SUCCEEDED
        return self._views[0].copy(), reward, not is_truncated, is_truncated, {}


class TaskVectorEnv(VectorEnv):
    """`num_envs` episodes in one compiled call. The step after an episode's last one starts the next."""

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        phase: Phase = "train",
        render_mode: object = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(num_envs, int | np.integer) or not 1 <= num_envs <= MAX_ENVS:
            raise UserError(f"num_envs = {num_envs!r}: expected an integer from 1 to {MAX_ENVS:,}")
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}
        self.num_envs = int(num_envs)
        self._step_limit = validate_step_limit(max_episode_steps)
        self._elapsed_steps = np.zeros(self.num_envs, np.int64)
        self.task = create_task(task, options, self.num_envs, phase)
        self.single_observation_space = self.task.observation_space
        self.single_action_space = self.task.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._dtype: Any = self.single_observation_space.dtype
        self._series = self.task.make_seed_series()
        self._all_slots = np.ones(self.num_envs, np.bool_)
        self._is_running = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Float64Array, Info]:
        market_seeds = parse_market_seeds(options, self.num_envs, ("market_seed", "reset_mask"))
        slots = self._all_slots
        if options and "reset_mask" in options:
            slots = validate_reset_mask(options["reset_mask"], self.num_envs)
            if not (self._is_running or slots.all()):
                raise ResetNeeded("no episodes are running: call reset without reset_mask first")
        self._start_series(seed, slots)
        self._is_running = False
        self._reset_slots(slots, self._series.draw_batch(slots) if market_seeds is None else market_seeds)
        self._is_running = True
        return self.task.observation.astype(self._dtype), self._get_info(slots)

    def step(self, actions: Any) -> tuple[Float64Array, Float64Array, BoolArray, BoolArray, Info]:
        if not self._is_running:
            raise ResetNeeded("no episodes are running: call reset before step")
        task = self.task
        actions = validate_actions(actions, task.action_space, (self.num_envs,))
        self._is_running = False  # until the step has succeeded
        if self._step_limit:
            self._elapsed_steps += 1
        if 1 in task.terminated.tobytes() + task.truncated.tobytes():  # faster than NumPy's `any`
            is_done = task.terminated | task.truncated
            task.step(actions, ~is_done)
            self._reset_slots(is_done, self._series.draw_batch(is_done))
        else:
            task.step(actions, self._all_slots)
        if self._step_limit:
            task.truncated |= self._elapsed_steps >= self._step_limit
        self._is_running = True
        observation = task.observation.astype(self._dtype)
        info = self._get_info(self._all_slots)
        return observation, task.reward.copy(), task.terminated.copy(), task.truncated.copy(), info

    def close_extras(self, **kwargs: Any) -> None:
        self.task.close()

    def _reset_slots(self, slots: BoolArray, seeds: Int64Array) -> None:
        if self._step_limit:
            self._elapsed_steps[slots] = 0
            self.task.truncated[slots] = False  # a task that never truncates does not clear the flag
        self.task.reset(slots, seeds)

    def _start_series(self, seed: Any, slots: BoolArray) -> None:
        if to_array(seed).ndim == 0 and seed is not None:
            first_seed = validate_seed(seed)
            super().reset(seed=first_seed)
            seed = range(first_seed, first_seed + self.num_envs)
        elif seed is not None and len(seed) != self.num_envs:
            raise UserError(f"reset needs one seed, or one for each of {self.num_envs} environments")
        for slot, slot_seed in enumerate([None] * self.num_envs if seed is None else seed):
            if slot_seed is not None and slots[slot]:
                self._series.start(slot, validate_seed(slot_seed))
            elif slot not in self._series.root_seeds:
                self._series.start(slot, int(self.np_random.integers(2**63)))

    def _get_info(self, slots: BoolArray) -> Info:
        """As in any vector environment, `_name` is the mask of the slots in which `name` exists."""
        info = self.task.info()
        for name, values in tuple(info.items()):
            info["_" + name] = values == values if values.dtype.kind == "f" else self._all_slots.copy()
            if slots is not self._all_slots:
                info["_" + name] &= slots
        return info
