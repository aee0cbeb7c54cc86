"""Code shared by ABIDES-Gym's two tasks, whose float32 observations end with the mid price's changes."""

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from hdpbench.core.problem import Float64Array
from hdpbench.envs.market.engine.options import MarketOptions
from hdpbench.envs.market.engine.state import Account
from hdpbench.envs.market.tasks.base import Cash, OrderSize
from hdpbench.envs.market.traders import learning_agent
from hdpbench.jit.routines import routine

UNBOUNDED = (-np.inf, np.inf)
UNIT_INTERVAL = (0.0, 1.0)
NON_NEGATIVE = (0.0, np.inf)


class AbidesGymOptions(MarketOptions):
    starting_cash: Cash = 1_000_000
    """In cents."""
    order_fixed_size: OrderSize = 10
    """The shares in each order."""
    state_history_length: int = Field(4, ge=1, le=10_000)
    """The observation ends with the differences between this many latest mids, oldest first."""


def make_observation_space(feature_bounds: list[tuple[float, float]], options: AbidesGymOptions) -> Box:
    low, high = np.array(feature_bounds + [UNBOUNDED] * (options.state_history_length - 1), np.float32).T
    return Box(low, high, dtype=np.float32)


@routine
def finish_observation(row: Float64Array, feature_count: int, account: Account) -> None:
    """Append the latest mid price change to the history after the features, and round `row` to float32."""
    mid_change = learning_agent.get_mid_change(account)
    for column in range(feature_count, len(row)):
        row[column] = mid_change if account.steps == 0 or column == len(row) - 1 else row[column + 1]
    for column in range(len(row)):
        row[column] = np.float32(row[column])
