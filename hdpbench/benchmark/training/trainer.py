"""One run: train within the budget, evaluate along the way, and test once."""

import math
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from hdpbench.agents.base import Agent
from hdpbench.benchmark.plugins.dependencies import tracker
from hdpbench.benchmark.training.evaluation import (
    HEARTBEAT_SECONDS,
    HeartbeatCallback,
    create_evaluation_task,
    evaluate_policy,
    get_scale,
)
from hdpbench.benchmark.training.provenance import collect_provenance
from hdpbench.benchmark.training.recorders import ActionLog, StepRecorder, TrainingLog, compute_means
from hdpbench.benchmark.training.rollout import Budget, Rollout
from hdpbench.benchmark.training.run_config import RunConfig, create_problem, create_run_config
from hdpbench.benchmark.training.seeding import GlobalRandomness, Stream, derive_agent_seed
from hdpbench.benchmark.training.stored_problem import StoredProblem
from hdpbench.core.errors import DivergedError
from hdpbench.core.problem import Columns
from hdpbench.core.serialization import Arrays, capture_state, restore_state
from hdpbench.envs.base import Phase, Task
from hdpbench.jit.compile_timer import get_cpu_seconds
from hdpbench.results.schema import RunRecord, Scale

_DIVERGENCE_FACTOR = 1e6


class Outcome(NamedTuple):
    record: RunRecord
    frames: dict[str, Columns]
    weights: Arrays
    agent: Agent
    problem: StoredProblem


class Trainer:
    """A run in progress. Where it is paused or checkpointed has no effect on its result."""

    def __init__(self, config: RunConfig, heartbeat: HeartbeatCallback = lambda: None) -> None:
        self.spec = spec = config.spec
        self.heartbeat = heartbeat
        self.protocol = protocol = spec.protocol
        self.budget = protocol.episodes or protocol.steps or 0
        self.randomness, self.dependencies = GlobalRandomness(), tracker
        self.log = TrainingLog(self.budget, in_episodes=bool(protocol.episodes))
        self.curve: list[dict[str, float]] = []
        self.best_validation = -math.inf
        self.best_weights: Arrays = {}
        self.seconds = 0.0
        self.next_evaluation = 0 if protocol.eval_every else self.budget

        stream = Stream.TUNING_TRAINING if protocol.tuning else Stream.TRAINING
        seed = derive_agent_seed(stream, spec.seed)
        self.randomness.seed(seed)
        with ExitStack() as stack:
            options = config.agent_options
            self.task = stack.enter_context(closing(config.task_class(config.task_options, options.width)))
            problem = create_problem(config.agent_class, options, self.task, protocol, spec.device)
            config.agent_class.validate(problem, options)
            self.agent = config.agent_class(problem, options, seed)
            # This also fails before training if the weights cannot be stored.
            self._initial_checksum = _compute_checksum(capture_state(self.agent, self.agent.weights))
            self.resumable = (
                bool(self.budget) and self.task.replayable and self.agent.checkpointed is not None
            )
            if self.budget:
                self.rollout = Rollout(self.agent, self.task, stream, spec.seed, self.log.on_episodes)
            if self.resumable:
                self.action_log = ActionLog(self.rollout)
                self.rollout.on_step = self.action_log.on_step
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    @property
    def budget_used(self) -> int:
        if not self.budget:
            return 0
        return self.rollout.finished if self.protocol.episodes else self.rollout.steps

    @property
    def is_trained(self) -> bool:
        return self.budget_used >= self.budget

    @property
    def has_updated(self) -> bool:
        return bool(self.budget) and (bool(self.rollout.updates) or "loss" in self.log.to_columns())

    def train(self, deadline: float = math.inf) -> None:
        """Train until the budget is used, or the clock reaches `deadline`."""
        while not self.is_trained:
            if self.budget_used < self.next_evaluation:
                until, total_budget = self._to_budget(self.next_evaluation), self._to_budget(self.budget)
                start = get_cpu_seconds()
                self.rollout.advance(min(deadline, monotonic() + HEARTBEAT_SECONDS), until, total_budget)
                self.seconds += get_cpu_seconds() - start
                if self.resumable:
                    self.action_log.discard_finished_episodes()
                self.heartbeat()
            if self.budget_used >= self.next_evaluation:
                self._evaluate()
            if monotonic() >= deadline:
                return

    def test(self, scored: bool = True) -> Outcome:
        if self.best_weights:
            restore_state(self.agent, self.best_weights)
        weights = capture_state(self.agent, self.agent.weights) if self.agent.weights else {}
        if any(array.dtype.kind == "f" and np.isnan(array).any() for array in weights.values()):
            raise DivergedError("the trained weights hold NaN")
        count, trace = self.protocol.test_episodes, StepRecorder()
        stream = Stream.TUNING_TEST if self.protocol.tuning else Stream.TEST
        phase: Phase = "validation" if self.protocol.tuning else "test"
        with closing(create_evaluation_task(self.task, count, phase)) as task:
            start = get_cpu_seconds()
            episodes = evaluate_policy(self.agent, task, stream, self.spec.seed, count, self.heartbeat, trace)
            self.seconds += get_cpu_seconds() - start
        _check_value_divergence(episodes)
        frames = {"episodes": episodes, "steps": trace.to_columns()}
        if self.budget:
            frames["training"] = self.log.to_columns()
        if self.curve:
            names = dict.fromkeys(name for point in self.curve for name in point)
            frames["curves"] = {
                name: np.array([point.get(name, np.nan) for point in self.curve]) for name in names
            }
        scale = get_scale(self.task, self.spec.task, self.heartbeat) if scored else None
        record = self._create_record(compute_means(episodes), scale, self._is_never_updated(weights))
        problem = StoredProblem.from_problem(self.agent.problem, self.task.get_fitted_options())
        return Outcome(record, frames, weights, self.agent, problem)

    def create_checkpoint(self) -> Arrays:
        progress = "curve", "best_validation", "best_weights", "seconds", "next_evaluation"
        return capture_state(
            self, ("dependencies", "agent", "rollout", "action_log", "log", *progress, "randomness")
        )

    def resume(self, checkpoint: Arrays) -> None:
        restore_state(self, checkpoint)
        self.action_log.replay_actions()

    def _is_never_updated(self, weights: Arrays) -> bool:
        """A plug-in need not report its loss, so its unchanged weights are the evidence."""
        agent = self.agent
        if not agent.learns or type(agent).learn is Agent.learn or self.has_updated:
            return False
        is_unchanged = bool(weights) and _compute_checksum(weights) == self._initial_checksum
        return agent.reports_loss or not self.budget or is_unchanged

    @cached_property
    def _validation_task(self) -> Task:
        task = create_evaluation_task(self.task, self.protocol.eval_episodes, "validation")
        return self._resources.enter_context(closing(task))

    def _to_budget(self, amount: int) -> Budget:
        return Budget(episodes=amount) if self.protocol.episodes else Budget(steps=amount)

    def _evaluate(self) -> None:
        if not (every := self.protocol.eval_every):
            return
        self.next_evaluation = min((self.budget_used // every + 1) * every, self.budget)
        task, count = self._validation_task, self.protocol.eval_episodes
        episodes = evaluate_policy(self.agent, task, Stream.VALIDATION, self.spec.seed, count, self.heartbeat)
        point = compute_means(episodes)
        used = {"steps": self.rollout.steps, "episodes": self.rollout.finished, "seconds": self.seconds}
        self.curve.append(used | point)
        if self.task.selection_metric and self.budget_used and self.agent.weights:
            metric_value = point[self.task.selection_metric]
            if not self.best_weights or metric_value > self.best_validation:
                self.best_validation = -math.inf if math.isnan(metric_value) else metric_value
                self.best_weights = capture_state(self.agent, self.agent.weights)

    def _create_record(
        self, test_means: dict[str, float], scale: Scale | None, never_updated: bool
    ) -> RunRecord:
        test_return = test_means.pop("return")
        test_means |= self.task.compute_run_metrics(test_return)
        steps, returns = ([point[name] for point in self.curve] for name in ("steps", "return"))
        curve_return = None if self.budget else test_return
        if len(self.curve) > 1:
            curve_return = float(np.trapezoid(returns, steps) / steps[-1])
        return RunRecord(
            spec=self.spec,
            status="ok",
            test_return=test_return,
            curve_return=curve_return,
            late_gain=_compute_late_gain(returns),
            never_updated=never_updated,
            scale=scale,
            metrics={name: None if math.isnan(mean) else mean for name, mean in test_means.items()},
            train_steps=self.rollout.steps if self.budget else 0,
            train_episodes=self.rollout.finished if self.budget else 0,
            parameters=self.agent.parameter_count(),
            seconds=self.seconds,
            provenance=collect_provenance(self.spec),
        )


def _compute_checksum(arrays: Arrays) -> list[int]:
    return [zlib.crc32(array.tobytes()) for array in arrays.values()]


def _compute_late_gain(returns: Sequence[float]) -> float | None:
    fifth = len(returns[1:]) // 5  # the first point comes before any training
    return float(np.mean(returns[-fifth:]) - np.mean(returns[-2 * fifth : -fifth])) if fifth else None


def _check_value_divergence(episodes: Columns) -> None:
    """Bounded updates, such as Adam's, can diverge without reaching infinity or NaN."""
    if "value" in episodes:
        estimate = np.nanmax(abs(episodes["value"]))
        largest_return = float(abs(episodes["realised_value"]).max())
        if estimate > _DIVERGENCE_FACTOR * max(largest_return, 1):
            raise DivergedError(
                f"value estimate {estimate:.0e} exceeds 1e6 times the largest return ({largest_return:.2g})"
            )


def train_and_test(agent: str | type[Agent], task: str | type[Task], **settings: Any) -> Outcome:
    """Run in this process, and store nothing. `settings` are those of `create_run_config`."""
    with closing(Trainer(create_run_config(agent, task, **settings))) as run:
        run.train()
        return run.test()
