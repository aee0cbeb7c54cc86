"""Timestamps, exact and rounded.

ABIDES stores the noise traders' arrival times as float64 nanoseconds since 1970, whose ULP is 256 ns, and
every time derived from one is rounded likewise. A `Time` is twice the nanoseconds since midnight, plus one
if it is rounded. Durations are plain nanoseconds.
"""

from hdpbench.jit.routines import inline_routine

Time = int

SECOND = 10**9
HOUR = 3600 * SECOND
OPEN = 9 * HOUR + 1800 * SECOND
END_OF_DAY = 16 * HOUR
AFTER_HOURS = SECOND
"""The simulation ends with the first event that is later than this after the close."""
MAX_TIME = 2**46 - 256
"""About 19:33, later than any event that can be handled."""
ULP = 256
COMPUTATION_DELAY = 50
"""The nanoseconds that a trader spends on each event."""


@inline_routine
def make_exact(time_ns: int) -> Time:
    return 2 * time_ns


@inline_routine
def make_rounded(time_ns: int) -> Time:
    """Round to the nearest multiple of `ULP`, with ties to even."""
    odd_multiple = (time_ns & ULP) != 0
    return 2 * ((time_ns + ULP // 2 - 1 + odd_multiple) & -ULP) + 1


@inline_routine
def add_rounded(start: int, duration: float) -> Time:
    """`start`, an even multiple of `ULP`, plus `duration`, which is rounded only once."""
    return 2 * (start + ULP * round(min(duration, MAX_TIME) / ULP)) + 1


@inline_routine
def to_ns(time: Time) -> int:
    return time >> 1


@inline_routine
def is_rounded(time: Time) -> bool:
    return time & 1 == 1


@inline_routine
def add_duration(time: Time, duration: int) -> Time:
    return make_rounded(to_ns(time) + duration) if is_rounded(time) else time + 2 * duration


@inline_routine
def add_computation_delay(time: Time, event_count: int) -> Time:
    """The time after `event_count` consecutive events. A rounded time absorbs each delay."""
    return time if is_rounded(time) else time + 2 * COMPUTATION_DELAY * event_count


@inline_routine
def get_elapsed(start: Time, end: Time) -> int:
    """`end - start`. If either is rounded, both are rounded first."""
    if is_rounded(start | end):
        return to_ns(make_rounded(to_ns(end)) - make_rounded(to_ns(start)))
    return to_ns(end - start)


@inline_routine
def is_before(first: Time, second: Time) -> bool:
    if abs(second - first) > 4 * ULP:  # nearly always, and then rounding cannot matter
        return first < second
    return get_elapsed(first, second) > 0
