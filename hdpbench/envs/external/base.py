"""The base of external tasks: one environment per slot, a step limit, and the observation wrappers."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, JsonValue

from hdpbench.core import options as base
from hdpbench.core.errors import UserError
from hdpbench.core.heartbeat import record_progress
from hdpbench.core.problem import Actions, BoolArray, Columns, Int64Array
from hdpbench.envs.base import Phase, Task
from hdpbench.envs.external.flattening import SpaceMismatchError, make_flat_writer
from hdpbench.envs.external.spaces import convert_action_space, flatten_to_box, get_visible_indices

Env = gymnasium.Env[Any, Any]


class ExternalOptions(base.Options):
    id: str = Field(min_length=1)
    """The environment's registered id. As `module:id`, the module is imported first."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for the environment's constructor."""
    max_steps: int | None = Field(None, ge=1, le=10_000_000)
    """The step limit. The default is the environment's own limit, or else 1,000 (old-gym: 25,000)."""
    hide: list[int | str] = Field(default_factory=list)
    """Components of the observation to remove: indices in its flat form, or keys of a Dict."""
    add_previous_action: bool = False
    """Append the previous action to the observation, one-hot if discrete. It is zero at the start."""
    add_time: bool = False
    """Append the steps taken, as a fraction of the step limit."""


class ExternalTask(Task):
    has_goal = None  # only `is_success` in an info dict reveals one
    default_max_steps: ClassVar[int]
    """The limit for an environment that has none, on which a greedy policy could loop forever."""
    truncation_is_terminal: bool = False
    """Whether the environment reports terminations as truncations."""

    def __init__(self, options: Any, size: int = 1, phase: Phase = "train") -> None:
        self.options = options
        self._envs: dict[int, Env] = {}
        try:
            self._envs[0] = self.make_env(0)
            self.horizon = options.max_steps or self.get_step_limit(self._envs[0])
            super().__init__(options, size, phase)
        except BaseException:
            self.close()
            raise
        self._step_limit = self.horizon or self.default_max_steps
        self._step_counts = [0] * size

    @abstractmethod
    def make_env(self, slot: int) -> Env:
        """The slot's environment. It is made when first needed."""

    @abstractmethod
    def get_step_limit(self, env: Env) -> int | None:
        """The environment's own maximum episode length."""

    def spaces(self) -> tuple[Box, Discrete | Box]:
        env_space = self._envs[0].observation_space
        flat = flatten_to_box(env_space)
        self._visible = visible = get_visible_indices(env_space, self.options.hide)
        actions, self._decode_action = convert_action_space(self._envs[0].action_space)
        self._write_observation = make_flat_writer(env_space)
        self._write_action = make_flat_writer(actions, len(visible))
        self._full_observation = np.zeros(flat.shape) if self.options.hide else None

        bounds = [np.array([flat.low[visible], flat.high[visible]])]
        if self.options.add_previous_action:
            previous = flatten_to_box(actions)
            bounds.append(np.array([np.minimum(previous.low, 0), np.maximum(previous.high, 0)]))
        if self.options.add_time:
            bounds.append(np.array([[0.0], [1.0]]))
        low, high = np.hstack(bounds)
        if not len(low):
            raise UserError("hide leaves nothing to observe")
        return Box(low, high, dtype=np.float64), actions

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        for slot in slots.nonzero()[0].tolist():
            record_progress()
            if slot not in self._envs:
                self._envs[slot] = self.make_env(slot)
            observation, _ = self._check_result(self._envs[slot].reset(seed=int(seeds[slot])), "reset", 2)
            self._step_counts[slot] = 0
            self.observation[slot] = self.reward[slot] = 0.0
            self.terminated[slot] = self.truncated[slot] = self.success[slot] = False
            self._store_observation(slot, observation)
        self._check_finite()

    def step(self, actions: Actions, slots: BoolArray) -> None:
        options = self.options
        slot_actions: Any = actions.tolist() if actions.ndim == 1 else actions
        for slot in slots.nonzero()[0].tolist():
            record_progress()
            result = self._envs[slot].step(self._decode_action(slot_actions[slot]))
            observation, reward, terminated, truncated, info = self._check_result(result, "step", 5)
            if getattr(reward, "ndim", 0):
                raise UserError(f"{options.id} returned a reward of shape {reward.shape}, not a scalar")
            self._step_counts[slot] += 1
            terminated = terminated or (truncated and self.truncation_is_terminal)
            if self._step_counts[slot] >= self._step_limit and not (terminated or truncated):
                truncated = True
                if not self.horizon:
                    cause = f"{options.id} has no step limit, so episodes end at step {self._step_limit:,}"
                    warnings.warn(f"{cause} by truncation; set max_steps for another limit", stacklevel=1)
            self.reward[slot] = reward
            self.terminated[slot], self.truncated[slot] = terminated, truncated and not terminated
            self.success[slot] = info.get("is_success", False)
            self._store_observation(slot, observation)
            if options.add_previous_action:
                self._write_action(slot_actions[slot], self.observation[slot])
            if options.add_time:
                self.observation[slot, -1] = self._step_counts[slot] / self._step_limit
        self._check_finite()

    def metrics(self) -> Columns:
        return {"timed_out": self.truncated.astype(float)}

    def close(self) -> None:
        while self._envs:
            record_progress()
            self._envs.popitem()[1].close()

    def _check_result(self, result: Any, method: str, length: int) -> Any:
        if not (isinstance(result, (tuple, list)) and len(result) == length and isinstance(result[-1], dict)):
            raise UserError(
                f"{self.options.id}: {method} must return {length} values, with an info dict last; "
                "for gym's interface from before 0.26, use the task old-gym"
            )
        return result

    def _store_observation(self, slot: int, observation: Any) -> None:
        try:
            if self._full_observation is None:
                self._write_observation(observation, self.observation[slot])
            else:
                self._write_observation(observation, self._full_observation)
                self.observation[slot, : len(self._visible)] = self._full_observation[self._visible]
        except SpaceMismatchError as error:
            raise UserError(f"{self.options.id} returned an observation {error}") from None

    def _check_finite(self) -> None:
        if 0 in np.isfinite(self.observation).tobytes():  # faster than NumPy's `all`
            raise UserError(f"{self.options.id} returned an observation that is not finite")
