"""`hdpbench table`, `plot` and `report`."""

from typer.testing import CliRunner

from hdpbench.api.results import load
from hdpbench.cli.main import app


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_table_merges_and_selects(stored):
    directories = stored({"x": {"a": [1.0, 2.0]}, "y": {"a": [0.0]}}), stored({"x": {"b": [3.0, 5.0]}})
    table = invoke_cli(
        "table", *directories, "--format", "md", "--agents", "b,a", "--envs", "x", "--metrics", "auc"
    )
    assert table == load(*directories).table("md", ["b", "a"], ["x"], ["auc"])
    assert table.index("| b |") < table.index("| a |")


def test_plot_and_report_print_what_they_wrote(stored, tmp_path):
    directory = stored({"x": {"a": [0.1, 0.2]}})
    assert invoke_cli("plot", directory, "--kind", "heatmap") == f"{directory / 'figures' / 'heatmap.pdf'}\n"
    assert (
        invoke_cli("report", directory, "--out", tmp_path / "new") == f"{tmp_path / 'new' / 'report.html'}\n"
    )
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["report.html"]
