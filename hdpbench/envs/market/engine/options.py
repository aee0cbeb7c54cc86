"""The options of the market and of its clock, under ABIDES's names."""

import datetime
import re
from fractions import Fraction
from typing import Annotated, Any, Self

from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hdpbench.core.options import Options
from hdpbench.envs.market.engine.clock import OPEN

_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "sec": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
MAX_ORDERS = 20_000_000
"""The limit on the expected orders per episode: about 500 times those of a default day."""
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"


def parse_duration(text: str) -> int:
    """The nanoseconds in a duration such as "10s", "5min" or "00:05:00"."""
    if clock := re.fullmatch(r"([0-9]{1,2}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,9})?)", text.strip()):
        hours, minutes, seconds = map(Fraction, clock.groups())
        return int(hours * _UNITS["h"] + minutes * _UNITS["min"] + seconds * _UNITS["s"])
    if amount := re.fullmatch(rf"({_NUMBER}) ?({'|'.join(_UNITS)})", text.strip().lower()):
        return int(Fraction(amount[1]) * _UNITS[amount[2]])
    raise ValueError('expected a duration such as "10s", "250ms", "5min" or "00:05:00"')


def _convert_to_string(value: Any) -> Any:
    """TOML parses an unquoted 10:05:00 as a time. A bare number then fails validation for lack of a unit."""
    return str(value) if isinstance(value, datetime.time | int | float) else value


def require_between(minimum: str, maximum: str) -> AfterValidator:
    def check_range(text: str) -> str:
        if not parse_duration(minimum) <= parse_duration(text) <= parse_duration(maximum):
            raise ValueError(f"expected a duration between {minimum} and {maximum}")
        return text

    return AfterValidator(check_range)


Duration = Annotated[str, BeforeValidator(_convert_to_string)]
ClosingTime = Annotated[Duration, require_between("09:30:01", "16:00:00")]
FirstInterval = Annotated[Duration, require_between("0s", "06:30:00")]
StepDuration = Annotated[Duration, require_between("1ms", "3h")]


class MarketOptions(Options):
    mkt_close: ClosingTime = "16:00:00"
    """When the market closes, in whole seconds. It opens at 09:30:00."""
    first_interval: FirstInterval = "00:05:00"
    """The time from the open to the first observation."""
    timestep_duration: StepDuration = "60s"
    """The time between steps."""
    num_noise_agents: int = Field(1000, ge=0, le=50_000)
    """Noise traders, who each send one order at some time between 09:00 and 16:00."""
    num_value_agents: int = Field(102, ge=0, le=10_000)
    """Value traders, who quote around a noisy view of the fundamental value."""
    num_momentum_agents: int = Field(12, ge=0, le=1000)
    """Momentum traders, who follow a moving-average crossover."""
    num_market_makers: int = Field(2, ge=0, le=20)
    """Market makers, who quote ladders around the mid. ABIDES always has two."""
    lambda_a: float = Field(5.7e-12, ge=1e-15, le=1e-9)
    """A value trader's arrival rate, in wake-ups per nanosecond."""
    fund_vol: float = Field(5e-5, ge=0, le=1e-2)
    """The fundamental value's volatility, in cents per square root of a nanosecond."""
    megashock_lambda_a: float = Field(2.77778e-18, ge=1e-30, le=1e-10)
    """The arrival rate of megashocks, jumps of about $10 in the fundamental value, per nanosecond."""
    mm_pov: float = Field(0.025, ge=0, le=1)
    """Participation rate: the size of each ladder order, as a fraction of the recently transacted volume."""
    mm_num_ticks: int = Field(10, ge=1, le=200)
    """The orders on each side of a ladder."""
    mm_wake_up_freq: Annotated[Duration, require_between("100ms", "06:30:00")] = "60s"
    """The mean time between a market maker's ladders, and the lookback period of transacted volume."""
    mm_min_order_size: int = Field(1, ge=1, le=1_000_000)
    """The minimum size of an order in a ladder."""
    mm_price_skew: float = Field(4, ge=0, le=10_000)
    """How many cents a ladder shifts when all recent volume was on one side."""
    mm_level_spacing: float = Field(5, ge=0, le=1000)
    """The distance between a ladder's price levels, in smoothed spreads."""
    mm_spread_alpha: float = Field(0.75, ge=0, le=1)
    """The weight of the newest spread in a market maker's smoothed spread."""

    @property
    def close(self) -> int:
        return parse_duration(self.mkt_close)

    @property
    def first_wakeup(self) -> int:
        """The time of the first observation, since midnight."""
        return OPEN + parse_duration(self.first_interval)

    @property
    def step_duration(self) -> int:
        return parse_duration(self.timestep_duration)

    def copy_to_fields(self, records: NDArray[Any]) -> None:
        """Set each field of `records` that has the name of an option or of a property."""
        for name in set(records.dtype.names or ()).intersection(dir(self)):
            records[name] = getattr(self, name)

    @model_validator(mode="after")
    def _check_hours(self) -> Self:
        if self.close % _UNITS["s"]:
            raise ValueError(f"mkt_close = {self.mkt_close!r}: it must be a whole second")
        if self.first_wakeup >= self.close:
            raise ValueError(f"first_interval = {self.first_interval!r} does not end before mkt_close")
        return self

    @model_validator(mode="after")
    def _check_activity(self) -> Self:
        ladder_rate = self.num_market_makers * 2 * self.mm_num_ticks / parse_duration(self.mm_wake_up_freq)
        orders = (self.num_value_agents * self.lambda_a + ladder_rate) * (self.close - OPEN)
        if orders > MAX_ORDERS:
            raise ValueError(
                f"the value traders and market makers would send {orders:,.0f} orders in an episode; "
                f"the limit is {MAX_ORDERS:,}"
            )
        return self
