"""Per-episode statistics, compiled: in NumPy it would cost more than a toy task and Sig-Q together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array
from hdpbench.jit.kernels import kernel

EPISODE = np.dtype(
    [
        ("episode", np.int64),
        ("episode_seed", np.int64),
        ("return", np.float64),
        ("length", np.int64),
        ("success", np.float64),
        ("value", np.float64),
        ("realised_value", np.float64),
        ("loss", np.float64),
        ("steps", np.int64),
        ("task_weight", np.float64),
        ("agent_weight", np.float64),
    ]
)
EpisodeArray = NDArray[Any]
RECORDED = tuple(name for name in EPISODE.fields or () if not name.endswith("_weight"))

ALL_VALID = -1
NOT_FINITE = -1


@kernel
def validate_actions(
    raw_actions: Actions, bounds: Float64Array, live: BoolArray, valid_actions: Actions
) -> int:
    """Copy actions that lie within bounds, up to float32 rounding. Return the first slot whose does not."""
    dimension = bounds.shape[1]
    for slot in range(len(live)):
        if live[slot]:
            for axis in range(dimension):
                low, high = bounds[0, axis], bounds[1, axis]
                action = raw_actions.flat[slot * dimension + axis]
                tolerance = min(0.5, 1e-6 * (1 + abs(action)))
                if not (low - tolerance <= action <= high + tolerance and np.isfinite(action)):
                    return slot
                valid_actions.flat[slot * dimension + axis] = min(max(action, low), high)
    return ALL_VALID


@kernel
def accumulate_step(
    running: EpisodeArray,
    reward: Float64Array,
    terminated: BoolArray,
    truncated: BoolArray,
    live: BoolArray,
    task_discount: float,
    agent_discount: float,
    warmup: int,
    ended: BoolArray,
) -> int:
    """Add a step to the live episodes, flag those that it ended, and return their number."""
    count = 0
    for slot in range(len(running)):
        ended[slot] = live[slot] and (terminated[slot] or truncated[slot])
        if live[slot]:
            if not np.isfinite(reward[slot]):
                return NOT_FINITE
            episode = running[slot]
            if episode["length"] >= warmup:
                episode["return"] += episode["task_weight"] * reward[slot]
                episode["realised_value"] += episode["agent_weight"] * reward[slot]
                episode["task_weight"] *= task_discount
                episode["agent_weight"] *= agent_discount
            episode["length"] += 1
            count += ended[slot]
    return count


@kernel
def record_values(running: EpisodeArray, live: BoolArray, warmup: int, values: Float64Array) -> int:
    """Keep the estimates of episodes at their first step after the warm-up."""
    for slot in range(len(running)):
        if live[slot] and running[slot]["length"] == warmup:
            if not np.isfinite(values[slot]):
                return NOT_FINITE
            running[slot]["value"] = values[slot]
    return 0


@kernel
def finalize_episodes(
    running: EpisodeArray, ended: BoolArray, success: BoolArray, steps: int, loss: float, out: EpisodeArray
) -> int:
    """Copy the ended episodes to the front of `out`, and return how many succeeded."""
    count = successes = 0
    for slot in range(len(running)):
        if ended[slot]:
            episode = running[slot]
            episode["success"], episode["steps"], episode["loss"] = success[slot], steps, loss
            out[count] = episode
            count += 1
            successes += success[slot]
    return successes


@kernel
def start_episodes(
    running: EpisodeArray,
    starting: BoolArray,
    live: BoolArray,
    seeds: Int64Array,
    started: int,
    total: int,
    block: tuple[int, int, int],
) -> int:
    """Give the flagged slots the next episodes, or idle them once `total` have started. Return that count."""
    base, offset, span = block
    for slot in range(len(running)):
        if starting[slot] and started == total:
            starting[slot] = live[slot] = False
        elif starting[slot]:
            episode = running[slot]
            episode["episode"] = started
            episode["episode_seed"] = seeds[slot] = base + (offset + started) % span
            episode["return"] = episode["realised_value"] = episode["length"] = 0
            episode["task_weight"] = episode["agent_weight"] = 1.0
            episode["value"] = np.nan
            started += 1
    return started
