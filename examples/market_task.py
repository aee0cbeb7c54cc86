"""A market task of your own: `hdpbench run --plugin examples/market_task.py --envs patient-buyer`."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import hdpbench


class PatientBuyer(hdpbench.MarketTask):
    """Buy 200 shares below the mid: wait (0), or move the bid to 0, 1 or 2 cents under the best one."""

    name = "patient-buyer"
    test_episodes = 100

    def spaces(self):
        return Box(-np.inf, np.inf, (3,)), Discrete(4)

    def send_orders(self, actions):  # every array has a row per market
        market, is_moving = self.market, actions > 0
        market.cancel_order(market.order_ids.max(axis=1) * is_moving)
        market.place_limit_order(10 * is_moving, market.bid_prices[:, 0] - (actions - 1))

    def observe(self):
        market = self.market
        return np.column_stack([market.time_left, market.inventory / 200, market.mid - market.previous.mid])

    def compute_reward(self):
        now, before = self.market, self.market.previous
        return ((now.inventory - before.inventory) * now.mid + now.cash - before.cash) / 200

    def is_terminal(self):
        return self.market.inventory >= 200
