"""Chrono initialisation (Tallec and Ollivier 2018): recurrent units whose time scales span the horizon."""

import torch
from torch import Tensor

from hdpbench.core.errors import UserError

_FAST_TIME_SCALE = 0.1


def chrono_time_scales(size: int, horizon: float) -> Tensor:
    """A time scale τ, in steps, for each of `size` units. Pass `problem.effective_horizon` as `horizon`.

    The first half are 0.1, and the others are log-spaced from 1 to twice the horizon. A unit should retain
    τ / (1 + τ) of its state at each step, as it does if the bias of its sigmoid forget gate is log τ.
    """
    if size < 1 or not horizon or horizon < 1:
        raise UserError(f"chrono_time_scales: size and horizon must be at least 1, not {size} and {horizon}")
    slow = (2 * horizon) ** torch.linspace(0, 1, size - size // 2)
    return torch.cat([torch.full((size // 2,), _FAST_TIME_SCALE), slow])
