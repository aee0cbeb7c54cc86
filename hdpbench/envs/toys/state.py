"""What a toy's kernels use: the state of one episode, its random number generator, and a step's outcome."""

from enum import IntEnum
from typing import Any

import numpy as np

from hdpbench.jit.kernels import kernel

type State = Any
"""One record of a dtype that `make_dtype` made."""


class Outcome(IntEnum):
    RUNNING = 0
    TERMINATED = 1
    SUCCEEDED = 2
    """Termination at the goal."""
    TRUNCATED = 3


def make_dtype(**fields: type | tuple[type, int]) -> np.dtype[np.void]:
    """The dtype of a state. A field with an option's name holds that option, and the others start at 0.

    A field given as (type, length) is an array of fixed length, so that one compilation serves every size.
    Every state also has `t`, the number of steps taken (the current one included), and the task's `horizon`.
    """
    common_fields = {"rng_key": np.uint64, "rng_counter": int, "t": int, "horizon": int}
    return np.dtype(list({**common_fields, **fields}.items()), align=True)


@kernel
def mix_bits(word: np.uint64) -> np.uint64:
    """SplitMix64's output function."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def compute_uniform(rng_key: np.uint64, index: int) -> float:
    """The `index`-th number in [0, 1) of a counter-based generator, so past samples need not be stored."""
    word = mix_bits(rng_key + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15))
    return np.int64(word >> np.uint64(11)) * 2.0**-53


@kernel(inline="always")
def sample_uniform(state: State) -> float:
    """The episode's next number in [0, 1)."""
    state.rng_counter += 1
    return compute_uniform(state.rng_key, state.rng_counter - 1)


@kernel(inline="always")
def sample_sign(state: State, probability: float) -> int:
    """+1 with the given probability, and otherwise −1."""
    return 1 if sample_uniform(state) < probability else -1


@kernel
def compute_sign_belief(accuracy: float, evidence: float) -> float:
    """The probability that a uniform sign is +1, given the sum of copies that match it with `accuracy`."""
    belief = 1 / (1 + (1 / accuracy - 1) ** abs(evidence))
    return belief if evidence >= 0 else 1 - belief


@kernel
def score_guess(action: int, true_sign: int) -> tuple[float, Outcome]:
    """Terminate with the reward guess × `true_sign`. Action 0 guesses −1, and action 1 guesses +1."""
    reward = float((2 * action - 1) * true_sign)
    return reward, Outcome.SUCCEEDED if reward > 0 else Outcome.TERMINATED
