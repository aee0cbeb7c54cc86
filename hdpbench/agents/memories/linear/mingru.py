"""The minimal GRU (Feng et al. 2024), whose gate depends on the input alone.

    z = σ(W_z x + b_z)
    h = (1 − z) h + z (W_h x + b_h)

Each layer after the first reads the output so far, and adds its own h to it.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from hdpbench.agents.memories.chrono import chrono_time_scales
from hdpbench.agents.memories.linear.embedding import EmbeddingOptions
from hdpbench.agents.memories.linear.fused import FusedMemory, mingru_backward, mingru_forward
from hdpbench.agents.memories.scans.diagonal import linear_scan
from hdpbench.core.problem import Problem


class MinGruOptions(EmbeddingOptions):
    hidden: int = Field(64, ge=1, le=4096)
    """The number of recurrent units."""
    layers: int = Field(1, ge=1, le=8)
    """The number of stacked layers. Only a later layer's gate can depend on the history."""


class MinGru(FusedMemory):
    """Deep Q-learning with a minimal GRU: a real diagonal recurrence, gated by its input."""

    label = "minGRU"
    Options = MinGruOptions
    capacity_options = ("hidden", "head")
    forward_pass, backward_pass = staticmethod(mingru_forward), staticmethod(mingru_backward)

    def __init__(self, input_size: int, options: MinGruOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size = size = options.hidden
        self.state_size = options.layers * size
        input_sizes = [self.embedding_size, *[size] * (options.layers - 1)]
        layers = [nn.Linear(width, 2 * size) for width in input_sizes]
        self.layers = nn.ModuleList(layers)
        for layer in layers:
            gate_bias, candidate_bias = layer.bias.detach().chunk(2)
            gate_bias.copy_(-chrono_time_scales(size, problem.effective_horizon).log())
            candidate_bias.zero_()

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return super().search_space(trial) | {
            "hidden": trial.suggest_categorical("hidden", [24, 32, 64, 128]),
            "layers": trial.suggest_categorical("layers", [1, 2, 3]),
        }

    def forward_in_torch(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        x, last = self.embed(inputs), list[Tensor]()
        for layer, layer_state in zip(self.layers, state.chunk(len(self.layers), dim=1), strict=True):
            gate, candidate = layer(x).chunk(2, dim=2)
            z = gate.sigmoid()
            h = linear_scan(1 - z, z * candidate, layer_state)
            x = x + h if last else h
            last.append(h[-1])
        return x, torch.cat(last, dim=1)
