"""Recorders of a rollout's episodes and steps."""

import weakref

import numpy as np
from numpy.typing import ArrayLike

from hdpbench.benchmark.training.rollout import Rollout, concatenate_columns
from hdpbench.core import heartbeat
from hdpbench.core.errors import UserError
from hdpbench.core.problem import Actions, Columns, Float64Array

TRAINING_ROWS = 1000
TRACED_EPISODES = 3
TRACED_COMPONENTS = 16
_TRACE_BLOCK = 1000
"""Rows are joined this often, since tiny arrays take far more memory than their data."""


class TrainingLog:
    """Means over the episodes that end in each equal part of the budget, so that its size is fixed."""

    checkpointed = ("sums", "counts", "steps", "episodes")

    def __init__(self, budget: int, in_episodes: bool) -> None:
        self.budget, self.in_episodes = budget, in_episodes
        self.sums: dict[str, Float64Array] = {}
        self.counts: dict[str, Float64Array] = {}
        self.steps = np.zeros(TRAINING_ROWS, np.int64)
        self.episodes = np.zeros(TRAINING_ROWS, np.int64)

    @np.errstate(over="ignore")
    def on_episodes(self, columns: Columns) -> None:
        steps = columns.pop("steps")
        episodes = self.episodes.max() + 1 + np.arange(len(steps))
        spent = episodes if self.in_episodes else steps
        rows = np.minimum((spent - 1) * TRAINING_ROWS // self.budget, TRAINING_ROWS - 1)
        self.steps[rows], self.episodes[rows] = steps, episodes
        for name, values in _drop_id_columns(columns).items():
            known = np.isfinite(values)
            np.add.at(self.sums.setdefault(name, np.zeros(TRAINING_ROWS)), rows[known], values[known])
            np.add.at(self.counts.setdefault(name, np.zeros(TRAINING_ROWS)), rows[known], 1.0)
        require_finite_mean(self.sums["return"])

    def to_columns(self) -> Columns:
        rows = self.episodes > 0
        with np.errstate(invalid="ignore"):
            means = {
                name: (self.sums[name] / count)[rows] for name, count in self.counts.items() if count.any()
            }
        return {"steps": self.steps[rows], "episodes": self.episodes[rows], **means}


class EpisodeLog:
    """Every episode of a test."""

    def __init__(self) -> None:
        self.parts: list[Columns] = []
        self.on_episodes = self.parts.append

    def to_columns(self) -> Columns:
        columns = concatenate_columns(self.parts)
        order = np.argsort(columns["episode"])
        absent = {"steps", "loss"} | ({"value"} if np.isnan(columns["value"]).all() else set())
        return {name: values[order] for name, values in columns.items() if name not in absent}


def compute_means(episodes: Columns) -> dict[str, float]:
    """Each measured column's mean over the episodes in which it is defined."""
    known = {name: values[np.isfinite(values)] for name, values in _drop_id_columns(episodes).items()}
    averages = {name: _compute_mean(values) for name, values in known.items()}
    require_finite_mean(averages["return"])
    return averages


def compute_mean_return(returns: Float64Array) -> float:
    require_finite_mean(mean := _compute_mean(returns))
    return mean


def require_finite_mean(mean_return: ArrayLike) -> None:
    if not np.isfinite(mean_return).all():
        raise UserError("a mean of episode returns overflows float64; scale the task's rewards down")


def _compute_mean(values: Float64Array) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        return float(values.mean()) if len(values) else np.nan


def _drop_id_columns(episodes: Columns) -> Columns:
    return {name: values for name, values in episodes.items() if name not in ("episode", "episode_seed")}


class StepRecorder:
    """The first few episodes of a test, step by step. They are the ones that start in the first slots."""

    def __init__(self) -> None:
        self.rows: list[Columns] = []
        self.blocks: list[Columns] = []
        self.active_slots = np.arange(TRACED_EPISODES)

    def on_step(self, rollout: Rollout) -> None:
        task = rollout.task
        slots = self.active_slots[: task.size]
        row = {
            "episode": slots,
            "step": rollout.running["length"][slots],
            "action": rollout.actions[slots],
            "reward": task.reward[slots],
            "observation": task.observation[slots, :TRACED_COMPONENTS],
        }
        self.rows.append({name: np.asarray(values)[slots] for name, values in task.info().items()} | row)
        if rollout.steps:
            self.active_slots = slots[~(task.terminated | task.truncated)[slots]]
        if len(self.rows) == _TRACE_BLOCK or not len(self.active_slots):
            self.blocks.append(concatenate_columns(self.rows))
            self.rows = []
        if not len(self.active_slots):
            rollout.on_step = None

    def to_columns(self) -> Columns:
        columns = concatenate_columns(self.blocks)
        for name in ("action", "reward"):
            columns[name] = columns[name].astype(np.float64)
            columns[name][columns["step"] == 0] = np.nan
        order = np.argsort(columns["episode"], kind="stable")
        flat: Columns = {}
        for name, values in columns.items():
            if values.ndim == 1:
                flat[name] = values[order]
            else:
                flat |= {f"{name}_{axis}": part for axis, part in enumerate(values[order].T)}
        return flat


class ActionLog:
    """The actions of the running training episodes, from which a checkpoint rebuilds any task."""

    checkpointed = ("actions",)

    def __init__(self, rollout: Rollout) -> None:
        # The rollout holds `on_step`. A cycle would keep finished runs' agents in a worker's memory.
        self.rollout: Rollout = weakref.proxy(rollout)
        self.log = bytearray()

    def on_step(self, rollout: Rollout) -> None:
        self.log += rollout.actions.tobytes()

    def discard_finished_episodes(self) -> None:
        needed = self.rollout.running["length"].max() * self.rollout.actions.nbytes
        del self.log[: len(self.log) - needed]

    @property
    def actions(self) -> Actions:
        latest = self.rollout.actions
        return np.frombuffer(self.log.copy(), latest.dtype).reshape(-1, *latest.shape)

    @actions.setter
    def actions(self, actions: Actions) -> None:
        self.log = bytearray(actions.tobytes())

    def replay_actions(self) -> None:
        rollout, task = self.rollout, self.rollout.task
        lengths, actions = rollout.running["length"], self.actions
        heartbeat.record_progress(task.size)
        task.reset(rollout.live, rollout.seeds)
        for age in range(lengths.max(), 0, -1):
            heartbeat.record_progress(task.size)
            task.step(actions[-age], lengths >= age)
        heartbeat.record_progress()
        if not np.array_equal(task.observation, rollout.batch.observation, equal_nan=True):
            raise UserError(
                "the task is not deterministic: replaying its seeds and actions gives other observations"
            )
