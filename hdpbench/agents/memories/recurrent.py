"""torch's RNN, GRU and LSTM as memories. On a CPU their time loops run compiled."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from hdpbench.agents.common.fused import Arrays, FusedModule, Gradients
from hdpbench.agents.memories import cells
from hdpbench.agents.memories.base import Memory
from hdpbench.agents.memories.chrono import chrono_time_scales
from hdpbench.core import options as base
from hdpbench.core.problem import Float32Array, Problem

_INPUT_GAIN = 0.4
_OPEN_GATE_BIAS = 1.0


class RecurrentOptions(base.Options):
    hidden: int = Field(32, ge=1, le=4096)
    """The number of recurrent units."""
    long_init: bool = True
    """Chrono initialisation: half the units get time scales that span the horizon. If false, torch's own."""


class RnnOptions(RecurrentOptions):
    activation: Literal["tanh", "relu"] = "tanh"
    """The recurrent units' nonlinearity."""


class Recurrent(FusedModule, Memory):
    Options: ClassVar[type[base.Options]] = RecurrentOptions
    family = "recurrent"
    capacity_options = ("hidden", "head")
    cell_class: ClassVar[type[nn.Module]]
    state_parts: ClassVar[int] = 1
    forward_loop: ClassVar[Callable[..., Any]]
    backward_loop: ClassVar[Callable[..., Any]]
    loop_arguments: tuple[Any, ...] = ()
    """What the time loops take beyond the common arguments."""
    gates_recurrent_projection: ClassVar[bool] = False
    """Whether a gate scales the recurrent projection, whose gradient then differs from the inputs'."""

    def __init__(self, input_size: int, options: RecurrentOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.output_size = size = options.hidden
        self.state_size = self.state_parts * size
        self.cell = self.create_cell()
        if options.long_init:
            w_ih, w_hh, bias, recurrent_bias = (p.detach() for p in self.cell.parameters())
            nn.init.normal_(w_ih, std=_INPUT_GAIN * input_size**-0.5)
            for block in w_hh.split(size):
                nn.init.orthogonal_(block)
            bias.zero_()
            recurrent_bias.zero_()
            self.set_time_scales(chrono_time_scales(size, problem.effective_horizon), w_ih, w_hh, bias)

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {"hidden": trial.suggest_categorical("hidden", [32, 64, 128])}

    def create_cell(self) -> nn.Module:
        return self.cell_class(self.input_size, self.output_size)

    def set_time_scales(self, steps: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor) -> None:
        """Make each unit retain the fraction steps / (1 + steps) of its state at each step."""
        raise NotImplementedError

    def forward_in_torch(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        outputs, last = self.cell(inputs, state[None].contiguous())
        return outputs, last[0]

    def forward_in_arrays(self, inputs: Float32Array, state: Float32Array) -> tuple[Arrays, Any]:
        w_ih, w_hh, bias, recurrent_bias = self.arrays
        (steps, batch, _), size, parts = inputs.shape, self.output_size, self.state_parts
        rows = np.ascontiguousarray(inputs).reshape(steps * batch, self.input_size)
        gates = np.empty((len(w_ih), steps, batch * size), np.float32)
        cells.project_inputs(rows, w_ih, bias, gates)
        states = np.empty((parts, steps + 1, batch, size), np.float32)
        states[:, 0] = state.reshape(batch, parts, size).swapaxes(0, 1)
        tape = gates, np.empty_like(gates), states.reshape(parts, steps + 1, -1)
        self.forward_loop(*tape, w_hh.mT.copy(), recurrent_bias, *self.loop_arguments)
        return (states[0, 1:], states[:, -1].swapaxes(0, 1).reshape(batch, -1)), (rows, *tape)

    def backward_in_arrays(self, tape: Any, d_outputs: Float32Array, needs_input_gradient: bool) -> Gradients:
        (rows, gates, recurrent, states), (w_ih, w_hh, _, _) = tape, self.arrays
        (steps, batch, size), d_gates = d_outputs.shape, np.empty_like(gates)
        d_recurrent = np.empty_like(gates) if self.gates_recurrent_projection else d_gates
        d_outputs = np.ascontiguousarray(d_outputs).reshape(steps, -1)
        d_arrays = d_outputs, np.zeros((len(states), batch * size), np.float32), d_gates, d_recurrent
        self.backward_loop(gates, recurrent, states, w_hh, *d_arrays, *self.loop_arguments)
        d_w_ih, d_w_hh, d_b_ih, d_b_hh = map(np.empty_like, self.arrays)
        cells.compute_parameter_gradients(d_gates, rows, d_w_ih, d_b_ih)
        cells.compute_parameter_gradients(d_recurrent, states[0, :-1].reshape(-1, size), d_w_hh, d_b_hh)
        gradients = (
            d_w_ih.reshape(-1, self.input_size),
            d_w_hh.reshape(-1, size),
            d_b_ih.ravel(),
            d_b_hh.ravel(),
        )
        if not needs_input_gradient:
            return None, *gradients
        return (d_gates.reshape(-1, steps, batch, size) @ w_ih[:, None]).sum(0), *gradients

    def create_views(self) -> list[Float32Array]:
        """The first axis is the gate."""
        return [view.reshape(-1, self.output_size, *view.shape[1:]) for view in super().create_views()]


class Rnn(Recurrent):
    """Deep Q-learning with a plain recurrent network."""

    label = "RNN"
    Options = RnnOptions
    forward_loop, backward_loop = staticmethod(cells.rnn_forward), staticmethod(cells.rnn_backward)

    def create_cell(self) -> nn.Module:
        self.loop_arguments = (self.options.activation == "relu",)
        return nn.RNN(self.input_size, self.output_size, nonlinearity=self.options.activation)

    def set_time_scales(self, steps: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor) -> None:
        leak = 1 / (1 + steps[:, None])
        w_hh.lerp_(torch.eye(len(steps)), 1 - leak)
        w_ih.mul_(leak.sqrt())


class Gru(Recurrent):
    """Deep Q-learning with a gated recurrent unit."""

    label = "GRU"
    cell_class, gates_recurrent_projection = nn.GRU, True
    forward_loop, backward_loop = staticmethod(cells.gru_forward), staticmethod(cells.gru_backward)

    def set_time_scales(self, steps: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor) -> None:
        reset, update, _ = bias.chunk(3)
        update.copy_(steps.log())
        reset.fill_(_OPEN_GATE_BIAS)


class Lstm(Recurrent):
    """Deep Q-learning with a long short-term memory."""

    label = "LSTM"
    cell_class, state_parts = nn.LSTM, 2
    forward_loop, backward_loop = staticmethod(cells.lstm_forward), staticmethod(cells.lstm_backward)

    def set_time_scales(self, steps: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor) -> None:
        in_gate, forget, _, out_gate = bias.chunk(4)
        forget.copy_(steps.log())
        in_gate.copy_(-forget)
        out_gate.fill_(_OPEN_GATE_BIAS)

    def forward_in_torch(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        outputs, last = self.cell(inputs, tuple(half.contiguous() for half in state[None].chunk(2, dim=2)))
        return outputs, torch.cat(last, dim=2)[0]
