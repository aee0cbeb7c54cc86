"""The loops that apply a single-episode kernel to a batch. Each toy compiles its own copies."""

from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.envs.toys.state import Outcome, mix_bits
from hdpbench.jit.kernels import kernel

EPISODE_KERNEL: Any = None
"""Placeholder for the toy's kernel. `vectorize_kernel` binds it in each copy of a loop."""


@cache
def vectorize_kernel(loop: FunctionType, episode_kernel: Any) -> Any:
    """Compile a copy of `loop` that calls `episode_kernel`.

    Numba cannot cache a kernel that takes or closes over another, but can cache one that calls a global.
    The copy takes the file name of `episode_kernel`, so an edit to that file invalidates its cache entry.
    """
    function = getattr(episode_kernel, "py_func", episode_kernel)
    qualified_name = f"{loop.__name__}.{function.__qualname__}"  # one cache entry per kernel in a file
    code = loop.__code__.replace(co_filename=function.__code__.co_filename, co_qualname=qualified_name)
    namespace = globals() | {"__name__": function.__module__, "EPISODE_KERNEL": episode_kernel}
    return kernel(FunctionType(code, namespace))


def reset_batch(
    initial_state: NDArray[np.void],
    states: NDArray[np.void],
    observation: Float64Array,
    reward: Float64Array,
    terminated: BoolArray,
    truncated: BoolArray,
    success: BoolArray,
    slots: BoolArray,
    seeds: Int64Array,
) -> None:
    for slot in range(len(states)):
        if slots[slot]:
            states[slot] = initial_state[0]
            state = states[slot]
            state.rng_key = mix_bits(np.uint64(seeds[slot]))
            for index in range(observation.shape[1]):
                observation[slot, index] = 0.0
            EPISODE_KERNEL(state, observation[slot])
            reward[slot] = 0.0
            terminated[slot] = truncated[slot] = success[slot] = False


def step_batch(
    states: NDArray[np.void],
    observation: Float64Array,
    reward: Float64Array,
    terminated: BoolArray,
    truncated: BoolArray,
    success: BoolArray,
    slots: BoolArray,
    actions: Int64Array,
) -> None:
    for slot in range(len(states)):
        if slots[slot]:
            state = states[slot]
            state.t += 1
            for index in range(observation.shape[1]):
                observation[slot, index] = 0.0
            reward[slot], outcome = EPISODE_KERNEL(state, actions[slot], observation[slot])
            success[slot] = outcome == Outcome.SUCCEEDED
            terminated[slot] = success[slot] or outcome == Outcome.TERMINATED
            truncated[slot] = outcome == Outcome.TRUNCATED


def step_single(states: NDArray[np.void], observation: Float64Array, action: int) -> tuple[float, int]:
    """`step_batch` for one slot. Each array argument takes longer to unbox than a toy's step does to run."""
    state = states[0]
    state.t += 1
    for index in range(len(observation)):
        observation[index] = 0.0
    reward, outcome = EPISODE_KERNEL(state, action, observation)
    return float(reward), int(outcome.value)


def write_state_batch(
    states: NDArray[np.void], observation: Float64Array, first_column: int, slots: BoolArray
) -> None:
    for slot in range(len(states)):
        if slots[slot]:
            EPISODE_KERNEL(states[slot], observation[slot, first_column:])
