"""Mamba-2 (Dao and Gu 2024). Each head has a matrix state S, and all heads share B and C.

u, B, C = SiLU(Conv(W x))
Δ = softplus(W_Δ x + b_Δ)
S = exp(−Δ exp(A)) S + Δ u Bᵀ
y = RMSNorm((S C + D u) SiLU(W_z x + b_z))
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


class MambaOptions(EmbeddingOptions):
    heads: int = Field(8, ge=1, le=64)
    """The number of heads, each with its own matrix state and time scale."""
    key_size: int = Field(16, ge=1, le=256)
    """The size of B and C, which the paper calls the state size N."""
    value_size: int = Field(8, ge=2, le=256)
    """The size of a head's value and output."""
    kernel_size: int = Field(4, ge=1, le=64)
    """The length in steps of the causal convolution before the recurrence."""


class Mamba(EmbeddedMemory):
    """Deep Q-learning with Mamba-2: a state-space model whose step size depends on the input."""

    label = "Mamba-2"
    Options = MambaOptions
    capacity_options = ("value_size", "head")

    def __init__(self, input_size: int, options: MambaOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size = size = options.heads * options.value_size
        self.state_size = self.get_max_state_size(input_size, options, problem)
        self.convolution = ShortConvolution(
            self.embedding_size, size + 2 * options.key_size, options.kernel_size
        )
        self.gates = nn.Linear(self.embedding_size, options.heads + size)
        # Δ and exp(A) both start at τ^−½: the time scale is τ, and the state's variance does not grow with τ.
        log_rates = -torch.linspace(math.log(2 * problem.effective_horizon), 0, options.heads) / 2
        self.log_rate = nn.Parameter(log_rates)
        self.skip = nn.Parameter(torch.ones(options.heads))
        self.gates.bias.detach().copy_(torch.cat([log_rates.exp().expm1().log(), torch.ones(size)]))

    @classmethod
    def get_max_state_size(cls, input_size: int, options: MambaOptions, problem: Problem) -> int:
        convolution_size = (options.kernel_size - 1) * (options.embedding or input_size)
        return convolution_size + options.heads * options.key_size * options.value_size

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return super().search_space(trial) | {
            "heads": trial.suggest_categorical("heads", [4, 8, 16]),
            "key_size": trial.suggest_categorical("key_size", [8, 16, 32]),
            "value_size": trial.suggest_categorical("value_size", [4, 8, 16]),
        }

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, size, heads, key_size = (
            self.embed(inputs),
            self.output_size,
            self.options.heads,
            self.options.key_size,
        )
        history, matrices = state.tensor_split([self.convolution.state_size], dim=1)
        features, history = self.convolution(x, history)
        u, b, c = features.split([size, key_size, key_size], dim=2)
        delta, z = self.gates(x).split([heads, size], dim=2)
        delta = softplus(delta)
        decay = (-delta * self.log_rate.exp()).exp()
        # Channel j belongs to head j mod `heads`. The heads' states are the columns of one matrix.
        decay, delta, skip = (factor.tile(self.options.value_size) for factor in (decay, delta, self.skip))
        y, matrices = matrix_scan(c, b, delta * u, decay, matrices.reshape(-1, key_size, size))
        y = rms_norm(y.addcmul(skip, u) * silu(z), [size], eps=_EPSILON)
        return y, torch.cat([history, matrices.flatten(1)], dim=1)
