"""Torch modules with a compiled CPU path, since torch's overhead dominates the time of small networks."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from hdpbench.core.problem import Float32Array

Arrays = tuple[Float32Array, ...]
Gradients = tuple[Float32Array | None, *tuple[Float32Array, ...]]
"""The gradient of the first argument, or None if it is not needed, then that of each parameter."""


class FusedModule(nn.Module):
    """A module whose forward and backward passes also exist over arrays, as a single step of autograd.

    Gradients flow from the first result to the first argument and to the parameters.
    """

    def forward_in_torch(self, first: Tensor, second: Tensor, /) -> tuple[Tensor, ...]:
        """The reference implementation, which runs on a GPU."""
        raise NotImplementedError

    def forward_in_arrays(self, first: Float32Array, second: Float32Array, /) -> tuple[Arrays, Any]:
        """The results, and a tape of what the backward pass needs."""
        raise NotImplementedError

    def backward_in_arrays(
        self, tape: Any, gradient: Float32Array, needs_input_gradient: bool, /
    ) -> Gradients:
        raise NotImplementedError

    def forward(self, first: Tensor, second: Tensor) -> Any:
        if not first.is_cpu:
            return self.forward_in_torch(first, second)
        if torch.is_grad_enabled():
            return _FusedFunction.apply(self, first, second.detach(), *self.tensors)
        return tuple(map(torch.from_numpy, self.forward_in_arrays(first.numpy(), second.numpy())[0]))

    @cached_property
    def tensors(self) -> list[nn.Parameter]:
        return list(self.parameters())

    @cached_property
    def arrays(self) -> list[Float32Array]:
        return self.create_views()

    def create_views(self) -> list[Float32Array]:
        """An array for each parameter, which shares its memory."""
        return [parameter.detach().numpy() for parameter in self.tensors]

    def __getstate__(self) -> dict[str, Any]:
        # A copy's views must be of its own parameters.
        return {name: value for name, value in super().__getstate__().items() if name != "arrays"}


class _FusedFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, module: FusedModule, first: Tensor, second: Tensor, *_: Tensor) -> Any:
        ctx.module = module
        arrays, ctx.tape = module.forward_in_arrays(first.detach().numpy(), second.numpy())
        results = tuple(map(torch.from_numpy, arrays))
        ctx.mark_non_differentiable(*results[1:])
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        arrays = ctx.module.backward_in_arrays(ctx.tape, gradients[0].numpy(), ctx.needs_input_grad[1])
        d_first, *d_parameters = (None if array is None else torch.from_numpy(array) for array in arrays)
        return None, d_first, None, *d_parameters
