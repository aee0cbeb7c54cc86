"""The score floors and ceilings of the matrix `popgym`, against policies that earn them."""

import sys

import gymnasium
import numpy as np
import pytest
from scipy.stats import hypergeom

from hdpbench.benchmark.config.matrix import Matrix
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.core.errors import UserError
from hdpbench.envs.registry import TASKS

DIFFICULTIES = ("Easy", "Medium", "Hard")
COUNT_RECALL_DECKS = {"Easy": (52, 2), "Medium": (104, 4), "Hard": (208, 13)}
"""The numbers of cards and of distinct values."""
TOYS = {
    "MultiarmedBanditEasy": ("bandit", {"arms": 10, "uniform_means": True}),
    "BattleshipEasy": ("battleship", {"side": 8}),
    "ConcentrationHard": ("concentration", {"cards": 52, "ranks": 13}),
    "MineSweeperMedium": ("minesweeper", {"side": 6}),
}


def get_scale(name):
    entries = {entry.keys.name: entry for entry in Matrix.read("popgym").envs}
    return entries[f"popgym-{name}-v0"].keys.get_scale(0)


def compute_count_distributions(difficulty):
    """The distribution of the query's earlier count, by step and by whether the card is the query."""
    card_count, value_count = COUNT_RECALL_DECKS[difficulty]
    copies, steps = card_count // value_count, np.arange(card_count - 1)[:, None, None]
    return hypergeom.pmf(np.arange(copies + 1), card_count - 1, [[copies], [copies - 1]], steps)


def create_floor_policy(game, difficulty):
    if game == "Autoencode":
        return lambda observation, step: observation[1]
    if game == "RepeatPrevious":
        return lambda observation, step: (observation + 1) % 4
    modes = compute_count_distributions(difficulty).argmax(axis=2) + np.arange(2)
    return lambda observation, step: modes[step, int(observation[0] == observation[1])]


def assert_mean_matches(returns, expected):
    assert np.mean(returns) == pytest.approx(expected, abs=4 * np.std(returns) / np.sqrt(len(returns)))


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_count_recall_floors_are_the_hypergeometric_modes(difficulty):
    match_probability = 1 / COUNT_RECALL_DECKS[difficulty][1]
    accuracies = compute_count_distributions(difficulty).max(axis=2).mean(axis=0)
    expected = 2 * accuracies @ [1 - match_probability, match_probability] - 1
    assert get_scale(f"CountRecall{difficulty}").floor == pytest.approx(expected, abs=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize("difficulty", DIFFICULTIES)
@pytest.mark.parametrize("game", ["Autoencode", "CountRecall", "RepeatPrevious"])
def test_a_memoryless_policy_earns_the_floor_in_popgym(game, difficulty):
    pytest.importorskip("popgym")
    env = gymnasium.make(f"popgym-{game}{difficulty}-v0", disable_env_checker=True).unwrapped
    policy, returns = create_floor_policy(game, difficulty), np.zeros(150)
    for seed in range(len(returns)):
        observation, _ = env.reset(seed=seed)
        for step in range(env.max_episode_length):
            observation, reward, terminated, *_ = env.step(policy(observation, step))
            returns[seed] += reward
        assert terminated
    assert_mean_matches(returns, get_scale(game + difficulty).floor)


@pytest.mark.slow
@pytest.mark.parametrize("label", TOYS)
def test_the_toys_scripts_earn_the_floor_and_the_ceiling(label):
    name, options = TOYS[label]
    task, scale = TASKS[name](TASKS[name].Options.parse(options), 500), get_scale(label)
    for reference, expected in zip(task.references()[:2], (scale.floor, scale.ceiling), strict=True):
        if not isinstance(reference, str):
            assert reference == pytest.approx(expected, abs=5e-5)
            continue
        script, active, returns = task.scripts()[reference], np.ones(task.size, bool), np.zeros(task.size)
        notes = np.zeros((task.size, script.notes))
        task.reset(active, np.arange(task.size))
        while active.any():
            task.step(script.act(task.observation, notes), active)
            returns += active * task.reward
            active &= ~task.terminated
        assert_mean_matches(returns, expected)


def test_the_matrix_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "popgym", None)
    with pytest.raises(UserError, match="needs POPGym, the popgym extra: pip install popgym"):
        create_plan("popgym", agents="random")
