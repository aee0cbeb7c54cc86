"""The simulator against episodes recorded from ABIDES: every step, and checksums of the whole market."""

import csv
import gzip
import json
from collections import defaultdict
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from hdpbench.envs.market.tasks.base import generate_market_seeds
from hdpbench.envs.registry import TASKS

TEST_DIRECTORY = Path(__file__).parent
TASK_NAMES = {
    "thesis": "execution",
    "execution": "abides-execution",
    "daily_investor": "abides-daily-investor",
}
SINGLE_SLOT = np.ones(1, np.bool_)


def read_csv(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        return list(csv.DictReader(file))


@cache
def load_recorded_steps(directory, task):
    steps = defaultdict(list)
    for row in read_csv(directory / f"steps_{task}.csv.gz"):
        steps[row["market_seed"]].append(row)
    return steps


def get_expected_last_reward(episode, options, last):
    """The recorded reward, corrected for ABIDES-Gym's bugs."""
    reward = float(last["reward"])
    if episode["task"] == "thesis" and options["terminal_reward_multiplier"] < 0:
        return None
    if options.get("direction") == "SELL":
        holdings, parent = int(last["inventory"]), options.get("parent_order_size", 1000)
        per_share = -100 if -holdings >= parent else -1000
        return pytest.approx(reward + (abs(holdings + parent) - abs(holdings - parent)) * per_share / parent)
    return reward


def run_unrelated_episode(task):
    rng = np.random.default_rng(0)
    task.reset(SINGLE_SLOT, np.array([1]))
    while not task.terminated[0]:
        task.step(rng.integers(task.action_space.n, size=1), SINGLE_SLOT)


def check_episode(directory, episode, reused):
    options = json.loads(episode["options"])
    steps = load_recorded_steps(directory, episode["task"])[episode["market_seed"]]
    last_reward = get_expected_last_reward(episode, options, steps[-1])
    if episode["task"] == "thesis":
        options |= {
            "warmup_steps": 0,
            "terminal_reward_multiplier": abs(options["terminal_reward_multiplier"]),
        }
    task_class = TASKS[TASK_NAMES[episode["task"]]]
    task = task_class(task_class.Options.parse(options))
    if reused:
        run_unrelated_episode(task)
    task.reset(SINGLE_SLOT, np.array([int(episode["market_seed"])]))
    snapshots = []
    for step in steps:
        if step["action"]:
            task.step(np.array([int(step["action"])]), SINGLE_SLOT)
            reward = last_reward if step is steps[-1] else float(step["reward"])
            assert reward is None or task.reward[0] == reward, step
        info = task.info()
        for name in "time", "inventory", "cash", "last_trade", "best_bid", "best_ask":
            assert info[name][0] == int(step[name]) if step[name] else np.isnan(info[name][0]), (name, step)
        observed = [float(value) for name, value in step.items() if name.startswith("obs") and value]
        assert task.observation[0].tolist() == observed, step
        assert (task.terminated[0], task.truncated[0]) == (step["done"] == "1", False), step
        assert (task.observation_space.low <= observed).all() and (
            observed <= task.observation_space.high
        ).all()
        snapshots.append(task.markets.view_blocks()["market"]["account"]["snapshot"]["time"][0])

    assert snapshots == [int(step["snapshot_time"]) for step in steps]
    assert int(episode["n_steps"]) == len(steps) - 1 <= task.horizon
    checksums = task.markets.view_blocks()["market"]["exchange"]["checksums"][0]
    assert dict(zip(checksums.dtype.names, checksums.item(), strict=True)) == {
        name: int(episode[name]) for name in checksums.dtype.names
    }


@pytest.mark.parametrize(
    ("directory", "episode"),
    [
        pytest.param(directory, episode, id=f"{episode['task']}-{episode['market_seed']}")
        for directory in (
            TEST_DIRECTORY / "traces",
            TEST_DIRECTORY / "traces/other-settings",
            TEST_DIRECTORY / "traces/random-settings",
        )
        for episode in read_csv(directory / "episodes.csv")
    ],
)
@pytest.mark.parametrize("reused", [False, True], ids=["new", "reused"])
def test_episode_matches_abides(directory, episode, reused):
    check_episode(directory, episode, reused)


def test_the_thesis_baseline_episodes_match(shared):
    directory = shared / "market" / "traces"
    recorded = read_csv(directory / "thesis_baseline.csv.gz")
    with np.load(directory / "thesis_baseline_steps.npz") as file:
        actions, inventories = file["actions"], file["inventories"]
    task_class, width = TASKS["execution"], 50
    seeds = np.array(list(islice(generate_market_seeds(1000), len(recorded))))
    assert seeds.tolist() == [int(row["market_seed"]) for row in recorded]

    task, all_slots = task_class(task_class.Options(), width), np.ones(width, np.bool_)
    baseline, returns, cash = task.scripts()["baseline"], np.zeros(len(seeds)), []
    for first in range(0, len(seeds), width):
        batch, notes = slice(first, first + width), np.zeros((width, baseline.notes))
        task.reset(all_slots, seeds[batch])
        for step in range(181):
            baseline_actions = baseline.act(task.observation, notes)
            assert step == 0 or (baseline_actions == actions[batch, step]).all()
            task.step(baseline_actions, all_slots)
            assert (task.info()["inventory"] == inventories[batch, step]).all()
            returns[batch] += task.reward
        assert task.terminated.all()
        assert task.observation[:, 0].tolist() == [float(row["final_time_obs"]) for row in recorded[batch]]
        cash += task.metrics()["cash"].tolist()

    assert returns.tolist() == [float(row["reward"]) for row in recorded]
    assert cash == [int(row["cash"]) for row in recorded]
    assert round(returns.mean(), 6) == -0.084402
