"""The board toys' twins against enumeration of the hidden layouts, and the validation of their options."""

import itertools
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.board_tasks import create_task, get_layouts, measure_returns

from hdpbench.core.errors import UserError

SLOT = np.ones(1, bool)
seeds = st.integers(0, 2**32 - 1).map(lambda seed: np.array([seed]))


def get_action_features(twin):
    """The twin's columns after the elapsed fraction, with a row per feature and a column per action."""
    return twin.observation[0, twin.state_column + 1 :].reshape(-1, twin.action_space.n)


@cache
def enumerate_minefields(side, mines):
    """Every layout, and each of its cells' counts of adjacent mines."""
    layouts = np.eye(side**2, dtype=int)[list(itertools.combinations(range(side**2), mines))].sum(axis=1)
    positions = np.indices((side, side)).reshape(2, -1)
    return layouts, layouts @ (abs(positions[:, :, None] - positions[:, None]).max(axis=0) == 1)


@cache
def enumerate_fleets(side, ships):
    """The number of ships on each cell, for every combination of placements."""
    grid, fleets = np.eye(side**2, dtype=np.int8).reshape(side, side, -1), np.zeros((1, side**2), np.int8)
    for length in ships:
        lines = [*grid, *grid.swapaxes(0, 1)]
        placements = [
            line[first : first + length].sum(0) for line in lines for first in range(side - length + 1)
        ]
        fleets = (fleets[:, None] + np.array(placements, np.int8)).reshape(-1, side**2)
    return fleets


@given(seeds, st.sampled_from([(3, 2), (4, 4), (5, 3)]), st.randoms(use_true_random=True))
def test_the_minesweeper_twin_shows_the_exact_posterior(seed, setting, random):
    side, mines = setting
    twin = create_task("minesweeper", 1, seed, side=side, mines=mines, observe_state=True)
    layouts, counts = enumerate_minefields(side, mines)
    safe_cells = np.flatnonzero(get_layouts("minesweeper", twin)[0] == 0).tolist()
    revealed = np.zeros(side**2)
    for cell in random.choices(safe_cells, k=twin.horizon):
        twin.step(np.array([cell]), SLOT)
        is_consistent = (layouts[:, cell] == 0) & (counts[:, cell] == twin.observation[0, :9].argmax())
        layouts, counts, revealed[cell] = layouts[is_consistent], counts[is_consistent], 1
        np.testing.assert_allclose(get_action_features(twin), [revealed, layouts.mean(axis=0)], atol=1e-12)


@given(
    seeds, st.sampled_from([(3, (2,)), (4, (3, 2)), (4, (3, 2, 2))]), st.lists(st.integers(0, 15), min_size=9)
)
def test_the_battleship_twin_counts_the_consistent_fleets(seed, setting, shots):
    side, ships = setting
    twin = create_task("battleship", 1, seed, side=side, ships=ships, observe_state=True)
    fleets, has_ship = enumerate_fleets(side, ships), get_layouts("battleship", twin)[0]
    board = np.zeros(side**2)
    for cell in np.array(shots[: twin.horizon]) % side**2:
        twin.step(np.array([cell]), SLOT)
        fleets, board[cell] = fleets[fleets[:, cell] == has_ship[cell]], 2 * has_ship[cell] - 1
        expected = np.where(board == 0, fleets.mean(axis=0).clip(max=1), 0)
        np.testing.assert_allclose(get_action_features(twin), [board, expected], atol=1e-12)


@cache
def enumerate_decks(cards, ranks):
    return np.array(sorted(set(itertools.permutations([card % ranks for card in range(cards)]))))


@given(seeds, st.sampled_from([(6, 3), (8, 2)]), st.lists(st.integers(0, 7), min_size=12, max_size=12))
def test_the_concentration_twin_shows_the_posterior_of_a_match(seed, setting, flips):
    cards, ranks = setting
    twin = create_task("concentration", 1, seed, cards=cards, ranks=ranks, observe_state=True)
    decks, known_ranks = enumerate_decks(cards, ranks), np.full(cards, -1)
    for card in np.array(flips) % cards:
        twin.step(np.array([card]), SLOT)
        (is_open,), shown, matched = np.split(twin.observation[0, : twin.state_column], [1, 1 + ranks])
        decks, known_ranks[card] = decks[decks[:, card] == shown.argmax()], shown.argmax()
        is_candidate = (matched == 0) & ((np.arange(cards) != card) | (not is_open))
        is_paired = ((known_ranks[:, None] == known_ranks) & (matched == 0)).sum(axis=1) > 1
        expected = [
            known_ranks < 0,
            is_candidate & is_paired & (known_ranks >= 0),
            is_open * is_candidate * (decks == known_ranks[card]).mean(axis=0),
        ]
        np.testing.assert_allclose(get_action_features(twin), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("concentration", {"cards": 512}),
        ("battleship", {"side": 24, "ships": [6] * 5}),
        ("minesweeper", {"side": 16, "mines": 64}),
    ],
)
@pytest.mark.slow
def test_the_largest_setting_runs_with_its_twin(name, options):
    floor = measure_returns(create_task(name, 4, **options), "baseline").max()
    ceiling = measure_returns(create_task(name, 4, observe_state=True, **options), "expert").max()
    assert -1 <= floor < ceiling <= 1 + 1e-12


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("concentration", {"cards": 7}, "cards = 7"),
        ("concentration", {"cards": 514}, "cards = 514"),
        ("concentration", {"cards": 52, "ranks": 4}, "multiple of 2 × ranks = 8"),
        ("battleship", {"side": 3, "ships": [4]}, "length 4 may not fit with side = 3"),
        ("battleship", {"side": 3, "ships": [3, 3]}, "length 3 may not fit"),
        ("battleship", {"ships": []}, "ships = "),
        ("battleship", {"ships": [1]}, "ships = 1"),
        ("minesweeper", {"mines": 5}, "limit of 4 for side = 4"),
        ("minesweeper", {"side": 17}, "side = 17"),
    ],
)
def test_invalid_options_are_named(name, options, message):
    with pytest.raises(UserError, match=message):
        create_task(name, **options)
