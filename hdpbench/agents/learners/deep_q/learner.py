"""Deep Q-learning from replayed λ-returns, with any memory."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hdpbench.agents.base import AgentOptions, Batch, Step
from hdpbench.agents.common.exploration import CountBonusExplorer
from hdpbench.agents.common.optimizers import Array
from hdpbench.agents.common.returns import q_lambda_returns, q_learning_loss
from hdpbench.agents.common.sequence_buffers import SequenceReplayBuffer, Sequences
from hdpbench.agents.common.task_defaults import derive_discount, limit_capacity, resolve_learning_starts
from hdpbench.agents.learners.base import NeuralLearner, NeuralOptions
from hdpbench.core.problem import NO_ACTION, BoolArray, Float32Array, Float64Array, Int64Array, Problem
from hdpbench.core.schedules import ProbabilitySchedule, Schedule

_DISCOUNT_HORIZON_RANGE = 25, 250


class DeepQOptions(NeuralOptions):
    normalise: bool = True
    """Input standardisation, layer norm, zero output initialisation, value normalisation, target clipping."""
    gamma: float | None = Field(None, gt=0, le=1)
    """Discount factor. By default set by `impatience`, unless the task implies one."""
    impatience: float = Field(2.5, ge=0, le=20)
    """Discount rate per horizon: the default `gamma` is 1 − this/horizon, with the horizon in 25 to 250."""
    lam: float = Field(0.8, ge=0, le=1)
    """Trace decay λ of the returns: 0 bootstraps after one step, and 1 at the sequence's end."""
    gap: float = Field(0.5, ge=0, lt=1)
    """Advantage-learning coefficient: it widens action gaps by 1/(1 − gap), and keeps the greedy value."""
    loss: Literal["squared", "smooth-l1"] = "squared"
    """TD loss. Only "squared" estimates expected returns: smooth L1 underweights rare, large rewards."""
    duelling: bool = True
    """Duelling architecture: whether Q is a state value plus advantages."""

    replay: int = Field(50_000, ge=0)
    """Replay buffer capacity, in steps. With 0, every step makes one update, on that step alone."""
    batch: int = Field(512, ge=1, le=100_000)
    """Batch size: the replayed steps in an update, rounded up to whole sequences."""
    reuse: float = Field(4.0, gt=0, le=10_000)
    """Replay ratio: the steps replayed per environment step. Training time grows with it."""
    learning_starts: int | None = Field(None, ge=0)
    """If no sequence is complete by this step, open ones are replayed. Default: 1/8 of the budget."""

    epsilon: ProbabilitySchedule = Schedule(start=1, floor=0.2, decay="linear", per="budget", over=0.4)
    """Exploration rate: the fraction of random actions in the first parallel environment."""
    epsilon_spread: float = Field(4.0, ge=0)
    """Per-actor ε: the others explore less, down to ε to the power 1 + `epsilon_spread` in the last."""
    hold: int | None = Field(None, ge=1, le=100_000)
    """Maximum action repeat of a random action. By default 40% of the horizon, up to 100."""
    novelty: float = Field(30.0, ge=0)
    """Count-based exploration bonus: about how many times each action is tried near a new observation."""


class DeepQ(NeuralLearner):
    Options: ClassVar[type[AgentOptions]] = DeepQOptions
    learner_name = "deep Q"
    checkpointed = (*NeuralLearner.checkpointed, "explorer", "replay", "pending_rows", "reward_range")

    def __init__(self, problem: Problem, options: Any, seed: int) -> None:
        super().__init__(problem, options, seed, duelling=options.duelling)
        max_repeat = options.hold or min(max(problem.effective_horizon * 2 // 5, 1), 100)
        self.explorer = CountBonusExplorer(
            problem, options.width, options.novelty, options.epsilon_spread, max_repeat, seed
        )
        self.replay = SequenceReplayBuffer(limit_capacity(problem, options.replay), self.rollout)
        self.pending_rows = 0.0
        """The number of rows that are due to be replayed."""
        self.reward_range = (0.0, 0.0)

    @classmethod
    def resolve_options(cls, problem: Problem, options: Any) -> Any:
        max_wait_steps = cls.get_sequence_length(problem, options) if options.replay else 1
        return resolve_learning_starts(problem, options, max_wait_steps)

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        rate = trial.suggest_float("rate", 3e-3, 3e-2, log=True)
        floor = trial.suggest_float("epsilon", 0.05, 0.5)
        return {
            "learning_rate": {"start": rate, "decay": "linear", "per": "budget", "over": 1},
            "epsilon": {"start": 1, "floor": floor, "decay": "linear", "per": "budget", "over": 0.4},
            "impatience": trial.suggest_float("impatience", 0.5, 5, log=True),
            "lam": trial.suggest_float("lam", 0.6, 0.97),
            "gap": trial.suggest_float("gap", 0, 0.8),
        } | super().search_space(trial)

    @property
    def value_discount(self) -> float:
        options = self.options
        return options.gamma or derive_discount(self.problem, options.impatience, _DISCOUNT_HORIZON_RANGE)

    def value(self, batch: Batch) -> Float64Array:
        scale = self.network.scale
        return scale.compute_values(batch.memory.outputs.max(axis=1)).astype(np.float64) * scale.unit

    def explore(self, batch: Batch, inputs: Float32Array) -> tuple[Int64Array, BoolArray]:
        epsilon = self.evaluate_schedule(self.options.epsilon, batch)
        actions = self.explorer.select(batch, batch.memory.outputs, inputs, epsilon)
        return actions, self.explorer.repeats[:, 1] > 0

    def reads_open_sequences(self, batch: Batch) -> bool:
        starts = self.options.learning_starts
        is_overdue = starts is not None and not len(self.replay) and self.steps + batch.size >= starts
        return is_overdue or not self.options.replay

    def update(self, batch: Batch, step: Step, complete_slots: Int64Array) -> float | None:
        rewards, loss = [*self.reward_range, *step.reward.tolist()], None
        self.reward_range = min(rewards), max(rewards)
        if not self.options.replay:
            return self._train(self.rollout.get_sequences(self.rollout.slots, only_last_action=True), batch)
        if len(complete_slots):
            self.replay.add(self.rollout, complete_slots)
        if len(self.replay) or self.reads_open_sequences(batch):
            self.pending_rows += batch.size * self.options.reuse
        while self.pending_rows > 0:
            buffer = self.replay if len(self.replay) else self.rollout
            sequences = buffer.sample(self.options.batch, batch.rng)
            self.pending_rows -= sequences.actions.size
            loss = self._train(sequences, batch)
        return loss

    def compute_loss(self, sequences: Sequences) -> tuple[float, Sequence[Array], Float32Array]:
        """The loss, each parameter's gradient, and the targets. Some row must have an action."""
        options, network, scale = self.options, self.network, self.network.scale
        has_action, count = sequences.actions != NO_ACTION, sequences.transition_count
        is_needed = has_action.copy()  # neither warm-up nor padding, apart from the row to bootstrap from
        is_needed[1:] |= has_action[:-1]
        outputs, backward = network.unroll_with_backward(sequences, is_needed)
        q = scale.compute_values(outputs)
        rewards, discounts = sequences.get_rewards_and_discounts(self.value_discount)
        rewards /= scale.unit
        actions, clipped_q = sequences.actions, self._clip_values(q)
        returns = q_lambda_returns(clipped_q, actions, rewards, discounts, sequences.is_random, options.lam)
        targets = returns.astype(np.float32) * has_action
        if self.normalization.value_normalization:
            targets /= scale.calibrate(targets, count)
        delta = 1.0 if options.loss == "smooth-l1" else math.inf
        loss, d_q = q_learning_loss(q, actions, targets, options.gap, delta, count)
        gradients = backward(scale.normalize_errors(d_q, q))
        return loss * scale.unit * scale.unit, gradients, targets

    def _clip_values(self, q: Float32Array) -> Float32Array:
        """Q within the returns that the rewards so far allow, so that an overestimate cannot compound."""
        gamma = self.value_discount
        horizon = 1 / (1 - gamma) if gamma < 1 else self.problem.horizon
        if not (self.normalization.target_clipping and horizon):
            return q
        low, high = (reward * horizon / self.network.scale.unit for reward in self.reward_range)
        return np.minimum(np.maximum(q, low), high)

    @np.errstate(over="ignore", invalid="ignore")  # the optimiser reports divergence
    def _train(self, sequences: Sequences, batch: Batch) -> float | None:
        if not (count := sequences.transition_count):
            return None
        loss, gradients, targets = self.compute_loss(sequences)
        self.optimizer.step(gradients, self.evaluate_schedule(self.options.learning_rate, batch))
        if self.normalization.value_normalization:
            horizon = 1 / max(1 - self.value_discount, 1 / self.problem.effective_horizon)
            factor = self.network.scale.update(targets, count, sequences.rewards, horizon)
            self.network.head.scale_outputs(factor)
        return loss
