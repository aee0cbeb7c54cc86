"""The Legendre memory unit (Voelker et al. 2019), in its linear form (Chilkuri and Eliasmith 2021)."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from hdpbench.agents.memories.base import Memory
from hdpbench.core import options as base
from hdpbench.core.problem import Problem

_CHUNK_LENGTH = 64
"""Longer sequences are filtered in chunks, so that their cost stays linear."""


class LmuOptions(base.Options):
    channels: int = Field(4, ge=1, le=256)
    """The number of learned linear projections of the inputs that are stored."""
    order: int = Field(24, ge=1, le=512)
    """The number of Legendre coefficients per channel."""
    window: int | None = Field(None, ge=1, le=10**6)
    """Window length θ: the steps that the coefficients cover. By default, a quarter more than the horizon."""


class Lmu(Memory):
    """Deep Q-learning with a Legendre memory unit, whose dynamics are fixed."""

    label = "LMU"
    family = "recurrent"
    Options = LmuOptions
    capacity_options = ("channels", "order", "head")
    from_inputs: Tensor
    from_state: Tensor

    def __init__(self, input_size: int, options: LmuOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size = self.state_size = options.channels * options.order
        self.mix = nn.Linear(input_size, options.channels, bias=False)
        window = options.window or 1.25 * problem.effective_horizon
        transition, input_matrix = _discretize_delay_system(options.order, window)
        powers = torch.stack([transition.matrix_power(n) for n in range(_CHUNK_LENGTH + 1)])
        lags = torch.arange(_CHUNK_LENGTH) - torch.arange(_CHUNK_LENGTH)[:, None]
        responses = (powers @ input_matrix)[lags.clamp(min=0)] * (lags >= 0)[..., None]
        # Row i is the effect of input i, or of the state's coefficient i, on later steps' coefficients.
        self.register_buffer("from_inputs", responses.flatten(1).float(), persistent=False)
        self.register_buffer("from_state", powers[1:].permute(2, 0, 1).flatten(1).float(), persistent=False)

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {
            "channels": trial.suggest_categorical("channels", [2, 4, 8]),
            "order": trial.suggest_categorical("order", [12, 24, 64]),
        }

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        batch, order, outputs = len(state), self.options.order, []
        for chunk in self.mix(inputs).flatten(1).split(_CHUNK_LENGTH):
            steps = len(chunk)
            state_response = state.reshape(-1, order) @ self.from_state[:, : steps * order]
            coefficients = state_response.addmm(chunk.T, self.from_inputs[:steps, : steps * order])
            outputs.append(coefficients.view(batch, -1, steps, order).permute(2, 0, 1, 3).flatten(2))
            state = outputs[-1][-1]
        return torch.cat(outputs), state


def _discretize_delay_system(order: int, window: float) -> tuple[Tensor, Tensor]:
    """One step of the system whose state is its input's window in orthonormal Legendre polynomials."""
    degree = torch.arange(order, dtype=torch.float64)
    norm, difference = (2 * degree + 1).sqrt(), degree[:, None] - degree
    system = torch.zeros(order + 1, order + 1, dtype=torch.float64)
    system[:order, :order] = -norm[:, None] * norm * torch.where(difference < 0, (-1.0) ** difference, 1)
    system[:order, order] = norm
    step = torch.linalg.matrix_exp(system / window)  # the input is held for the step
    return step[:order, :order], step[:order, order] * window**0.5  # white noise gives coefficients near 1
