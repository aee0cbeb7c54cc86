"""The account. An order placed at one bar's close is filled at the next open, and valued at its close."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import BoolArray, Float64Array
from hdpbench.jit.kernels import kernel

HOLD_THRESHOLD = 0.05
"""A smaller order is a hold."""
MIN_VALUE = 0.25
"""The episode terminates when the account, which starts at 1, is worth less."""

TERMS = ("return_reward", "profit_reward", "excessive_cost_penalty", "drawdown_penalty", "hold_penalty")
"""The shaped reward is the first two less the others."""

ACCOUNT_DTYPE = np.dtype(
    [(name, np.int64) for name in ("row", "first_row", "last_row")]
    + [(name, np.float64) for name in ("cash", "units", "value", "peak", "max_drawdown", "turnover")]
    + [(name, np.float64) for name in ("return_mean", "return_squares", "return_min", "return_max")]
    + [(name, np.float64, len(TERMS)) for name in ("terms", "term_totals")]
)


class AccountConfig(NamedTuple):
    cost: float
    max_weight: float
    min_weight: float
    """The limits of the position, as multiples of the account's value."""
    is_target_action: bool
    is_shaped: bool


@kernel
def step_accounts(
    accounts: NDArray[Any],
    actions: Float64Array,
    slots: BoolArray,
    config: AccountConfig,
    open_: Float64Array,
    close: Float64Array,
    trend: Float64Array,
    reward: Float64Array,
    terminated: BoolArray,
    truncated: BoolArray,
) -> None:
    for slot in range(len(accounts)):
        if not slots[slot]:
            continue
        account, row = accounts[slot], accounts[slot].row
        reward[slot] = 0
        if account.first_row <= row < account.last_row:
            action = actions[slot, 0]
            reward[slot] = _step_account(account, action, config, open_[row + 1], close[row + 1], trend[row])
        account.row = min(row + 1, account.last_row)
        terminated[slot] = account.value < MIN_VALUE
        truncated[slot] = account.row == account.last_row and not terminated[slot]


@kernel
def observe_accounts(
    accounts: NDArray[Any],
    slots: BoolArray,
    features: NDArray[Any],
    close: Float64Array,
    clip: float,
    out: Float64Array,
) -> None:
    """The current bar's features, then the position's weight and the drawdown."""
    for slot in range(len(accounts)):
        if slots[slot]:
            account = accounts[slot]
            for feature in range(features.shape[1]):
                out[slot, feature] = features[account.row, feature]
            weight = account.units * close[account.row] / account.value if account.value > 0 else 0.0
            out[slot, -2] = min(max(weight, -clip), clip)
            out[slot, -1] = min(1 - account.value / account.peak, 1.0)


@kernel(inline="always")
def _step_account(
    account: Any, action: float, config: AccountConfig, price: float, close: float, trend: float
) -> float:
    """Act, move to the next close, and return the reward."""
    old_value, old_units = account.value, account.units
    weight, is_hold, cost = _fill_order(account, action, config, price)
    account.value = account.cash + account.units * close
    account.peak = max(account.peak, account.value)
    bar_return, drawdown = account.value / old_value - 1, 1 - account.value / account.peak
    _update_statistics(account, bar_return, drawdown)

    expected_profit = (account.units - old_units) * (close - price)
    could_follow = weight * np.sign(trend) < 0.5 and (trend > 0 or config.min_weight < 0 or weight > 0)
    terms = account.terms
    terms[0] = _clip_unit(10 * bar_return)
    terms[1] = _clip_unit(10 * expected_profit / old_value)
    terms[2] = _clip_unit(10 * (cost - max(expected_profit, 0.0)) / old_value)
    terms[3] = _clip_unit(2 * drawdown)
    terms[4] = min(abs(trend), 0.1) if is_hold and could_follow else 0.0
    for index in range(len(terms)):
        account.term_totals[index] += terms[index]
    if config.is_shaped:
        return terms[0] + terms[1] - terms[2] - terms[3] - terms[4]
    return np.log(max(account.value, 0.01) / old_value)  # a short position can lose more than everything


@kernel(inline="always")
def _fill_order(
    account: Any, action: float, config: AccountConfig, price: float
) -> tuple[float, bool, float]:
    """Trade at `price`. Returns the weight before, whether the action was to hold, and the cost."""
    value = account.cash + account.units * price
    if value <= config.cost * abs(account.units) * price:  # a gap has left too little to pay for a trade
        return 0.0, False, 0.0
    weight = account.units * price / value
    if config.is_target_action:
        target = max(action * config.max_weight, config.min_weight)
        is_hold = abs(target - weight) < HOLD_THRESHOLD * config.max_weight
    else:
        limit = config.max_weight if action > 0 else config.min_weight
        is_hold = abs(action) < HOLD_THRESHOLD
        target = weight if is_hold else limit - (1 - abs(action)) * (limit - weight)
    if target == weight:
        return weight, is_hold, 0.0

    # The amount that reaches the target weight once its own cost is paid.
    amount = abs(target - weight) * value / (1 + config.cost * target * np.sign(target - weight))
    cost = config.cost * amount
    account.cash, account.units = (1 - target) * (value - cost), target * (value - cost) / price
    account.turnover += amount / value
    return weight, is_hold, cost


@kernel(inline="always")
def _update_statistics(account: Any, bar_return: float, drawdown: float) -> None:
    """Welford's running variance, which stays exact for returns that barely vary."""
    delta = bar_return - account.return_mean
    account.return_mean += delta / (account.row + 1 - account.first_row)
    account.return_squares += delta * (bar_return - account.return_mean)
    account.return_min = min(account.return_min, bar_return)
    account.return_max = max(account.return_max, bar_return)
    account.max_drawdown = max(account.max_drawdown, drawdown)


@kernel(inline="always")
def _clip_unit(number: float) -> float:
    return min(max(number, 0.0), 1.0)
