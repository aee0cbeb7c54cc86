"""How often intervals cover and winners appear, in seeded simulations. `pytest -s` prints the rates."""

import json
import re

import numpy as np
import pytest
from scipy import stats

from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.statistics.intervals import compute_t_interval
from hdpbench.api.results import Results
from hdpbench.results.run_set import Run
from hdpbench.results.schema import AgentEntry, ComponentSpec, Protocol, RunRecord, RunSpec, Scale, TaskEntry

SEEDS = [3, 5, 10]
SOLVE_PROBABILITIES = np.arange(1, 100) / 100
COMPONENT = ComponentSpec(name="made", version=1, options={})
PROTOCOL = Protocol(steps=1, eval_every=0, eval_episodes=1, test_episodes=1)
RECORD = RunRecord(
    spec=RunSpec(agent=COMPONENT, task=COMPONENT, protocol=PROTOCOL, seed=0),
    status="ok",
    scale=Scale(floor=0, ceiling=1),
)


def sample_normal(rng, level, shape):
    return rng.normal(level, 0.15, shape)


def sample_solve_or_fail(rng, level, shape):
    return (rng.random(shape) < level) + rng.normal(0, 0.01, shape)


def is_covered(estimate, truth):
    """An estimate with no interval claims nothing, but counts as a miss here."""
    return estimate.low is not None and estimate.low <= truth <= estimate.high


def create_results(returns):
    """From returns by task, agent and seed, on a scale from 0 to 1."""
    envs = {f"task-{n}": TaskEntry(label=f"task-{n}", name="made") for n in range(len(returns))}
    agents = {str(n): AgentEntry(label=str(n), name="learner") for n in range(len(returns[0]))}
    cells = {
        (env, agent): [
            Run(env, agent, seed, "", "ok", "", None, RECORD.model_copy(update={"test_return": value}))
            for seed, value in enumerate(values)
        ]
        for env, task in zip(envs, returns.tolist(), strict=True)
        for agent, values in zip(agents, task, strict=True)
    }
    return Results("simulation", [], agents, envs, cells)


def list_winners(returns):
    return [
        verdict.winner for verdict in Comparison(create_results(returns)).verdicts.values() if verdict.winner
    ]


def parse_interval(entry):
    if limits := re.search(r"\[(\S+), (\S+)\]", entry):
        return float(limits[1]), float(limits[2])
    mean, half_width = re.match(r"\**([-\d.e]+)(?: ± ([-\d.e]+))?", entry).groups(0)
    return float(mean) - float(half_width), float(mean) + float(half_width)


@pytest.mark.parametrize("noise", [0, 0.01, 0.03])
@pytest.mark.parametrize("seeds", [5, 10])
def test_printed_intervals_cover_on_solve_or_fail_scores(seeds, noise):
    """Cells with each solved count are drawn, and weighted by that count's probability."""
    solved_counts, cell_count = np.arange(seeds + 1), 40
    outcomes = np.arange(seeds) < solved_counts.repeat(cell_count)[:, None]
    scores = outcomes + np.random.default_rng(seeds).normal(0, noise, outcomes.shape)
    table = create_results(scores[None]).table("md")
    rows = [line.split(" | ") for line in table.splitlines() if re.match(r"\| \d+ \| \**[-\d]", line)]
    weights = stats.binom.pmf(solved_counts[:, None], seeds, SOLVE_PROBABILITIES)
    for index, name in enumerate(("return", "score", "solve rate"), 1):
        low, high = np.array([parse_interval(row[index]) for row in rows]).T[:, :, None]
        hits = (low <= SOLVE_PROBABILITIES) & (high >= SOLVE_PROBABILITIES)
        coverage = (hits.reshape(seeds + 1, cell_count, -1).mean(axis=1) * weights).sum(axis=0)
        print(f"\n{seeds} seeds, noise {noise}, {name}: coverage at least {coverage.min():.1%}")
        assert coverage.min() >= 0.9


@pytest.mark.parametrize("failure_score", [-1, -3.45])
@pytest.mark.parametrize("seeds", [5, 10])
def test_intervals_cover_where_a_failure_scores_below_zero(seeds, failure_score):
    solved_counts = np.arange(seeds + 1)
    scores = np.where(np.arange(seeds) < solved_counts[:, None], 1.0, failure_score)
    cells = json.loads(create_results(scores[None]).table("json"))["cells"]
    low, high = np.array([(cell["ci_low"], cell["ci_high"]) for cell in cells]).T[:, :, None]
    means = failure_score + SOLVE_PROBABILITIES * (1 - failure_score)
    weights = stats.binom.pmf(solved_counts[:, None], seeds, SOLVE_PROBABILITIES)
    assert (((low <= means) & (means <= high)) * weights).sum(axis=0).min() >= 0.95


@pytest.mark.parametrize("seeds", [5, 10])
@pytest.mark.parametrize("level", [0.3, 0.5, 0.7])
def test_normal_scores_keep_students_interval(seeds, level):
    scores = sample_normal(np.random.default_rng(seeds), level, (200, seeds))
    cells = json.loads(create_results(scores[None]).table("json", metrics="score"))["cells"]
    expected = np.transpose(stats.ttest_1samp(scores, 0, axis=1).confidence_interval())
    np.testing.assert_allclose([(c["score_ci_low"], c["score_ci_high"]) for c in cells], expected)


@pytest.mark.parametrize("seeds", SEEDS)
def test_t_intervals_cover_on_normal_scores(seeds):
    cells = sample_normal(np.random.default_rng(seeds), 0.8, (4000, seeds)).tolist()
    rate = np.mean([is_covered(compute_t_interval(runs), 0.8) for runs in cells])
    print(f"\n{seeds} seeds, normal scores: {rate:.1%}")
    assert rate >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("sample", [sample_normal, sample_solve_or_fail])
@pytest.mark.parametrize(("tasks", "agents"), [(1, 2), (2, 2), (4, 6)])
def test_identical_agents_rarely_yield_a_winner(sample, tasks, agents):
    rng = np.random.default_rng(0)
    tables = ([sample(rng, 0.5, (tasks, agents, seeds)) for _ in range(4000 // tasks)] for seeds in SEEDS)
    rates = [np.mean([bool(list_winners(table)) for table in group]) for group in tables]
    print(f"\n{sample.__name__}, {tasks} tasks, {agents} agents:", *(f"{rate:.1%}" for rate in rates))
    assert max(rates) <= (
        0.06 if sample is sample_normal else 0.07
    )  # the t test is exact for normal returns alone


def test_pairing_detects_a_lead_smaller_than_the_episode_noise():
    rng = np.random.default_rng(0)
    lead = np.array([[0.0], [0.3], [0.0]])
    tables = [sample_normal(rng, lead, (1, 3, 10)) + rng.normal(0, 5, 10) for _ in range(100)]
    assert np.mean([list_winners(table) == ["1"] for table in tables]) > 0.85


def test_an_aggregate_of_a_few_solved_runs_allows_for_failures():
    scores = sample_solve_or_fail(np.random.default_rng(0), 1, (2, 1, 5))
    [aggregate] = Comparison(create_results(scores)).aggregates.values()
    assert aggregate.optimality_gap.high > 0.25  # ten solved runs are likely enough at a solve rate of 75%


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "lowest", "highest"),
    [(sample_normal, 0.3, 0.9), (sample_solve_or_fail, 0.3, 0.9), (sample_solve_or_fail, 0.9, 0.9)],
)
@pytest.mark.parametrize("tasks", [3, 10])
@pytest.mark.parametrize("seeds", SEEDS)
def test_across_task_intervals_cover(sample, lowest, highest, tasks, seeds):
    rng = np.random.default_rng(0)
    levels = np.linspace(lowest, highest, tasks)[:, None]
    scores_a, scores_b = (sample(rng, group, (tasks, 100_000)) for group in (levels, levels - 0.1))
    truths = (
        stats.trim_mean(scores_a, 0.25, axis=None),
        1 - np.minimum(scores_a, 1).mean(),
        (scores_a > scores_b).mean(),
    )
    hits = []
    for _ in range(200):
        scores = np.stack([sample(rng, group, (tasks, seeds)) for group in (levels, levels - 0.1)], axis=1)
        comparison = Comparison(create_results(scores))
        first, second = comparison.create_bootstrap("0"), comparison.create_bootstrap("1", stream=1)
        estimates = first.estimate_iqm(), first.estimate_optimality_gap(), first.estimate_improvement(second)
        hits.append(list(map(is_covered, estimates, truths, strict=True)))
    rates = np.mean(hits, axis=0)
    print(
        f"\n{sample.__name__} from {lowest}, {tasks} tasks, {seeds} seeds:",
        *(f"{rate:.0%}" for rate in rates),
    )
    assert rates.min() >= 0.88
