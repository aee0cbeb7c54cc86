"""POPGym's position-only CartPole: Gymnasium's dynamics, with both velocities hidden.

Each step's reward is 1/length. The episode terminates when the pole's angle exceeds 12°, the cart leaves
±2.4, or `length` steps are done.

Observation: (the cart's position, the pole's angle).
Twin: also both velocities.
Actions: push left, push right.
"""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.base import References
from hdpbench.envs.toys.base import Dynamics, Toy, ToyOptions, make_box
from hdpbench.envs.toys.state import Outcome, State, make_dtype, sample_uniform
from hdpbench.jit.kernels import kernel

GRAVITY, FORCE, DT = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.x = 0.1 * sample_uniform(state) - 0.05
    state.x_dot = 0.1 * sample_uniform(state) - 0.05
    state.theta = 0.1 * sample_uniform(state) - 0.05
    state.theta_dot = 0.1 * sample_uniform(state) - 0.05
    observation[0], observation[1] = state.x, state.theta


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    sin, cos = math.sin(state.theta), math.cos(state.theta)
    centrifugal_force = POLE_MASS * HALF_LENGTH * state.theta_dot * state.theta_dot * sin
    thrust = (FORCE * (2 * action - 1) + centrifugal_force) / TOTAL_MASS
    theta_acc = (GRAVITY * sin - cos * thrust) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos * cos / TOTAL_MASS))
    state.x += DT * state.x_dot
    state.x_dot += DT * (thrust - POLE_MASS * HALF_LENGTH * theta_acc * cos / TOTAL_MASS)
    state.theta += DT * state.theta_dot
    state.theta_dot += DT * theta_acc
    observation[0], observation[1] = state.x, state.theta
    if abs(state.x) > MAX_POSITION or abs(state.theta) > MAX_ANGLE:
        return 1 / state.horizon, Outcome.TERMINATED
    return 1 / state.horizon, Outcome.SUCCEEDED if state.t >= state.horizon else Outcome.RUNNING


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0], features[1] = state.x_dot, state.theta_dot


def act_with_velocity(observation: Float64Array, notes: Float64Array) -> Actions:
    has_previous, previous = notes[:, :1], notes[:, 1:]
    velocity = has_previous * (observation - previous) / DT
    has_previous[:], previous[:] = 1, observation
    return (observation @ (0.5, 15.0) + velocity @ (1.0, 2.0) > 0).astype(np.int64)


def follow_angle(observation: Float64Array, notes: Float64Array) -> Actions:
    return (observation[:, 1] > 0).astype(np.int64)


class CartPolePosition(Toy):
    """Balance a pole, seeing positions but no velocities."""

    class Options(ToyOptions):
        length: int = Field(200, ge=100, le=100_000)
        """The horizon. POPGym's easy, medium and hard lengths are 200, 400 and 600."""

    dynamics = Dynamics(
        make_dtype(x=float, x_dot=float, theta=float, theta_dot=float), start, advance, write_state
    )
    has_goal = True
    difficulty = "length"
    test_episodes = 500

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.length

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([-2 * MAX_POSITION, -2 * MAX_ANGLE], [2 * MAX_POSITION, 2 * MAX_ANGLE]), Discrete(2)

    def get_state_space(self) -> Box:
        return make_box([-np.inf] * 2, [np.inf] * 2)

    def scripts(self) -> dict[str, Script]:
        return {
            "optimal": Script("a linear controller on the last two observations", act_with_velocity, notes=3),
            "baseline": Script("push the way that the pole leans", follow_angle),
        }

    def references(self) -> References:
        return References("baseline", "optimal", "a simple memoryless rule; the best one is not known")
