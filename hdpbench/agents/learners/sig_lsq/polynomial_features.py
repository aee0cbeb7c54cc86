"""Polynomials in the latest observation and its change, and in the observations' running sum.

A signature holds the latest change with vanishing weight, though control often depends on it. The monomials
are, up to constants, the signature of the straight line from 0 to (observation, change). A few more have a
channel's absolute value as a factor, since values often have a kink at 0, which a polynomial smooths.

A channel's sum is its integral over time, a term of level 2. Its powers would need a far deeper signature.
"""

from itertools import combinations_with_replacement as multisets
from math import comb

import numpy as np

from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.jit.noalloc import copy, noalloc_kernel

VARIABLES_PER_CHANNEL = 4
"""Its value, its change, its absolute value and its sum."""


def count_monomials(channels: int, degree: int) -> int:
    """The monomials of the current step, the constant included."""
    with_absolute = channels * comb(channels + degree - 2, channels) if degree >= 2 else 0
    return comb(2 * channels + degree, degree) + with_absolute


def count_sum_monomials(channels: int, degree: int) -> int:
    return comb(channels + degree, degree) - 1


def list_monomial_factors(channels: int, degree: int) -> Int64Array:
    """For each monomial but the constant, the earlier monomial and the variable whose product it is."""
    monomials = [m for power in range(degree + 1) for m in multisets(range(2 * channels), power)]
    of_values = [m for power in range(degree - 1) for m in multisets(range(channels), power)]
    monomials += [(*m, absolute) for m in of_values for absolute in range(2 * channels, 3 * channels)]
    monomials += [
        m for power in range(degree) for m in multisets(range(3 * channels, 4 * channels), power + 1)
    ]
    indices = {monomial: index for index, monomial in enumerate(monomials)}
    return np.array([(indices[m[:-1]], m[-1]) for m in monomials[1:]], np.int64).reshape(-1, 2)


@noalloc_kernel
def compute_features(
    factors: Int64Array,
    path: Float64Array,
    first: BoolArray,
    signature: Float64Array,
    current: Float64Array,
    features: Float64Array,
) -> None:
    """Advance `current` to each path's last point, and write its monomials and then `signature`."""
    channels = current.shape[1] // VARIABLES_PER_CHANNEL
    for slot in range(len(features)):
        variables, row = current[slot], features[slot]
        for channel in range(channels):
            latest = path[slot, -1, channel]
            variables[channels + channel] = 0.0 if first[slot] else latest - variables[channel]
            variables[channel] = latest
            variables[2 * channels + channel] = abs(latest)
            previous_sum = 0.0 if first[slot] else variables[3 * channels + channel]
            variables[3 * channels + channel] = latest + previous_sum
        row[0] = 1.0
        for index in range(len(factors)):
            row[index + 1] = row[factors[index, 0]] * variables[factors[index, 1]]
        copy(signature[slot], row[len(factors) + 1 :])
