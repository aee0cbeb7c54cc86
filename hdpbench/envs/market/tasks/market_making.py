"""Market making on the public `MarketTask`."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.market.tasks.base import OrderSize
from hdpbench.envs.market.tasks.market_task import MarketTask, MarketTaskOptions

QUOTE_DISTANCES = np.array([1, 4, 16])
"""In cents from the mid."""
_NEAR, _MIDDLE, _FAR = range(len(QUOTE_DISTANCES))


class MarketMakingOptions(MarketTaskOptions):
    order_fixed_size: OrderSize = 10
    """The shares in each order."""
    max_orders: int = Field(5, ge=1, le=1000)
    """The inventory limit, in orders: a side is not quoted if its fill would pass it."""
    inventory_penalty: float = Field(0.1, ge=0, le=1e6)
    """A step's cost, in cents a share, of the squared inventory in orders."""


class MarketMaking(MarketTask):
    """Quote both sides of the ABIDES market, and earn the spread without building up an inventory.

    Each step replaces both quotes. Action 3i + j puts the bid at distance i from the mid and the ask at
    distance j, of 1, 4 and 16 cents. The agent observes the fraction of time left, its inventory as a
    fraction of the limit, the mid's latest change and the spread in cents, and the best level's imbalance. It
    earns its change in marked-to-market value, in cents a share of one order, less the inventory penalty.
    """

    Options = MarketMakingOptions
    default_remark = "no optimal or memoryless return is known, so it shows returns only"
    test_episodes = 500

    def spaces(self) -> tuple[Box, Discrete]:
        low, high = [0, -np.inf, -np.inf, 0, -1], [1, np.inf, np.inf, np.inf, 1]
        return Box(np.array(low), np.array(high), dtype=np.float64), Discrete(len(QUOTE_DISTANCES) ** 2)

    def send_orders(self, actions: Actions) -> None:
        market, size = self.market, self.options.order_fixed_size
        market.cancel_all()
        for sign, indices in zip((1, -1), np.divmod(actions, len(QUOTE_DISTANCES)), strict=True):
            is_within_limit = sign * market.inventory + size <= self.options.max_orders * size
            market.place_limit_order(
                sign * size * is_within_limit, market.mid - sign * QUOTE_DISTANCES[indices]
            )

    def observe(self) -> Float64Array:
        market, limit = self.market, self.options.max_orders * self.options.order_fixed_size
        bids, asks = market.bid_sizes[:, 0], market.ask_sizes[:, 0]
        spread, imbalance = (
            market.ask_prices[:, 0] - market.bid_prices[:, 0],
            (bids - asks) / np.maximum(bids + asks, 1),
        )
        change = market.mid - market.previous.mid
        return np.column_stack([market.time_left, market.inventory / limit, change, spread, imbalance])

    def compute_reward(self) -> Float64Array:
        market, size = self.market, self.options.order_fixed_size
        penalty = self.options.inventory_penalty * (market.inventory / size) ** 2
        return (market.value - market.previous.value) / size - penalty

    def scripts(self) -> dict[str, Script]:
        def quote_with_skew(observation: Float64Array, notes: Float64Array) -> Actions:
            position = np.rint(observation[:, 1] * self.options.max_orders)
            bid, ask = (
                np.select([held > 0, held < 0], [_FAR, _NEAR], _MIDDLE) for held in (position, -position)
            )
            return len(QUOTE_DISTANCES) * bid + ask

        description = "quote 4 cents from the mid, or 1 cent to reduce an inventory and 16 to add to it"
        return {"baseline": Script(description, quote_with_skew)}
