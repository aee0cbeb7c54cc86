"""The board toys' scripts and stated returns, against closed forms and belief-state dynamic programming."""

import itertools
import math
from collections import Counter, defaultdict
from functools import cache, reduce

import numpy as np
import pytest
from support.board_tasks import create_task, get_layouts, measure_returns


def assert_mean(returns, expected):
    assert returns.mean() == pytest.approx(expected, abs=4 * returns.std() / math.sqrt(len(returns)))


def compute_script_return(name, policy, weights, **options):
    """The exact mean return on the compiled dynamics. `weights` maps every layout to its probability."""
    sample = get_layouts(name, create_task(name, 30 * len(weights), **options))
    layouts, seeds = np.unique(sample, axis=0, return_index=True)
    assert {tuple(layout) for layout in layouts.tolist()} == set(weights)
    returns = measure_returns(create_task(name, len(seeds), seeds, **options), policy)
    return returns @ [weights[tuple(layout)] for layout in layouts.tolist()]


def weigh_permutations(values):
    layouts = set(itertools.permutations(values))
    return dict.fromkeys(layouts, 1 / len(layouts))


def weigh_minefields(side, mines):
    cells = range(side**2)
    layouts = [tuple(int(cell in mined) for cell in cells) for mined in itertools.combinations(cells, mines)]
    return dict.fromkeys(layouts, 1 / len(layouts))


def weigh_fleets(side, ships):
    grid, weights = np.arange(side**2).reshape(side, side), {frozenset(): 1.0}
    for length in ships:
        lines = [*grid.tolist(), *grid.T.tolist()]
        placements = [{*line[first : first + length]} for line in lines for first in range(side - length + 1)]
        weights, previous = Counter(), weights
        for occupied, weight in previous.items():
            free = [placement for placement in placements if not placement & occupied]
            weights.update({occupied | placement: weight / len(free) for placement in free})
    return {tuple(int(cell in cells) for cell in range(side**2)): weight for cells, weight in weights.items()}


def solve_concentration(cards, ranks):
    """The optimal return over all moves. A state has each rank's counts of unseen and of seen cards."""
    horizon = 2 * cards

    @cache
    def solve_turn(t, counts):
        if t >= horizon or not any(map(sum, counts)):
            return 0
        flip_matched = [-1 / horizon + solve_turn(t + 1, counts)] if sum(map(sum, counts)) < cards else []
        return max(flip_matched + evaluate_flips(counts, lambda rank, after: solve_open(t + 1, after, rank)))

    def solve_open(t, counts, open_rank):
        def evaluate_result(rank, after):
            if rank != open_rank:
                return -2 / horizon + solve_turn(t + 1, tuple(sorted(after)))
            return 2 / cards + solve_turn(t + 1, tuple(sorted(add_counts(after, rank, 0, -2))))

        if t >= horizon:
            return 0
        return max(evaluate_result(None, counts), *evaluate_flips(counts, evaluate_result, open_rank))

    def evaluate_flips(counts, evaluate, open_rank=None):
        values = [
            evaluate(rank, counts) for rank, (_, seen) in enumerate(counts) if seen > (rank == open_rank)
        ]
        draws = [(n, evaluate(r, add_counts(counts, r, -1, 1))) for r, (n, _) in enumerate(counts) if n]
        return values + ([sum(n * value for n, value in draws) / sum(n for n, _ in draws)] if draws else [])

    def add_counts(counts, rank, unseen, seen):
        return (*counts[:rank], (counts[rank][0] + unseen, counts[rank][1] + seen), *counts[rank + 1 :])

    return solve_turn(0, ((cards // ranks, 0),) * ranks)


def solve_four_cards_by_clock():
    """The best return of any schedule of flips. After one match, the visible cards leave a certain second."""

    @cache
    def solve(turn, partners_of_card_0):
        if turn == 4:
            return 0
        values = [-len(partners_of_card_0) / 4 + solve(turn + 1, partners_of_card_0)]
        for partner in partners_of_card_0:  # each pair of cards tests one of the three pairings
            others = partners_of_card_0 - {partner}
            values.append((1 if turn < 3 else 0.5) - len(others) / 4 + solve(turn + 1, others))
        return max(values)

    return solve(0, frozenset({1, 2, 3})) / 3


def solve_battleship(weights):
    """The optimal return. A belief lists the consistent fleets, as bit masks of the cells left to hit."""
    cell_count, ship_cell_count = len(next(iter(weights))), sum(next(iter(weights)))

    @cache
    def count_misses(belief):
        masks = [mask for mask, _ in belief]
        certain, possible = reduce(int.__and__, masks), reduce(int.__or__, masks)
        if certain:  # a certain hit costs nothing and reveals nothing
            return count_misses(tuple((mask ^ certain, weight) for mask, weight in belief))
        costs = []
        for bit in (1 << cell for cell in range(cell_count) if possible >> cell & 1):
            hit = tuple((mask ^ bit, weight) for mask, weight in belief if mask & bit)
            miss = tuple((mask, weight) for mask, weight in belief if not mask & bit)
            costs.append(count_misses(hit) + count_misses(miss) + sum(weight for _, weight in miss))
        return min(costs, default=0)

    return 1 - count_misses(tuple(encode_fleets(weights))) / (cell_count - ship_cell_count)


def encode_fleets(weights):
    return [(sum(bit << cell for cell, bit in enumerate(fleet)), weight) for fleet, weight in weights.items()]


def solve_battleship_by_clock(weights):
    """The best return of any order of shots, by dynamic programming over the subsets of cells."""
    cell_count, ship_cell_count = len(next(iter(weights))), sum(next(iter(weights)))
    subsets = np.arange(2**cell_count)
    is_running = sum(weight * (subsets & mask != mask) for mask, weight in encode_fleets(weights))
    shots_left, bits = np.where(subsets == subsets[-1], 0, np.inf), 1 << np.arange(cell_count)
    for size in reversed(range(cell_count)):
        layer = subsets[np.bitwise_count(subsets) == size]
        shots_left[layer] = is_running[layer] + shots_left[layer[:, None] | bits].min(axis=1)
    return 1 - (shots_left[0] - ship_cell_count) / (cell_count - ship_cell_count)


def solve_minesweeper(side, mines):
    """The optimal return. Repeats come last, since termination may then avoid their cost."""
    cells, safe_count = range(side**2), side**2 - mines
    boards = []
    for layout in weigh_minefields(side, mines):
        padded = np.pad(np.reshape(layout, (side, side)), 1)
        counts = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).sum(axis=(2, 3)).ravel()
        boards.append(tuple(np.where(layout, -1, counts).tolist()))

    @cache
    def sum_returns(belief, hidden):
        steps_left = len(hidden) - mines
        if len(belief) == 1:
            return steps_left / safe_count
        values = [-0.5 * len(belief) * steps_left / (safe_count - 2)] if steps_left < safe_count else []
        safe_cell = next((cell for cell in hidden if all(boards[index][cell] >= 0 for index in belief)), None)
        for cell in hidden if safe_cell is None else [safe_cell]:
            outcomes = defaultdict(list)
            for index in belief:
                outcomes[boards[index][cell]].append(index)
            value = -(0.5 + 1 / safe_count) * len(outcomes.pop(-1, ()))
            for indices in outcomes.values():
                value += len(indices) / safe_count + sum_returns(tuple(indices), hidden - {cell})
            values.append(value)
        return max(values)

    return sum_returns(tuple(range(len(boards))), frozenset(cells)) / len(boards)


@pytest.mark.parametrize("cards", [4, 12, 52])
def test_concentration_scripts_earn_their_returns(cards):
    assert_mean(
        measure_returns(create_task("concentration", 2000, cards=cards), "optimal"),
        create_task("concentration", cards=cards).references().ceiling,
    )
    # With m cards left, the baseline's next match takes a uniform number of turns from 1 to m − 1.
    turns, match_count, is_finished = np.ones(1), 0, 0
    for remaining in range(cards, 0, -2):
        turns = np.convolve(turns, np.r_[0, np.full(remaining - 1, 1 / (remaining - 1))])
        match_count += (is_finished := turns[: cards + 1].sum())
    turn_count = turns[: cards + 1] @ np.arange(len(turns))[: cards + 1] + (1 - is_finished) * cards
    assert_mean(
        measure_returns(create_task("concentration", 2000, cards=cards), "baseline"),
        (2 * match_count - (turn_count - match_count)) / cards,
    )


@pytest.mark.parametrize("cards", [4, 6, 12, pytest.param(16, marks=pytest.mark.slow)])
def test_the_concentration_ceiling_is_optimal(cards):
    ceiling = create_task("concentration", cards=cards).references().ceiling
    assert ceiling == pytest.approx(solve_concentration(cards, cards // 2), abs=1e-12)


@pytest.mark.parametrize(("cards", "ranks", "regret"), [(4, 2, 0), (6, 3, 0), (8, 2, 1 / 140)])
def test_the_concentration_expert_is_optimal_only_with_unique_pairs(cards, ranks, regret):
    weights = weigh_permutations([card % ranks for card in range(cards)])
    actual = compute_script_return("concentration", "expert", weights, cards=cards, ranks=ranks)
    assert actual == pytest.approx(solve_concentration(cards, ranks) - regret, abs=1e-12)
    assert ("optimal" in create_task("concentration", cards=cards, ranks=ranks).scripts()) == (regret == 0)


def test_the_concentration_baseline_is_the_best_clock_policy_on_four_cards():
    actual = compute_script_return("concentration", "baseline", weigh_permutations([0, 0, 1, 1]), cards=4)
    assert actual == pytest.approx(solve_four_cards_by_clock(), abs=1e-12)


@pytest.mark.parametrize(
    ("side", "ships"), [(3, [2]), (3, [2, 2]), pytest.param(4, [3], marks=pytest.mark.slow)], ids=str
)
def test_battleship_scripts_are_near_the_best_policies(side, ships):
    weights = weigh_fleets(side, ships)
    best_clock, optimal = solve_battleship_by_clock(weights), solve_battleship(weights)
    for policy, best in ("baseline", best_clock), ("expert", optimal):
        actual = compute_script_return("battleship", policy, weights, side=side, ships=ships)
        assert -1e-12 <= best - actual <= 0.025 * (optimal - best_clock)


@pytest.mark.parametrize(("side", "mines", "max_regret"), [(3, 1, 1e-12), (3, 2, 0.04), (4, 2, 1e-12)])
def test_the_minesweeper_expert_is_near_the_optimum(side, mines, max_regret):
    actual = compute_script_return(
        "minesweeper", "expert", weigh_minefields(side, mines), side=side, mines=mines
    )
    assert -1e-12 <= solve_minesweeper(side, mines) - actual <= max_regret


@pytest.mark.parametrize("mines", [1, 2])
def test_the_minesweeper_floor_is_the_best_of_all_schedules(mines):
    weights = weigh_minefields(3, mines)
    task, best = create_task("minesweeper", len(weights), side=3, mines=mines), -math.inf
    for is_new in itertools.product([0, 1], repeat=task.horizon - 1):  # cells are exchangeable
        task.reset(active := np.ones(task.size, bool), np.arange(task.size))
        get_layouts("minesweeper", task)[:], total = list(weights), 0
        for cell in np.cumsum([0, *is_new]):
            task.step(np.full(task.size, cell), active)
            total += task.reward @ active
            active &= ~task.terminated
        best = max(best, total / task.size)
    assert task.references().floor == pytest.approx(best, abs=1e-12)
    assert compute_script_return("minesweeper", "baseline", weights, side=3, mines=mines) == pytest.approx(
        best
    )


@pytest.mark.parametrize("side", [4, 8, 16])
def test_the_minesweeper_baseline_earns_the_floor(side):
    task = create_task("minesweeper", 4000, side=side)
    assert_mean(measure_returns(task, "baseline"), task.references().floor)


@pytest.mark.parametrize(
    ("name", "options", "policy", "expected"),
    [
        ("battleship", {"side": 3}, "baseline", 0.44),
        ("battleship", {"side": 3}, "expert", 0.64),
        ("battleship", {"side": 6}, "baseline", 0.20),
        ("battleship", {"side": 6}, "expert", 0.63),
        ("battleship", {"side": 8}, "baseline", 0.17),
        ("battleship", {"side": 8}, "expert", 0.64),
        ("minesweeper", {"side": 4}, "expert", 0.76),
        ("minesweeper", {"side": 6}, "expert", 0.59),
        ("minesweeper", {"side": 8}, "expert", 0.60),
    ],
    ids=str,
)
def test_scripts_earn_their_documented_returns(name, options, policy, expected):
    assert_mean(measure_returns(create_task(name, 500, **options), policy), expected)


@pytest.mark.parametrize(
    ("name", "options", "weights"),
    [
        ("concentration", {"cards": 6}, weigh_permutations([0, 0, 1, 1, 2, 2])),
        ("battleship", {"side": 3, "ships": [2, 3]}, weigh_fleets(3, [2, 3])),
        ("minesweeper", {"side": 3, "mines": 2}, weigh_minefields(3, 2)),
    ],
    ids=["concentration", "battleship", "minesweeper"],
)
def test_layouts_have_the_stated_distribution(name, options, weights):
    counts = Counter(map(tuple, get_layouts(name, create_task(name, 20_000, **options)).tolist()))
    assert counts.keys() == weights.keys()
    chi_square = sum((counts[layout] - 20_000 * p) ** 2 / (20_000 * p) for layout, p in weights.items())
    assert chi_square < len(weights) + 4 * math.sqrt(2 * len(weights))


@pytest.mark.parametrize(
    ("side", "after_miss", "after_hit", "expected"),
    [
        (3, [4, 2, 3, 1, 6, 5, 8, 8, 8], [8, 7, 5, 0, 0, 7, 8, 7, 2], 0.607),
        (
            4,
            [2, 7, 1, 6, 8, 10, 5, 9, 4, 15, 11, 14, 14, 13, 8, 9],
            [11, 3, 3, 0, 5, 12, 14, 9, 13, 0, 11, 1, 13, 9, 12, 14],
            0.592,
        ),
    ],
)
def test_a_policy_of_the_time_and_the_last_result_exceeds_the_battleship_floor(
    side, after_miss, after_hit, expected
):
    """Simulated annealing found the schedules."""
    task = create_task("battleship", 4000, side=side)
    active, returns = np.ones(task.size, bool), np.zeros(task.size)
    for miss_action, hit_action in zip(after_miss, after_hit, strict=True):
        task.step(np.where(task.observation[:, 0], hit_action, miss_action), active)
        returns += active * task.reward
        active &= ~task.terminated
    assert_mean(returns, expected)
    assert "can score above 0" in task.references().caveat
