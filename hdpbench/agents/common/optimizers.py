"""Updates of torch parameters: Adam, RAdam, one-sided SOAP (Vyas et al. 2024) and Polyak averaging."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from hdpbench.agents.common.adam import BETAS, EPSILON, adam_step
from hdpbench.core.errors import DivergedError

_SOAP_BETAS = 0.9, 0.99
_COVARIANCE_DECAY = np.float32(0.98)
_EIGENBASIS_INTERVAL = 32
_WARMUP_STEPS = 20
"""The learning rate ramps up while the first eigenbases are estimated."""
_MAX_PRECONDITIONER_SIZE = 512
_MIN_RADAM_LENGTH = 5

# The class `torch.optim.Adam` would import the whole of torch's compiler.
_torch_adam = partial(adam, eps=EPSILON, weight_decay=0, amsgrad=False, maximize=False, fused=True)

Algorithm = Literal["soap", "adam", "radam"]
Array = Any
"""A NumPy array on a CPU, where NumPy's calls cost less than torch's, and a tensor on a GPU."""


class Preconditioner:
    """The eigenbasis of a matrix's gradient covariance on its input side. Correlated inputs slow Adam."""

    checkpointed = ("covariance", "basis")

    def __init__(self, flat_slice: slice, weights: Tensor) -> None:
        self.flat_slice, self.shape = flat_slice, tuple(weights.shape)
        self.covariance = _as_array(torch.zeros(self.shape[1], self.shape[1], device=weights.device))
        self.basis = _as_array(torch.eye(self.shape[1], device=weights.device))

    def project(self, flat_gradient: Array, flat_mean: Array, update_basis: bool) -> None:
        """Rotate this matrix's part of the gradient into the eigenbasis, in which Adam's mean is kept."""
        gradient = flat_gradient[self.flat_slice].reshape(self.shape)
        self.covariance *= _COVARIANCE_DECAY
        self.covariance += gradient.T @ gradient
        if update_basis:
            self.project_back(flat_mean)
            self.basis[:] = _get_namespace(gradient).linalg.eigh(self.covariance)[1]
            mean = flat_mean[self.flat_slice].reshape(self.shape)
            mean[:] = mean @ self.basis
        gradient[:] = gradient @ self.basis

    def project_back(self, flat: Array) -> None:
        matrix = flat[self.flat_slice].reshape(self.shape)
        matrix[:] = matrix @ self.basis.T


class Optimizer:
    """Adam, RAdam or SOAP with gradient-norm clipping, on a flat vector on the parameters' device."""

    checkpointed = ("moments", "preconditioners", "steps")

    def __init__(
        self, parameters: Iterable[Tensor], algorithm: Algorithm, max_norm: float, epsilon: float = EPSILON
    ) -> None:
        soap, self.is_rectified, self.epsilon = algorithm == "soap", algorithm == "radam", epsilon
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.max_norm, self.betas = max_norm, _SOAP_BETAS if soap else BETAS
        views = [_view_as_real(parameter.detach()) for parameter in self.parameters]
        ends = np.cumsum([view.numel() for view in views]).tolist()
        self.slices = [slice(*bounds) for bounds in zip([0, *ends], ends, strict=False)]
        self.moments = _as_array(torch.zeros(2, ends[-1], device=views[0].device))
        self.preconditioners = [
            Preconditioner(flat_slice, view.flatten(1))
            for flat_slice, parameter, view in zip(self.slices, self.parameters, views, strict=True)
            if soap and parameter.ndim == 2 and parameter.shape[1] <= _MAX_PRECONDITIONER_SIZE
        ]
        self.steps = 0
        self._addresses: list[int] = []
        self._views: list[Array] = []

    def step(self, gradients: Sequence[Array], learning_rate: float) -> None:
        namespace = _get_namespace(self.moments)
        arrays = [g if type(g) is np.ndarray else _as_array(_view_as_real(g).float()) for g in gradients]
        flat = namespace.concatenate([array.ravel() for array in arrays])
        if not math.isfinite(norm := np.sqrt(np.float32(float(flat @ flat)))):
            raise DivergedError(f"the gradient is not finite after {self.steps:,} updates")
        if self.max_norm and norm > self.max_norm:
            flat *= self.max_norm / norm
        self.steps += 1
        update_basis = self.steps % _EIGENBASIS_INTERVAL == 0 or self.steps.bit_count() == 1
        for preconditioner in self.preconditioners:
            preconditioner.project(flat, self.moments[0], update_basis)
        if self.preconditioners:
            learning_rate *= min(1, self.steps / _WARMUP_STEPS)
        rectification = _compute_rectification(self.steps) if self.is_rectified else 1.0
        step_size = learning_rate * rectification
        if namespace is np:
            adam_step(flat, self.moments, step_size, self.steps, self.betas, 0.0, self.epsilon)
        else:  # applied to zeros, torch's step leaves the negated change
            change, step = torch.zeros_like(flat), flat.new_full((), self.steps - 1)
            arguments: tuple[Any, ...] = [change], [flat], [self.moments[0]], [self.moments[1]], [], [step]
            _torch_adam(*arguments, lr=step_size, beta1=self.betas[0], beta2=self.betas[1], eps=self.epsilon)
            flat = -change
        if not rectification:
            flat = self.moments[0] * (learning_rate / (1 - self.betas[0] ** self.steps))
        for preconditioner in self.preconditioners:
            preconditioner.project_back(flat)
        for view, flat_slice in zip(self._get_views(), self.slices, strict=True):
            view -= flat[flat_slice].reshape(view.shape)

    def _get_views(self) -> list[Array]:
        """The parameters as arrays. They are renewed if the data has moved, as in a copy of the optimiser."""
        if (addresses := [parameter.data_ptr() for parameter in self.parameters]) != self._addresses:
            self._views = [_as_array(_view_as_real(parameter.detach())) for parameter in self.parameters]
            self._addresses = addresses
        return self._views


class CapturableAdam:
    """torch's fused Adam. Unlike `Optimizer` it never synchronises, so a CUDA graph can capture its step."""

    checkpointed = ("means", "squares", "steps")

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.means, self.squares = ([torch.zeros_like(p) for p in self.parameters] for _ in range(2))
        self.steps = [parameter.new_zeros(()) for parameter in self.parameters]

    @torch.no_grad()
    def step(self, gradients: list[Tensor], learning_rate: float) -> None:
        arguments: tuple[Any, ...] = self.parameters, gradients, self.means, self.squares, [], self.steps
        _torch_adam(*arguments, lr=learning_rate, beta1=BETAS[0], beta2=BETAS[1])


@torch.no_grad()
def polyak_update(parameters: Iterable[Tensor], target_parameters: Iterable[Tensor], tau: float) -> None:
    """Move a target network's parameters the fraction `tau` of the way to the online network's."""
    for parameter, target in zip(parameters, target_parameters, strict=True):
        target.lerp_(parameter, tau)


def _compute_rectification(step: int) -> float:
    """RAdam's factor on Adam's step (Liu et al. 2020), or 0 while it takes plain momentum steps."""
    limit, decay = 2 / (1 - BETAS[1]) - 1, BETAS[1] ** step
    if (length := limit - 2 * step * decay / (1 - decay)) <= _MIN_RADAM_LENGTH:
        return 0.0
    return math.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))


def _view_as_real(tensor: Tensor) -> Tensor:
    """A complex number is two real parameters, and torch's gradient holds the derivative by each."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _as_array(tensor: Tensor) -> Array:
    return tensor.numpy() if tensor.is_cpu else tensor


def _get_namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else torch
