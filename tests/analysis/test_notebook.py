"""The example notebooks, run at a small size."""

import pytest

import hdpbench

pytestmark = pytest.mark.slow


def run_notebook(file, parameters, directory):
    """The data of every output."""
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(file, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    [sizes] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    sizes.source = parameters
    nbclient.execute(notebook, cwd=directory, timeout=600, ipython_hist_file=":memory:")
    return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]


def test_the_market_notebook_shows_trades_and_figures(tmp_path, examples):
    shown = run_notebook(examples / "market.ipynb", "DAYS, PAIRS = 1, 3", tmp_path)
    assert sum("image/png" in data for data in shown) == 2 and "maker_role" in shown[0]["text/html"]


def test_the_thesis_notebook_trains_and_shows_its_table_and_figures(tmp_path, examples):
    parameters = "SEEDS, TRAINING_EPISODES, TEST_EPISODES = 2, 20, 10"
    shown = run_notebook(examples / "thesis.ipynb", parameters, tmp_path)
    assert sum("image/png" in data for data in shown) == 5
    assert any("Training: 20 episodes" in data.get("text/html", "") for data in shown)
    assert hdpbench.load(tmp_path / "results" / "thesis-notebook").runs["status"].tolist() == ["ok"] * 4
