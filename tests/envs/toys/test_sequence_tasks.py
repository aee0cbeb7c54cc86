"""`autoencode`, `count-recall` and `endless-t-maze`, against enumeration and their rules."""

import math
from collections import defaultdict

import numpy as np
import pytest
from envs.toys.test_known_returns import make_task, run_script
from hypothesis import given, settings
from hypothesis import strategies as st

SETTINGS = [
    *[("autoencode", {"length": n}) for n in (2, 12, 300)],
    *[("count-recall", {"symbols": n, "copies": copies}) for n, copies in ((2, 26), (4, 1), (32, 16))],
    *[("endless-t-maze", {"channels": n, "length": length}) for n, length in ((1, 50), (3, 1), (24, 4))],
]


def record_episodes(task, act):
    """Observations as (step, episode, column) and rewards as (step, episode), with zeros after the end."""
    active, observations, rewards = np.ones(task.size, bool), [], []
    task.reset(active, np.arange(task.size))
    while active.any():
        observations.append(task.observation * active[:, None])
        task.step(np.full(task.size, act(len(rewards))), active)
        rewards.append(task.reward * active)
        active &= ~task.terminated
    return np.array(observations), np.array(rewards)


@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_scripts_earn_the_stated_returns(name, options):
    task = make_task(name, 500, **options)
    floor, ceiling = task.references()[:2]
    returns, lengths = run_script(task, "optimal")
    assert returns == pytest.approx(ceiling) and lengths.max() <= task.horizon
    returns, _ = run_script(task, "baseline")
    assert returns.mean() == pytest.approx(floor, abs=4 * returns.std() / math.sqrt(task.size))


@pytest.mark.parametrize(
    ("name", "options", "outcome_count"),
    [
        ("autoencode", {"length": 2}, 4**2),
        ("autoencode", {"length": 4}, 4**4),
        ("count-recall", {"symbols": 2, "copies": 3}, 20 * 2**5),
        ("count-recall", {"symbols": 3, "copies": 1}, 6 * 3**2),
        ("endless-t-maze", {"length": 3, "corridors": 3}, (2 * 2) ** 3),
        ("endless-t-maze", {"channels": 2, "length": 1, "corridors": 4}, 2**4 * 2**2 * 2**3),
    ],
    ids=str,
)
def test_exhaustive_search_finds_the_stated_returns(name, options, outcome_count):
    """An action affects only its own reward, so the best policy maximises that for each of its inputs."""
    task = make_task(name, 12 * outcome_count, **options)
    runs = [record_episodes(task, lambda _, action=action: action) for action in range(task.action_space.n)]
    observations, rewards = runs[0][0], np.stack([rewards for _, rewards in runs], axis=2)
    mixed_observations, mixed_rewards = record_episodes(task, lambda step: step % 2)
    np.testing.assert_array_equal(mixed_observations, observations)
    np.testing.assert_array_equal(mixed_rewards, [each[:, step % 2] for step, each in enumerate(rewards)])
    assert not rewards[: task.warmup].any()
    episodes = {observations[:, episode].tobytes(): episode for episode in range(task.size)}.values()
    assert len(episodes) == outcome_count

    def find_best_return(sees_history):
        totals = defaultdict(float)
        for episode in episodes:
            for step in range(len(rewards)):
                seen = observations[0 if sees_history else step : step + 1, episode]
                totals[step, seen.tobytes()] += rewards[step, episode]
        return sum(map(max, totals.values())) / outcome_count

    assert (find_best_return(False), find_best_return(True)) == pytest.approx(task.compute_returns())


@settings(max_examples=20)
@given(st.integers(2, 40))
def test_the_autoencode_twin_shows_the_stack_from_its_top(length):
    observations, _ = record_episodes(make_task("autoencode", length=length, observe_state=True), lambda _: 0)
    stack = []
    for step, (flag, *columns) in enumerate(observations[:, 0].tolist()):
        stack = columns[:4] + stack if step < length else stack[4:]
        assert flag == (step < length - 1) and sum(columns[:4]) == (step < length)
        assert columns[4:] == stack + [0] * (4 * length - len(stack))
    assert len(stack) == 4


@settings(max_examples=20)
@given(st.integers(2, 128), st.integers(1, 5))
def test_count_recall_deals_a_whole_deck_and_its_twin_shows_the_counts(symbols, copies):
    task = make_task("count-recall", symbols=symbols, copies=copies, observe_state=True)
    cards, queries, shown = np.hsplit(record_episodes(task, lambda _: 0)[0][:, 0], 3)
    assert (cards.sum(axis=0) + task.observation[0, :symbols] == copies).all()
    expected = [
        np.roll(counts, -query.argmax()) for counts, query in zip(cards.cumsum(0), queries, strict=True)
    ]
    np.testing.assert_allclose(shown * copies, expected)


@settings(max_examples=20)
@given(st.integers(1, 12), st.integers(1, 9))
def test_a_junction_rewards_the_latest_cue_on_its_channel_and_the_twin_shows_the_cues(channels, length):
    task = make_task("endless-t-maze", channels=channels, length=length, observe_state=True)
    observations, rewards = record_episodes(task, lambda _: 1)
    cues = np.zeros(channels)
    for (is_junction, cue, *columns), reward in zip(observations[:, 0], rewards[:, 0], strict=True):
        assert sum(columns[:channels]) == is_junction + abs(cue) <= 1
        if is_junction or cue:
            channel = np.argmax(columns[:channels])
            cues[channel] = cue or cues[channel]
        assert reward == is_junction * cues[channel] / (8 * channels)
        assert columns[channels:] == np.roll(cues, -channel).tolist()
    assert np.count_nonzero(rewards) == 8 * channels


@pytest.mark.parametrize(("length", "expected"), [(1, [1]), (4, [2, 3, 4]), (7, [4, 5, 6, 7])])
def test_corridor_lengths_are_uniform(length, expected):
    observations, _ = record_episodes(make_task("endless-t-maze", length=length, corridors=1000), lambda _: 0)
    junction_steps, cue_steps = (np.flatnonzero(observations[:, 0, column]) for column in (0, 1))
    lengths, counts = np.unique(junction_steps - cue_steps, return_counts=True)
    assert lengths.tolist() == expected and counts / 1000 == pytest.approx(1 / len(expected), abs=0.05)
