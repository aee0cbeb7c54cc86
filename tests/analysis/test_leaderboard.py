import json
import re

import numpy as np
import pytest
from scipy.stats import ttest_rel

import hdpbench
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.families import compare_families
from hdpbench.analysis.reports.leaderboard import render_page, write_leaderboard
from hdpbench.results.schema import Scale

MEMORIES = {"sig": "signature", "sig 2": "signature", "lstm": "LSTM", "stack": "frame stack", "mlp": "none"}
NO_FIGURES = {"heatmap": [], "cost": [], "difficulty": [], "curves": []}


def sample_returns(noise=0.002, seed=0, **means):
    rng = np.random.default_rng(seed)
    return {agent: rng.normal(mean, noise, 8).tolist() for agent, mean in means.items()}


def test_the_page_groups_tasks_by_the_memory_that_wins(stored):
    returns = {
        "area": sample_returns(sig=1.0, lstm=0.8, stack=0.5, mlp=0.0),
        "count": sample_returns(sig=0.1, lstm=1.0, stack=0.5, mlp=0.0),
        "recall": sample_returns(sig=0.1, lstm=0.5, stack=0.8, mlp=0.0),
        "close": sample_returns(sig=1.0, lstm=0.99, stack=0.5, mlp=0.0),
        "clock": sample_returns(sig=1.0, lstm=1.0, stack=1.0, mlp=1.0),
        "noisy": {"sig": [0.0, 2.0, -1.0, 3.0], "mlp": [0.0] * 4},
    }
    text = render_page(Comparison(hdpbench.load(stored(returns, memories=MEMORIES))), NO_FIGURES)
    sections = dict(part.split("\n", 1) for part in text.split("## ")[1:])
    listed = {heading: re.findall(r"^- (\w+): ", body, re.MULTILINE) for heading, body in sections.items()}
    assert listed["Where signatures win"] == ["area"]
    assert listed["Where recurrent memories win"] == ["count", "recall"]
    assert listed["Where another memory beats both"] == listed["Where no learner averages 0.9"] == ["recall"]
    assert listed["Where memory does not help"] == ["clock"]
    assert "Neither family is shown to beat the other on close, clock." in text
    assert "but does not win, on noisy." in text


def test_a_win_with_another_learner_also_reports_the_matched_learner(stored):
    returns = {
        "walk": sample_returns(0, linear=0.8, sig=0.25, lstm=0.2),
        "area": sample_returns(0, linear=0.5, sig=0.8, lstm=0.2),
    }
    directory = stored(returns, memories=MEMORIES | {"linear": "signature"}, learners={"linear": "linear Q"})
    text = render_page(Comparison(hdpbench.load(directory)), NO_FIGURES)
    assert "linear with 0.800, against lstm with 0.200. With the same learner as lstm, sig has 0.25" in text
    assert "area: sig with 0.800, against lstm with 0.200.\n" in text


@pytest.mark.parametrize(("extra_agents", "tasks", "won"), [(0, 1, True), (2, 1, False), (0, 3, False)])
def test_a_marginal_win_is_corrected_for_the_number_of_agents_and_tasks(stored, extra_agents, tasks, won):
    returns = {"lstm": [0.0] * 8, "sig": [0.0, 0.2] * 4} | {f"sig{n}": [0.0] * 8 for n in range(extra_agents)}
    assert 0.05 / 3 < ttest_rel(returns["sig"], returns["lstm"]).pvalue < 0.05
    memories = dict.fromkeys(returns, "signature") | {"lstm": "LSTM"}
    results = hdpbench.load(stored({f"task {n}": returns for n in range(tasks)}, memories=memories))
    assert compare_families(Comparison(results).tasks, ["signature"], ["recurrent"])["task 0"].won == won


@pytest.mark.parametrize(
    ("others", "outcome"),
    [
        ({"sig": [2.0] * 7 + ["diverged"]}, ("lstm", True)),
        ({"sig": [0.9, 1.0]}, ("lstm", True)),
        ({"sig": [0.9] * 8}, ("sig", True)),
        ({"sig": [0.9] * 7 + ["missing"]}, None),
        ({"baseline": [0.7] * 8}, ("lstm", False)),
        ({"unnamed": [0.9] * 8}, ("lstm", True)),
    ],
)
def test_memory_helps_where_any_valid_agent_beats_the_memoryless(stored, others, outcome):
    returns = {"x": sample_returns(lstm=0.7, mlp=0.0) | others}
    tasks = Comparison(hdpbench.load(stored(returns, memories=MEMORIES | {"unnamed": ""}))).tasks
    family_comparison = compare_families(tasks, ["signature", "recurrent", "other"], ["none"]).get("x")
    assert (family_comparison and (family_comparison.candidate.agent.label, family_comparison.won)) == outcome


@pytest.mark.slow
def test_a_page_with_special_characters_has_its_figures_and_keeps_labels_as_text(fourteen_agents, tmp_path):
    text = write_leaderboard(hdpbench.load(fourteen_agents), tmp_path).read_text(encoding="utf-8")
    images = re.findall(r"\]\((figures/.*)\)", text)
    assert len(images) == 4 and all((tmp_path / image).is_file() for image in images)
    assert "<b>" not in text and "<i>" not in text


@pytest.mark.parametrize(
    ("gains", "scale", "rising"),
    [
        ([0.2, 0.3, 0.1], Scale(floor=0, ceiling=1), True),
        ([0.2, 0.3, 0.1], Scale(floor=0, ceiling=10), False),
        ([0.2, 0.3, 0.1], Scale(floor=0, ceiling=0.2), False),
        ([0.2, 0.3, 0.1], Scale(floor=0, ceiling=0.2, policies=("random", "baseline")), True),
        ([1.2, -1.0, 0.1], Scale(floor=0, ceiling=1), False),
        ([-0.2, -0.3, -0.1], Scale(floor=0, ceiling=1), False),
        ([0.2, None, None], Scale(floor=0, ceiling=1), False),
        ([0.2, 0.21, 0.19], None, True),
        ([0.2, 0.3, 0.1], None, False),
    ],
)
def test_a_cell_is_marked_while_its_curves_still_rise(stored, gains, scale, rising):
    results = hdpbench.load(
        stored({"x": {"a": [0.1, 0.2, 0.3]}}, scales={"x": scale}, late_gains={"a": gains})
    )
    assert ("↑" in results.table()) == (r"\uparrow" in results.table("latex")) == rising
    assert json.loads(results.table("json"))["cells"][0]["still_rising"] == rising
