import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hdpbench import load_reference
from hdpbench.analysis.reports.leaderboard import write_leaderboard
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.cli import descriptions

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def list_programs(page):
    """The page's commands in order. Its Python blocks are one program, which stands where the first does."""
    found, python = [], []
    for kind, text in list_code_blocks(page):
        if kind == "sh":
            lines = text.replace("\\\n", "").splitlines()
            found += [["sh", "-c", line] for line in lines if line.startswith("hdpbench")]
        elif kind == "python" and not python:
            python = [sys.executable, "-c", text]
            found.append(python)
        elif kind == "python":
            python[-1] += text
    return found


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if list_programs(page)], ids=lambda p: p.name)
def test_commands_and_code_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for line in list_programs(page):
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and "failed" not in done.stderr, f"{line[-1]}\n{done.stderr}"


def test_the_manuals_matrix_and_the_examples_are_valid():
    matrix, ladder = [text for kind, text in list_code_blocks(ROOT / "docs/running.md") if kind == "toml"]
    for source in [
        tomllib.loads(matrix),
        tomllib.loads(f'agents = ["random"]\n{ladder}'),
        *ROOT.glob("examples/*.toml"),
    ]:
        assert create_plan(source).cells


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_architecture_page_names_every_package():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = {name.rpartition("/")[2] for name in re.findall(r"`([\w/]+)`", page)}
    assert {file.parent.name for file in ROOT.glob("hdpbench/*/**/__init__.py")} <= named


def test_the_options_reference_is_current():
    page = (ROOT / "docs/options.md").read_text(encoding="utf-8")
    assert page == descriptions.render_options_page(), "run: hdpbench list --markdown > docs/options.md"


@pytest.mark.slow
def test_the_leaderboard_is_current(tmp_path):
    written = write_leaderboard(load_reference(), tmp_path).read_text(encoding="utf-8")
    page = (ROOT / "docs/leaderboard.md").read_text(encoding="utf-8")
    assert page == written, "run: hdpbench leaderboard --out docs"


@pytest.mark.slow
def test_a_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-compile", "--target", tmp_path / "site", ROOT], check=True
    )

    def files(root):
        found = (root / "hdpbench").rglob("*.*")
        return {file.relative_to(root) for file in found if "__pycache__" not in file.parts}

    assert files(tmp_path / "site") == files(ROOT)
    line = [sys.executable, "-m", "hdpbench", "run", "trading", "--agents", "baseline", "--seeds", "1"]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert "trading" in subprocess.check_output(line, cwd=tmp_path, env=env, text=True)
