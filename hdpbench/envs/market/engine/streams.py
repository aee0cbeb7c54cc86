"""Random streams that reproduce NumPy's legacy `RandomState` (MT19937).

Seeding a Mersenne Twister fills 624 state words by a recurrence, which would cost more than all of a typical
trader's events. But output n depends only on state words n, n + 1 and n + 397. So a lazy stream computes its
first 227 outputs from two cursors on the recurrence, and builds its state only if it draws more.
"""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from hdpbench.jit.records import Int32, Record, Table
from hdpbench.jit.routines import inline_routine, routine

Word = Annotated[int, np.uint32]
Words = NDArray[np.uint32]

STATE_WORDS = 624
TWIST_OFFSET = 397
LAZY_WORDS = STATE_WORDS - TWIST_OFFSET
WORD_MASK = 0xFFFFFFFF
TOP_BIT = 0x80000000


class TwisterState(Record):
    words: Annotated[Words, (np.uint32, STATE_WORDS)]


class RandomStream(Record):
    seed: Word
    current_word: Word
    """State word `position`, until the state is built."""
    offset_word: Word
    """State word `position + TWIST_OFFSET`, until the state is built."""
    position: Int32
    cached_normal: float
    """The polar method's second variate, or NaN if there is none."""
    state: Table[TwisterState]
    """One row, stored separately so that `Trader` records stay small."""
    state_built: bool


@inline_routine
def _to_int64(word: int) -> int:
    """Cast to int64. Numba would promote a mix of unsigned and signed integers to float64."""
    return word


@inline_routine
def _advance_seed_word(previous: int, index: int) -> int:
    return (1812433253 * (previous ^ (previous >> 30)) + index) & WORD_MASK


@inline_routine
def _twist(word: int, next_word: int, offset_word: int) -> int:
    joined = (word & TOP_BIT) | (next_word & (TOP_BIT - 1))
    return offset_word ^ (joined >> 1) ^ (-(joined & 1) & 0x9908B0DF)


@routine
def compute_offset_words(words: Words) -> None:
    """Replace each seed by its state word `TWIST_OFFSET`. The loop over seeds is vectorised."""
    for index in range(1, TWIST_OFFSET + 1):
        for lane in range(len(words)):
            words[lane] = _advance_seed_word(words[lane], index)


@inline_routine
def seed_lazily(stream: RandomStream, seed: int, offset_word: int) -> None:
    stream.seed = stream.current_word = seed
    stream.offset_word = offset_word
    stream.position = 0
    stream.cached_normal = math.nan
    stream.state_built = False


@routine
def seed_eagerly(stream: RandomStream, seed: int) -> None:
    """Seed a stream and build its state immediately, for a stream with many draws."""
    seed_lazily(stream, seed, 0)
    _generate_state(stream)


@routine
def _generate_state(stream: RandomStream) -> None:
    state = stream.state[0].words
    if stream.state_built:
        stream.position = 0
    else:
        state[0] = stream.seed
        for index in range(1, STATE_WORDS):
            state[index] = _advance_seed_word(state[index - 1], index)
        stream.state_built = True
    for index in range(LAZY_WORDS):
        state[index] = _twist(state[index], state[index + 1], state[index + TWIST_OFFSET])
    for index in range(STATE_WORDS - 1 - LAZY_WORDS):
        target = index + LAZY_WORDS
        state[target] = _twist(state[target], state[target + 1], state[index])
    state[STATE_WORDS - 1] = _twist(state[STATE_WORDS - 1], state[0], state[TWIST_OFFSET - 1])


@inline_routine
def draw_word(stream: RandomStream) -> int:
    if stream.position == (STATE_WORDS if stream.state_built else LAZY_WORDS):
        _generate_state(stream)
    position = stream.position
    stream.position += 1
    if stream.state_built:
        bits = _to_int64(stream.state[0].words[position])
    else:
        next_word = _advance_seed_word(stream.current_word, position + 1)
        bits = _twist(stream.current_word, next_word, stream.offset_word)
        stream.current_word = next_word
        stream.offset_word = _advance_seed_word(stream.offset_word, position + 1 + TWIST_OFFSET)
    bits ^= bits >> 11
    bits ^= (bits << 7) & 0x9D2C5680
    bits ^= (bits << 15) & 0xEFC60000
    return bits ^ (bits >> 18)


@routine
def draw_uniform(stream: RandomStream) -> float:
    high = draw_word(stream) >> 5
    return (high * 2**26 + (draw_word(stream) >> 6)) / 2**53


@routine
def draw_integer(stream: RandomStream, bound: int) -> int:
    """An integer in [0, bound), for a bound from 2 to 2³²."""
    mask = bound - 1
    for shift in (1, 2, 4, 8, 16):
        mask |= mask >> shift
    while True:
        candidate = draw_word(stream) & mask
        if candidate < bound:
            return candidate


@inline_routine
def draw_exponential(stream: RandomStream, mean: float) -> float:
    return mean * -math.log(1.0 - draw_uniform(stream))


@routine
def draw_normal(stream: RandomStream) -> float:
    cached = stream.cached_normal
    if not math.isnan(cached):
        stream.cached_normal = math.nan
        return cached
    while True:
        x = 2.0 * draw_uniform(stream) - 1.0
        y = 2.0 * draw_uniform(stream) - 1.0
        square = x * x + y * y
        if 0.0 < square < 1.0:
            scale = math.sqrt(-2.0 * math.log(square) / square)
            stream.cached_normal = scale * x
            return scale * y
