"""What may decide a verdict, an aggregate or a comparison of memories, and what the outputs disclose."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.families import compare_families
from hdpbench.analysis.reports.leaderboard import render_page
from hdpbench.analysis.reports.report import write_report
from hdpbench.api.results import load
from hdpbench.core.errors import UserError
from hdpbench.results.packed import PackedStore
from hdpbench.results.schema import Scale

FORMATS = ["text", "md", "latex", "html", "csv", "json"]
HIGH, LOW = [0.71, 0.75, 0.79, 0.73, 0.77], [0.32, 0.28, 0.30, 0.35, 0.25]
MEMORIES = {"a": "signature", "b": "LSTM", "c": "LSTM"}


def render_text(results, **selection):
    return " ".join(results.table(**selection).split())


def render_json(results):
    return json.loads(results.table("json"))


def render_leaderboard(results):
    return render_page(Comparison(results), {"heatmap": [], "cost": [], "difficulty": [], "curves": []})


def create_curve(env, agent, seed):
    return {"curves": {"steps": [0, 500, 1000], "seconds": [0, 1 + seed, 2 + seed], "return": [0, 0.1, 0.2]}}


@pytest.fixture(params=["all failed", "one failed", "never updated"])
def invalid_rival(request, stored):
    """`a` is far ahead of `b`, whose runs on task x are invalid, and of `c`."""
    outcomes = {"all failed": ["failed"] * 5, "one failed": [*LOW[:4], "failed"]}.get(request.param, LOW)
    returns = {"x": {"a": HIGH, "b": outcomes, "c": LOW}, "y": {"a": HIGH, "b": LOW, "c": LOW}}

    def get_fields(*run):
        return {"never_updated": request.param == "never updated" and run == ("x", "b", 0)}

    return load(stored(returns, memories=MEMORIES, record_fields=get_fields))


def test_an_invalid_rival_blocks_only_its_own_task(invalid_rival):
    document = render_json(invalid_rival)
    assert [(cell["env"], cell["agent"]) for cell in document["cells"] if cell["winner"]] == [("y", "a")]
    assert document["tasks"][0]["verdict"].startswith("no winner, as b has")
    assert document["tasks"][0]["differences"] == []
    assert "a wins" in invalid_rival.table(agents="a,c", envs="x")


def test_an_invalid_rival_decides_no_aggregate(invalid_rival):
    document = render_json(invalid_rival)
    assert [row["agent"] for row in document["aggregates"]] == ["a", "c"]
    assert document["aggregated_envs"] == ["x", "y"]
    assert document["findings"][0].startswith("Across 2 tasks, no agent is ranked first, as b has")
    [axes] = invalid_rival.plot("profiles")["profiles"].axes
    assert [line.get_label() for line in axes.lines] == ["a", "c"]


def test_an_invalid_rival_decides_no_comparison_of_memories(invalid_rival):
    assert list(compare_families(Comparison(invalid_rival).tasks, ["signature"], ["recurrent"])) == ["y"]
    text = render_leaderboard(invalid_rival)
    assert "- x: b has" in text and "x: the best is" not in text


def test_a_blocked_task_makes_no_other_win_easier(stored):
    marginal = {"a": [0.2, 0.4] * 4, "b": [0.2] * 8}
    returns = {"x": marginal, "y": {"a": HIGH * 2, "b": [*LOW, *LOW[:4], "missing"]}}
    assert "a wins" in load(stored({"x": marginal})).table()
    assert "a wins" not in load(stored(returns)).table()


def test_a_failed_run_is_not_counted_and_a_diverged_one_is(stored):
    results = load(stored({"x": {"a": HIGH, "b": ["diverged"] * 5}, "y": {"a": [0.4, 0.6, "failed"]}}))
    cells = render_json(results)["cells"]
    assert [(cell["seeds"], cell["mean"], cell["winner"]) for cell in cells] == [
        (5, pytest.approx(0.75), True),
        (5, -1, False),
        (2, 0.5, False),
    ]


def test_a_run_with_no_update_is_marked(stored):
    directory = stored(
        {"x": {"a": HIGH, "b": LOW}}, record_fields=lambda *run: {"never_updated": run[1] == "b"}
    )
    results = load(directory)
    assert "0.30 ± 0.05 #" in results.table()
    assert all("5 of 5 runs made no update" in render_text(results, format=name) for name in FORMATS)
    assert "0.30#" in [text.get_text() for text in results.plot("heatmap")["heatmap"].axes[0].texts]


def test_the_leader_is_chosen_on_shared_seeds(stored):
    returns = {"a": [0.30, 0.33, 0.31, 0.8, 0.8, 0.8], "b": [0.32, 0.34, 0.34]}
    results = load(stored({"x": returns}, memories={"a": "signature", "b": "signature"}))
    assert "b leads a by 0.020 ± 0.025 on 3 shared seeds" in render_text(results)


def test_no_lead_is_negative_at_any_seed_counts(stored):
    rng, seed_counts = np.random.default_rng(0), {"a": 2, "b": 3, "c": 5}
    returns = {
        f"task-{index}": {
            agent: rng.uniform(0.2, 0.8, count).tolist() for agent, count in seed_counts.items()
        }
        for index in range(20)
    }
    tasks = render_json(load(stored(returns)))["tasks"]
    assert min(row["lead"] for task in tasks for row in task["differences"]) >= 0


def test_solve_or_fail_runs_show_the_solved_count_in_place_of_a_t_interval(stored):
    cells = {"all": [0.99, 1.0, 1.01, 1.0, 1.0], "most": [1.0, 1.0, 0.0, 1.0, 1.0], "smooth": HIGH}
    results = load(stored({"x": cells, "y": cells}))
    for format in ("text", "md"):
        table = render_text(results, format=format)
        assert "5/5 [0.48, 1.00]" in table and "4/5 [0.28, 0.99]" in table and "± 0.04" in table
        assert "± 0.009" not in table and "± 0.6" not in table
    most = render_json(results)["cells"][1]
    assert (most["ci_low"], most["score_ci_high"]) == pytest.approx((0.2836, 0.9949), abs=1e-4)
    assert "with 5/5 solved against 4/5" in render_text(results, agents="all,most")


def test_a_solve_or_fail_interval_is_mapped_onto_the_returns(stored):
    results = load(stored({"x": {"a": [30.0] * 5}}, scales={"x": Scale(floor=10, ceiling=30)}))
    assert render_json(results)["cells"][0]["ci_low"] == pytest.approx(10 + 20 * 0.025 ** (1 / 5))


@pytest.fixture
def two_machines(stored):
    """`a` took 2 s on one machine and `b` 50 s on another. The seeds of `c` are split between them."""

    def get_fields(env, agent, seed):
        is_fast = agent == "a" or (agent == "c" and seed < 2)
        return {
            "seconds": 2 if is_fast else 50,
            "provenance": {"processor": "X", "cores": "8" if is_fast else "2"},
        }

    cells = {"a": HIGH, "b": LOW, "c": LOW}
    return load(stored({"x": cells, "y": cells}, record_fields=get_fields, frames=create_curve))


def test_cpu_seconds_of_two_machines_share_no_column(two_machines):
    table = two_machines.table("md")
    assert "| CPU s, machine 1 | CPU s, machine 2 |" in table
    assert re.findall(r"1,000 \| (\S+) \| (\S+) \|", table) == [("-", "2"), ("50", "-"), ("50", "2")]
    assert "Machine 1: processor X, cores 2." in table
    assert "| x, machine 1 | x, machine 2 |" in two_machines.table("md", metrics="seconds")
    assert [cell["seconds"] for cell in render_json(two_machines)["cells"][:3]] == [2, 50, None]
    assert "On machine 1: b reaches" in render_leaderboard(two_machines)


@pytest.mark.parametrize("kind", ["cost", "cpu"])
def test_cpu_seconds_of_two_machines_share_no_axis(two_machines, kind):
    subplots = two_machines.plot(kind)[kind].axes[:2]
    assert [[line.get_label() for line in axes.lines] for axes in subplots] == [["b", "c"], ["a", "c"]]


def test_the_reference_is_another_machine_whatever_its_hardware(stored, tmp_path):
    local, reference = load(stored({"x": {"a": HIGH}})), load(stored({"x": {"b": LOW}}))
    packed = [replace(run, store=PackedStore(tmp_path)) for run in reference.all_runs]
    agents = {**local.agents, **reference.agents}
    results = replace(local, agents=agents, cells=local.cells | {("x", "b"): packed})
    assert "Machine 2: the reference's" in render_text(results)


def test_a_cell_that_mixes_library_versions_is_marked(stored):
    def get_fields(env, agent, seed):
        return {"provenance": {"torch": "2.13" if agent == "a" and seed > 2 else "2.12"}}

    results = load(stored({"x": {"a": HIGH, "b": LOW}}, record_fields=get_fields))
    assert "0.75 ± 0.04 *‡" in results.table() and "0.05 ‡" not in results.table()
    assert all("mixes torch 2.12 / 2.13" in render_text(results, format=name) for name in FORMATS)


def test_non_default_options_are_in_the_caption_unless_the_label_contains_them(stored):
    overrides = {
        "chain": {"length": 500},
        "maze lag=3": {"lag": 3},
        "a": {"clock": False},
        ("b", "chain"): {"width": 1},
    }
    cells = {"a": HIGH, "b": LOW}
    results = load(stored({"chain": cells, "maze lag=3": cells}, overrides=overrides))
    expected = "Non-default options: chain: length=500; a: clock=false; b on chain: width=1."
    assert all(expected in render_text(results, format=name) for name in FORMATS[:4])
    assert expected in render_leaderboard(results)
    assert render_json(results)["tasks"][0]["task_overrides"] == {"length": 500}
    assert results.plot("heatmap")["heatmap"].axes[0].get_yticklabels()[0].get_text() == "chain (length=500)"


def test_the_caption_of_a_tuned_matrix_stays_short(stored):
    returns = {f"task-{index}": {"a": HIGH[:2], "b": LOW[:2]} for index in range(8)}
    overrides = {(a, env): {"gamma": 1 / (2 + i), "gap": i} for i, env in enumerate(returns) for a in "ab"}
    table = render_text(load(stored(returns, overrides=overrides)))
    assert "Non-default options: a, b: gamma/gap set per task (values in the report" in table


def test_success_is_shown_for_a_declared_goal_alone_even_at_zero(stored):
    def get_metrics(env, agent, seed):
        return {"success": 0.0}

    returns = {"goal": {"a": LOW}, "no goal": {"a": LOW}}
    results = load(stored(returns, metrics=get_metrics, scales=dict.fromkeys(returns), goals={"goal": True}))
    assert [cell["success"] for cell in render_json(results)["cells"]] == [0, None]
    assert results.table().count("Success") == 1


def test_each_command_of_an_extended_directory_is_shown(stored):
    commands = ["hdpbench run made --agents a" + " " * 300, "hdpbench run made --agents b"]
    results = load(stored({"x": {"a": HIGH}}, command="\n".join(commands)))
    assert render_json(results)["commands"] == commands
    assert f"; {commands[1]}" in render_text(results)


def write_extreme_store(stored, magnitude, **settings):
    returns = {"a": [magnitude * (1 + x) for x in HIGH], "b": [-magnitude * (1 + x) for x in LOW]}
    returns["c"] = [magnitude * x for x in (-1.7, -1.7, -1.6, -1.7, -1.7)]

    def create_frames(env, agent, seed):
        value = returns[agent][seed]
        curve = {"steps": [0, 500, 1000], "seconds": [0.0, 1.0, 2.0], "return": [value / 2, value, value]}
        steps = {"episode": [0, 0], "step": [0, 1], "action": [0.0, 1.0], "reward": [0.0, value]}
        return {"curves": curve, "training": curve, "episodes": {"return": [value] * 2}, "steps": steps}

    def get_metrics(env, agent, seed):
        return dict.fromkeys(("value", "realised_value"), returns[agent][seed])

    tasks = dict.fromkeys("xy", returns)
    return load(stored(tasks, frames=create_frames, metrics=get_metrics, memories=MEMORIES, **settings))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("magnitude", [1e-200, 1e200, 1e308])
def test_the_test_does_not_depend_on_the_magnitude_of_returns(stored, magnitude):
    expected, actual = (
        render_json(write_extreme_store(stored, m, scales={"x": None})) for m in (1, magnitude)
    )
    assert expected["tasks"][0]["leader_p"] < 0.05
    assert actual["tasks"][0]["leader_p"] == pytest.approx(expected["tasks"][0]["leader_p"])
    assert actual["cells"][0]["mean"] == pytest.approx(1.75 * magnitude)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("magnitude", [1e200, 1e308])
def test_extreme_returns_give_finite_tables(stored, magnitude):
    results = write_extreme_store(stored, magnitude, scales={"x": Scale(floor=0, ceiling=0.5)})
    tables = [results.table(format, metrics=metrics) for format in FORMATS for metrics in (None, "all")]
    assert not re.search(r"\b(inf|nan)\b", "".join([*tables, render_leaderboard(results)]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "magnitude", [pytest.param(m, marks=pytest.mark.slow) for m in (1e200, 5e299)] + [1e308]
)
def test_extreme_returns_give_a_report(stored, tmp_path, magnitude):
    results = write_extreme_store(stored, magnitude)
    text = write_report(results, tmp_path).read_text()
    assert "a wins" in text
    assert ("Not drawn, as their returns exceed" in text) == (magnitude > 1e300)
    if magnitude > 1e300:
        with pytest.raises(UserError, match="their returns exceed"):
            results.plot("curves")
