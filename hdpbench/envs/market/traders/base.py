"""Functions shared by all traders: sending requests, and reading quotes."""

from hdpbench.envs.market.engine import messages, streams
from hdpbench.envs.market.engine.clock import Time, add_computation_delay, add_duration
from hdpbench.envs.market.engine.messages import LIMIT_ORDER, Message
from hdpbench.envs.market.engine.state import Market, Trader
from hdpbench.jit.routines import inline_routine


@inline_routine
def send_request(market: Market, trader: Trader, now: Time, kind: int) -> Message:
    """Send a request to the exchange, and return it for the caller to fill in."""
    arrival = add_duration(add_computation_delay(now, 1), trader.latency)
    return market.queue.messages[messages.post_message(market.queue, arrival, kind, trader.id)]


@inline_routine
def send_limit_order(market: Market, trader: Trader, now: Time, side: int, price: int, quantity: int) -> None:
    if quantity > 0:
        order = send_request(market, trader, now, LIMIT_ORDER)
        order.side, order.price, order.quantity = side, price, quantity


@inline_routine
def draw_wakeup_time(trader: Trader, now: Time, mean: float) -> Time:
    return add_duration(now, round(streams.draw_exponential(trader.stream, mean)))


@inline_routine
def is_two_sided(quote: Message) -> bool:
    """Background traders treat a price of 0 as absent."""
    return quote.bid > 0 and quote.ask > 0
