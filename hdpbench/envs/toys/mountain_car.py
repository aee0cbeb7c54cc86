"""Mountain Car without the velocity, as in Stubenvoll-Pretschuh's thesis on Signature-Q-Learning (2025).

The dynamics are Gymnasium's. The car starts at rest, uniformly on [−0.6, −0.4]. A step's reward is
(position − 0.5)/length, or 0.01·(1 − t/length)² if it reaches the goal at 0.5. The episode terminates at the
goal and at the last step.

Observation: (1 − t/length, position).
Twin: also the velocity.
Actions: push left, coast, push right.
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

LEFT, COAST, RIGHT = range(3)
MIN_POSITION, MAX_POSITION, GOAL = -1.2, 0.6, 0.5
GRAVITY, MAX_SPEED = 0.0025, 0.07
GOAL_BONUS = 0.01
SWING_RIGHT_BELOW = -0.49
"""From starts to the left of here, a first push to the right reaches the goal sooner."""
BASELINE_EPISODES = 100
MIN_TIME_LEFT = 0.1
"""The mean fraction of the horizon that the baseline must leave unused: about its lead over `random`."""


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.position = -0.6 + 0.2 * sample_uniform(state)
    observation[0], observation[1] = 1.0, state.position


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    acceleration = (action - COAST) * state.force - GRAVITY * math.cos(3 * state.position)
    state.velocity = min(max(state.velocity + acceleration, -MAX_SPEED), MAX_SPEED)
    state.position = min(max(state.position + state.velocity, MIN_POSITION), MAX_POSITION)
    if state.position == MIN_POSITION:
        state.velocity = max(state.velocity, 0.0)
    time_left = 1 - state.t / state.horizon
    observation[0], observation[1] = time_left, state.position
    if state.position >= GOAL:
        return GOAL_BONUS * time_left * time_left, Outcome.SUCCEEDED
    outcome = Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING
    return (state.position - GOAL) / state.horizon, outcome


@kernel
def write_state(state: State, features: Float64Array) -> None:
    features[0] = state.velocity


def follow_velocity(observation: Float64Array, previous: Float64Array) -> Actions:
    time_left, position = observation.T
    is_rightward = np.where(time_left == 1, position < SWING_RIGHT_BELOW, position >= previous[:, 0])
    previous[:, 0] = position
    return np.where(is_rightward, RIGHT, LEFT)


class MountainCar(Toy):
    """Swing a weak car up a hill, seeing its position but not its velocity."""

    class Options(ToyOptions):
        force: float = Field(0.001, ge=0.0005, le=0.01)
        """The engine's force. A smaller one needs more swings."""
        length: int = Field(200, ge=100, le=100_000)
        """The horizon."""

    dynamics = Dynamics(make_dtype(force=float, position=float, velocity=float), start, advance, write_state)
    has_goal = True
    difficulty = "force"
    test_episodes = 500

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.length

    def spaces(self) -> tuple[Box, Discrete]:
        return make_box([0, MIN_POSITION], [1, MAX_POSITION]), Discrete(3)

    def get_state_space(self) -> Box:
        return make_box([-MAX_SPEED], [MAX_SPEED])

    def scripts(self) -> dict[str, Script]:
        return {"baseline": Script("push the way that the car moves", follow_velocity, notes=1)}

    def references(self) -> References | None:
        note = "a policy that sees only time and position can beat this floor"
        has_gap = self._measure_baseline_time_left() > MIN_TIME_LEFT
        return References("random", "baseline", note) if has_gap else None

    def _measure_baseline_time_left(self) -> float:
        task, running = MountainCar(self.options, BASELINE_EPISODES), np.ones(BASELINE_EPISODES, np.bool_)
        task.reset(running, np.arange(BASELINE_EPISODES))
        previous = np.zeros((BASELINE_EPISODES, 1))
        while running.any():
            task.step(follow_velocity(task.observation[:, :2], previous), running)
            running &= ~task.terminated
        return task.observation[:, 0].mean()
