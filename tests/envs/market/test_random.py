"""Random streams and order sizes, with NumPy's legacy `RandomState` as the oracle."""

import math
from itertools import islice

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdpbench.envs.market.batch import MarketBatch
from hdpbench.envs.market.engine import streams
from hdpbench.envs.market.engine.options import MarketOptions
from hdpbench.envs.market.engine.order_sizes import SEED_COUNT, draw_order_size, get_size_table
from hdpbench.envs.market.engine.state import get_market
from hdpbench.envs.market.tasks.base import generate_market_seeds

WORD, UNIFORM, BELOW, EXPONENTIAL, NORMAL, SIZE = range(6)


@numba.njit
def fill_draws(blocks, sizes, seed, lazy, kinds, bound, offset_word, results):
    stream = get_market(blocks, 0).master_stream
    if lazy:
        streams.compute_offset_words(offset_word)
        streams.seed_lazily(stream, seed, offset_word[0])
    else:
        streams.seed_eagerly(stream, seed)
    for index in range(len(kinds)):
        if kinds[index] == WORD:
            results[index] = streams.draw_word(stream)
        elif kinds[index] == UNIFORM:
            results[index] = streams.draw_uniform(stream)
        elif kinds[index] == BELOW:
            results[index] = streams.draw_integer(stream, bound)
        elif kinds[index] == EXPONENTIAL:
            results[index] = streams.draw_exponential(stream, 60e9)
        elif kinds[index] == NORMAL:
            results[index] = streams.draw_normal(stream)
        else:
            results[index] = draw_order_size(stream, sizes[0])


BLOCKS = MarketBatch(MarketOptions(), 1).blocks


def draw_values(seed, kinds, lazy=True, bound=2):
    results, offset_word = np.empty(len(kinds)), np.array([seed], np.uint32)
    fill_draws(BLOCKS, get_size_table(), seed, lazy, np.array(kinds), bound, offset_word, results)
    return results.tolist()


@given(seed=st.integers(0, 2**32 - 1), lazy=st.booleans(), bound=st.integers(2, 2**32))
def test_any_mix_of_draws_matches_numpy(seed, lazy, bound):
    oracle = np.random.RandomState(seed)
    draw = {
        WORD: lambda: oracle.randint(2**32, dtype=np.uint32),
        UNIFORM: oracle.random_sample,
        BELOW: lambda: oracle.randint(bound, dtype=np.int64),
        EXPONENTIAL: lambda: oracle.exponential(60e9),
        NORMAL: oracle.normal,
    }
    kinds = np.random.default_rng(seed).integers(SIZE, size=1000).tolist()  # three generations of state
    assert draw_values(seed, kinds, lazy, bound) == [draw[kind]() for kind in kinds]


def test_order_sizes_match_those_of_abides():
    assert draw_values(1, [SIZE] * 12) == [500, 21, 800, 9, 100, 100, 100, 99, 100, 100, 100, 100]


def test_the_size_table_holds_the_first_normal_of_each_seed():
    table = get_size_table()[0]
    error_seeds = np.flatnonzero(table["error"])
    assert len(error_seeds) == 888
    assert (table["odd_lot"].min(), table["odd_lot"].max()) == (0, 4992)
    assert np.flatnonzero(table["group_has_error"]).tolist() == sorted(set(error_seeds // 64))
    oracle = np.random.RandomState()
    for seed in [*error_seeds, *range(0, SEED_COUNT, 997), SEED_COUNT - 1]:
        oracle.seed(seed)
        variate = oracle.normal()
        assert table["odd_lot"][seed] == round(math.exp(2.9 + 1.2 * variate))
        assert {round(lot + 0.15 * variate) - lot for lot in range(100, 1001, 100)} == {table["error"][seed]}


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (0, [233474672, 1047681358, 4146322502]),
        (1000, [2469851322, 2476314186, 3181467899]),
        (2**64 + 1000, [2469851322, 2476314186, 3181467899]),
    ],
)
def test_market_seeds_match_abides_gym(seed, expected):
    assert list(islice(generate_market_seeds(seed), 3)) == expected
