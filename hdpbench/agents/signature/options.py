"""The options that all signature agents share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from hdpbench.agents.signature.backends import BackendName
from hdpbench.agents.signature.words import MAX_DEPTH
from hdpbench.core.options import Options


class SignatureOptions(Options):
    backend: BackendName = "native"
    """The library that computes the signatures."""
    depth: int | None = Field(None, ge=1, le=MAX_DEPTH)
    """The truncation depth. By default, the greatest that gives at most `term_budget` terms."""
    term_budget: int = Field(160, ge=1)
    """The maximum number of terms at the default depth, which is never below 2 or above 7."""
    time_channel: bool = True
    """Time augmentation: a channel from 0 to 1 over the horizon, or over 100 steps if that is unknown."""
    basepoint: bool | list[float] = True
    """A point prepended to remove translation invariance: zeros (true), none (false), or as given."""
    window: int | None = Field(None, ge=1, le=10_000)
    """Sliding window: the number of latest points that the path keeps. By default, all."""
    lead_lag: bool = False
    """Lead-lag transform: a lagged copy of each channel but time, so level 2 holds quadratic variation."""
    log_signature: bool = False
    """Whether the features are the logsignature, as its coefficients at the Lyndon words."""
    projection: int = Field(8, ge=1)
    """Random projection: an observation with more channels is projected onto this many orthogonal ones."""
    scaling: bool = True
    """Max-abs scaling: whether each term is divided by its largest absolute value in training."""
    fading_rates: list[Annotated[float, Field(ge=0, le=100)]] = Field([0.0], min_length=1, max_length=64)
    """A signature for each rate, in which an increment that is n steps old has the weight exp(−n rate)."""
    oscillation_terms: int = Field(0, ge=0)
    """About how many more terms are exponentially weighted signatures, each rotating at its own frequency."""
    oscillation_depth: int = Field(1, ge=1, le=MAX_DEPTH)
    """Their truncation depth. At 1 they are a linear state-space model."""

    @property
    def is_fading(self) -> bool:
        return self.fading_rates != [0] or self.oscillation_terms > 0

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.is_fading:
            raise ValueError("window cannot be combined with fading_rates or oscillation_terms")
        return self
