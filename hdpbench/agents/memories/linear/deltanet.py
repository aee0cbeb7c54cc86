"""Gated DeltaNet (Yang, Kautz and Hatamizadeh 2025). Each head has a matrix state S.

q, k, v = SiLU(Conv(W x)),  with q and k scaled to unit length
α = exp(−exp(A) softplus(W_α x + b_α)),  β = σ(W_β x + b_β)
S = α S (I − β k kᵀ) + β v kᵀ
y = RMSNorm(S q) SiLU(W_g x + b_g)
"""

import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu, softplus

from hdpbench.agents.memories.linear.convolution import ShortConvolution
from hdpbench.agents.memories.linear.embedding import EmbeddedMemory, EmbeddingOptions
from hdpbench.agents.memories.scans.matrix import matrix_scan
from hdpbench.core.problem import Problem

_EPSILON = 1e-5


class DeltaNetOptions(EmbeddingOptions):
    heads: int = Field(4, ge=1, le=64)
    """The number of heads, each with its own matrix state and time scale."""
    key_size: int = Field(8, ge=1, le=256)
    """The size of a key and of a query."""
    value_size: int = Field(16, ge=2, le=256)
    """The size of a head's value and output."""
    kernel_size: int = Field(4, ge=1, le=64)
    """The length in steps of the causal convolution before the recurrence."""


class DeltaNet(EmbeddedMemory):
    """Deep Q-learning with Gated DeltaNet: a key-value matrix that the delta rule overwrites."""

    label = "Gated DeltaNet"
    Options = DeltaNetOptions
    capacity_options = ("value_size", "key_size", "head")

    def __init__(self, input_size: int, options: DeltaNetOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        heads, key_size, value_size = options.heads, options.key_size, options.value_size
        self.output_size = heads * value_size
        self.state_size = self.get_max_state_size(input_size, options, problem)
        self.convolution = ShortConvolution(
            self.embedding_size, heads * (2 * key_size + value_size), options.kernel_size
        )
        self.gates = nn.Linear(self.embedding_size, heads * (2 + value_size))
        log_time_scales = torch.linspace(math.log(2 * problem.effective_horizon), 0, heads)
        self.log_rate = nn.Parameter(-log_time_scales)
        bias = self.gates.bias.detach().view(heads, -1)
        bias[:, 0], bias[:, 1], bias[:, 2:] = math.log(math.e - 1), -log_time_scales / 2, 1

    @classmethod
    def get_max_state_size(cls, input_size: int, options: DeltaNetOptions, problem: Problem) -> int:
        convolution_size = (options.kernel_size - 1) * (options.embedding or input_size)
        return convolution_size + options.heads * options.key_size * options.value_size

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return super().search_space(trial) | {
            "heads": trial.suggest_categorical("heads", [2, 4, 8]),
            "key_size": trial.suggest_categorical("key_size", [8, 16, 32]),
            "value_size": trial.suggest_categorical("value_size", [8, 16, 32]),
        }

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        (steps, batch, _), x, options = inputs.shape, self.embed(inputs), self.options
        rows, key_size, value_size = batch * options.heads, options.key_size, options.value_size
        history, matrices = state.tensor_split([self.convolution.state_size], dim=1)
        features, history = self.convolution(x, history)
        q, k, v = features.view(steps, rows, -1).split([key_size, key_size, value_size], dim=2)
        step_size, beta, gate = self.gates(x).view(steps, rows, -1).split([1, 1, value_size], dim=2)
        alpha = (-self.log_rate.exp().repeat(batch)[:, None] * softplus(step_size)).exp()
        beta = beta.sigmoid()
        matrices = matrices.reshape(rows, key_size, value_size)
        y, matrices = matrix_scan(_normalize(q), _normalize(k), beta * v, alpha, matrices, erase=beta)
        y = rms_norm(y, [value_size], eps=_EPSILON) * silu(gate)
        return y.view(steps, batch, -1), torch.cat([history, matrices.view(batch, -1)], dim=1)


def _normalize(vectors: Tensor) -> Tensor:
    return vectors * ((vectors * vectors).sum(-1, keepdim=True) + _EPSILON).rsqrt()
