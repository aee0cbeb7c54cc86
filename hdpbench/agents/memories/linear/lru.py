"""The linear recurrent unit (Orvieto et al. 2023).

    λ = exp(−exp(ν) + i exp(θ))
    h = λ h + γ B x,  where γ starts at √(1 − |λ|²)

The output is h's real and imaginary parts, so the head's first layer is the paper's Re(C h) + D x.
"""

import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from hdpbench.agents.memories.linear.embedding import EmbeddingOptions
from hdpbench.agents.memories.linear.fused import FusedMemory, lru_backward, lru_forward
from hdpbench.agents.memories.scans.diagonal import linear_scan
from hdpbench.core.problem import Problem


class LruOptions(EmbeddingOptions):
    modes: int = Field(40, ge=1, le=4096)
    """The number of complex state variables."""
    min_modulus: float = Field(0.8, gt=0, lt=0.999)
    """The inner radius of the ring on which the eigenvalues start. The outer radius is 0.999."""
    max_phase: float = Field(3.14, gt=0, le=2 * math.pi)
    """The largest initial phase of an eigenvalue on the ring, in radians per step."""
    slow_fraction: float = Field(0.2, ge=0, le=1)
    """The fraction of eigenvalues that start nearly real, with time scales up to twice the horizon."""


class Lru(FusedMemory):
    """Deep Q-learning with a linear recurrent unit: a complex diagonal recurrence."""

    label = "LRU"
    Options = LruOptions
    capacity_options = ("modes", "head")
    forward_pass, backward_pass = staticmethod(lru_forward), staticmethod(lru_backward)

    def __init__(self, input_size: int, options: LruOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size = self.state_size = 2 * options.modes
        slow_count = round(options.slow_fraction * options.modes)
        ring_count = options.modes - slow_count
        ring_rates = -torch.empty(ring_count).uniform_(options.min_modulus**2, 0.999**2).log() / 2
        ring_phases = options.max_phase * (torch.arange(ring_count) + 0.5) / ring_count
        slow_rates = (2 * problem.effective_horizon) ** -torch.linspace(1, 0, slow_count + 1)[:-1]
        rates = torch.cat([ring_rates, slow_rates])
        self.log_rate = nn.Parameter(rates.log())
        self.log_phase = nn.Parameter(torch.cat([ring_phases, slow_rates]).log())
        self.log_gain = nn.Parameter((-torch.expm1(-2 * rates)).log() / 2)
        self.projection = nn.Parameter(torch.randn(self.state_size, self.embedding_size))
        self.projection.detach().div_(math.sqrt(2 * self.embedding_size))

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return super().search_space(trial) | {
            "modes": trial.suggest_categorical("modes", [32, 40, 48, 96]),
            "min_modulus": trial.suggest_float("min_modulus", 0.4, 0.95),
            "slow_fraction": trial.suggest_float("slow_fraction", 0, 0.5),
        }

    def forward_in_torch(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        eigenvalues = torch.complex(-self.log_rate.exp(), self.log_phase.exp()).exp()
        drive = self.log_gain.exp() * _as_complex(nn.functional.linear(self.embed(inputs), self.projection))
        outputs = torch.view_as_real(linear_scan(eigenvalues, drive, _as_complex(state))).flatten(2)
        return outputs, outputs[-1]


def _as_complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.unflatten(-1, (-1, 2)))
