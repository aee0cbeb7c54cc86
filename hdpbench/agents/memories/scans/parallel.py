"""A work-efficient parallel prefix scan in plain torch, for devices other than the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

Product = Callable[[Tensor, Tensor], Tensor]


def compute_parallel_scan(
    transitions: Tensor, inputs: Tensor, state: Tensor, multiply: Product = torch.mul
) -> Tensor:
    """All states of h = multiply(transition, h) + input. Both sequences have a row per step.

    Its depth is logarithmic in the steps. It has no division or logarithm, so a transition may be 0.
    """
    first = multiply(transitions[0], state) + inputs[0]
    return _scan_from_zero(transitions, torch.cat([first[None], inputs[1:]]), multiply)


def _scan_from_zero(transitions: Tensor, inputs: Tensor, multiply: Product) -> Tensor:
    """Compose the steps in pairs, scan the pairs for the odd steps' states, and advance those by one step."""
    if len(inputs) == 1:
        return inputs
    odd = transitions[1::2]
    pair_inputs = multiply(odd, inputs[:-1:2]) + inputs[1::2]
    odd_states = _scan_from_zero(multiply(odd, transitions[:-1:2]), pair_inputs, multiply)
    states = inputs.clone()
    states[1::2] = odd_states
    states[2::2] += multiply(transitions[2::2], odd_states[: (len(inputs) - 1) // 2])
    return states
