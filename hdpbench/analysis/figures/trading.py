"""Figures of markets: one episode of order flow, and portfolio values over time."""

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from hdpbench.analysis.cells import TaskResults
from hdpbench.analysis.figures.axes_format import add_legend, format_count_axis
from hdpbench.analysis.figures.episodes import read_first_seed_steps, subsample_steps
from hdpbench.analysis.figures.plot_context import Figures, PlotContext
from hdpbench.analysis.metrics import EQUITY_COLUMNS

_QUOTE_COLUMNS = ("best_bid", "best_ask")
_ORDER_COLUMNS = ("order_side", "order_price", "fill_quantity", "fill_price", "inventory")


def plot_portfolio(context: PlotContext, task: TaskResults) -> Figures:
    """Portfolio value over the test period: the median over training seeds, and their range."""
    if not task.is_price_history:
        return
    steps = context.select_task(task).steps
    if not set(EQUITY_COLUMNS) <= set(steps) or task.record is None:
        return
    steps = steps[steps["step"] >= task.record.spec.task.options.get("warmup_steps", 0)]
    figure, [axes] = context.create_subplots(1, task.title)
    for agent, group in steps[steps["episode"] == 0].groupby("agent", sort=False):
        by_seed = subsample_steps(group.pivot_table("portfolio_value", "time", "seed", "last").ffill())
        time = pd.to_datetime(by_seed.index, unit="s")
        context.draw_line(axes, str(agent), time, by_seed.median(axis=1), markevery=0.1)
        context.draw_band(axes, str(agent), time, by_seed.min(axis=1), by_seed.max(axis=1))
    axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=9))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.set_ylabel("Portfolio value")
    yield context.finalize_figure(figure, [task])


def plot_episode(context: PlotContext, task: TaskResults) -> Figures:
    """The first test episode of the first learner: the quotes, its orders and fills, and its inventory."""
    if not task.is_order_book:
        return
    steps = read_first_seed_steps(context, task)
    if not set(steps) >= {*_QUOTE_COLUMNS, *_ORDER_COLUMNS}:
        return
    agent = min(steps["agent"].unique(), key=lambda label: task.cells[label].is_fixed)
    steps = steps[(steps["agent"] == agent) & (steps["episode"] == 0)]
    title = f"{agent} on {task.title}, seed {steps['seed'].iloc[0]}"
    figure, [[prices], [holdings]] = context.create_figure(
        2, 1, 4.2, title, sharex=True, height_ratios=[3, 1]
    )
    step, color = steps["step"], context.styles[agent].color
    bid, ask = (steps[side].where(steps[side] > 0) for side in _QUOTE_COLUMNS)
    prices.fill_between(
        step, bid, ask, step="post", color="#d0d0d0", linewidth=0.5, label="best bid to best ask"
    )
    outline = {"markerfacecolor": "none", "markeredgewidth": 0.7, "color": color}
    for label, marker, sign in (("buy order", "^", 1), ("sell order", "v", -1)):
        orders = steps[sign * steps["order_side"] > 0]
        if not orders.empty:  # a row reports the order that was sent on the quotes of the row before
            prices.plot(orders["step"] - 1, orders["order_price"], marker, label=label, **outline)
    filled = steps["fill_quantity"] != 0
    prices.plot(step[filled], steps["fill_price"][filled], "o", color="black", label="fill")
    prices.set_ylabel("Price, in cents")
    holdings.plot(step, steps["inventory"], color=color, drawstyle="steps-post")
    holdings.set_ylabel("Inventory")
    format_count_axis(holdings, "Step")
    add_legend(figure, *prices.get_legend_handles_labels())
    yield figure
