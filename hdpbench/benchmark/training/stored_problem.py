"""What a trained agent was built for, as it is stored beside its weights."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import BaseModel, ConfigDict

from hdpbench.core.problem import Problem


class StoredBox(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    low: list[float]
    high: list[float]
    dtype: str

    @classmethod
    def from_space(cls, space: Box) -> Self:
        return cls(low=space.low.tolist(), high=space.high.tolist(), dtype=str(space.dtype))

    def to_space(self) -> Box:
        dtype: Any = np.dtype(self.dtype)
        return Box(np.array(self.low, dtype), np.array(self.high, dtype), dtype=dtype)


class StoredProblem(BaseModel):
    observation_space: StoredBox
    action_space: StoredBox | int
    horizon: int | None
    warmup: int
    discount: float
    train_steps: int
    fitted_options: dict[str, Any]
    """The task's preprocessing, from `Task.get_fitted_options`."""

    @classmethod
    def from_problem(cls, problem: Problem, fitted_options: dict[str, Any]) -> Self:
        actions = problem.action_space
        return cls(
            observation_space=StoredBox.from_space(problem.observation_space),
            action_space=int(actions.n) if isinstance(actions, Discrete) else StoredBox.from_space(actions),
            horizon=problem.horizon,
            warmup=problem.warmup,
            discount=problem.discount,
            train_steps=problem.train_steps,
            fitted_options=fitted_options,
        )

    def restore(self, current: Problem) -> Problem:
        """The stored problem, with the scripts and the device of `current`."""
        actions = self.action_space
        return replace(
            current,
            observation_space=self.observation_space.to_space(),
            action_space=Discrete(actions) if isinstance(actions, int) else actions.to_space(),
            **self.model_dump(include={"horizon", "warmup", "discount", "train_steps"}),
        )
