"""PPO (Schulman et al. 2017) with generalised advantage estimation."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from hdpbench.agents.base import AgentOptions, Batch
from hdpbench.agents.common.exploration import argmax, select_softmax
from hdpbench.agents.common.optimizers import Algorithm, Array
from hdpbench.agents.common.packed_sequences import PackedSequences
from hdpbench.agents.common.returns import lambda_returns
from hdpbench.agents.learners.on_policy.base import OnPolicyLearner, OnPolicyOptions
from hdpbench.core.problem import NO_ACTION, BoolArray, Float32Array, Float64Array, Int64Array, Problem
from hdpbench.core.schedules import Schedule
from hdpbench.jit.kernels import kernel

LOG_PROBABILITY, ADVANTAGE, RETURN = range(3)
"""The columns of a target: the action's log-probability when it was taken, and two estimates from then."""
_MIN_DEVIATION = 1e-8


class PpoOptions(OnPolicyOptions):
    normalise: bool = True
    """Input standardisation, layer norm, zero output initialisation and value normalisation."""
    optimiser: Algorithm = "adam"
    learning_rate: Schedule = Schedule(start=2.5e-4, decay="linear", per="budget", over=1)
    max_gradient_norm: float = Field(0.5, ge=0)
    clip_range: float = Field(0.2, gt=0)
    """The objective ignores a change of an action's probability by more than this fraction."""
    value_weight: float = Field(0.5, ge=0)
    """The weight of the value loss, which is half the squared error."""
    entropy_weight: float = Field(0.01, ge=0)
    """The weight of the entropy bonus."""


class Ppo(OnPolicyLearner):
    """PPO with any memory: the control that shows whether a ranking of memories depends on Q-learning."""

    Options: ClassVar[type[AgentOptions]] = PpoOptions
    learner_name = "PPO"
    adam_epsilon = 1e-5

    def __init__(self, problem: Problem, options: Any, seed: int) -> None:
        super().__init__(problem, options, seed, output_size=problem.action_size + 1)  # logits, then value
        self._targets: list[Float64Array] = []

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        rate = trial.suggest_float("rate", 1e-4, 1e-2, log=True)
        return {
            "learning_rate": {"start": rate, "decay": "linear", "per": "budget", "over": 1},
            "lam": trial.suggest_float("lam", 0.5, 0.97),
            "entropy_weight": trial.suggest_float("entropy_weight", 1e-3, 0.1, log=True),
        } | super().search_space(trial)

    def value(self, batch: Batch) -> Float64Array:
        return batch.memory.outputs[:, -1].astype(np.float64) * self.network.scale.unit

    def explore(self, batch: Batch, inputs: Float32Array) -> tuple[Int64Array, BoolArray]:
        return select_softmax(batch.memory.outputs[:, :-1], batch.rng), np.zeros(batch.size, np.bool_)

    def prepare_targets(self, rollouts: list[PackedSequences]) -> None:
        size, network = math.ceil(len(rollouts) / self.options.minibatches), self.network
        minibatches = [rollouts[start : start + size] for start in range(0, len(rollouts), size)]
        targets = np.concatenate([self._compute_targets(PackedSequences.concatenate(m)) for m in minibatches])
        self._targets = np.split(
            targets, np.cumsum([len(rollout.table) for rollout in rollouts[:-1]], dtype=int)
        )
        if self.normalization.value_normalization:
            has_action = np.concatenate([rollout.actions[:, 0] != NO_ACTION for rollout in rollouts])
            network.head.scale_outputs(network.scale.update_unit(targets[has_action, RETURN]), start=-1)
        targets[:, ADVANTAGE:] /= network.scale.unit

    def compute_loss(self, sequences: PackedSequences, slots: list[int]) -> tuple[float, Sequence[Array]]:
        options, (outputs, backward) = self.options, self.network.unroll_packed(sequences)
        targets, actions = np.concatenate([self._targets[slot] for slot in slots]), sequences.actions[:, 0]
        if len(advantages := targets[actions != NO_ACTION, ADVANTAGE]) > 1:
            targets[:, ADVANTAGE] -= advantages.mean()
            targets[:, ADVANTAGE] /= advantages.std() + _MIN_DEVIATION
        weights = options.clip_range, options.value_weight, options.entropy_weight
        loss, d_outputs = ppo_loss(outputs[:, 0], actions, targets, *weights, sequences.transition_count)
        return loss, backward(d_outputs[:, None])

    def _compute_targets(self, sequences: PackedSequences) -> Float64Array:
        """The weights have not changed since acting, so an unroll gives the behaviour policy."""
        with torch.no_grad():
            outputs, _ = self.network.unroll_packed(sequences)
        values = outputs[..., -1].astype(np.float64) * self.network.scale.unit
        lambdas = self.options.lam * np.roll(sequences.actions != NO_ACTION, -1, axis=0)
        rewards, discounts = sequences.get_rewards_and_discounts(self.options.gamma)
        returns = lambda_returns(rewards, discounts, np.roll(values, -1, axis=0), lambdas)
        log_probabilities = _select_log_probabilities(outputs[:, 0], sequences.actions[:, 0])
        return np.column_stack([log_probabilities, returns - values, returns])


@kernel
def _log_sum_exp(logits: Float32Array) -> float:
    largest, total = np.float64(logits[argmax(logits)]), 0.0
    for logit in logits:
        total += math.exp(logit - largest)
    return largest + math.log(total)


@kernel
def _select_log_probabilities(outputs: Float32Array, actions: Float32Array) -> Float64Array:
    selected = np.zeros(len(outputs))
    for row in range(len(outputs)):
        if actions[row] != NO_ACTION:
            selected[row] = outputs[row, np.int64(actions[row])] - _log_sum_exp(outputs[row, :-1])
    return selected


@kernel
def ppo_loss(
    outputs: Float32Array,
    actions: Float32Array,
    targets: Float64Array,
    clip_range: float,
    value_weight: float,
    entropy_weight: float,
    count: int,
) -> tuple[float, Float32Array]:
    """The mean loss over the `count` rows with an action, and its gradient with respect to `outputs`."""
    loss, d_outputs = 0.0, np.zeros(outputs.shape, np.float32)
    probabilities = np.empty(outputs.shape[1] - 1)
    for row in range(len(outputs)):
        action = np.int64(actions[row])
        if action == NO_ACTION:
            continue
        normalizer, entropy = _log_sum_exp(outputs[row, :-1]), 0.0
        for j in range(len(probabilities)):
            probabilities[j] = math.exp(outputs[row, j] - normalizer)
            entropy -= probabilities[j] * (outputs[row, j] - normalizer)
        ratio = math.exp(outputs[row, action] - normalizer - targets[row, LOG_PROBABILITY])
        objective = ratio * targets[row, ADVANTAGE]
        clipped = min(max(ratio, 1 - clip_range), 1 + clip_range) * targets[row, ADVANTAGE]
        error = outputs[row, -1] - targets[row, RETURN]
        loss += value_weight * error * error / 2 - min(objective, clipped) - entropy_weight * entropy
        d_log_probability = -objective if objective <= clipped else 0.0
        for j in range(len(probabilities)):
            d_entropy = -probabilities[j] * (outputs[row, j] - normalizer + entropy)
            d_policy = d_log_probability * ((j == action) - probabilities[j])
            d_outputs[row, j] = (d_policy - entropy_weight * d_entropy) / count
        d_outputs[row, -1] = value_weight * error / count
    return loss / count, d_outputs
