"""A Bernoulli bandit whose arms are sampled anew in each episode.

One random arm succeeds with probability 0.75 and the others with 0.25. With `uniform_means`, as in POPGym's
MultiarmedBandit, each arm's probability is instead uniform on [0, 1]. A pull's reward is ±1/length.

Observation: (the last pull's outcome, ±1; its arm, one-hot), or zeros at the start.
Twin: also each arm's posterior probability of being the best. With `uniform_means`, each arm's posterior
mean, then each arm's fraction of the episode's pulls.
Actions: the arms.
"""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from hdpbench.core.problem import Actions, Float64Array, Script
from hdpbench.envs.base import References
from hdpbench.envs.toys import bandit_solvers as solvers
from hdpbench.envs.toys.bandit_solvers import BEST_MEAN, OTHER_MEAN
from hdpbench.envs.toys.base import Dynamics, Toy, ToyOptions, make_box
from hdpbench.envs.toys.state import Outcome, State, compute_uniform, make_dtype, sample_sign
from hdpbench.jit.kernels import kernel

MAX_ARMS = 64
PULLS_PER_ARM = 20
MAX_SOLVED_BELIEFS = 150_000
"""With `uniform_means`, the most count vectors for which dynamic programming finds the optimum."""


@kernel
def start(state: State, observation: Float64Array) -> None:
    state.rng_counter = state.arms  # the earlier numbers determine the means


@kernel
def advance(state: State, action: int, observation: Float64Array) -> tuple[float, Outcome]:
    sign = sample_sign(state, get_mean(state, action))
    state.pull_counts[action] += 1
    state.sign_sums[action] += sign
    observation[0], observation[1 + action] = sign, 1.0
    return sign / state.horizon, Outcome.TERMINATED if state.t >= state.horizon else Outcome.RUNNING


@kernel(inline="always")
def get_mean(state: State, arm: int) -> float:
    if state.uniform_means:
        return compute_uniform(state.rng_key, arm)
    return BEST_MEAN if arm == int(state.arms * compute_uniform(state.rng_key, 0)) else OTHER_MEAN


@kernel
def write_state(state: State, features: Float64Array) -> None:
    if state.uniform_means:
        for arm in range(state.arms):
            features[arm] = (1 + state.sign_sums[arm] / (state.pull_counts[arm] + 2)) / 2
            features[state.arms + arm] = state.pull_counts[arm] / state.horizon
        return
    max_sum, total = state.sign_sums[0], 0.0
    for arm in range(state.arms):
        max_sum = max(max_sum, state.sign_sums[arm])
    for arm in range(state.arms):
        features[arm] = (OTHER_MEAN / BEST_MEAN) ** (max_sum - state.sign_sums[arm])
        total += features[arm]
    for arm in range(state.arms):
        features[arm] /= total


def pull_most_probable_arm(observation: Float64Array, sign_sums: Float64Array) -> Actions:
    sign_sums += observation[:, :1] * observation[:, 1:]
    return sign_sums.argmax(axis=1)


def update_counts(observation: Float64Array, notes: Float64Array) -> Float64Array:
    """The counts in `notes`, the last pull included, as (episode, arm, failures or successes)."""
    column = 2 * observation[:, 1:].argmax(axis=1) + (observation[:, 0] > 0)
    notes[np.arange(len(notes)), column] += abs(observation[:, 0])
    return notes.reshape(len(notes), -1, 2)


class Bandit(Toy):
    """Find the best arm of a new Bernoulli bandit in each episode, and keep pulling it."""

    class Options(ToyOptions):
        arms: int = Field(2, ge=2, le=MAX_ARMS)
        """The number of arms. POPGym's easy, medium and hard bandits have 10, 20 and 30."""
        length: int | None = Field(None, ge=1, le=2000)
        """The number of pulls. By default 20 times `arms`, as in POPGym."""
        uniform_means: bool = False
        """Sample each arm's success probability uniformly, as POPGym does, in place of one best arm."""

    dynamics = Dynamics(
        make_dtype(
            arms=int, uniform_means=bool, pull_counts=(np.int16, MAX_ARMS), sign_sums=(np.int16, MAX_ARMS)
        ),
        start,
        advance,
        write_state,
    )
    has_goal = False
    difficulty = "arms"
    test_episodes = 4000

    def set_horizon(self, options: Options) -> None:
        self.horizon = options.length or PULLS_PER_ARM * options.arms
        # With one best arm, the pull with the largest immediate reward is optimal at every discount.
        self.has_immediate_rewards = not options.uniform_means

    def spaces(self) -> tuple[Box, Discrete]:
        arms = self.options.arms
        return make_box([-1] + [0] * arms, [1] * (1 + arms)), Discrete(arms)

    def get_state_space(self) -> Box:
        column_count = self.options.arms * (2 if self.options.uniform_means else 1)
        return make_box(np.zeros(column_count), np.ones(column_count))

    def scripts(self) -> dict[str, Script]:
        arms = self.options.arms
        description = "stay or move to the next arm, given the time and the last pull"
        scripts = {"baseline": Script(description, self._follow_memoryless_policy, notes=1)}
        if not self.options.uniform_means:
            return scripts | {
                "optimal": Script("pull the most probably best arm", pull_most_probable_arm, arms)
            }
        scripts["index"] = Script("pull the arm with the largest index", self._pull_largest_index, 2 * arms)
        if self._is_solved():
            scripts["optimal"] = Script("plan over the posterior", self._pull_largest_value, 2 * arms)
        return scripts

    def references(self) -> References | None:
        if self.horizon <= 2:  # the last pull is then the whole history
            return None
        note = "a policy that sees only the time and the last pull"
        caveat = "the floor is a local optimum among memoryless policies"
        if self._is_solved():
            return References("baseline", self._compute_optimal_return(), note, caveat)
        return References("baseline", "index", note, f"{caveat}, and the ceiling is an index policy")

    def _is_solved(self) -> bool:
        belief_count = math.comb(self.horizon + 2 * self.options.arms, self.horizon)
        return not self.options.uniform_means or belief_count <= MAX_SOLVED_BELIEFS

    def _compute_optimal_return(self) -> float:
        if self.options.uniform_means:
            value = solvers.compute_uniform_value(((0, 0),) * self.options.arms, self.horizon)
        else:
            value = solvers.compute_single_best_value(self.options.arms, self.horizon)
        return float(2 * value / self.horizon - 1)

    def _follow_memoryless_policy(self, observation: Float64Array, step_count: Float64Array) -> Actions:
        policy = solvers.find_memoryless_policy(self.options.arms, self.horizon, self.options.uniform_means)
        step = np.minimum(step_count[:, 0], self.horizon - 1).astype(np.int64)
        step_count += 1
        arm, has_succeeded = observation[:, 1:].argmax(axis=1), (observation[:, 0] > 0).astype(np.int64)
        return (arm + policy[step, has_succeeded, arm]) % self.options.arms

    def _pull_largest_index(self, observation: Float64Array, notes: Float64Array) -> Actions:
        counts = update_counts(observation, notes)
        pulls_left = self.horizon - notes.sum(axis=1, keepdims=True)
        return solvers.compute_indices(counts[..., 0], counts[..., 1], pulls_left).argmax(axis=1)

    def _pull_largest_value(self, observation: Float64Array, notes: Float64Array) -> Actions:
        values = [
            solvers.compute_uniform_action_values(
                tuple(map(tuple, counts)), self.horizon - sum(map(sum, counts))
            )
            for counts in update_counts(observation, notes).astype(np.int64).tolist()
        ]
        return np.argmax(values, axis=1)
