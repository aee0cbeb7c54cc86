"""Collects a rollout from every parallel environment, and trains on it in epochs of minibatches."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from hdpbench.agents.base import AgentOptions, Batch, Step
from hdpbench.agents.common.optimizers import Array
from hdpbench.agents.common.packed_sequences import PackedRolloutBuffer, PackedSequences
from hdpbench.agents.common.task_defaults import LEARNING_STARTS_FRACTION, resolve_discount
from hdpbench.agents.learners.base import NeuralLearner, NeuralOptions
from hdpbench.core.problem import Int64Array, Problem

_DISCOUNT = 0.99


class OnPolicyOptions(NeuralOptions):
    context: int = Field(128, ge=1, le=100_000)
    """Rollout length, per environment. A rollout also ends once it has used an eighth of the budget."""
    gamma: float | None = Field(None, gt=0, le=1)
    """Discount factor. By default 0.99, unless the task implies one."""
    lam: float = Field(0.95, ge=0, le=1)
    """Trace decay λ of the returns."""
    epochs: int = Field(4, ge=1, le=1000)
    """The passes over each rollout."""
    minibatches: int = Field(4, ge=1, le=4096)
    """The updates in an epoch, up to `width`. Each is on the whole rollouts of some environments."""


class OnPolicyLearner(NeuralLearner):
    """A subclass writes `explore` and `compute_loss`."""

    Options: ClassVar[type[AgentOptions]] = OnPolicyOptions
    checkpointed = (*NeuralLearner.checkpointed, "learning_rate", "start_progress")
    check_steps = 200_000
    rollout: PackedRolloutBuffer

    learning_rate = 0.0
    """As of the rollout's first step, so that an annealed rate is still positive for the last rollout."""
    start_progress = 0.0
    """The fraction of the budget that was used by then."""

    @classmethod
    def resolve_options(cls, problem: Problem, options: Any) -> Any:
        return resolve_discount(problem, options, _DISCOUNT)

    @classmethod
    def get_sequence_length(cls, problem: Problem, options: Any) -> int:
        return 2 * options.context  # with a final row after every step

    def create_rollout(self, input_size: int, state_size: int) -> PackedRolloutBuffer:
        options, standardise = self.options, self.network.standardise
        return PackedRolloutBuffer(options.width, options.context, input_size, state_size, standardise)

    def prepare_targets(self, rollouts: list[PackedSequences]) -> None:
        """Called with each environment's rollout, before the first epoch."""

    @abstractmethod
    def compute_loss(self, sequences: PackedSequences, slots: list[int]) -> tuple[float, Sequence[Array]]:
        """The loss and each parameter's gradient, on the rollouts of `slots`. Some row has an action."""

    def learn(self, batch: Batch, step: Step) -> float | None:
        # Under a budget in episodes, `batch.progress` lags, and `train_steps` is only an upper bound.
        budget = self.problem.train_steps or math.inf
        if not self.rollout.steps:
            self.learning_rate = self.evaluate_schedule(self.options.learning_rate, batch)
            self.start_progress = max(batch.progress, self.steps / budget)
        progress = max(batch.progress, (self.steps + batch.size) / budget)
        self.rollout.is_full = progress - self.start_progress >= LEARNING_STARTS_FRACTION
        return super().learn(batch, step)

    def update(self, batch: Batch, step: Step, complete_slots: Int64Array) -> float | None:
        return self._train(batch.rng) if self.rollout.is_full else None

    @np.errstate(over="ignore", invalid="ignore")  # the optimiser reports divergence
    def _train(self, rng: np.random.Generator) -> float | None:
        options, losses = self.options, []
        rollouts = [self.rollout.get_packed_sequences(slot) for slot in range(options.width)]
        self.prepare_targets(rollouts)
        count = min(options.minibatches, options.width)
        for _ in range(options.epochs):
            order = rng.permutation(options.width).tolist()
            for slots in (order[start::count] for start in range(count)):
                sequences = PackedSequences.concatenate([rollouts[slot] for slot in slots])
                if sequences.transition_count:
                    loss, gradients = self.compute_loss(sequences, slots)
                    self.optimizer.step(gradients, self.learning_rate)
                    losses.append(loss)
        return fmean(losses) if losses else None
