"""The priority queue of wake-ups. Each trader has at most one pending.

It is a tournament tree: a binary tree with a leaf per trader, in which every node holds the minimum of its
children. An entry is a time with the trader's id in its low bits, so the lower id wins a tie.
"""

from hdpbench.envs.market.engine.clock import MAX_TIME, Time
from hdpbench.envs.market.engine.messages import TRADER_BITS
from hdpbench.jit.records import Table
from hdpbench.jit.routines import inline_routine

Wakeups = Table[int]

ROOT = 1
NO_WAKEUP: Time = 2 * MAX_TIME


@inline_routine
def clear(tree: Wakeups) -> None:
    for node in range(tree.length):
        tree[node] = NO_WAKEUP << TRADER_BITS


@inline_routine
def set_wakeup(tree: Wakeups, trader_id: int, time: Time) -> None:
    """Set the trader's wake-up, replacing any that is pending."""
    node = (tree.length >> 1) + trader_id
    winner = min(time, NO_WAKEUP) << TRADER_BITS | trader_id
    while node > ROOT:
        tree[node] = winner
        winner = min(winner, tree[node ^ 1])
        node >>= 1
    tree[ROOT] = winner


@inline_routine
def peek_earliest(tree: Wakeups) -> tuple[Time, int]:
    """The earliest wake-up's time and trader."""
    return tree[ROOT] >> TRADER_BITS, tree[ROOT] & (2**TRADER_BITS - 1)
