"""The fundamental value: ABIDES's sparse mean-reverting oracle with megashocks, advanced only when read."""

import math

from hdpbench.envs.market.engine import clock, streams
from hdpbench.envs.market.engine.clock import END_OF_DAY, MAX_TIME, OPEN, Time
from hdpbench.envs.market.engine.streams import RandomStream
from hdpbench.jit.records import Record
from hdpbench.jit.routines import inline_routine, routine

MEAN_VALUE = 100_000
REVERSION_RATE = 1.67e-16
MEGASHOCK_MEAN = 1000
MEGASHOCK_STD = math.sqrt(50_000)


class Fundamental(Record):
    volatility: float
    mean_megashock_interval: float
    time: Time
    value: int
    megashock_time: Time
    megashock_jump: float
    stream: RandomStream


@inline_routine
def reset(fundamental: Fundamental, master: RandomStream) -> None:
    streams.seed_eagerly(fundamental.stream, streams.draw_word(master))
    fundamental.time = clock.make_exact(OPEN)
    fundamental.value = MEAN_VALUE
    interval = streams.draw_exponential(master, fundamental.mean_megashock_interval)
    fundamental.megashock_time = clock.add_rounded(OPEN, interval)
    _draw_jump(fundamental)


@inline_routine
def observe_value(fundamental: Fundamental, master: RandomStream, now: Time) -> int:
    now = min(now, clock.make_exact(END_OF_DAY - 1))
    if clock.is_before(fundamental.time, now):
        while clock.is_before(fundamental.megashock_time, now):
            _apply_megashock(fundamental, master)
        _advance_value(fundamental, now, 0.0)
    return fundamental.value


@routine
def _apply_megashock(fundamental: Fundamental, master: RandomStream) -> None:
    _advance_value(fundamental, fundamental.megashock_time, fundamental.megashock_jump)
    interval = streams.draw_exponential(master, fundamental.mean_megashock_interval)
    fundamental.megashock_time = clock.add_duration(fundamental.megashock_time, int(min(interval, MAX_TIME)))
    _draw_jump(fundamental)


@routine
def _draw_jump(fundamental: Fundamental) -> None:
    jump = MEGASHOCK_MEAN + MEGASHOCK_STD * streams.draw_normal(fundamental.stream)
    fundamental.megashock_jump = -jump if streams.draw_integer(fundamental.stream, 2) == 1 else jump


@inline_routine
def _advance_value(fundamental: Fundamental, time: Time, jump: float) -> None:
    duration = clock.get_elapsed(fundamental.time, time)
    mean = MEAN_VALUE + (fundamental.value - MEAN_VALUE) * math.exp(-REVERSION_RATE * duration)
    long_run_variance = fundamental.volatility * fundamental.volatility / (2 * REVERSION_RATE)
    # expm1 would be more accurate, and so give other prices than ABIDES.
    std = math.sqrt(long_run_variance * (1 - math.exp(-2 * REVERSION_RATE * duration)))
    fundamental.value = round(max(0.0, mean + std * streams.draw_normal(fundamental.stream) + jump))
    fundamental.time = time
