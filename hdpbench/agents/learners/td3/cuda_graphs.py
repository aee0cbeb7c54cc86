"""CUDA graphs. A GPU finishes a small network's operation before Python can launch the next."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from hdpbench.core.problem import Float32Array


class CudaGraphFunction:
    """Calls a function of tensors on arrays. On a GPU it is captured once, and then replayed in one launch.

    So the arrays must keep their shapes, the function must keep its state in tensors that it changes in
    place, and its result lasts only until the next call.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arrays: Float32Array) -> Tensor:
        tensors = list(map(torch.from_numpy, arrays))
        if self.device.type == "cpu":
            return self.function(*tensors)
        if self.graph is not None:
            for argument, tensor in zip(self.arguments, tensors, strict=True):
                argument.copy_(tensor)
            self.graph.replay()
            return self.result
        self.arguments: list[Tensor] = [tensor.to(self.device) for tensor in tensors]
        result = self.function(*self.arguments)  # a capture computes nothing, and cannot initialise cuBLAS
        gc.collect()  # freeing an earlier run's graph during a capture would invalidate it
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.result: Tensor = self.function(*self.arguments)
        return result
