"""Initialisation of a market from its seed: the draws from the master stream, in ABIDES's order."""

import numpy as np

from hdpbench.core.problem import BoolArray, Float64Array, Int64Array
from hdpbench.envs.market.engine import exchange, fundamental, messages, streams, wakeups
from hdpbench.envs.market.engine.book import NO_ORDER
from hdpbench.envs.market.engine.clock import AFTER_HOURS
from hdpbench.envs.market.engine.state import MARKET_MAKER, MOMENTUM, NOISE, VALUE, Market, Trader, get_market
from hdpbench.envs.market.engine.streams import RandomStream, Words
from hdpbench.envs.market.traders import (
    learning_agent,
    market_maker,
    momentum_trader,
    noise_trader,
    value_trader,
)
from hdpbench.jit.kernels import kernel
from hdpbench.jit.records import UInt8Array
from hdpbench.jit.routines import inline_routine, routine

LINE_LENGTH_METRES = 3_866_660
"""ABIDES's latency model puts each participant at a random point on a line from New York to Seattle."""
METRES_PER_NANOSECOND = 0.299792458
MAX_ROUND_TRIP_TIME = 26_000_000
UNUSED_SEEDS, UNUSED_STANDALONE_SEEDS = 3, 1
"""The kernel's seed. ABIDES-Gym also seeds its agent, and replaces the first latency model."""


@kernel
def reset_markets(blocks: UInt8Array, slots: BoolArray, seeds: Int64Array, inventories: Int64Array) -> None:
    """Put each market in `slots` in its state just before the open."""
    traders = get_market(blocks, 0).traders.length
    ids, words, quantiles = np.empty(traders, np.int64), np.empty(traders, np.uint32), np.empty(traders)
    for slot in range(len(slots)):
        if slots[slot]:
            _reset_market(get_market(blocks, slot), seeds[slot], inventories[slot], ids, words, quantiles)


@inline_routine
def _reset_market(
    market: Market, seed: int, inventory: int, ids: Int64Array, words: Words, quantiles: Float64Array
) -> None:
    master = market.master_stream
    market.running, market.ended, market.now = True, False, 0
    messages.clear(market.queue)
    wakeups.clear(market.wakeups)
    exchange.reset(market)

    streams.seed_eagerly(master, seed)
    fundamental.reset(market.fundamental, master)
    _skip_words(master, 1)
    count = _draw_traders(market, ids, words, quantiles)
    _skip_words(master, UNUSED_STANDALONE_SEEDS if market.config.is_standalone else UNUSED_SEEDS)
    _draw_latencies(market, streams.draw_word(master), ids[:count])

    streams.compute_offset_words(words[:count])
    for index in range(count):
        _reset_trader(market, market.traders[ids[index]], words[index], quantiles[index])
    market.account.starting_inventory = inventory


@routine
def _skip_words(stream: RandomStream, count: int) -> None:
    for _ in range(count):
        streams.draw_word(stream)


@routine
def _draw_traders(market: Market, ids: Int64Array, seeds: Words, quantiles: Float64Array) -> int:
    """Write the ids, seeds and arrival quantiles of the traders that arrive in time. Return their count."""
    config, master, count = market.config, market.master_stream, 0
    # An episode is over by the learning agent's first wake-up that is more than a second after the close.
    max_quantile = noise_trader.compute_arrival_cdf(config.close + config.step_duration + 2 * AFTER_HOURS)
    for trader_id in range(1, config.agent_id):
        quantile = streams.draw_uniform(master) if trader_id < config.first_value_id else 0.0
        ids[count], seeds[count], quantiles[count] = trader_id, streams.draw_word(master), quantile
        count += quantile <= max_quantile
    ids[count] = config.agent_id
    for index in range(count):
        market.traders[ids[index]].stream.seed = seeds[index]
    return count + 1


@routine
def _draw_latencies(market: Market, seed: int, ids: Int64Array) -> None:
    stream, draw_count = market.latency_stream, 1
    streams.seed_eagerly(stream, seed)
    exchange_position = LINE_LENGTH_METRES * streams.draw_uniform(stream)
    for trader_id in ids:
        _skip_words(stream, 2 * (trader_id - draw_count))
        distance = abs(LINE_LENGTH_METRES * streams.draw_uniform(stream) - exchange_position)
        market.traders[trader_id].latency = int(distance / METRES_PER_NANOSECOND)
        draw_count = trader_id + 1


@routine
def _reset_trader(market: Market, trader: Trader, offset_word: int, quantile: float) -> None:
    streams.seed_lazily(trader.stream, trader.stream.seed, offset_word)
    trader.market_closed = False
    trader.busy_until = 0
    trader.oldest_order = trader.newest_order = NO_ORDER
    if trader.role == NOISE:
        first_wakeup = noise_trader.reset(trader, quantile)
    elif trader.role == VALUE:
        first_wakeup = value_trader.reset(market, trader)
    elif trader.role == MARKET_MAKER:
        first_wakeup = market_maker.reset(market, trader)
    elif trader.role == MOMENTUM:
        first_wakeup = momentum_trader.reset(market, trader)
    else:
        first_wakeup = learning_agent.reset(market)
    wakeups.set_wakeup(market.wakeups, trader.id, first_wakeup)
