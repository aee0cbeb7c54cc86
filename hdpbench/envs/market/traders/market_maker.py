"""Adaptive market makers. Each requotes its ladder at random times, and adds one on a book imbalance."""

import math

from hdpbench.envs.market.engine import messages, wakeups
from hdpbench.envs.market.engine.book import NO_PRICE
from hdpbench.envs.market.engine.clock import OPEN, Time, add_computation_delay, make_exact
from hdpbench.envs.market.engine.messages import Message
from hdpbench.envs.market.engine.state import Market, MarketMakerState, Trader
from hdpbench.envs.market.traders.base import draw_wakeup_time, is_two_sided, send_request
from hdpbench.jit.routines import inline_routine, routine

INITIAL_SPREAD = 50.0


@inline_routine
def _get_trader_state(market: Market, trader: Trader) -> MarketMakerState:
    return market.market_makers[trader.id - market.config.first_maker_id]


@inline_routine
def reset(market: Market, trader: Trader) -> Time:
    state = _get_trader_state(market, trader)
    state.mid = NO_PRICE
    state.spread = INITIAL_SPREAD
    state.has_any_volume = state.has_quote = state.has_volume = False
    return draw_wakeup_time(trader, make_exact(OPEN), market.config.maker_interval)


@routine
def handle_wakeup(market: Market, trader: Trader, now: Time) -> Time:
    """Only a ladder sets the next wake-up, so a one-sided first quote stops the trader, as in ABIDES."""
    if not trader.market_closed:
        cancellation = send_request(market, trader, now, messages.CANCEL_ALL)
        cancellation.quantity = 1  # the count matters only after the close
        now = add_computation_delay(now, 1)
        send_request(market, trader, now, messages.QUERY_SPREAD)
        send_request(market, trader, now, messages.QUERY_VOLUME)
        trader.busy_until = add_computation_delay(now, 1)
    return wakeups.NO_WAKEUP


@routine
def receive_message(market: Market, trader: Trader, message: Message) -> None:
    state, config = _get_trader_state(market, trader), market.config
    if message.kind == messages.QUOTE:
        state.has_quote = True
        if is_two_sided(message):
            alpha = config.mm_spread_alpha
            state.mid = (message.bid + message.ask) // 2
            state.spread = alpha * (message.ask - message.bid) + (1 - alpha) * state.spread
    elif message.kind == messages.VOLUME:
        state.has_volume = state.has_any_volume = True
        state.bought, state.sold = message.bought, message.sold

    if state.mid == NO_PRICE:
        return
    if state.has_quote and state.has_volume:
        state.has_quote = state.has_volume = False
        _send_ladder(market, trader, message.time)
        next_wakeup = draw_wakeup_time(trader, message.time, config.maker_interval)
        wakeups.set_wakeup(market.wakeups, trader.id, next_wakeup)
    elif message.kind == messages.IMBALANCE_START and state.has_any_volume:
        _send_ladder(market, trader, message.time)


@routine
def _send_ladder(market: Market, trader: Trader, now: Time) -> None:
    state, config = _get_trader_state(market, trader), market.config
    traded = state.bought + state.sold
    centre = state.mid
    if traded > 0:
        centre = int(state.mid + (2 * state.bought / traded - 1) * config.mm_price_skew)
    ladder = send_request(market, trader, now, messages.LADDER)
    ladder.bid = centre - math.floor(state.spread / 2)
    ladder.ask = centre + math.ceil(state.spread / 2)
    ladder.spacing = max(1, round(config.mm_level_spacing * state.spread))
    ladder.quantity = max(config.mm_min_order_size, round(config.mm_pov * traded))
