"""The interface of a signature backend."""

from abc import ABC, abstractmethod

import numpy as np

from hdpbench.agents.signature.words import count_terms
from hdpbench.core.problem import Float64Array


class Backend(ABC):
    """Signatures of one channel count and depth, without the scalar term.

    All arrays are C-contiguous float64. Paths have the shape (batch, length, channels), with at least one
    path and two points, and signatures the shape (batch, terms).
    """

    def __init__(self, channels: int, depth: int) -> None:
        self.channels = channels
        self.depth = depth
        self.terms = count_terms(channels, depth)

    @abstractmethod
    def compute_signatures(self, paths: Float64Array) -> Float64Array:
        """The signature of each whole path."""

    def extend(self, signatures: Float64Array, paths: Float64Array) -> None:
        """Extend each signature, in place, along a path that starts at its last point."""
        sizes = [self.channels**level for level in range(1, self.depth)]
        left, right = (
            np.split(s, np.cumsum(sizes), axis=1) for s in (signatures, self.compute_signatures(paths))
        )
        for level in reversed(range(self.depth)):  # Chen's identity; a level needs the old lower ones
            left[level] += right[level]
            for split in range(level):
                product = left[split][:, :, None] * right[level - split - 1][:, None, :]
                left[level] += product.reshape(len(paths), -1)

    def compute_prefixes(self, paths: Float64Array) -> Float64Array:
        """The signature up to each point after the first, in the shape (batch, length - 1, terms)."""
        running = np.zeros((len(paths), self.terms))
        result = np.empty((len(paths), paths.shape[1] - 1, self.terms))
        for segment in range(result.shape[1]):
            self.extend(running, paths[:, segment : segment + 2].copy())
            result[:, segment] = running
        return result
