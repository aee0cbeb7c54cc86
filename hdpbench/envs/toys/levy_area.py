"""The sign of a random walk's Lévy area, which is a linear function of its depth-2 signature.

A simple random walk takes `length` steps on the plane lattice. The agent then guesses the sign of the area
between the walk and its chord, and the reward is the product of the guess and that sign (0 for zero area).

Observation: (t/length, x/√length, y/√length).
Twin: also the signed area so far, divided by length.
Actions: guess −1, guess +1. Only the last one counts.
"""

import math
from functools import cache

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.toys.base import (
    Dynamics,
    ExactReturns,
    SolvedToy,
    ToyOptions,
    make_box,
    make_constant_policy,
)
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_sign, sample_uniform, score_guess
from hdpbench.jit.kernels import kernel


@kernel
def start(state: State, observation: Float64Array) -> None:
    """The walk starts at the origin."""


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    if state.t <= state.length:
        direction = sample_sign(state, 0.5)
        dx, dy = (direction, 0) if sample_uniform(state) < 0.5 else (0, direction)
        state.twice_area += state.x * dy - state.y * dx
        state.x += dx
        state.y += dy
    scale = math.sqrt(state.length)
    observation[0] = min(state.t / state.length, 1.0)
    observation[1], observation[2] = state.x / scale, state.y / scale
    if state.t < state.horizon:
        return 0.0, Outcome.RUNNING
    return score_guess(action, (state.twice_area > 0) - (state.twice_area < 0))


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0] = state.twice_area / (2 * state.length)


def integrate_area(observation: Float64Array, notes: Float64Array) -> Actions:
    _, x, y = observation.T
    last_x, last_y, twice_area = notes.T
    twice_area += last_x * y - last_y * x
    last_x[:], last_y[:] = x, y
    return (twice_area > 0).astype(np.int64)


@cache
def compute_zero_area_probability(length: int) -> float:
    """The mean over a grid of θ of the characteristic function E exp(2iθ·area).

    Measure x from the midpoint of the walk's two ends. The area is then ∫x dy, so the two vertical steps
    weigh 2·cos(2θx) together, which leaves a walk on a line from some −x to x. Its total weight is a trace
    of the tridiagonal step matrix's power: over the even eigenvectors, less over the odd ones.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    def compute_trace(diagonal: Float64Array, first_off_diagonal: float = 1.0) -> float:
        off_diagonal = np.concatenate([[first_off_diagonal], np.ones(len(diagonal) - 2)])
        return np.sum((eigvalsh_tridiagonal(diagonal, off_diagonal, lapack_driver="sterf") / 4) ** length)

    def evaluate_characteristic(theta: float) -> float:
        x = np.arange(length // 2 + 3)
        integer, half = 2 * np.cos(2 * theta * x), 2 * np.cos(2 * theta * (x + 0.5))
        mirror = x == 0
        integer_trace = compute_trace(integer, math.sqrt(2)) - compute_trace(integer[1:])
        return integer_trace + compute_trace(half + mirror) - compute_trace(half - mirror)

    # The grid aliases multiples of 6·length to zero area. Their probability is below 1e-15.
    grid = (np.arange(6 * length) + 0.5) * math.pi / (6 * length)
    return float(np.mean([evaluate_characteristic(theta) for theta in grid]))


class LevyArea(SolvedToy):
    """Classify the sign of a random walk's Lévy area."""

    class Options(ToyOptions):
        length: int = Field(8, ge=2, le=256)
        """The number of steps in the walk."""

    dynamics = Dynamics(make_dtype(length=int, x=int, y=int, twice_area=int), start, advance, write_state)
    remark = "favours signatures"
    has_goal = True
    difficulty = "length"
    test_episodes = 4000
    floor_note = "any policy, deterministic or not, that sees only the time and the present position"

    def set_horizon(self, options: Options) -> None:
        self.warmup, self.horizon = options.length, options.length + 1

    def spaces(self) -> tuple[Box, Discrete]:
        bound = self.options.length / math.sqrt(self.options.length)
        return make_box([0, -bound, -bound], [1, bound, bound]), Discrete(2)

    def get_state_space(self) -> Box:
        return make_box([-self.options.length], [self.options.length])

    def compute_returns(self) -> ExactReturns:
        # The same steps in reverse order have the same end and the opposite area.
        return ExactReturns(memoryless=0.0, optimal=1 - compute_zero_area_probability(self.options.length))

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("add up the area", integrate_area, notes=3),
            "baseline": Script("always guess +1", make_constant_policy(1)),
        }
