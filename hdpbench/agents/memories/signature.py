"""The signature of the history as a memory. It has no weights, so each step's is computed once."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hdpbench.agents.memories.inputs import InputEncoder, TimeStep
from hdpbench.agents.memories.stack import FixedMemoryOptions, NoMemory
from hdpbench.agents.signature.features import SignatureFeatures, count_all_terms
from hdpbench.agents.signature.histories import SignatureState
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.core.problem import Float32Array, Float64Array, Problem

MAX_TERMS = 20_000


class SignatureMemoryOptions(FixedMemoryOptions, SignatureOptions):
    scaling: Literal[False] = False
    """The learner standardises the terms itself: see `normalise`."""


class FadingSignatureOptions(SignatureMemoryOptions):
    term_budget: int = Field(50, ge=1)
    fading_rates: list[Annotated[float, Field(ge=0, le=100)]] = Field([0.0, 0.3], min_length=1, max_length=64)
    oscillation_terms: int = Field(256, ge=0)
    log_signature: bool = True
    head: list[Annotated[int, Field(ge=1, le=4096)]] = Field([32, 64], max_length=16)
    """Hidden layer sizes. The first is narrow, so that its parameter count is near the other memories'."""


class SignatureEncoder(InputEncoder):
    """The usual inputs, then the signature. With `previous_action`, the path has a channel for the action."""

    def __init__(self, problem: Problem, options: Any, seed: int) -> None:
        super().__init__(problem, options, seed)
        self.features = SignatureFeatures(problem, options, seed, options.previous_action)
        self.size += self.features.size

    @classmethod
    def get_max_size(cls, problem: Problem, options: Any) -> int:
        shape = SignatureFeatures.validate(problem, options, options.previous_action, MAX_TERMS)
        return super().get_max_size(problem, options) + count_all_terms(problem, options, *shape)

    def create_history(self, size: int) -> SignatureState:
        return self.features.new_memory(size)

    def advance(self, history: SignatureState, time_step: TimeStep) -> Float32Array:
        observation, action, episode_step = time_step
        return self._encode(
            time_step, self.features.observe(history, observation, episode_step == 0, False, action)
        )

    def peek(self, history: SignatureState, time_step: TimeStep) -> Float32Array:
        observation, action, _ = time_step
        return self._encode(time_step, self.features.peek(history, observation, action))

    def _encode(self, time_step: TimeStep, terms: Float64Array) -> Float32Array:
        return np.concatenate([super().peek(None, time_step), terms], axis=1, dtype=np.float32)


class Signature(NoMemory):
    """Deep Q-learning on the signature of the history: the controlled comparison for the recurrent agents."""

    label = "signature"
    family = "signature"
    Options: ClassVar[type[SignatureMemoryOptions]] = SignatureMemoryOptions
    capacity_options: ClassVar[tuple[str, ...]] = ("head", "term_budget")
    Inputs = SignatureEncoder

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {
            "term_budget": trial.suggest_categorical("term_budget", [40, 160, 400]),
            "log_signature": trial.suggest_categorical("log_signature", [False, True]),
        }


class FadingSignature(Signature):
    """Deep Q-learning on signatures that forget: fading ones at several rates, and oscillating ones."""

    label = "fading signature"
    Options = FadingSignatureOptions
    capacity_options = ("head", "oscillation_terms")

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {
            "term_budget": trial.suggest_categorical("term_budget", [20, 50, 160]),
            "fading_rates": [0.0, trial.suggest_float("fading_rate", 0.01, 0.5, log=True)],
            "log_signature": trial.suggest_categorical("log_signature", [False, True]),
            "oscillation_terms": trial.suggest_categorical("oscillation_terms", [64, 128, 256]),
        }
