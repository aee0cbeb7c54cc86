"""Signatures of nested windows, the rival of `sig-fading-q` in examples/fading-ablation.toml."""

import numpy as np

from hdpbench.agents.memories.signature import Signature, SignatureEncoder


class DyadicEncoder(SignatureEncoder):
    """The whole history's signature, then those of the latest 1, 2, 4 and more steps."""

    def __init__(self, problem, options, seed):
        super().__init__(problem, options, seed)
        changes = [{"window": 2**level + 1, "basepoint": False} for level in range(options.windows)]
        self.windows = [SignatureEncoder(problem, options.model_copy(update=c), seed) for c in changes]
        self.size += sum(window.features.size for window in self.windows)

    def create_history(self, size):
        return [super().create_history(size), *(window.create_history(size) for window in self.windows)]

    def advance(self, history, time_step):
        return self._concatenate(SignatureEncoder.advance, history, time_step)

    def peek(self, history, time_step):
        return self._concatenate(SignatureEncoder.peek, history, time_step)

    def _concatenate(self, method, history, time_step):
        parts = [
            method(window, state, time_step)[:, -window.features.size :]
            for window, state in zip(self.windows, history[1:], strict=True)
        ]
        return np.hstack([method(self, history[0], time_step), *parts])


class DyadicSignature(Signature):
    """Deep Q-learning on the signatures of dyadic windows."""

    name = "sig-dyadic-q"
    label = "dyadic signatures"
    Inputs = DyadicEncoder

    class Options(Signature.Options):
        windows: int = 7
        """The number of windows. The longest has 2 to the power of one less than this steps."""
