"""The short convolution that Mamba and DeltaNet apply before their recurrence."""

import torch
from torch import Tensor, nn


class ShortConvolution(nn.Module):
    """A linear layer, a depthwise causal convolution of `kernel_size` steps, and SiLU.

    The first two are computed as one linear map of the latest inputs, so the state holds only those.
    """

    def __init__(self, input_size: int, channel_count: int, kernel_size: int) -> None:
        super().__init__()
        self.kernel_size, self.state_size = kernel_size, (kernel_size - 1) * input_size
        self.projection = nn.Parameter(torch.randn(channel_count, input_size) * input_size**-0.5)
        self.kernel = nn.Parameter(nn.functional.normalize(torch.randn(channel_count, kernel_size, 1), dim=1))
        self.bias = nn.Parameter(torch.zeros(channel_count))

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Shaped as `Memory.forward`. `state` is the previous `kernel_size` − 1 inputs, oldest first."""
        _, batch, size = inputs.shape
        history = torch.cat([state, inputs.transpose(0, 1).reshape(batch, -1)], dim=1)
        windows = history.unfold(1, self.kernel_size * size, size).transpose(0, 1).contiguous()
        weights = (self.kernel * self.projection[:, None]).flatten(1)
        return nn.functional.silu(nn.functional.linear(windows, weights, self.bias)), windows[-1, :, size:]
