"""Value traders. Each wakes at random, observes the fundamental with noise, and replaces its one order."""

import math

from hdpbench.envs.market.engine import fundamental, streams
from hdpbench.envs.market.engine.book import BUY, SELL
from hdpbench.envs.market.engine.clock import OPEN, Time, get_elapsed, make_exact, to_ns
from hdpbench.envs.market.engine.fundamental import MEAN_VALUE
from hdpbench.envs.market.engine.messages import CANCEL_AND_QUERY, Message
from hdpbench.envs.market.engine.order_sizes import SizeTable, draw_order_size
from hdpbench.envs.market.engine.state import Market, Trader, ValueTraderState
from hdpbench.envs.market.engine.wakeups import NO_WAKEUP
from hdpbench.envs.market.traders.base import draw_wakeup_time, is_two_sided, send_limit_order, send_request
from hdpbench.jit.routines import inline_routine

PERSISTENCE = 1 - 1.67e-15
"""The fraction of a deviation from the mean value that it expects to remain after a nanosecond."""
OBSERVATION_VARIANCE = 1000.0
STEP_VARIANCE = 100_000.0
AGGRESSIVE_PROBABILITY = 0.1


@inline_routine
def _get_trader_state(market: Market, trader: Trader) -> ValueTraderState:
    return market.value_traders[trader.id - market.config.first_value_id]


@inline_routine
def reset(market: Market, trader: Trader) -> Time:
    state = _get_trader_state(market, trader)
    state.estimate = MEAN_VALUE
    state.estimate_time = make_exact(OPEN)
    state.awaiting_quote = state.stopped = False
    return draw_wakeup_time(trader, make_exact(OPEN), market.config.value_interval)


@inline_routine
def handle_wakeup(market: Market, trader: Trader, now: Time) -> Time:
    state = _get_trader_state(market, trader)
    if state.stopped:
        return NO_WAKEUP
    send_request(market, trader, now, CANCEL_AND_QUERY)
    state.awaiting_quote = True
    return draw_wakeup_time(trader, now, market.config.value_interval)


@inline_routine
def receive_quote(market: Market, trader: Trader, quote: Message, sizes: SizeTable) -> None:
    state = _get_trader_state(market, trader)
    state.stopped = trader.market_closed
    if state.stopped or not state.awaiting_quote:
        return
    state.awaiting_quote = False
    valuation = _update_estimate(market, trader, quote.time)
    if is_two_sided(quote):
        aggressive = streams.draw_uniform(trader.stream) < AGGRESSIVE_PROBABILITY
        offset = 0 if aggressive else streams.draw_integer(trader.stream, 2 * (quote.ask - quote.bid))
        is_buy = valuation >= (quote.bid + quote.ask) // 2
        price = quote.ask - offset if is_buy else quote.bid + offset
    else:
        is_buy = streams.draw_integer(trader.stream, 2) == 1
        price = valuation
    size = draw_order_size(trader.stream, sizes)
    send_limit_order(market, trader, quote.time, BUY if is_buy else SELL, price, size)


@inline_routine
def _update_estimate(market: Market, trader: Trader, now: Time) -> int:
    """Apply a Bayesian update with a new observation, and return the estimate projected to the close."""
    state = _get_trader_state(market, trader)
    value = fundamental.observe_value(market.fundamental, market.master_stream, now)
    observed = round(value + math.sqrt(OBSERVATION_VARIANCE) * streams.draw_normal(trader.stream))

    decay = PERSISTENCE ** float(get_elapsed(state.estimate_time, now))
    prior = _revert_to_mean(state.estimate, decay)
    variance = (1 - decay * decay) / (1 - PERSISTENCE * PERSISTENCE) * STEP_VARIANCE
    total_variance = OBSERVATION_VARIANCE + variance
    state.estimate = OBSERVATION_VARIANCE / total_variance * prior + variance / total_variance * observed
    state.estimate_time = now

    time_left = max(0, market.config.close - to_ns(now))
    return round(_revert_to_mean(state.estimate, PERSISTENCE ** float(time_left)))


@inline_routine
def _revert_to_mean(estimate: float, decay: float) -> float:
    return (1 - decay) * MEAN_VALUE + decay * estimate
