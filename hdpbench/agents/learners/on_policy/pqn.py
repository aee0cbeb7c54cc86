"""PQN (Gallici et al. 2025): Q(λ) on parallel rollouts, with layer norm and no replay or target network."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from hdpbench.agents.base import AgentOptions, Batch
from hdpbench.agents.common.exploration import select_epsilon_greedy
from hdpbench.agents.common.optimizers import Algorithm, Array
from hdpbench.agents.common.packed_sequences import PackedSequences
from hdpbench.agents.common.returns import q_lambda_returns, q_learning_loss
from hdpbench.agents.learners.on_policy.base import OnPolicyLearner, OnPolicyOptions
from hdpbench.core.problem import BoolArray, Float32Array, Float64Array, Int64Array
from hdpbench.core.schedules import ProbabilitySchedule, Schedule


class PqnOptions(OnPolicyOptions):
    optimiser: Algorithm = "radam"
    learning_rate: Schedule = Schedule(start=1e-3)
    max_gradient_norm: float = Field(10.0, ge=0)
    minibatches: int = Field(16, ge=1, le=4096)
    epsilon: ProbabilitySchedule = Schedule(start=1, floor=0.01, decay="linear", per="budget", over=0.1)
    """Exploration rate: the probability of a uniformly random action."""


class Pqn(OnPolicyLearner):
    """PQN with any memory: Q(λ) on parallel rollouts, without replay or a target network."""

    Options: ClassVar[type[AgentOptions]] = PqnOptions
    learner_name = "PQN"

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        duration = trial.suggest_float("exploration_fraction", 0.05, 0.6)
        return {
            "learning_rate": trial.suggest_float("rate", 2e-4, 5e-3, log=True),
            "lam": trial.suggest_float("lam", 0.5, 0.97),
            "epsilon": {"start": 1, "floor": 0.01, "decay": "linear", "per": "budget", "over": duration},
        } | super().search_space(trial)

    def value(self, batch: Batch) -> Float64Array:
        return batch.memory.outputs.max(axis=1).astype(np.float64)

    def explore(self, batch: Batch, inputs: Float32Array) -> tuple[Int64Array, BoolArray]:
        epsilon = self.evaluate_schedule(self.options.epsilon, batch)
        return select_epsilon_greedy(batch.memory.outputs, epsilon, batch.rng)

    def compute_loss(self, sequences: PackedSequences, slots: list[int]) -> tuple[float, Sequence[Array]]:
        q, backward = self.network.unroll_packed(sequences)
        rewards, discounts = sequences.get_rewards_and_discounts(self.options.gamma)
        no_cuts = np.zeros(rewards.shape, np.float32)  # Peng's Q(λ) follows random actions too
        returns = q_lambda_returns(q, sequences.actions, rewards, discounts, no_cuts, self.options.lam)
        targets, count = returns.astype(np.float32), sequences.transition_count
        loss, d_q = q_learning_loss(q, sequences.actions, targets, 0.0, math.inf, count)
        return loss, backward(d_q)
