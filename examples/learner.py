"""A learner for any memory: hdpbench run --plugin examples/learner.py --agents gru-q-lambda --envs t-maze"""

import numpy as np
import torch

from hdpbench.agents.common.exploration import select_epsilon_greedy
from hdpbench.agents.common.returns import lambda_returns
from hdpbench.agents.learners.base import NeuralLearner, NeuralOptions, create_agent_class
from hdpbench.agents.memories.recurrent import Gru
from hdpbench.core.problem import NO_ACTION


class QLambda(NeuralLearner):
    """Peng's Q(λ) without replay: one update on the sequences that have just ended."""

    learner_name = "Q(λ)"

    class Options(NeuralOptions):
        gamma: float = 0.9
        lam: float = 0.7
        epsilon: float = 0.2

    def explore(self, batch, inputs):
        return select_epsilon_greedy(batch.memory.outputs, self.options.epsilon, batch.rng)

    def value(self, batch):
        return batch.memory.outputs.max(axis=1)

    def update(self, batch, step, complete_slots):
        if not len(complete_slots):
            return None
        sequences = self.rollout.get_sequences(complete_slots)
        has_action = sequences.actions != NO_ACTION  # false in warm-up steps, final rows and padding
        if not has_action.any():
            return None
        q = self.network.unroll(sequences)  # (time, batch, actions)
        returns = lambda_returns(
            rewards=sequences.rewards[:-1],
            discounts=self.options.gamma * (1 - sequences.terminated[:-1]),
            values=q[1:].amax(dim=2).numpy(force=True),
            lambda_=self.options.lam * has_action[1:],  # bootstrap fully from a final row
        )
        times, slots = has_action.nonzero()
        targets = self.network.to_tensor(returns[times, slots].astype(np.float32))
        actions = sequences.actions[times, slots].astype(int)
        loss = torch.nn.functional.mse_loss(q[times, slots, actions], targets)
        gradients = torch.autograd.grad(loss, self.optimizer.parameters, materialize_grads=True)
        self.optimizer.step(gradients, self.evaluate_schedule(self.options.learning_rate, batch))
        return loss.item()


class GruQLambda(create_agent_class(QLambda, Gru)):
    """Q(λ) with a gated recurrent unit."""

    name = "gru-q-lambda"
