"""Fast and Forgetful Memory (Morad et al. 2023). Each l is a linear layer.

u = l₁(x) σ(l₂(x))
S[j, k] = exp(−α[j] − i ω[k]) S[j, k] + u[j]
y = LayerNorm(l₃(Re S, Im S)) σ(l₄(x)) + l₅(x) (1 − σ(l₄(x)))
"""

import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from hdpbench.agents.memories.linear.embedding import EmbeddedMemory, EmbeddingOptions
from hdpbench.agents.memories.scans.diagonal import linear_scan
from hdpbench.core.problem import Problem


class FfmOptions(EmbeddingOptions):
    hidden: int = Field(32, ge=2, le=4096)
    """The size of the memory's output."""
    traces: int = Field(8, ge=1, le=1024)
    """The number of decay rates α, each with its own gated input."""
    frequencies: int = Field(8, ge=1, le=256)
    """The number of frequencies ω at which each trace oscillates: the paper's context size."""


class Ffm(EmbeddedMemory):
    """Deep Q-learning with Fast and Forgetful Memory: gated inputs in decaying, oscillating traces."""

    label = "FFM"
    Options = FfmOptions
    capacity_options = ("hidden", "head")
    version = 2

    def __init__(self, input_size: int, options: FfmOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size, self.state_size = options.hidden, 2 * options.traces * options.frequencies
        self.sizes = [options.traces, options.traces, options.hidden, options.hidden]
        self.projection = nn.Linear(self.embedding_size, sum(self.sizes))
        self.readout = nn.Linear(self.state_size, options.hidden)
        nn.init.normal_(self.projection.weight, std=self.embedding_size**-0.5)
        nn.init.zeros_(self.projection.bias)
        horizon, fast_count = problem.effective_horizon, options.frequencies // 2
        self.log_rate = nn.Parameter(-torch.linspace(math.log(8 * horizon), math.log(2), options.traces))
        # Slow frequencies turn by at most 2 radians in an episode, and fast ones resolve recent steps.
        slow = torch.logspace(-2, math.log10(2), options.frequencies - fast_count) / horizon
        fast = math.pi * (torch.arange(fast_count) + 0.5) / fast_count
        self.log_frequency = nn.Parameter(torch.cat([slow, fast]).log())

    @classmethod
    def get_max_state_size(cls, input_size: int, options: FfmOptions, problem: Problem) -> int:
        return 2 * options.traces * options.frequencies

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return super().search_space(trial) | {
            "traces": trial.suggest_categorical("traces", [4, 8, 16, 32]),
            "frequencies": trial.suggest_categorical("frequencies", [2, 4, 8, 16]),
        }

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        value, input_gate, skip, output_gate = self.projection(self.embed(inputs)).split(self.sizes, dim=2)
        decay = torch.complex(-self.log_rate.exp()[:, None], -self.log_frequency.exp()).exp()
        u = (value * input_gate.sigmoid())[..., None].expand(-1, -1, *decay.shape)
        traces = linear_scan(decay, u, torch.view_as_complex(state.reshape(-1, *decay.shape, 2)))
        states = torch.view_as_real(traces).flatten(2)
        z = nn.functional.layer_norm(self.readout(states), [self.output_size])
        return skip.lerp(z, output_gate.sigmoid()), states[-1]
