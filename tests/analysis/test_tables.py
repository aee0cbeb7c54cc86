"""What tables say, in every format."""

import csv
import html
import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from scipy import stats

from hdpbench.analysis.comparison import Comparison
from hdpbench.api.results import load
from hdpbench.core.errors import UserError
from hdpbench.results.schema import Scale

FORMATS = ["text", "md", "latex", "html", "csv", "json"]
HIGH, LOW = [0.91, 0.95, 0.99, 0.93, 0.97], [0.52, 0.48, 0.50, 0.55, 0.45]
UNSCORED = {"maze": None}


def read_csv_rows(directory, **selection):
    table = load(directory).table("csv", **selection)
    return {(row["env"], row["agent"]): row for row in csv.DictReader(io.StringIO(table))}


def collapse_whitespace(table):
    return " ".join(table.split())


def test_csv_has_full_precision_and_provenance(stored):
    values = np.random.default_rng(0).random(5).tolist()
    row = read_csv_rows(stored({"maze": {"a": values}}))["maze", "a"]
    expected = [np.mean(values), *stats.ttest_1samp(values, 0).confidence_interval()]
    assert [float(row[name]) for name in ("mean", "ci_low", "ci_high")] == pytest.approx(expected, rel=1e-13)
    assert float(row["auc"]) == pytest.approx(np.mean(values) / 2)
    assert (row["seeds"], row["budget"], row["command"]) == ("5", "1000 steps", "hdpbench run made")


def test_a_clear_lead_wins_and_the_optimum_does_not_compete(stored):
    directory = stored({"maze": {"a": LOW, "b": HIGH, "optimal": [1.0] * 5}}, scales=UNSCORED)
    assert [key[1] for key, row in read_csv_rows(directory).items() if row["winner"] == "True"] == ["b"]
    assert "0.95 ± 0.04 *" in load(directory).table()
    assert "maze: b wins, ahead of a by 0.45 ± 0.08" in load(directory).table()


def test_an_unclear_lead_says_how_many_seeds_it_needs(stored):
    directory = stored({"maze": {"a": [0.56, 0.68, 0.8], "b": [0.62, 0.62, 0.62]}})
    assert "no winner; a leads b by 0.06 ± 0.30" in load(directory).table()
    assert "about 34 fresh seeds" in collapse_whitespace(
        load(directory).table()
    )  # the textbook size for d = 0.5


def test_a_verdict_names_the_runner_up_before_a_high_variance_rival(stored):
    returns = {"a": HIGH, "erratic": [0.9, 0.9, 0.9, 0.9, -3.0], "b": LOW}
    table = collapse_whitespace(load(stored({"maze": returns}, scales=UNSCORED)).table())
    p = stats.ttest_rel(HIGH, returns["erratic"]).pvalue
    assert f"a leads b by 0.45 ± 0.08 and, least surely, erratic by 0.8 ± 2.2 (Holm p = {p:.2f})" in table


def test_a_lead_says_when_it_uses_fewer_seeds(stored):
    table = collapse_whitespace(load(stored({"maze": {"a": HIGH * 2, "b": LOW}}, scales=UNSCORED)).table())
    assert "ahead of b by 0.45 ± 0.08 on 5 shared seeds" in table


def test_many_verdicts_are_summarized_and_failures_counted(stored):
    returns = {env: {"a": HIGH, "b": LOW} for env in "vwxy"} | {"z": {"a": ["failed"] * 5, "b": LOW[:1]}}
    findings = json.loads(load(stored(returns)).table("json"))["findings"]
    assert findings[1:3] == ["A winner is shown on 4 of 5 tasks: a on 4.", "Failed or diverged: 5 runs of a."]


def test_scores_between_policies_are_not_captioned_as_exact(stored):
    scales = dict.fromkeys("xy", Scale(floor=0, ceiling=1, policies=("random", "baseline")))
    assert "memoryless" not in load(stored({env: {"a": HIGH} for env in scales}, scales=scales)).table()


def test_latex_tables_can_be_referred_to(stored):
    table = load(stored({"x%": {"a": HIGH}, "x#": {"a": LOW}})).table("latex", metrics="return,score,auc")
    assert re.findall(r"\\label{(.*)}", table) == ["tab:made-x", "tab:made-x_2"]


def test_two_seeds_never_show_a_winner(stored):
    table = collapse_whitespace(load(stored({"maze": {"a": [1.0, 1.001], "b": [0.0, 0.0]}})).table())
    assert "but 2 seeds cannot rule out luck. Confirming that would take about 3 fresh seeds" in table


def test_a_diverged_run_counts_at_the_random_return_and_prevents_a_win(stored):
    directory = stored({"maze": {"a": ["diverged"] + [9.0] * 29, "b": LOW * 6}})
    row = read_csv_rows(directory)["maze", "a"]
    assert float(row["mean"]) == pytest.approx((29 * 9 - 1) / 30)
    assert (row["seeds"], row["diverged"], row["winner"]) == ("30", "1", "False")
    assert "1 of 30 runs diverged (the loss became NaN)" in load(directory).table()


def test_an_incomplete_task_has_no_winner(stored):
    table = load(stored({"maze": {"a": HIGH, "b": LOW, "c": ["missing"] * 5}})).table()
    assert "no winner, as its runs are incomplete" in table


def test_one_seed_and_identical_runs_have_no_interval(stored):
    directory = stored({"maze": {"one": [0.9], "same": [0.5] * 3}})
    assert [row["ci_low"] for row in read_csv_rows(directory).values()] == ["", ""]
    assert "0.500 =" in load(directory).table()
    assert "That is not certainty" in load(directory).table()


def test_repeating_test_episodes_does_not_narrow_an_interval(stored):
    def compute_interval(repeats):
        def create_frames(env, agent, seed):
            return {"episodes": {"return": [LOW[seed] - 1, LOW[seed] + 1] * repeats}}

        row = read_csv_rows(stored({"maze": {"a": LOW}}, frames=create_frames, test_episodes=2 * repeats))[
            "maze", "a"
        ]
        return float(row["ci_low"]), float(row["ci_high"])

    assert compute_interval(1) == compute_interval(100)


def test_aggregates_leave_out_unscored_tasks_and_partial_agents(stored):
    returns = {
        "x": {"a": HIGH, "b": LOW, "c": HIGH},
        "y": {"a": LOW, "b": LOW, "c": ["not applicable"] * 5},
        "control": {"a": [99.0] * 5, "b": LOW},
    }
    results = load(stored(returns, scales={"control": None}))
    document = json.loads(results.table("json"))
    assert document["aggregated_envs"] == ["x", "y"]
    assert [row["agent"] for row in document["aggregates"]] == ["a", "b"]
    assert document["aggregates"][0]["iqm"] == pytest.approx(stats.trim_mean(HIGH + LOW, 0.25))
    assert "c on y: not applicable (it needs continuous actions)" in results.table()


def test_the_default_shows_trading_metrics_remarks_and_reference_scales(two_agents):
    table = collapse_whitespace(load(two_agents).table())
    assert "Test return Total return Sharpe" in table
    assert "trading: Intervals cover training seeds on one price history." in table
    assert "† execution: 0 is the return of the random policy" in table


def test_metrics_are_selected_and_ordered(stored):
    results = load(stored({"maze": {"a": HIGH}}))
    assert "Agent CPU s Solved" in collapse_whitespace(results.table(metrics="seconds,solved"))
    assert "5/5 [0.48, 1.00]" in results.table(metrics="solved")


def test_reordering_changes_no_number(fourteen_agents):
    results = load(fourteen_agents)
    reordered = read_csv_rows(
        fourteen_agents, agents=list(results.agents)[::-1], envs=list(results.envs)[::-1]
    )
    assert reordered == read_csv_rows(fourteen_agents)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"format": "tex"}, "unknown format 'tex'"),
        ({"metrics": "sharp"}, "did you mean 'sharpe'"),
        ({"metrics": "all,sharp"}, "did you mean 'sharpe'"),
        ({"metrics": "score", "envs": "trading"}, "none of these runs has the metric 'score'"),
        ({"envs": "tradin"}, "did you mean 'trading'"),
        ({"agents": ","}, "at least one agent"),
    ],
)
def test_bad_selections_are_named(two_agents, selection, message):
    with pytest.raises(UserError, match=message):
        load(two_agents).table(**selection)


@pytest.mark.parametrize("status", ["missing", "failed", "not applicable"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_matrix_with_no_finished_run_still_has_a_table(stored, status, format):
    cells = {"first": [status] * 2, "second": [status] * 2}
    results = load(stored({"x": cells, "y": cells}))
    assert all("second" in results.table(format, metrics=metrics) for metrics in (None, "all"))


@pytest.mark.parametrize("metrics", [None, "all"])
def test_the_terminal_table_fits_80_columns(fourteen_agents, stored, metrics):
    long = {"task " * 30: {"长" * 60: HIGH, "w" * 200: LOW}, "y": {"w" * 200: [-1234567.8, 9876543.2]}}
    for directory in (fourteen_agents, stored(long)):
        assert max(map(cell_len, load(directory).table(metrics=metrics).splitlines())) <= 80


def test_labels_stay_text(fourteen_agents, awkward_labels):
    results = load(fourteen_agents)
    from_markdown = MarkdownIt().enable(["table", "strikethrough"]).render(results.table("md"))
    in_json = {cell["agent"] for cell in json.loads(results.table("json"))["cells"]}
    in_csv = {agent for _, agent in read_csv_rows(fourteen_agents)}
    for label in awkward_labels:
        assert f"\n{label}  " in results.table()
        assert f">{html.escape(label)}</td>" in from_markdown
        assert f">{html.escape(label).encode('ascii', 'xmlcharrefreplace').decode()}</th>" in results.table(
            "html"
        )
        assert label in in_json
        assert ("'=1+1" if label == "=1+1" else label) in in_csv
    assert "<b>" not in from_markdown + results.table("html")


def test_terminal_escapes_in_stored_text_are_not_passed_on(stored):
    assert "\x1b" not in load(stored({"x\x1b[2J": {"a\x1b[31m": HIGH}})).table()


def test_tables_are_byte_identical_and_import_nothing_heavy(two_agents, tmp_path):
    program = (
        "import sys; from hdpbench.api.results import load; results = load(sys.argv[1]);"
        f"sys.stdout.buffer.write(''.join(results.table(format) for format in {FORMATS}).encode());"
        "assert not {'torch', 'numba', 'pandas', 'matplotlib', 'scipy.stats'} & set(sys.modules)"
    )
    copy = shutil.copytree(two_agents, tmp_path / "copy")
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.run(
        [sys.executable, "-c", program, copy], env=environment, capture_output=True, check=True
    )
    assert printed.stdout == "".join(load(two_agents).table(format) for format in FORMATS).encode()


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs TeX and Poppler"
)
def test_latex_compiles_within_the_page(two_agents, fourteen_agents, stored, tmp_path):
    foreign = stored({"迷路 {x}": {'ő ą "q" 長': HIGH, "W" * 60: LOW}})
    tables = [load(directory).table("latex") for directory in (two_agents, fourteen_agents, foreign)]
    tables.append(load(fourteen_agents).table("latex", metrics="all"))
    body = "\\clearpage\n".join(tables)
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}",
        "ascii",
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, input=b"")
    log = (tmp_path / "paper.log").read_text("latin-1")
    assert not [line for line in log.splitlines() if "Overfull" in line or "Float too large" in line]
    printed = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert all(label in printed for label in ("b & 5%", "x|y", "<b>", "=1+1", r"$\frac{$ #1", "[U+9577]"))


def test_a_fixed_policy_excludes_no_task_from_the_aggregates(stored):
    returns = {env: {"q": [0.4, 0.6], "baseline": [0.1, 0.2]} for env in "abc"}
    returns["c"]["baseline"] = ["not applicable"] * 2
    assert [task.label for task in Comparison(load(stored(returns))).pooled_tasks] == ["a", "b", "c"]
