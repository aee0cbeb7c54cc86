"""The backends that wrap other libraries. Each class holds its library's workarounds."""

import numpy as np

from hdpbench.agents.signature.backends.backend import Backend
from hdpbench.core.problem import Float64Array


class Signatory(Backend):
    def compute_signatures(self, paths: Float64Array) -> Float64Array:
        return self._call_signatory(paths)

    def extend(self, signatures: Float64Array, paths: Float64Array) -> None:
        import torch

        start, initial = torch.tensor(paths[:, 0]), torch.from_numpy(signatures)
        signatures[:] = self._call_signatory(paths[:, 1:], basepoint=start, initial=initial)

    def compute_prefixes(self, paths: Float64Array) -> Float64Array:
        return self._call_signatory(paths, stream=True)

    def _call_signatory(self, paths: Float64Array, **keywords: object) -> Float64Array:
        import signatory
        import torch

        return np.ascontiguousarray(signatory.signature(torch.tensor(paths), self.depth, **keywords).numpy())


class Iisignature(Backend):
    """Its own `sigjoin` and `sigcombine` round to float32, so segments are joined by the base class."""

    def compute_signatures(self, paths: Float64Array) -> Float64Array:
        import iisignature

        return iisignature.sig(paths, self.depth)

    def compute_prefixes(self, paths: Float64Array) -> Float64Array:
        import iisignature

        return iisignature.sig(paths, self.depth, 2)


class Esig(Backend):
    def compute_signatures(self, paths: Float64Array) -> Float64Array:
        import esig

        # esig's floating-point time grid gains an entry at some lengths, the first of them 50. With a power
        # of two the grid is exact, and repeating the last point leaves the signature as it is.
        length = paths.shape[1]
        padding = (1 << (length - 1).bit_length()) - length
        padded = np.pad(paths, [(0, 0), (0, padding), (0, 0)], mode="edge") if padding else paths
        return np.array([esig.stream2sig(path, self.depth)[1:] for path in padded])


class Pysiglib(Backend):
    """It warns about any array that is a view, hence the copies."""

    def compute_signatures(self, paths: Float64Array) -> Float64Array:
        import pysiglib

        return pysiglib.sig(paths.copy(), self.depth)

    def extend(self, signatures: Float64Array, paths: Float64Array) -> None:
        import pysiglib

        signatures[:] = pysiglib.sig_combine(
            signatures.copy(), self.compute_signatures(paths), self.channels, self.depth
        )
