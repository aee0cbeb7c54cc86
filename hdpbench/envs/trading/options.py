"""The options of the trading task."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from hdpbench.envs.trading.features import FEATURES
from hdpbench.prices.options import AdjustOptions


class TradingOptions(AdjustOptions):
    input_files = ("data",)

    data: str | None = None
    """A CSV or Parquet file of candles. Unless set, the shipped daily prices of 2000 to 2013."""
    train_share: float = Field(0.7, gt=0, lt=1)
    """The fraction of the bars, from the oldest, that is for training."""
    validation_share: float = Field(0.15, gt=0, lt=1)
    """The fraction that follows, on which the model is selected. The rest is the test part."""
    transaction_cost: float = Field(0.0003, ge=0, le=0.05)
    """The cost of a trade, as a fraction of the amount traded."""
    max_position: float = Field(1.0, gt=0, le=10)
    """The largest position that an order can reach, as a multiple of the account's value."""
    shorting: bool = False
    """Whether −1 means the largest short position, instead of selling all."""
    action: Literal["order", "target"] = "order"
    """An order moves the position that fraction of the way to its limit. A target is the new position."""
    reward: Literal["log-return", "shaped"] = "log-return"
    """The log return of the account, or the sum of five clipped terms, which does not track profit."""
    warmup_steps: int = Field(62, ge=0, le=100_000)
    """The number of bars observed before the first trade. 62 fills a window of 63 observations."""
    max_timesteps: int | None = Field(None, ge=1)
    """The maximum trading steps of a training episode, which then starts at a random bar. Unless set, it is
    1.5 times the training rows, and so never binds."""
    bars_per_year: float | None = Field(None, gt=0)
    """Annualises the Sharpe ratio. Unless set, 252 for exchange days, and otherwise measured."""
    scaler: dict[Literal["mean", "deviation"], list[float]] | None = None
    """The `mean` and `deviation` that standardise each feature. Unless set, fitted on the training rows."""

    @field_validator("scaler")
    @classmethod
    def _validate_scaler(cls, scaler: dict[str, list[float]] | None) -> dict[str, list[float]] | None:
        if scaler is not None:
            if [len(values) for values in scaler.values()] != [len(FEATURES)] * 2:
                raise ValueError(f"mean and deviation must each have {len(FEATURES)} numbers")
            if min(scaler["deviation"]) < 0:
                raise ValueError("deviation must not be negative")
        return scaler

    @model_validator(mode="after")
    def _validate_fractions(self) -> Self:
        if self.train_share + self.validation_share >= 1:
            raise ValueError("train_share and validation_share must leave some bars for the test part")
        return self
