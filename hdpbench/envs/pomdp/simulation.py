"""The kernels that step a batch of episodes, and that track beliefs for the `optimal` script."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.envs.pomdp.beliefs import update_belief
from hdpbench.envs.pomdp.model import Outcomes
from hdpbench.envs.toys.state import make_dtype, mix_bits, sample_uniform
from hdpbench.jit.kernels import kernel

EPISODE_DTYPE = make_dtype(state=int)


class Simulator(NamedTuple):
    """What all episodes share."""

    outcomes: Outcomes
    start: Float64Array
    is_reward_averaged: BoolArray
    """By action and observation, whether a step pays the reward's expectation given the history."""
    episode_length: int
    shows_belief: bool
    shows_time: bool


@kernel(inline="always")
def _sample_index(probability: Float64Array, begin: int, end: int, uniform: float) -> int:
    """An index of positive probability in [begin, end)."""
    selected = begin
    for index in range(begin, end):
        if probability[index] > 0:
            selected, uniform = index, uniform - probability[index]
            if uniform < 0:
                break
    return selected


@kernel(inline="always")
def _write_observation(
    simulator: Simulator, beliefs: Float64Array, step: int, observation: Float64Array, slot: int
) -> None:
    """Everything but the one-hot entry."""
    observation_count = simulator.outcomes.observation_count
    for index in range(observation_count):
        observation[slot, index] = 0.0
    if simulator.shows_belief:
        for state in range(beliefs.shape[1]):
            observation[slot, observation_count + state] = beliefs[slot, state]
    if simulator.shows_time:
        observation[slot, -1] = step / simulator.episode_length


@kernel
def reset_episodes(
    simulator: Simulator,
    episodes: NDArray[np.void],
    beliefs: Float64Array,
    observation: Float64Array,
    reward: Float64Array,
    is_finished: BoolArray,
    slots: BoolArray,
    seeds: Int64Array,
) -> None:
    """`beliefs` has no columns if neither the observation nor the reward needs them."""
    for slot in range(len(episodes)):
        if slots[slot]:
            episode = episodes[slot]
            episode.rng_key, episode.rng_counter, episode.t = mix_bits(np.uint64(seeds[slot])), 0, 0
            episode.state = _sample_index(simulator.start, 0, len(simulator.start), sample_uniform(episode))
            for state in range(beliefs.shape[1]):
                beliefs[slot, state] = simulator.start[state]
            _write_observation(simulator, beliefs, 0, observation, slot)
            reward[slot], is_finished[slot] = 0.0, False


@kernel
def step_episodes(
    simulator: Simulator,
    episodes: NDArray[np.void],
    beliefs: Float64Array,
    observation: Float64Array,
    reward: Float64Array,
    is_finished: BoolArray,
    slots: BoolArray,
    actions: Int64Array,
) -> None:
    outcomes, scratch = simulator.outcomes, np.empty(beliefs.shape[1])
    for slot in range(len(episodes)):
        if slots[slot]:
            episode, action = episodes[slot], actions[slot]
            cell = (action * outcomes.state_count + episode.state) * outcomes.observation_count
            begin, end = outcomes.offsets[cell], outcomes.offsets[cell + outcomes.observation_count]
            index = _sample_index(outcomes.probability, begin, end, sample_uniform(episode))
            emitted = outcomes.observation[index]
            episode.state, episode.t = outcomes.next_state[index], episode.t + 1
            reward[slot], is_finished[slot] = outcomes.reward[index], episode.t >= simulator.episode_length
            if len(scratch):
                expected_reward = update_belief(outcomes, beliefs[slot], action, emitted, scratch)
                if simulator.is_reward_averaged[action, emitted]:
                    reward[slot] = expected_reward
            _write_observation(simulator, beliefs, episode.t, observation, slot)
            observation[slot, emitted] = 1.0


@kernel
def update_beliefs(
    outcomes: Outcomes, beliefs: Float64Array, actions: Int64Array, observations: Int64Array
) -> None:
    """Update each row in place, unless its observation is negative."""
    scratch = np.empty(beliefs.shape[1])
    for row in range(len(beliefs)):
        if observations[row] >= 0:
            update_belief(outcomes, beliefs[row], actions[row], observations[row], scratch)
