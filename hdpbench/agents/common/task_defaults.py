"""Defaults that learners derive from the task and the training budget."""

import math

from hdpbench.agents.base import AgentOptions
from hdpbench.core.problem import Problem

IMMEDIATE_REWARD_DISCOUNT = 0.5
"""Where an action affects only its own reward, later rewards add nothing but noise to its target."""
LEARNING_STARTS_FRACTION = 1 / 8


def get_implied_discount(problem: Problem) -> float | None:
    """The default discount of a task that has immediate rewards, or a discount of its own."""
    if problem.has_immediate_rewards:
        return IMMEDIATE_REWARD_DISCOUNT
    return float(problem.discount) if problem.discount < 1 else None


def resolve_discount[T: AgentOptions](problem: Problem, options: T, default: float) -> T:
    """Set an unset `gamma` to the discount that the task implies, or else to `default`."""
    gamma = options.gamma or get_implied_discount(problem) or default  # type: ignore[attr-defined]
    return options.model_copy(update={"gamma": gamma})


def derive_discount(problem: Problem, decay_per_horizon: float, horizon_range: tuple[int, int]) -> float:
    """The task's discount if below 1, or else 1 − `decay_per_horizon`/horizon, with the horizon clamped."""
    if (implied := get_implied_discount(problem)) is not None:
        return implied
    min_horizon, max_horizon = horizon_range
    return 1 - decay_per_horizon / min(max(problem.effective_horizon, min_horizon), max_horizon)


def limit_capacity(problem: Problem, capacity: int) -> int:
    """A step writes at most two rows of a replay buffer, so a short run needs fewer than `capacity`."""
    return min(capacity, 2 * problem.train_steps or capacity)


def resolve_learning_starts[T: AgentOptions](problem: Problem, options: T, max_wait_steps: float) -> T:
    """Set `learning_starts` to an eighth of the budget, if the first update could otherwise come later.

    `max_wait_steps` is the most steps per slot before that update. Where the option can have no effect it
    stays None, and so is no part of the run's key.
    """
    default = math.ceil(problem.train_steps * LEARNING_STARTS_FRACTION)
    is_unset = options.learning_starts is None  # type: ignore[attr-defined]
    if is_unset and 0 < default <= options.width * (max_wait_steps - 1):
        return options.model_copy(update={"learning_starts": default})
    return options
