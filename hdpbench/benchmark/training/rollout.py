"""The one loop in which any agent meets any task, for training and for testing."""

import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from hdpbench.agents.base import Agent, Batch, Step
from hdpbench.benchmark.training import episode_statistics as statistics
from hdpbench.benchmark.training import seeding
from hdpbench.benchmark.training.run_config import discretize_actions
from hdpbench.core import heartbeat
from hdpbench.core.errors import DivergedError, UserError
from hdpbench.core.heartbeat import STEP_COUNT, TIMESTAMP
from hdpbench.core.problem import Actions, Columns, Float64Array
from hdpbench.envs.base import Task
from hdpbench.envs.toys.base import Toy
from hdpbench.jit.kernels import specialize_kernel

UNLIMITED = sys.maxsize
MAX_EPISODE_STEPS = 10_000_000
_BUFFERED_EPISODES = 1024
_new_step = partial(tuple.__new__, Step)  # twice as fast as Step(...)


class Budget(NamedTuple):
    steps: float = math.inf
    episodes: float = math.inf


class Rollout:
    """Runs a stream's episodes in the task's slots, starting the next wherever one ends.

    With `total` it is a test of that many episodes. Without it, it trains for as long as it is advanced.
    Finished episodes go to `on_episodes` in bulk, and `on_step` sees the task after every step.
    """

    checkpointed: tuple[str, ...] = ("batch", "running", "seeds", "values_due")
    checkpointed += ("steps", "started", "finished", "losses", "updates")

    def __init__(
        self,
        agent: Agent,
        task: Task,
        stream: seeding.Stream,
        seed: int,
        on_episodes: Callable[[Columns], None],
        total: int = UNLIMITED,
        on_step: Callable[[Rollout], None] | None = None,
    ) -> None:
        self.agent, self.task, self.on_episodes, self.total, self.on_step = (
            agent,
            task,
            on_episodes,
            total,
            on_step,
        )
        self.block = seeding.get_seed_block(stream, seed)
        self.running = np.zeros(task.size, statistics.EPISODE)
        self.seeds = np.zeros(task.size, np.int64)
        self.live = np.ones(task.size, np.bool_)
        self.steps = self.started = self.finished = self.updates = 0
        self.losses = 0.0
        self.values_due: list[int] = []
        """The step counts at which some episode will make its first step after the warm-up."""

        self._episode_buffer = np.zeros(_BUFFERED_EPISODES + task.size, statistics.EPISODE)
        self._buffered = 0
        self._metrics: list[Columns] = []
        self._bounds, self._valid_actions = _create_action_buffers(agent.problem.action_space, task.size)
        self._choices = discretize_actions(agent.problem.action_space, task.action_space)
        self.actions = _create_action_buffers(task.action_space, task.size)[1]
        """What the task was last given."""

        self._observation_shape = task.size, *task.observation_space.shape
        self._validated_observation: Float64Array | None = None
        # A toy's whole batch takes microseconds, and timing it would slow the loop by 3%.
        self._is_batch_timed = task.size > 1 and not isinstance(task, Toy)
        self._has_values = type(agent).value is not Agent.value

        first = self.live.copy()
        arguments = self.running, first, self.live, self.seeds, self.started, total, self.block
        self._start_kernel = specialize_kernel(statistics.start_episodes, *arguments)
        self._start_episodes(first)
        rng = seeding.create_generator(stream, seed)
        memory = agent.new_memory(task.size)
        self.batch = Batch(task.size, total == UNLIMITED, rng, task.observation.copy(), first, memory)

    def advance(self, deadline: float, until: Budget, total_budget: Budget) -> None:
        """Step until the clock reaches `deadline`, or `until` is used out of `total_budget`."""
        agent, task, batch, live, running = self.agent, self.task, self.batch, self.live, self.running
        valid_actions, bounds, choices, size = self._valid_actions, self._bounds, self._choices, task.size
        discount, value_discount, warmup = float(task.discount), agent.value_discount, int(task.warmup)
        ended, all_false = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
        validate_actions = specialize_kernel(
            statistics.validate_actions, valid_actions, bounds, live, valid_actions
        )
        accumulate_step = specialize_kernel(
            statistics.accumulate_step,
            running,
            task.reward,
            live,
            live,
            live,
            discount,
            value_discount,
            warmup,
            ended,
        )
        (steps, episodes), per_step, per_episode = until, 1 / total_budget.steps, 1 / total_budget.episodes
        dtype, shape, hides_reward = valid_actions.dtype, valid_actions.shape, task.hides_reward
        reward, terminated, truncated = outputs = _get_outputs(task)
        is_batch_timed, shared, step_count = self._is_batch_timed, heartbeat.state, float(size)
        act, learn, step_task, as_contiguous = agent.act, agent.learn, task.step, np.ascontiguousarray

        while self.steps < steps and self.finished < episodes:
            raw_actions = as_contiguous(act(batch))
            if raw_actions.dtype is not dtype or raw_actions.shape != shape:
                raw_actions = self._convert_actions(raw_actions)
            if (slot := validate_actions(raw_actions, bounds, live, valid_actions)) != statistics.ALL_VALID:
                raise self._make_action_error(raw_actions[slot])
            if self.values_due and self.values_due[0] == self.steps:
                self._record_values()

            self.actions = valid_actions if choices is None else choices[valid_actions]
            # heartbeat.record_progress, inlined: the task's call may take hang_limit for each slot.
            if is_batch_timed:
                shared[STEP_COUNT] = step_count
            try:
                step_task(self.actions, live)
            except ValueError as error:
                self._explain_shape_error(error, "step")
                raise
            now = monotonic()
            if is_batch_timed:
                shared[TIMESTAMP] = now
                shared[STEP_COUNT] = 1.0
            if task.observation is not self._validated_observation:
                self._validate_observation("step")
            count = accumulate_step(
                running, reward, terminated, truncated, live, discount, value_discount, warmup, ended
            )
            self.steps += size
            observation, step_reward = task.observation.copy(), reward.copy()
            if count == statistics.NOT_FINITE:
                raise UserError("the task gave a reward that is not finite")
            if self.on_step:
                self.on_step(self)

            if batch.training:
                if count:
                    step = raw_actions, step_reward, observation, terminated.copy(), truncated.copy()
                else:
                    step = raw_actions, step_reward, observation, all_false, all_false
                loss = learn(batch, _new_step(step))
                if loss is not None:
                    self.losses += loss if type(loss) is float else _convert_loss(loss)
                    self.updates += 1
                    if not math.isfinite(self.losses):
                        raise DivergedError(f"the loss became {float(loss)} after {self.steps:,} steps")

            batch.first = all_false
            if count:
                self._finalize_episodes(ended, count)
                batch.first = ended.copy()
                self._start_episodes(batch.first)
                observation, step_reward = task.observation.copy(), np.where(ended, 0.0, step_reward)
            batch.observation = observation
            batch.previous_reward = np.zeros(size) if hides_reward else step_reward
            batch.progress = self.steps * per_step + self.finished * per_episode
            if now >= deadline:
                break
        self._flush()
        batch.first = batch.first.copy()
        if any(now is not before for now, before in zip(_get_outputs(task), outputs, strict=True)):
            raise UserError(
                "the task replaced one of its arrays; write in place, as in self.reward[slots] = ..."
            )
        if all_false.any():  # most steps end no episode, and share this array to save three copies
            raise UserError("the agent wrote into batch.first, step.terminated or step.truncated")
        if running["length"].max() > MAX_EPISODE_STEPS:
            raise UserError(f"an episode passed the limit of {MAX_EPISODE_STEPS:,} steps")

    def _start_episodes(self, starting: NDArray[np.bool_]) -> None:
        before = self.started
        self.started = self._start_kernel(
            self.running, starting, self.live, self.seeds, before, self.total, self.block
        )
        if self.started > before:
            task = self.task
            if self._is_batch_timed:
                heartbeat.state[STEP_COUNT] = task.size
            try:
                task.reset(starting, self.seeds)
            except ValueError as error:
                self._explain_shape_error(error, "reset")
                raise
            if self._is_batch_timed:
                heartbeat.record_progress()
            if task.observation is not self._validated_observation:
                self._validate_observation("reset")
            if self._has_values:
                self.values_due.append(self.steps + task.warmup * task.size)

    def _validate_observation(self, method: str) -> None:
        """Compiled agents index observations unchecked, so an array that the task has replaced is checked."""
        observation = self.task.observation
        if not isinstance(observation, np.ndarray) or observation.shape != self._observation_shape:
            raise UserError(
                f"{type(self.task).__name__}.{method} set observation to {_describe_value(observation)}; "
                f"expected an array of shape {self._observation_shape}: (size, observation_space.shape[0])"
            )
        self._validated_observation = observation

    def _explain_shape_error(self, error: ValueError, method: str) -> None:
        """NumPy's error for a write of the wrong size names neither the array nor the task."""
        if not isinstance(error, UserError) and re.search("could not (be )?broadcast", str(error)):
            raise UserError(
                f"{type(self.task).__name__}.{method} used an array of the wrong shape ({error}); "
                f"observation has shape {self._observation_shape}: (size, observation_space.shape[0])"
            ) from error

    def _record_values(self) -> None:
        del self.values_due[0]
        if (values := self.agent.value(self.batch)) is not None:
            values = np.ascontiguousarray(values, np.float64).reshape(self.task.size)
            if (
                statistics.record_values(self.running, self.live, self.task.warmup, values)
                == statistics.NOT_FINITE
            ):
                raise DivergedError("the agent's value estimate is not finite")

    def _finalize_episodes(self, ended: NDArray[np.bool_], count: int) -> None:
        loss = self.losses / self.updates if self.updates else math.nan
        self.losses, self.updates = 0.0, 0
        free = self._episode_buffer[self._buffered :]
        successes = statistics.finalize_episodes(
            self.running, ended, self.task.success, self.steps, loss, free
        )
        if metrics := self.task.metrics():
            self._metrics.append({name: np.asarray(values)[ended] for name, values in metrics.items()})
        self._buffered += count
        self.finished += count
        if self._buffered >= _BUFFERED_EPISODES:
            self._flush()
        if self.batch.training:
            self.agent.end_episodes(count, successes)

    def _flush(self) -> None:
        if self._buffered:
            buffered = self._episode_buffer[: self._buffered]
            columns = {name: buffered[name].copy() for name in statistics.RECORDED}
            if not (finite := np.isfinite(columns["return"])).all():
                raise UserError(
                    f"the return of episode_seed={columns['episode_seed'][~finite][0]} overflows float64; "
                    "scale the task's rewards down"
                )
            self.on_episodes({**concatenate_columns(self._metrics), **columns})
            self._buffered, self._metrics = 0, []

    def _convert_actions(self, raw_actions: Actions) -> Actions:
        expected = self._valid_actions
        if raw_actions.squeeze().shape != expected.squeeze().shape or not np.can_cast(
            raw_actions.dtype, expected.dtype, "same_kind"
        ):
            raise UserError(
                f"invalid actions: act returned {raw_actions.dtype} of shape {raw_actions.shape}, "
                f"where {expected.dtype} of shape {expected.shape} is needed"
            )
        return raw_actions.astype(expected.dtype).reshape(expected.shape)

    def _make_action_error(self, action: Actions) -> Exception:
        if not np.isfinite(action).all():
            return DivergedError(f"the agent chose the action {action.tolist()}")
        return UserError(f"invalid action: {action.tolist()} is outside {self.agent.problem.action_space}")


def concatenate_columns(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else {}


def _convert_loss(loss: Any) -> float:
    if not isinstance(loss, (str, bytes)):  # which float() would parse
        with suppress(TypeError, ValueError, RuntimeError):  # torch raises the last two
            return float(loss)
    raise UserError(f"learn returned {_describe_value(loss)}; expected the loss as one number, or None")


def _describe_value(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    return f"a value of type {type(value).__name__}"


def _get_outputs(task: Task) -> tuple[NDArray[Any], ...]:
    return task.reward, task.terminated, task.truncated


def _create_action_buffers(space: Discrete | Box, size: int) -> tuple[NDArray[np.float64], Actions]:
    """The lowest and highest action, and a buffer with one action per slot."""
    if isinstance(space, Discrete):
        return np.array([[0.0], [space.n - 1]]), np.zeros(size, np.int64)
    return np.array([space.low, space.high], np.float64), np.zeros((size, *space.shape))
