"""A multilayer perceptron for actors and critics."""

from typing import NamedTuple

import torch
from torch import Tensor

_relu_backward = torch.ops.aten.threshold_backward.default


class Activations(NamedTuple):
    state: Tensor
    action: Tensor | None
    first: Tensor
    second: Tensor
    output: Tensor


class MLP:
    """(state[, action]) -> output, through two hidden layers with ReLUs.

    Autograd can differentiate it. The explicit backward pass is faster on small networks.
    """

    checkpointed = ("parameters",)

    def __init__(
        self, state: int, action: int, hidden: int, outputs: int, generator: torch.Generator, device: str
    ) -> None:
        def initialize(*shape: int, fan_in: int) -> Tensor:
            bound = fan_in**-0.5  # as `torch.nn.Linear`, which would use the global generator
            return torch.empty(shape).uniform_(-bound, bound, generator=generator).to(device).requires_grad_()

        self.parameters = {
            "from_state": initialize(state, hidden, fan_in=state + action),
            # The action has separate weights, so that the actor's gradient skips the much wider state.
            **({"from_action": initialize(action, hidden, fan_in=state + action)} if action else {}),
            "first_bias": initialize(hidden, fan_in=state + action),
            "second": initialize(hidden, hidden, fan_in=hidden),
            "second_bias": initialize(hidden, fan_in=hidden),
            "last": initialize(hidden, outputs, fan_in=hidden),
            "last_bias": initialize(outputs, fan_in=hidden),
        }

    def __call__(self, state: Tensor, action: Tensor | None = None) -> Tensor:
        return self.forward(state, action).output

    def forward(self, state: Tensor, action: Tensor | None = None) -> Activations:
        weights = self.parameters
        first = state.mm(weights["from_state"]).add_(weights["first_bias"])
        if action is not None:
            first.addmm_(action, weights["from_action"])
        second = first.relu_().mm(weights["second"]).add_(weights["second_bias"])
        output = torch.addmm(weights["last_bias"], second.relu_(), weights["last"])
        return Activations(state, action, first, second, output)

    def compute_gradients(self, activations: Activations, output_gradient: Tensor) -> list[Tensor]:
        """The loss's gradients, in the order of `parameters`."""
        first, second = self._backpropagate(activations, output_gradient)
        return [
            *(inputs.T.mm(first) for inputs in (activations.state, activations.action) if inputs is not None),
            first.sum(0),
            activations.first.T.mm(second),
            second.sum(0),
            activations.second.T.mm(output_gradient),
            output_gradient.sum(0),
        ]

    def compute_action_gradient(self, activations: Activations, output_gradient: Tensor) -> Tensor:
        return self._backpropagate(activations, output_gradient)[0].mm(self.parameters["from_action"].T)

    def _backpropagate(self, activations: Activations, output_gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient with respect to each hidden layer's pre-activation."""
        second = _relu_backward(output_gradient.mm(self.parameters["last"].T), activations.second, 0)
        return _relu_backward(second.mm(self.parameters["second"].T), activations.first, 0), second
