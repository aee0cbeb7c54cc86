"""Noise traders. Each arrives once, and sends a marketable limit order on a random side."""

import math

from hdpbench.envs.market.engine import streams
from hdpbench.envs.market.engine.book import BUY, SELL
from hdpbench.envs.market.engine.clock import HOUR, OPEN, Time, add_rounded, is_before, make_exact
from hdpbench.envs.market.engine.messages import QUERY_SPREAD, Message
from hdpbench.envs.market.engine.order_sizes import SizeTable, draw_order_size
from hdpbench.envs.market.engine.state import Market, Trader
from hdpbench.envs.market.engine.wakeups import NO_WAKEUP
from hdpbench.envs.market.traders.base import send_limit_order, send_request
from hdpbench.jit.routines import inline_routine

FIRST_ARRIVAL = 9 * HOUR
ARRIVAL_SPAN = 7 * HOUR
OPENING_JITTER = 100


@inline_routine
def compute_arrival_cdf(time_ns: int) -> float:
    """The CDF of the arrival time, which is U-quadratic over the day."""
    centred = (time_ns - FIRST_ARRIVAL) / ARRIVAL_SPAN - 0.5
    return 4 * centred * centred * centred + 0.5


@inline_routine
def reset(trader: Trader, quantile: float) -> Time:
    """Return its only wake-up: its arrival time, or the open if that is later."""
    cube = 0.25 * quantile - 0.125
    fraction = math.copysign(abs(cube) ** (1.0 / 3.0), cube) + 0.5
    arrival = add_rounded(FIRST_ARRIVAL, fraction * ARRIVAL_SPAN)
    opening = make_exact(OPEN + streams.draw_integer(trader.stream, OPENING_JITTER))
    return arrival if is_before(opening, arrival) else opening


@inline_routine
def handle_wakeup(market: Market, trader: Trader, now: Time) -> Time:
    send_request(market, trader, now, QUERY_SPREAD)
    return NO_WAKEUP


@inline_routine
def receive_quote(market: Market, trader: Trader, quote: Message, sizes: SizeTable) -> None:
    if trader.market_closed or max(quote.bid, quote.ask) <= 0:
        return
    is_buy = streams.draw_integer(trader.stream, 2) == 1
    price = quote.ask if is_buy else quote.bid
    if price > 0:
        size = draw_order_size(trader.stream, sizes)
        send_limit_order(market, trader, quote.time, BUY if is_buy else SELL, price, size)
