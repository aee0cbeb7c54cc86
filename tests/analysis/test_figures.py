"""What figures draw, and that all of it is on the page."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.figures.registry import KINDS, draw_figures, write_figures
from hdpbench.analysis.figures.style import use_theme
from hdpbench.api.results import load
from hdpbench.core.errors import UserError


def get_line(axes, agent):
    [line] = [line for line in axes.lines if line.get_label() == agent]
    return line


def create_curve(env, agent, seed):
    return {
        "curves": {"steps": [0, 500, 1000], "seconds": [0, 1 + seed, 2 + seed], "return": [0, seed, 2 * seed]}
    }


def test_curves_average_seeds_and_count_a_diverged_run_at_the_random_return(stored):
    results = load(stored({"maze": {"a": [0.0, 2.0, "diverged"]}}, frames=create_curve))
    by_steps, by_time = (get_line(results.plot(kind)[kind].axes[0], "a") for kind in ("curves", "cpu"))
    np.testing.assert_allclose(by_steps.get_xydata(), [[0, -1 / 3], [500, 0], [1000, 1 / 3]])
    np.testing.assert_allclose(by_time.get_xydata(), [[1.5, 0.5], [2.5, 1]])


def test_failures_are_named_and_an_agent_with_no_finished_run_keeps_its_line(stored):
    results = load(stored({"maze": {"a": [0.0, "failed"], "b": ["diverged"] * 2}}, frames=create_curve))
    figure = results.plot("curves")["curves"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["a (1/2 failed)", "b (2/2 failed)"]
    assert list(get_line(figure.axes[0], "b").get_ydata()) == [-1, -1]


@pytest.mark.parametrize(("other", "scale"), [(2.0, "linear"), (1e20, "symlog")])
def test_one_outlier_estimate_does_not_hide_the_others(stored, other, scale):
    def get_metrics(env, agent, seed):
        return {"realised_value": 0.5, "value": 0.6 if agent == "a" else other}

    results = load(stored({"maze": {"a": [0.5], "b": [0.5]}}, metrics=get_metrics))
    assert results.plot("value")["value"].axes[0].get_yscale() == scale


def test_an_agent_keeps_its_colour_in_any_selection(stored):
    results = load(stored({"maze": {"a": [0.0], "b": [1.0]}}, frames=create_curve))
    both, alone = results.plot("curves")["curves"].axes[0], results.plot("profiles", "b")["profiles"].axes[0]
    assert (
        get_line(both, "a").get_color() != get_line(both, "b").get_color() == get_line(alone, "b").get_color()
    )


def test_difficulty_sorts_settings_and_splits_variants(stored):
    options = {
        f"{length} {active}": {"length": length, "active": active}
        for length in (9, 5)
        for active in (True, False)
    }
    returns = {env: {"a": [1 / values["length"]]} for env, values in options.items()}
    results = load(stored(returns, names=dict.fromkeys(options, "maze"), options=options))
    subplots = results.plot("difficulty")["difficulty"].axes
    assert [axes.get_title() for axes in subplots] == ["maze active=true", "maze active=false"]
    np.testing.assert_allclose(get_line(subplots[0], "a").get_xydata(), [[5, 1 / 5], [9, 1 / 9]])


def test_the_portfolio_is_the_median_over_seeds(two_agents):
    results = load(two_agents)
    steps = results.steps.query("env == 'trading' and agent == 'baseline'")
    drawn = get_line(results.plot("portfolio")["portfolio-trading"].axes[0], "baseline")
    np.testing.assert_allclose(drawn.get_ydata(), steps.groupby("step")["portfolio_value"].median())


def test_test_period_returns_are_not_drawn_beside_validation_curves(two_agents):
    results = load(two_agents)
    subplots = {
        axes.get_title(): axes for axes in results.plot("curves", envs="execution,trading")["curves"].axes
    }
    levels = {
        env: [line.get_label() for line in axes.lines].count("baseline") for env, axes in subplots.items()
    }
    assert levels == {"execution": 1, "trading, validation period": 0}
    assert Comparison(results.select(envs="trading")).tasks[0].cells["baseline"].get_estimate("auc") is None


def test_an_episode_shows_each_fill(two_agents):
    prices = load(two_agents).plot("episode")["episode-execution"].axes[0]
    assert list(get_line(prices, "fill").get_xdata()) == list(range(1, 40, 4))


@pytest.mark.parametrize(("format", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG"), ("svg", b"<?xml")])
def test_files_are_byte_identical(two_agents, tmp_path, format, start):
    [first], [second] = (write_figures(load(two_agents), tmp_path / name, format, "heatmap") for name in "ab")
    assert first.read_bytes().startswith(start)
    assert first.read_bytes() == second.read_bytes()


def test_labels_give_safe_and_unique_file_names(stored, tmp_path):
    returns = {env: {"a": [1.0]} for env in ("../up", "UP")}
    directory = stored(returns, frames=lambda *run: {"episodes": {"return": [0.0, 1.0]}})
    files = list(write_figures(load(directory), tmp_path, "svg", "returns"))
    assert files == [tmp_path / "returns-up.svg", tmp_path / "returns-up_2.svg"]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("heatmap", "profiles")])
def test_a_kind_without_data_raises(stored, kind):
    with pytest.raises(UserError, match=f"nothing for a '{kind}' figure"):
        load(stored({"maze": {"a": [1.0]}})).plot(kind)


def test_an_unwritable_directory_is_named(two_agents, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write"):
        list(write_figures(load(two_agents), tmp_path / "file", "png", "heatmap"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("directory", ["two_agents", "fourteen_agents"])
def test_every_kind_is_drawn_with_nothing_clipped(directory, request):
    results = load(request.getfixturevalue(directory))
    kinds, shown = set(), set()
    for name, _, figure in draw_figures(results, envs="t-maze,execution,trading"):
        kinds.add(name.partition("-")[0])
        with use_theme():
            canvas = FigureCanvasAgg(figure)
            canvas.draw()
            drawn = figure.get_tightbbox(canvas.get_renderer())
        page = figure.bbox_inches.padded(0.01)
        assert page.contains(drawn.x0, drawn.y0) and page.contains(drawn.x1, drawn.y1), name
        for legend in figure.legends:
            assert not any(
                legend.get_window_extent().overlaps(axes.get_tightbbox()) for axes in figure.axes
            ), name
            shown |= {" ".join(text.get_text().replace(r"\$", "$").split()) for text in legend.findobj(Text)}
    assert kinds == set(KINDS) - {"radar"}  # these results have no ladder
    assert set(results.agents) <= shown
