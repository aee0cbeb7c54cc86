"""Values that decay during training, such as ε and the learning rate."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hdpbench.core.errors import format_unknown_name
from hdpbench.core.options import Options


class Schedule(Options):
    """A value that falls from `start` to `floor`. A plain number is a constant."""

    start: float = Field(ge=0)
    """The first value."""
    decay: Literal["constant", "linear", "exponential"] = "constant"
    """How the value falls: by equal amounts until `over`, or by `factor` per unit."""
    floor: float = Field(0.0, ge=0)
    """The lowest value."""
    per: Literal["step", "episode", "success", "budget"] = "step"
    """The unit of time. The whole training budget is one unit of "budget"."""
    over: float | None = Field(None, gt=0)
    """How many units a linear decay takes."""
    factor: float | None = Field(None, gt=0, le=1)
    """What an exponential decay multiplies by in one unit."""
    delay: float = Field(0.0, ge=0)
    """How many units pass before the decay begins."""

    @model_validator(mode="before")
    @classmethod
    def _parse_number(cls, value: Any) -> Any:
        if isinstance(value, dict) and (
            unknown_keys := [key for key in value if key not in cls.model_fields]
        ):
            raise ValueError(format_unknown_name("schedule field", unknown_keys[0], cls.model_fields))
        return {"start": value} if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        for decay, name in (("linear", "over"), ("exponential", "factor")):
            if (self.decay == decay) != (getattr(self, name) is not None):
                raise ValueError(f'a schedule has {name!r} if, and only if, its decay is "{decay}"')
        if self.floor > self.start:
            raise ValueError("a schedule's floor must not exceed its start")
        return self

    def at(self, steps: int, episodes: int, successes: int, progress: float) -> float:
        """The value after so many steps, episodes and successes, with `progress` of the budget spent."""
        clock = {"step": steps, "episode": episodes, "success": successes, "budget": progress}[self.per]
        elapsed = max(clock - self.delay, 0)
        if self.over is not None:
            return max(self.start - (self.start - self.floor) * elapsed / self.over, self.floor)
        if self.factor is not None:
            return max(self.start * self.factor**elapsed, self.floor)
        return self.start

    @property
    def changes_every_step(self) -> bool:
        return self.decay != "constant" and self.per == "step"


def _validate_probability(schedule: Schedule) -> Schedule:
    if schedule.start > 1:
        raise ValueError("a probability cannot exceed 1")
    return schedule


ProbabilitySchedule = Annotated[Schedule, AfterValidator(_validate_probability)]
