"""Momentum traders. Each samples the mid at random times, and trades on a moving-average crossover."""

from hdpbench.envs.market.engine import wakeups
from hdpbench.envs.market.engine.book import BUY, SELL
from hdpbench.envs.market.engine.clock import OPEN, SECOND, Time, make_exact
from hdpbench.envs.market.engine.messages import QUERY_SPREAD, Message
from hdpbench.envs.market.engine.order_sizes import SizeTable, draw_order_size
from hdpbench.envs.market.engine.state import MOMENTUM_HISTORY, Market, MomentumTraderState, Trader
from hdpbench.envs.market.traders.base import draw_wakeup_time, is_two_sided, send_limit_order, send_request
from hdpbench.jit.routines import inline_routine

MEAN_INTERVAL = 37.0 * SECOND
SHORT_WINDOW = 20
LONG_WINDOW = 50


@inline_routine
def _get_trader_state(market: Market, trader: Trader) -> MomentumTraderState:
    return market.momentum_traders[trader.id - market.config.first_momentum_id]


@inline_routine
def reset(market: Market, trader: Trader) -> Time:
    state = _get_trader_state(market, trader)
    state.quote_count = state.quote_sum = 0
    return draw_wakeup_time(trader, make_exact(OPEN), MEAN_INTERVAL)


@inline_routine
def handle_wakeup(market: Market, trader: Trader, now: Time) -> Time:
    if not trader.market_closed:
        send_request(market, trader, now, QUERY_SPREAD)
    return wakeups.NO_WAKEUP


@inline_routine
def receive_quote(market: Market, trader: Trader, quote: Message, sizes: SizeTable) -> None:
    state = _get_trader_state(market, trader)
    if is_two_sided(quote):
        state.quote_sum += quote.bid + quote.ask
        state.quote_count += 1
        state.quote_sums[state.quote_count % MOMENTUM_HISTORY] = state.quote_sum
        if state.quote_count > LONG_WINDOW:
            is_buy = _get_moving_average(state, SHORT_WINDOW) >= _get_moving_average(state, LONG_WINDOW)
            side, price = (BUY, quote.ask) if is_buy else (SELL, quote.bid)
            send_limit_order(market, trader, quote.time, side, price, draw_order_size(trader.stream, sizes))
    wakeups.set_wakeup(market.wakeups, trader.id, draw_wakeup_time(trader, quote.time, MEAN_INTERVAL))


@inline_routine
def _get_moving_average(state: MomentumTraderState, quote_count: int) -> int:
    """Over the latest `quote_count` quotes, in hundredths of a cent."""
    earlier_sum = state.quote_sums[(state.quote_count - quote_count) % MOMENTUM_HISTORY]
    return round((state.quote_sum - earlier_sum) / 2 / quote_count * 100)
