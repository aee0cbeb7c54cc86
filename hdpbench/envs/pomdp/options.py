"""The options of the `pomdp` task."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hdpbench.core.options import Options

DEFAULT_INSTANCE = "courier"
MAX_FINITE_HORIZON = 1000


class PomdpOptions(Options):
    input_files = ("file",)

    file: str | None = Field(None, min_length=1)
    """A file in Cassandra's `.POMDP` format."""
    instance: Literal["courier", "machine-repair", "ring"] | None = None
    """A shipped model, instead of `file`. With neither, `courier`."""
    discount: float | None = Field(None, ge=0, le=1)
    """Replaces the model's discount."""
    horizon: int | None = Field(None, ge=1, le=MAX_FINITE_HORIZON)
    """Makes it a finite-horizon problem, which terminates after this many steps. A discount of 1 needs it."""
    reward: Literal["non-leaking", "sampled"] = "non-leaking"
    """`sampled` always pays the file's reward. `non-leaking` pays its expectation given the history wherever
    it could reveal the hidden state, so that the optimum also holds for agents that see rewards."""
    solver_budget: float = Field(10.0, gt=0, le=10_000)
    """The most operations, in billions, for the bounds, and as many for the best memoryless policy."""
    observe_state: bool = False
    """The task's twin, which needs no memory: the observation also has the belief."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.file and self.instance:
            raise ValueError("file and instance are both set; set one of them")
        return self
