"""`hdpbench.simulate_market`: one recorded market, outside any task."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from hdpbench.core.errors import UserError
from hdpbench.envs.market.agent_markets import send_market_orders
from hdpbench.envs.market.batch import MarketBatch
from hdpbench.envs.market.engine.book import MAX_QUANTITY
from hdpbench.envs.market.engine.clock import MAX_TIME, OPEN
from hdpbench.envs.market.engine.options import (
    ClosingTime,
    Duration,
    MarketOptions,
    parse_duration,
    require_between,
)
from hdpbench.envs.market.recording.frames import DEFAULT_LEVELS, MarketRecording, validate_levels

_TimeOfDay = Annotated[Duration, require_between("09:30:00", "16:00:00")]


class _SimulationOptions(MarketOptions):
    mkt_close: ClosingTime = "10:00:00"
    seed: int = Field(ge=0, lt=2**32)
    market_orders: dict[_TimeOfDay, Annotated[int, Field(ge=-MAX_QUANTITY, le=MAX_QUANTITY)]]


def simulate_market(
    seed: int, *, levels: int = DEFAULT_LEVELS, market_orders: Mapping[str, int] | None = None, **options: Any
) -> MarketRecording:
    """ABIDES's `rmsc04` for this seed, by default until 10:00:00, with `levels` price levels in its book.

    `options` are the market's, such as `mkt_close`. `market_orders` adds a trader to the same market: it maps
    a time of day to the shares that it buys then, or sells if they are negative.
    """
    validate_levels(levels)
    for name in options.keys() & {"first_interval", "timestep_duration"}:
        raise UserError(f"{name} is an option of the market's tasks; simulate_market takes no steps")
    fixed = {
        "seed": seed,
        "market_orders": {} if market_orders is None else market_orders,
        "first_interval": "0s",
    }
    parsed = _SimulationOptions.parse(options | fixed)
    quantities: dict[int, int] = {}
    for text, quantity in parsed.market_orders.items():
        if (time := parse_duration(text)) >= parsed.close or time in quantities:
            cause = (
                "occurs twice" if time in quantities else f"is not before mkt_close = {parsed.mkt_close!r}"
            )
            raise UserError(f"market_orders: the time {text!r} {cause}")
        quantities[time] = quantity

    markets, slots = MarketBatch(parsed, 1, is_recorded=True, is_standalone=True), np.ones(1, np.bool_)
    # At each wake-up, the added trader sets the next. The first is at the open, and the last never comes.
    times = sorted({OPEN, *quantities, MAX_TIME})
    for time, next_time in pairwise(times):
        markets.view_blocks()["market"]["config"]["step_duration"] = next_time - time
        if time == OPEN:
            markets.reset(slots, np.array([parsed.seed]), np.zeros(1, np.int64))
        else:
            markets.run(slots)
        markets.begin_step(slots)
        send_market_orders(markets.blocks, np.array([quantities.get(time, 0)]))
    markets.run(slots)
    return MarketRecording(markets, levels)
