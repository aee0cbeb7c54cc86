"""Ladders, twins and user-supplied scales in tables, against hand-computed values and SciPy."""

import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.synthetic_stores import create_ladder_results, describe_ladders

from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.reports.leaderboard import render_page
from hdpbench.api.results import load
from hdpbench.results.schema import Scale

SOLVED, FAILED = [1.0] * 5, [0.0] * 5
STRONG, WEAK = [0.71, 0.74, 0.69, 0.77, 0.72], [0.31, 0.28, 0.35, 0.30, 0.33]


def get_skill_rows(results):
    return {(row["skill"], row["agent"]): row for row in json.loads(results.table("json"))["skill_cells"]}


def summarize_ladder(*rungs):
    """The exported row of one agent with these returns on the sizes 10, 20, 30..."""
    ladder = {10 * number: {"a": returns} for number, returns in enumerate(rungs, 1)}
    return get_skill_rows(create_ladder_results({"recall": ladder}))["recall", "a"]


def get_flat_table(results, **selection):
    return " ".join(results.table(**selection).split())


def test_means_intervals_and_p_values_match_scipy():
    rng = np.random.default_rng(0)
    scores = {"short": rng.uniform(0.2, 0.5, (2, 2, 12)), "long": rng.uniform(0.2, 0.5, (4, 2, 12))}
    scores["short"][:, 0] += 0.1
    scores["long"][:, 0] += 0.06
    ladders = {
        skill: {size: dict(zip("ab", rung.tolist(), strict=True)) for size, rung in enumerate(rungs)}
        for skill, rungs in scores.items()
    }
    results = create_ladder_results(ladders)
    means = {skill: rungs.mean(axis=0) for skill, rungs in scores.items()}
    means["overall"] = (means["short"] + means["long"]) / 2
    frame = results.skills.set_index(["skill", "agent"])
    for skill, (first, _) in means.items():
        expected = [first.mean(), *stats.ttest_1samp(first, 0).confidence_interval()]
        assert frame.loc[(skill, "a"), ["score", "ci_low", "ci_high"]].tolist() == pytest.approx(expected)
    p_values = {skill: stats.ttest_rel(*pair).pvalue for skill, pair in means.items()}
    ordered = sorted(p_values, key=p_values.get)
    holm = np.maximum.accumulate([p_values[skill] * (3 - rank) for rank, skill in enumerate(ordered)])
    document = json.loads(results.table("json"))
    assert {s["skill"]: s["leader_p"] for s in document["skills"]} == pytest.approx(
        dict(zip(ordered, holm, strict=True))
    )
    assert not any(cell["winner"] for cell in document["cells"])


@pytest.mark.parametrize(
    ("rungs", "score", "largest_solved"),
    [
        ([[1, 1], [0.9, 0.9], [0.2, 0.2]], 0.7, 20),
        ([[1, 1], [0.5, 0.5], [1, 1]], 2.5 / 3, 10),
        ([[0.89, 0.89], [1, 1]], 0.945, None),
        ([[1, 1], [-50, -50]], 0.5, 10),
        ([[3, 3], [0, 0]], 0.5, 10),
        ([[1] * 19 + [-3]], 0.95, None),
        ([[1, 1], [1, "failed"]], 0.75, 10),
        ([[1, 1], [1, "missing"]], 0.75, 10),
        ([[1, 1], [1, "diverged"]], 0.75, 10),
        ([[1, 1], ["not applicable"] * 2], None, 10),
    ],
)
def test_mean_and_largest_size_solved(rungs, score, largest_solved):
    row = summarize_ladder(*rungs)
    assert (row["score"], row["largest_solved"]) == (pytest.approx(score), largest_solved)


@settings(max_examples=40)
@given(
    returns=st.lists(st.sampled_from([-2, 0, 0.5, 0.9, 1, 1.5]), min_size=9, max_size=9),
    lost=st.sets(st.integers(0, 8), max_size=8),
    status=st.sampled_from(["failed", "missing"]),
)
def test_losing_runs_never_raises_a_result(returns, lost, status):
    remaining = [status if index in lost else value for index, value in enumerate(returns)]
    before, after = (summarize_ladder(v[:3], v[3:6], v[6:]) for v in (returns, remaining))
    assert after["score"] <= before["score"] + 1e-12 and after["solved_rungs"] <= before["solved_rungs"]


def test_identical_solved_runs_keep_the_binomial_uncertainty_of_one_rung():
    row = summarize_ladder(SOLVED, FAILED)
    assert row["ci_low"] == pytest.approx(0.5 - (1 - stats.binomtest(5, 5).proportion_ci().low) / 2)


def test_a_partial_agent_does_not_compete_and_a_failed_run_blocks_its_skill_only():
    rung = {"a": STRONG, "b": WEAK}
    ladders = {"x": {1: rung | {"partial": SOLVED}, 2: rung}, "y": {1: rung | {"b": [*WEAK[:4], "failed"]}}}
    results = create_ladder_results(ladders)
    rows, table = get_skill_rows(results), get_flat_table(results)
    assert [key for key, row in rows.items() if row["winner"]] == [("x", "a")]
    assert ("x", "partial") not in rows and "the agent was not run on every rung" in table
    assert "Overall, y: no winner, as b has failed runs" in table and "A failed run counts as 0" in table


def test_selection_by_skill_and_by_rung():
    rung = {"a": STRONG, "b": WEAK}
    results = create_ladder_results({"x": {1: rung, 2: rung}, "y": {1: rung}})
    assert set(results.select(envs="y").skills["skill"]) == {"y"}
    table = get_flat_table(results, envs="x-task length=2")
    assert "The skill x is shown task by task, as this table has 1 of its 2 rungs" in table
    assert "x-task length=2: a wins" in table
    assert "x-task length=2" in results.table("md", metrics="score")


def test_twins_decide_what_a_rung_measures_and_enter_no_ranking():
    rung = {"a": STRONG, "mlp-q": WEAK}
    ladders = {"x": dict.fromkeys([1, 2, 3, 4], rung), "y": {1: rung}}
    twins = {"x": {1: [0.9] * 5, 2: [0.899] * 5, 3: [1, 1, 1, 1, "failed"]}, "y": {1: SOLVED}}
    results = create_ladder_results(ladders, twins)
    for table in (get_flat_table(results), get_flat_table(results, agents="a")):
        assert "x (length 1), y: mlp-q scores 0.9 or more on the twin, so a failure is the memory's" in table
        assert "§ x (length 2): mlp-q scores under 0.9 on the twin, so this measures exploration" in table
        assert "0.90 0.89 - -" in table
    with_twins, without = (json.loads(r.table("json")) for r in (results, create_ladder_results(ladders)))
    for key in ("skills", "skill_cells", "aggregates", "aggregated_envs"):
        assert with_twins[key] == without[key]
    assert not any("twin" in finding for finding in without["findings"])
    assert "observe_state" not in render_page(
        Comparison(results), dict.fromkeys(["heatmap", "cost", "difficulty", "curves"], ())
    )
    rows = [r for r in csv.DictReader(io.StringIO(results.table("csv"))) if r["agent"] == "a"]
    assert [row["measures"] for row in rows] == ["memory", "exploration or learning", "", "", "memory"]
    assert [float(row["skill_score"]) for row in rows] == pytest.approx([np.mean(STRONG)] * 5)


@pytest.mark.parametrize(("twin_length", "is_matched"), [(5, True), (6, False)])
def test_a_plain_twin_is_matched_by_its_options(stored, twin_length, is_matched):
    directory = stored(
        {"maze": {"a": STRONG, "b": WEAK}, "open": {"mlp-q": WEAK, "a": SOLVED}, "tiger": {"a": STRONG}},
        names={"open": "maze"},
        options={"maze": {"length": 5}, "open": {"length": twin_length, "observe_state": True}},
        entry_fields={"open": {"is_twin": True}},
    )
    document = json.loads(load(directory).table("json"))
    assert "open" not in document["aggregated_envs"]
    assert [cell["env"] for cell in document["cells"] if cell["winner"]] == ["maze"]
    assert ("§ maze: mlp-q scores under 0.9" in get_flat_table(load(directory))) == is_matched


def test_a_user_supplied_scale_joins_the_aggregates_and_is_marked(stored):
    directory = stored(
        {"pole": {"a": [260.0, 260.0]}, "maze": {"a": [0.7, 0.7]}},
        scales={"pole": None},
        entry_fields={"pole": {"scale": Scale(floor=20, ceiling=500, is_user_supplied=True)}},
    )
    results = load(directory)
    assert results.runs["score"].tolist() == [0.5, 0.5, 0.7, 0.7]
    assert json.loads(results.table("json"))["aggregates"][0]["iqm"] == pytest.approx(0.6)
    assert "† pole: the returns that score 0 and 1 are user-supplied, 20 and 500" in get_flat_table(results)


@pytest.mark.parametrize(
    ("policies", "caveat", "expected"),
    [
        (("baseline", "1.25"), "", "0 is the return of the baseline policy and 1 the computed optimum."),
        (("-0.5", "expert"), "", "0 is a computed return and 1 that of the expert policy, not a computed"),
        (("baseline", "optimal"), "the bounds are open", "not a computed optimum; the bounds are open."),
    ],
)
def test_an_inexact_scales_note_names_its_ends_and_has_its_caveat(stored, policies, caveat, expected):
    arguments = describe_ladders({"x": {1: {"a": STRONG}, 2: {"a": WEAK}}})
    scale = Scale(floor=-0.5, ceiling=1.25, policies=policies, caveat=caveat)
    results = load(stored(**arguments, scales=dict.fromkeys(arguments["returns"], scale)))
    assert expected in get_flat_table(results)
    assert expected in get_flat_table(results, metrics="score")


def test_findings_give_the_unit_of_a_skills_lead_and_of_a_tasks(stored):
    arguments = describe_ladders({"x": {1: {"a": STRONG, "b": WEAK}}})
    arguments["returns"]["maze"] = {"a": STRONG, "b": WEAK}
    table = get_flat_table(load(stored(**arguments)))
    assert "Leads on a skill are in score, and on a task in its return." in table


def test_a_ladder_with_an_unscored_rung_is_shown_as_tasks(stored):
    arguments = describe_ladders({"x": {1: {"a": STRONG}, 2: {"a": WEAK}}})
    table = get_flat_table(load(stored(**arguments, scales={"x-task length=2": None})))
    assert "shown task by task, as x-task length=2 has no score" in table


def create_profile_results(skill_count, agent_count, skill_name="skill"):
    agents = {f"agent-{number}": [(number + 1) / 25] * 2 for number in range(agent_count)}
    halved = {agent: [value / 2 for value in values] for agent, values in agents.items()}
    skills = {f"{skill_name} {number}": {8: agents, 16: halved} for number in range(skill_count)}
    return create_ladder_results(skills, {skill: {8: [0.5, 0.5]} for skill in skills})


@pytest.mark.parametrize(("skill_count", "agent_count", "axes_count"), [(2, 5, 2), (3, 2, 1), (3, 5, 5)])
def test_the_radar_draws_each_agents_mean(skill_count, agent_count, axes_count):
    subplots = create_profile_results(skill_count, agent_count).plot("radar")["radar"].axes
    assert len(subplots) == axes_count
    if skill_count < 3:
        drawn = [bar.get_width() for bar in subplots[0].patches]
    else:
        drawn = [line.get_ydata()[0] for axes in subplots for line in axes.lines]
    assert drawn == pytest.approx([0.03 * (number + 1) for number in range(agent_count)])


def test_the_difficulty_figure_draws_a_ladder_and_its_twins():
    [axes] = create_profile_results(1, 1).plot("difficulty")["difficulty"].axes
    agent, twins = axes.lines
    np.testing.assert_allclose(agent.get_xydata(), [[8, 0.04], [16, 0.02]])
    np.testing.assert_allclose(twins.get_xydata(), [[8, 0.5], [16, np.nan]])


def test_skill_names_and_sizes_stay_text():
    results = create_ladder_results({"<b> & $x$": {"<i>|": {"a": SOLVED}}})
    assert "[rung 1]" in results.table() and "<i>" not in results.table("html")
    assert "<b>" not in results.table("md").replace("\\<", "")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_twelve_skills_by_twenty_agents_fit_the_terminal_and_the_page(tmp_path):
    results = create_profile_results(12, 20, "a_b & tracking")
    assert max(map(len, results.table().splitlines())) <= 80
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{results.table('latex')}\\end{{document}}", "ascii")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, input=b"")
    log = (tmp_path / "paper.log").read_text("latin-1")
    assert "Overfull" not in log and "Float too large" not in log


def sample_ladders(rng, distribution, shape):
    """Scores by skill, rung, agent and seed. The rungs' levels fall from 0.9 to 0.2."""
    levels = np.linspace(0.9, 0.2, shape[1])[:, None, None]
    if distribution == "normal":
        scores = rng.normal(levels, 0.15, shape)
    else:
        scores = (rng.random(shape) < levels) + rng.normal(0, 0.01, shape)
    return {
        f"skill-{index}": {size: dict(zip("abcdef", rung, strict=False)) for size, rung in enumerate(rungs)}
        for index, rungs in enumerate(scores.tolist())
    }


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["normal", "solve or fail"])
@pytest.mark.parametrize(
    ("shape", "table_count"),
    [((1, 3, 2, 5), 1000), ((3, 3, 2, 5), 500)],
)
def test_false_winner_rate_and_coverage(distribution, shape, table_count):
    rng = np.random.default_rng(0)
    independent = np.array(list(sample_ladders(rng, distribution, (1, 3, 1, 100_000))["skill-0"].values()))
    true_mean = np.clip([rung["a"] for rung in independent], 0, 1).mean()
    winner_count, covered = 0, []
    for _ in range(table_count):
        comparison = Comparison(create_ladder_results(sample_ladders(rng, distribution, shape)))
        winner_count += any(verdict.winner for verdict in comparison.skill_verdicts.values())
        limits = (
            cell.get_estimate("score").limits for cell in next(iter(comparison.skill_verdicts)).cells.values()
        )
        covered += [low <= true_mean <= high for low, high in limits]
    rates = f"{winner_count / table_count:.1%} false winners, coverage {np.mean(covered):.1%}"
    print(f"\n{shape}, {distribution}: {rates}")
    assert stats.binomtest(winner_count, table_count, 0.05, alternative="greater").pvalue > 0.05
    assert np.mean(covered) >= 0.92
