"""Verdicts on one price history, whose own noise all seeds share."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hdpbench
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.families import compare_families
from hdpbench.analysis.figures.registry import draw_figures

BAR_COUNT = 400
NOISE = np.random.default_rng(0).normal(0, 0.01, BAR_COUNT)
NOISE -= NOISE.mean()
FLAT = np.zeros(BAR_COUNT)


@pytest.fixture
def load_portfolios(stored):
    """`log_returns[agent]` is per bar, or per seed and bar. Test returns rank the agents in reverse."""

    def load(log_returns, statuses=None, columns=("episode", "step", "time", "portfolio_value"), **settings):
        def get_values(agent, seed):
            bars = np.asarray(log_returns.get(agent, FLAT))
            return np.exp(np.cumsum([0, 0, 0, *(bars[seed] if bars.ndim == 2 else bars)]))

        def create_frames(env, agent, seed):
            step = np.arange(len(values := get_values(agent, seed)))
            steps = {"episode": 0 * step, "step": step, "time": 86_400.0 * step, "portfolio_value": values}
            return {"steps": {name: steps[name] for name in columns}}

        def get_metrics(env, agent, seed):
            return {"total_return": get_values(agent, seed)[-1] - 1}

        def get_fields(env, agent, seed):
            has_substitute = returns[agent][seed] == "diverged" and "random" in log_returns
            return {"random_metrics": get_metrics(env, "random", seed)} if has_substitute else {}

        returns = {a: [-get_values(a, seed)[-1] for seed in range(5)] for a in log_returns} | (statuses or {})
        settings = {"kinds": {"x": "price history"}, "scales": {"x": None}} | settings
        return hdpbench.load(
            stored(
                {"x": returns},
                frames=create_frames,
                metrics=get_metrics,
                record_fields=get_fields,
                **settings,
            )
        )

    return load


def get_task(results, **selection):
    [task] = json.loads(results.table("json", **selection))["tasks"]
    return task


def test_a_lead_within_the_noise_of_the_history_is_no_win(load_portfolios):
    results = load_portfolios({"hold": NOISE + 0.0005, "cash": FLAT}, memories={"hold": "signature"})
    task = get_task(results)
    [difference] = task["differences"]
    assert task["verdict"].startswith("no winner; hold leads cash by 0.22 [-0.")
    assert task["seeds_needed"] is None and difference["effect_size"] is None
    assert difference["lead"] == pytest.approx(np.expm1(0.2))
    assert difference["lead_ci_low"] < 0 < difference["lead_ci_high"]
    assert task["leader_p"] >= stats.ttest_1samp(NOISE + 0.0005, 0).pvalue
    assert not compare_families(Comparison(results).tasks, ["signature"], ["recurrent"])["x"].won


def test_the_portfolio_return_ranks_agents_whatever_the_reward(load_portfolios):
    results = load_portfolios({"cash": FLAT, "trader": NOISE + 0.003})
    assert get_task(results)["verdict"].startswith("trader wins, ahead of cash by 2.3 [")
    assert "covers seeds on that one history" in results.table("md")
    assert "| trader | -3.32 = | **2.32** =\\* |" in results.table("md")


def test_a_lead_within_the_noise_of_the_seeds_is_no_win(load_portfolios):
    drifts = np.array([[0.004], [0], [0], [-0.001], [0.003]])
    assert "no winner" in get_task(load_portfolios({"trader": NOISE / 100 + drifts, "cash": FLAT}))["verdict"]


def test_autocorrelated_bars_are_not_counted_as_independent(load_portfolios):
    bars = np.repeat(NOISE[:20] - NOISE[:20].mean(), 20) + 0.002
    assert stats.ttest_1samp(bars, 0).pvalue < 0.001
    assert "no winner; trader" in get_task(load_portfolios({"trader": bars, "cash": FLAT}))["verdict"]


def test_volatility_alone_does_not_make_cash_win(load_portfolios):
    bars = np.log1p(np.random.default_rng(0).permutation([0.3, -0.3] * 400))
    assert stats.ttest_1samp(bars, 0).pvalue < 0.001
    assert get_task(load_portfolios({"hold": bars, "cash": 0 * bars}))["leader_p"] > 0.5


def test_a_bankrupt_portfolio_keeps_its_last_value(load_portfolios):
    task = get_task(load_portfolios({"ruined": NOISE[:150] - 0.01, "cash": FLAT}))
    assert task["verdict"].startswith("cash wins")


def test_a_diverged_run_counts_with_the_portfolio_of_the_random_policy(load_portfolios):
    portfolios, statuses = {"trader": NOISE + 0.003, "random": NOISE - 0.001}, {"rival": ["diverged"] * 5}
    document = json.loads(load_portfolios(portfolios, statuses).table("json", agents="trader,rival"))
    assert document["cells"][1]["total_return"] == pytest.approx(np.expm1(-0.4))
    assert document["tasks"][0]["verdict"].startswith("trader wins")
    del portfolios["random"]
    assert (
        "no winner, as rival has runs with no stored"
        in get_task(load_portfolios(portfolios, statuses))["verdict"]
    )


def test_without_per_bar_values_there_is_no_verdict(load_portfolios):
    results = load_portfolios({"trader": NOISE + 0.003, "cash": FLAT}, columns=("episode", "step"))
    assert "no per-bar time and portfolio_value" in get_task(results)["verdict"]


@pytest.mark.parametrize("kind", ["price history", "order book"])
def test_a_declared_kind_without_its_columns_gives_every_output(stored, kind):
    def create_frames(env, agent, seed):
        steps = {"episode": [0, 0], "step": [0, 1], "action": [0.0, 1.0], "reward": [0.0, 1.0]}
        return {"steps": steps | {"portfolio_value": [1.0, 2.0], "best_bid": [1.0, 2.0]}}

    returns = {"x": {"a": [0.5, 0.6], "b": [0.2, 0.3]}}
    results = hdpbench.load(stored(returns, kinds={"x": kind}, frames=create_frames))
    assert all("no winner" in results.table(format, metrics="all") for format in ("text", "csv"))
    assert [figure.name for figure in draw_figures(results, ["portfolio", "episode"], required=False)] == []


def test_a_metric_name_declares_no_task_kind(stored):
    returns = {"x": {"a": [0.7, 0.71, 0.72], "b": [0.2, 0.22, 0.2], "random": [0.3, 0.3, 0.31]}}
    metrics = dict.fromkeys(("total_return", "fills", "sharpe", "shortfall"), 1.0)
    results = hdpbench.load(stored(returns, metrics=lambda *run: metrics))
    assert "a wins" in results.table() and "Sharpe" not in results.table()
    assert json.loads(results.table("json"))["cells"][2]["auc"] is not None
    assert "Sharpe" in results.table(metrics="sharpe")


def write_candles(path, gains):
    close = 100 * np.cumprod(1 + gains)
    open_ = np.append(100, close[:-1])
    prices = {
        "open": open_,
        "high": np.maximum(open_, close),
        "low": np.minimum(open_, close),
        "close": close,
    }
    dates = pd.bdate_range("2010-01-04", periods=len(gains))
    pd.DataFrame({"date": dates, **prices, "volume": 1000}).to_csv(path, index=False)
    return str(path)


def run_histories(directory, histories, **task_options):
    """A task for each array of per-bar price changes."""
    options = {
        "name": "trading",
        "transaction_cost": 0.0,
        "warmup_steps": 2,
        "train_share": 0.3,
    } | task_options
    options |= {"episodes": 2, "eval_every": 0, "agent_options": {"width": 1, "clock": False}}
    envs = [
        options | {"label": f"history-{index}", "data": write_candles(directory / f"{index}.csv", gains)}
        for index, gains in enumerate(histories)
    ]
    agents = [
        {"name": "baseline", "label": "buy-and-hold"},
        {"name": "baseline", "label": "cash", "policy": "cash"},
        "random",
        "sig-q",
    ]
    matrix = {"seeds": 5, "envs": envs, "agents": agents}
    results = hdpbench.run(matrix, directory / "results", workers=1, quiet=True)
    assert set(results.runs["status"]) == {"ok"}
    return results


def list_winners(results, agents):
    """Of a table for each task, all of which must have been tested."""
    comparisons = (Comparison(results.select(agents, [env])) for env in results.envs)
    verdicts = [verdict for comparison in comparisons for verdict in comparison.verdicts.values()]
    assert all(verdict.p is not None for verdict in verdicts)
    return [verdict.winner for verdict in verdicts if verdict.winner]


@pytest.mark.slow
def test_martingale_histories_rarely_yield_a_winner(tmp_path):
    histories = [np.random.default_rng(seed).normal(0, 0.015, 360) for seed in range(200)]
    results = run_histories(tmp_path, histories)
    for agents in ("buy-and-hold,cash", "sig-q,buy-and-hold", "sig-q,cash", "random,cash", None):
        count = len(list_winners(results, agents))
        print(f"\n{agents or 'all four agents'}: a winner in {count} of 200 tables")
        assert count <= stats.binom.ppf(0.95, 200, 0.05)


@pytest.mark.slow
def test_an_injected_drift_wins_under_the_shaped_reward(tmp_path):
    histories = [np.random.default_rng(seed).normal(0.005, 0.015, 360) for seed in range(20)]
    winners = list_winners(run_histories(tmp_path, histories, reward="shaped"), "buy-and-hold,cash,random")
    print(f"\ninjected drift: buy-and-hold wins {winners.count('buy-and-hold')} of 20 tables")
    assert set(winners) == {"buy-and-hold"} and len(winners) >= 14
