"""The report, as a file and in a browser."""

import html
import json
import re
import shutil
import subprocess

import pytest

from hdpbench.analysis.reports.report import write_report
from hdpbench.api.results import load

OFFLINE_FLAGS = [
    "--headless",
    "--no-sandbox",  # it cannot start as root otherwise, and opens only our own file
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
INSPECTION_SCRIPT = """
const problems = [];
for (const kind of ["error", "securitypolicyviolation"])
  addEventListener(kind, () => problems.push(kind), true);
addEventListener("load", () => {
  const table = document.querySelector("table");
  const labels = () => [...table.querySelectorAll("tbody th")].map((cell) => cell.innerText);
  const click = () => (table.rows[0].cells[1].click(), labels());
  document.body.dataset.seen = JSON.stringify({
    labels: labels(),
    sorted: [click(), click()],
    markup: document.querySelectorAll("b, i").length,
    images: [...document.images].map((image) => image.naturalWidth),
    overflows: document.documentElement.scrollWidth > innerWidth,
    problems,
  });
});
"""


def test_the_report_leads_with_findings_and_refers_to_no_other_file(stored):
    directory = stored(
        {"maze": {"a": [0.9, 0.91, 0.92], "b": [0.1, 0.12, 0.1]}}, options={"a": {"hidden": 64}}
    )
    page = write_report(load(directory), directory).read_text()
    parts = ["maze: a wins", "<table>", "<img", "hidden = 64", "hdpbench run made"]
    assert sorted(parts, key=page.index) == parts
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_a_directory_without_finished_runs_has_a_report(stored):
    directory = stored({"maze": {"a": ["missing"] * 2}})
    assert "Incomplete: 2 of 2 runs" in write_report(load(directory), directory).read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_the_report_in_chromium(fourteen_agents, awkward_labels, tmp_path):
    results = load(fourteen_agents)
    file = write_report(results, tmp_path, envs=["t-maze length=10", "t-maze length=40", "$a_b$ <i> & 5%"])
    file.write_text(file.read_text().replace("<head>", f"<head><script>{INSPECTION_SCRIPT}</script>", 1))
    command = ["chromium", *OFFLINE_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--window-size=700,900"]
    page = subprocess.run(
        [*command, "--dump-dom", file.as_uri()], capture_output=True, text=True, timeout=300
    )
    seen = json.loads(html.unescape(re.search('data-seen="([^"]*)"', page.stdout)[1]))

    assert seen["labels"][: len(awkward_labels)] == awkward_labels
    assert (seen["problems"], seen["markup"], seen["overflows"]) == ([], 0, False)
    assert len(seen["images"]) >= 6 and all(seen["images"])
    means = results.runs.query("env == 't-maze length=10'").groupby("agent")["test_return"].mean()
    assert seen["sorted"] == [means.sort_values(ascending=rising).index.tolist() for rising in (False, True)]
