"""The POMDP solver on the shipped instances, and on public files that are not part of the project."""

from pathlib import Path

import numpy as np
import pytest
from stepping import open_task
from timing import mark_long

PUBLIC_DIRECTORY = Path(__file__).parents[2] / "shared" / "pomdp"
KNOWN_VALUES = {  # each published value, as the interval that its rounding allows
    "tiger": (19.365, 19.375),
    "cheese": (3.48615, 3.48625),
    "shuttle": (32.88965, 32.88975),
    "paint": (3.29355, 3.29365),
    "network": (293.175, 293.19),  # quoted as 293.18, rounded or truncated
    "three-state": (20.8260, 20.8269),
    "heaven-hell": (8.6405, 8.6415),
}
INSTANCES = ["courier", "machine-repair", "ring"]
OTHER_FILES = ["4x3", "load-unload", *map(mark_long, ["hallway", "hallway2", "tag-avoid", "rocksample-5-4"])]
EPISODE_COUNT = 1000


def get_options(name):
    if name in INSTANCES:
        return {"instance": name}
    if not PUBLIC_DIRECTORY.is_dir():
        pytest.skip("the third-party reference files (../shared) are absent")
    return {"file": PUBLIC_DIRECTORY / f"{name}.POMDP"}


def simulate_returns(task, script):
    slots, returns, notes = np.ones(task.size, bool), np.zeros(task.size), np.zeros((task.size, script.notes))
    task.reset(slots, np.arange(task.size))
    for step in range(task.horizon):
        task.step(script.act(task.observation, notes), slots)
        returns += task.discount**step * task.reward
    return returns


@pytest.mark.parametrize("name", [*INSTANCES, *KNOWN_VALUES, *OTHER_FILES])
def test_bounds_and_simulated_returns(bench, name):
    options = get_options(name)
    open_task("pomdp", 1, solver_budget=0.01).references()  # loads the kernels
    seconds = bench.time(lambda: open_task("pomdp", 1, **options).get_solution())
    task, solution = open_task("pomdp", EPISODE_COUNT, **options), bench.result
    memoryless, (lower, upper) = task.get_memoryless_policy(), solution.value
    min_value, max_value = KNOWN_VALUES.get(name, (None, None))
    is_known = name in KNOWN_VALUES
    bench.record_metric("CPU seconds to parse and solve", seconds, at_most=10 if is_known else None)
    bench.record_metric("lower bound", lower, at_most=max_value)
    bench.record_metric("upper bound", upper, at_least=min_value)
    bench.record_metric(
        "gap, % of the lower bound", 100 * (upper - lower) / abs(lower), at_most=1 if is_known else None
    )
    method = "exact" if memoryless.is_exact else "local search"
    bench.record_metric(f"memoryless return ({method})", memoryless.episode_return)
    stated = {"baseline": [memoryless.episode_return] * 2, "optimal": solution.episode_return}
    for script_name, script in task.scripts().items():
        returns, (low, high) = simulate_returns(task, script), stated[script_name]
        margin = 4 * returns.std() / np.sqrt(task.size) + 1e-9
        bench.record_metric(f"simulated return of {script_name}", returns.mean(), low - margin, high + margin)
