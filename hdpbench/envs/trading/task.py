"""The trading task."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hdpbench.core.problem import Actions, BoolArray, Columns, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, Task
from hdpbench.envs.trading.account import ACCOUNT_DTYPE, TERMS, AccountConfig, observe_accounts, step_accounts
from hdpbench.envs.trading.features import FEATURES
from hdpbench.envs.trading.history import CLIP, cache_history, load_history
from hdpbench.envs.trading.migration import migrate_from_version_1
from hdpbench.envs.trading.options import TradingOptions

WEIGHT_INDEX = len(FEATURES)
"""The position's index in an observation. The drawdown follows it."""


class Trading(Task):
    """Trade one asset on a history of candles, split in time into training, validation and test parts.

    Each step shows one bar's features, the position and the drawdown. An action in (−1, 1) is filled at the
    next open: −1 sells all, 0 holds, and 1 buys the most possible. The end of a part is a truncation.
    """

    Options = TradingOptions
    options: TradingOptions
    version = 2
    task_kind = "price history"
    has_goal = False
    selection_metric = "sharpe"
    test_episodes = 1
    test_width = 1

    def __init__(self, options: TradingOptions, size: int = 1, phase: Phase = "train") -> None:
        super().__init__(options, size, phase)
        self.history = load_history(options)
        self.part = self.history.parts[phase]
        self.trading_steps = len(self.part) - 1
        if phase == "train" and options.max_timesteps:
            self.trading_steps = min(self.trading_steps, options.max_timesteps)
        self.warmup = options.warmup_steps
        # Agents are built once, so the horizon covers every phase.
        held_out = max(len(self.history.parts["validation"]), len(self.history.parts["test"])) - 1
        self.horizon = self.warmup + max(self.trading_steps, held_out)
        self.config = AccountConfig(
            cost=options.transaction_cost,
            max_weight=options.max_position,
            min_weight=-options.max_position if options.shorting else 0.0,
            is_target_action=options.action == "target",
            is_shaped=options.reward == "shaped",
        )
        self.accounts = np.zeros(size, ACCOUNT_DTYPE)

    @classmethod
    def migrate_options(cls, options: dict[str, Any], version: int) -> dict[str, Any]:
        return migrate_from_version_1(options) if version == 1 else options

    def get_fitted_options(self) -> dict[str, Any]:
        return {"scaler": {"mean": self.history.mean.tolist(), "deviation": self.history.deviation.tolist()}}

    def spaces(self) -> tuple[Box, Box]:
        return Box(-CLIP, CLIP, (WEIGHT_INDEX + 2,), np.float64), Box(-1.0, 1.0, (1,), np.float64)

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        cache_history(self.history)  # only now, so that checking a matrix caches no history
        start_count = len(self.part) - self.trading_steps  # one, unless max_timesteps binds
        accounts = np.zeros(np.count_nonzero(slots), ACCOUNT_DTYPE)
        if start_count > 1:
            accounts["first_row"] = [np.random.default_rng(s).integers(start_count) for s in seeds[slots]]
        accounts["first_row"] += self.part.start
        accounts["row"] = accounts["first_row"] - self.warmup
        accounts["last_row"] = accounts["first_row"] + self.trading_steps
        accounts["cash"] = accounts["value"] = accounts["peak"] = 1
        accounts["return_min"], accounts["return_max"] = np.inf, -np.inf
        self.accounts[slots] = accounts
        self.reward[slots], self.terminated[slots], self.truncated[slots] = 0, False, False
        self._write_observations(slots)

    def step(self, actions: Actions, slots: BoolArray) -> None:
        prices = self.history.open, self.history.close, self.history.trend
        outputs = self.reward, self.terminated, self.truncated
        step_accounts(self.accounts, actions, slots, self.config, *prices, *outputs)
        self._write_observations(slots)

    def scripts(self) -> dict[str, Script]:
        def buy_and_hold(observation: Float64Array, notes: Float64Array) -> Actions:
            is_flat = observation[:, WEIGHT_INDEX, None] == 0
            return (is_flat | self.config.is_target_action).astype(np.float64)

        return {
            "baseline": Script("buy-and-hold", buy_and_hold),
            "cash": Script("never trade", lambda observation, notes: np.zeros((len(observation), 1))),
        }

    def info(self) -> Columns:
        accounts, row = self.accounts, self.accounts["row"]
        return {
            "time": self.history.time[row],
            "price": self.history.close[row],
            "portfolio_value": accounts["value"].copy(),
            "cash": accounts["cash"].copy(),
            "units": accounts["units"].copy(),
            **dict(zip(TERMS, accounts["terms"].T.copy(), strict=True)),
        }

    def metrics(self) -> Columns:
        accounts = self.accounts.copy()
        return_count = accounts["row"] - accounts["first_row"]
        deviation = np.sqrt(accounts["return_squares"] / np.where(return_count > 1, return_count - 1, np.nan))
        is_varying = deviation > 1e-12  # constant returns differ by rounding alone
        sharpe = accounts["return_mean"] / np.where(is_varying, deviation, np.nan)
        return {
            "total_return": accounts["value"] - 1,
            "sharpe": sharpe * np.sqrt(self.history.bars_per_year),
            "max_drawdown": accounts["max_drawdown"],
            "return_mean": accounts["return_mean"],
            "return_sd": deviation,
            **{name: accounts[name] for name in ("return_min", "return_max", "turnover")},
            **dict(zip(TERMS, accounts["term_totals"].T, strict=True)),
        }

    def close(self) -> None:
        vars(self).pop("history", None)  # a closed task can stay alive until the next garbage collection

    def _write_observations(self, slots: BoolArray) -> None:
        history = self.history
        observe_accounts(self.accounts, slots, history.features, history.close, CLIP, self.observation)
