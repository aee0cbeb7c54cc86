"""A causal Transformer over a sliding window, with a key-value cache as its state."""

from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from hdpbench.agents.common.array_layers import Tape, layer_norm, linear, relu
from hdpbench.agents.common.fused import Arrays, FusedModule, Gradients
from hdpbench.agents.memories.attention import BIAS_GAIN, attend_in_arrays, attend_in_torch
from hdpbench.agents.memories.base import Memory
from hdpbench.core import options as base
from hdpbench.core.problem import Float32Array, Problem

_MAX_DEFAULT_WINDOW = 256


class TransformerOptions(base.Options):
    hidden: int = Field(32, ge=1, le=4096)
    """The width of the embedding."""
    layers: int = Field(1, ge=1, le=32)
    """The number of attention layers."""
    attention_heads: int = Field(4, ge=1, le=64)
    """The number of heads in each layer, a divisor of `hidden`."""
    window: int | None = Field(None, ge=1, le=4096)
    """Attention window: the earlier steps that each layer attends to. By default the horizon, up to 256."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden % self.attention_heads:
            raise ValueError(
                f"hidden = {self.hidden} is no multiple of attention_heads = {self.attention_heads}"
            )
        return self


class Attention(nn.Module):
    """Positions enter as a learned bias for each head and distance, which starts as a linear decay."""

    def __init__(self, hidden: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Linear(hidden, 3 * hidden), nn.Linear(hidden, hidden)
        slopes = torch.logspace(-1, 0, heads, base=4 * window)[:, None] / 2
        self.bias = nn.Parameter(-slopes * torch.arange(window + 1) / BIAS_GAIN)

    def forward(self, x: Tensor, cache: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The new `x` (steps, batch, width), and its steps' keys and values."""
        projected = self.project(x).unflatten(2, (3, self.heads, -1))
        return x + self.merge(attend_in_torch(projected, self.bias, cache, lengths)), projected[:, :, 1:]


class Transformer(FusedModule, Memory):
    """Deep Q-learning with a Transformer.

    The state is the number of cached steps, then each layer's keys and values for the window. A feed-forward
    block lies between attention layers; the learner's head serves as the last one.
    """

    label = "Transformer"
    Options = TransformerOptions
    capacity_options = ("hidden", "head")

    def __init__(self, input_size: int, options: TransformerOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.window = _get_window(options, problem)
        self.output_size = width = options.hidden
        self.state_size = self.get_max_state_size(input_size, options, problem)
        heads = options.attention_heads
        self._cache_shape = options.layers, self.window, 2, heads, width // heads
        self.embed = nn.Sequential(nn.Linear(input_size, width), nn.ReLU())
        self.attention = nn.ModuleList(Attention(width, heads, self.window) for _ in range(options.layers))
        self.between = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
            )
            for _ in range(options.layers - 1)
        )

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {
            "hidden": trial.suggest_categorical("hidden", [32, 64, 128]),
            "layers": trial.suggest_int("layers", 1, 2),
        }

    @classmethod
    def get_max_state_size(cls, input_size: int, options: TransformerOptions, problem: Problem) -> int:
        return 1 + options.layers * _get_window(options, problem) * 2 * options.hidden

    def forward_in_torch(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        steps, lengths, window = len(inputs), state[:, 0], self.window
        caches, cached = state[:, 1:].unflatten(1, self._cache_shape), int(lengths.max())
        x, state_parts = self.embed(inputs), [(state[:, :1] + steps).clamp(max=window)]
        for layer, attention in enumerate(self.attention):
            if layer:
                x = x + self.between[layer - 1](x)
            x, new = attention(x, caches[:, layer, window - cached :], lengths)
            state_parts += caches[:, layer, steps:], new.detach()[-window:].transpose(0, 1)
        return x, torch.cat([part.flatten(1) for part in state_parts], dim=1)

    def forward_in_arrays(self, inputs: Float32Array, state: Float32Array) -> tuple[Arrays, Any]:
        """There is a tape for the embedding, and then one for each residual branch."""
        (steps, batch, _), window, lengths = inputs.shape, self.window, state[:, 0].copy()
        caches, cached = state[:, 1:].reshape(batch, *self._cache_shape), int(lengths.max())
        attention_arrays, between_arrays = iter(self.arrays[2:]), iter(self.arrays[2 + 5 * caches.shape[1] :])
        tapes, state_parts = [tape := Tape()], [np.minimum(lengths + steps, window)]
        x = np.ascontiguousarray(inputs).reshape(steps * batch, self.input_size)
        x = tape.apply(relu, tape.apply(linear, x, *self.arrays[:2]))
        for layer in range(caches.shape[1]):
            if layer:
                tapes.append(tape := Tape())
                y = tape.apply(layer_norm, x, *islice(between_arrays, 2))
                y = tape.apply(relu, tape.apply(linear, y, *islice(between_arrays, 2)))
                x = x + tape.apply(linear, y, *islice(between_arrays, 2))
            tapes.append(tape := Tape())
            bias = next(attention_arrays)
            projected = tape.apply(linear, x, *islice(attention_arrays, 2))
            attend = partial(attend_in_arrays, cache=caches[:, layer, window - cached :], lengths=lengths)
            x = x + tape.apply(linear, tape.apply(attend, projected, bias), *islice(attention_arrays, 2))
            new = projected.reshape(steps, batch, -1)[-window:, :, self.output_size :]
            state_parts += caches[:, layer, steps:], new.swapaxes(0, 1)
        new_state = np.concatenate([part.reshape(batch, -1) for part in state_parts], axis=1)
        return (x.reshape(steps, batch, -1), new_state), tapes

    def backward_in_arrays(
        self, tapes: Any, d_outputs: Float32Array, needs_input_gradient: bool
    ) -> Gradients:
        d, gradients = (
            np.ascontiguousarray(d_outputs).reshape(-1, self.output_size),
            dict[int, Float32Array](),
        )
        for tape in reversed(tapes[1:]):
            d = d + tape.backward(d, gradients)
        d_inputs = tapes[0].backward(d, gradients).reshape(*d_outputs.shape[:2], -1)
        return d_inputs if needs_input_gradient else None, *(gradients[id(array)] for array in self.arrays)


def _get_window(options: TransformerOptions, problem: Problem) -> int:
    return options.window or min(problem.effective_horizon, _MAX_DEFAULT_WINDOW)
