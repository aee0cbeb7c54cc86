"""R2D2 (Kapturowski et al. 2019): n-step double Q-learning on prioritised traces, with burn-in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from hdpbench.agents.base import AgentOptions, Batch, Step
from hdpbench.agents.common.exploration import select_epsilon_greedy
from hdpbench.agents.common.optimizers import Algorithm, Array, polyak_update
from hdpbench.agents.common.packed_sequences import PackedSequences
from hdpbench.agents.common.prioritized_replay import PrioritizedTraceBuffer, Traces, sample_open_traces
from hdpbench.agents.common.returns import n_step_returns
from hdpbench.agents.common.task_defaults import (
    LEARNING_STARTS_FRACTION,
    limit_capacity,
    resolve_discount,
)
from hdpbench.agents.learners.base import NeuralLearner, NeuralOptions
from hdpbench.agents.learners.network import Backward, Network
from hdpbench.core.problem import NO_ACTION, BoolArray, Float32Array, Float64Array, Int64Array, Problem
from hdpbench.core.schedules import ProbabilitySchedule, Schedule

_DISCOUNT = 0.997
_RESCALING_SLOPE = 1e-3
_MAX_ERROR_WEIGHT = 0.9
"""A trace's priority mixes its largest and its mean error."""
_MIN_ERROR = 1e-6


class R2d2Options(NeuralOptions):
    previous_reward: bool = True
    context: int = Field(80, ge=1, le=100_000)
    """Trace length: the most steps on which a replayed trace is trained. A multiple of `period`."""
    period: int = Field(40, ge=1, le=100_000)
    """The steps between the starts of an episode's traces, which therefore overlap."""
    burn_in: int = Field(40, ge=0, le=100_000)
    """The steps before a trace that only refresh the stored recurrent state. A multiple of `period`."""
    optimiser: Algorithm = "adam"
    learning_rate: Schedule = Schedule(start=1e-3, decay="linear", per="budget", over=1)
    max_gradient_norm: float = Field(40.0, ge=0)
    gamma: float | None = Field(None, gt=0, le=1)
    """Discount factor. By default 0.997, unless the task implies one."""
    n_step: int = Field(5, ge=1, le=1000)
    """The number of rewards in a target, before it bootstraps."""
    target_period: int = Field(20, ge=1)
    """The updates between copies to the target network."""

    replay: int = Field(100_000, ge=1)
    """Replay buffer capacity, in steps."""
    batch: int = Field(1024, ge=1, le=100_000)
    """Batch size: the replayed steps in an update, rounded up to whole sequences."""
    reuse: float = Field(4.0, gt=0, le=10_000)
    """Replay ratio: the steps replayed per environment step. Training time grows with it."""
    priority_exponent: float = Field(0.9, ge=0, le=1)
    """A trace is sampled in proportion to its TD error to this power."""
    importance_exponent: float = Field(0.6, ge=0, le=1)
    """Its loss is weighted by its sampling probability to the power of minus this."""

    epsilon: ProbabilitySchedule = Schedule(start=0.4)
    """Exploration rate: the fraction of random actions in the first parallel environment."""
    epsilon_spread: float = Field(7.0, ge=0)
    """Per-actor ε: the others explore less, down to ε to the power 1 + `epsilon_spread` in the last."""

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        for name, length in (("context", self.context), ("burn_in", self.burn_in)):
            if length % self.period:
                raise ValueError(f"{name} = {length} is not a multiple of period = {self.period}")
        return self


class R2d2(NeuralLearner):
    """R2D2 with any memory: n-step double Q-learning on prioritised traces, with stored state and burn-in."""

    Options: ClassVar[type[AgentOptions]] = R2d2Options
    learner_name = "R2D2"
    checkpointed = (*NeuralLearner.checkpointed, "target", "replay", "pending_rows")

    def __init__(self, problem: Problem, options: Any, seed: int) -> None:
        super().__init__(problem, options, seed, duelling=True)
        self.target = self.network.create_target()
        spans = options.context // options.period, options.burn_in // options.period
        self.replay = PrioritizedTraceBuffer(limit_capacity(problem, options.replay), self.rollout, *spans)
        self.pending_rows = 0.0
        """The number of rows that are due to be replayed."""
        self._exponents = 1 + options.epsilon_spread * np.linspace(0, 1, options.width)

    @classmethod
    def resolve_options(cls, problem: Problem, options: Any) -> Any:
        return resolve_discount(problem, options, _DISCOUNT)

    @classmethod
    def get_sequence_length(cls, problem: Problem, options: Any) -> int:
        return min(options.period, problem.horizon or options.period)

    @classmethod
    def validate(cls, problem: Problem, options: Any) -> None:
        min_capacity = options.width * 2 * (options.context + options.burn_in + options.period)
        uncapped = replace(problem, train_steps=max(problem.train_steps, min_capacity))
        super().validate(uncapped, options.model_copy(update={"replay": max(options.replay, min_capacity)}))

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {
            "learning_rate": trial.suggest_float("rate", 2e-4, 5e-3, log=True),
            "n_step": trial.suggest_int("n_step", 1, 10),
            "target_period": trial.suggest_int("target_period", 10, 500, log=True),
        } | super().search_space(trial)

    def value(self, batch: Batch) -> Float64Array:
        return invert_rescaling(batch.memory.outputs.max(axis=1).astype(np.float64))

    def explore(self, batch: Batch, inputs: Float32Array) -> tuple[Int64Array, BoolArray]:
        epsilons = self.evaluate_schedule(self.options.epsilon, batch) ** self._exponents
        return select_epsilon_greedy(batch.memory.outputs, epsilons, batch.rng)

    def reads_open_sequences(self, batch: Batch) -> bool:
        """A short budget would otherwise end before the first trace."""
        is_overdue = 0 < self.problem.train_steps * LEARNING_STARTS_FRACTION <= self.steps + batch.size
        return is_overdue and self.steps < batch.size * self.options.context

    def update(self, batch: Batch, step: Step, complete_slots: Int64Array) -> float | None:
        options, loss = self.options, None
        if len(complete_slots):
            self.replay.add_linked(self.rollout, complete_slots, step.terminated | step.truncated)
        self.pending_rows += batch.size * options.reuse
        while self.pending_rows > 0:
            traces = self.replay.sample_traces(options.batch, batch.rng)
            if traces is None and self.reads_open_sequences(batch):
                traces = sample_open_traces(self.rollout, options.batch, batch.rng)
            if traces is None:
                self.pending_rows = 0.0
            elif traces.sequences.transition_count:
                self.pending_rows -= len(traces.sequences.table)
                loss = self._train(traces, batch)
            else:  # they lie in the task's warm-up
                self.replay.update_priorities(traces.ids, np.zeros(len(traces.ids)))
        return loss

    def compute_loss(self, traces: Traces) -> tuple[float, Sequence[Array], Float64Array]:
        """The loss, each parameter's gradient, and each trace's new priority."""
        options, sequences = self.options, traces.sequences
        q, backward = _unroll_traces(self.network, traces)
        with torch.no_grad():
            target_q, _ = _unroll_traces(self.target, traces)
        rows, actions = np.arange(len(q)), sequences.actions[:, 0].astype(np.int64)
        values = invert_rescaling(target_q[rows, 0, q[:, 0].argmax(axis=1)].astype(np.float64))
        rewards, discounts = (column[:, 0] for column in sequences.get_rewards_and_discounts(options.gamma))
        has_action = actions != NO_ACTION
        returns = n_step_returns(rewards, discounts, values, has_action, options.n_step)
        errors = (q[rows, 0, actions] - rescale_values(returns)) * has_action

        starts = sequences.row_counts.cumsum() - sequences.row_counts
        counts = np.add.reduceat(has_action, starts)
        largest, total = np.maximum.reduceat(abs(errors), starts), np.add.reduceat(abs(errors), starts)
        mixed = _MAX_ERROR_WEIGHT * largest + (1 - _MAX_ERROR_WEIGHT) * total / np.maximum(counts, 1)
        priorities = (mixed + _MIN_ERROR) ** options.priority_exponent * (counts > 0)

        weights = (traces.priorities.min() / traces.priorities) ** options.importance_exponent
        d_errors = errors * weights.repeat(sequences.row_counts) / sequences.transition_count
        d_q = np.zeros_like(q)
        d_q[rows, 0, actions] = d_errors
        return float(d_errors @ errors) / 2, backward(d_q), priorities

    @np.errstate(over="ignore", invalid="ignore")  # the optimiser reports divergence
    def _train(self, traces: Traces, batch: Batch) -> float:
        loss, gradients, priorities = self.compute_loss(traces)
        self.optimizer.step(gradients, self.evaluate_schedule(self.options.learning_rate, batch))
        self.replay.update_priorities(traces.ids, priorities[: len(traces.ids)])
        if self.optimizer.steps % self.options.target_period == 0:
            polyak_update(self.network.parameters(), self.target.parameters(), 1.0)
        return loss


def _unroll_traces(network: Network, traces: Traces) -> tuple[Float32Array, Backward]:
    """No gradient flows through a burn-in."""
    sequences = traces.sequences
    states = sequences.states.copy()
    for indices, table in traces.burn_ins:
        states[indices] = network.advance_state(table, states[indices])
    inputs = network.standardise(sequences.table[:, 0])[:, None]
    return network.unroll_packed(PackedSequences(sequences.table, states, sequences.row_counts), inputs)


def rescale_values(values: Float64Array) -> Float64Array:
    """The signed hyperbolic transform h of Pohlen et al. 2018. The network outputs h(Q)."""
    return np.sign(values) * (np.sqrt(abs(values) + 1) - 1) + _RESCALING_SLOPE * values


def invert_rescaling(outputs: Float64Array) -> Float64Array:
    slope = _RESCALING_SLOPE
    root = (np.sqrt(1 + 4 * slope * (abs(outputs) + 1 + slope)) - 1) / (2 * slope)
    return np.sign(outputs) * (root * root - 1)
