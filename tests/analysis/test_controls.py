"""Tables of tasks whose score is uninformative, and of tasks with an effective memory length."""

import pytest

import hdpbench
from hdpbench.analysis.cells import TaskResults
from hdpbench.analysis.comparison import Comparison


def test_a_control_shows_its_gap_to_the_baseline_and_joins_no_aggregate():
    results = hdpbench.load_reference().select(
        ["gru-q", "sig-q", "baseline"], ["execution", "tiger", "parity"]
    )
    returns = results.runs.query("env == 'execution'").pivot(
        index="seed", columns="agent", values="test_return"
    )
    gaps = TaskResults(results, "execution").cells["sig-q"].get_values("baseline_gap")
    assert gaps == pytest.approx((100 * (1 - returns["sig-q"] / returns["baseline"])).tolist())
    assert [task.label for task in Comparison(results).pooled_tasks] == ["tiger", "parity"]
    assert results.runs.score.notna().all()
    overview, single = results.table(), results.select(envs=["execution"]).table()
    assert "Gap, %" in overview and "Left out as controls, which need no memory: execution." in overview
    assert "Gap, %" in single and "Score" not in single


def test_without_a_baseline_row_the_gap_is_to_the_scales_baseline():
    task = TaskResults(hdpbench.load_reference().select(["random"], ["execution"]), "execution")
    cell = task.cells["random"]
    expected = 100 * (1 - cell.get_estimate("return").value / task.scale.ceiling)
    assert cell.get_estimate("baseline_gap").value == pytest.approx(expected)


@pytest.mark.slow
def test_a_table_shows_a_windows_effective_memory_length(tmp_path):
    agents = [{"name": "baseline", "policy": "window-4"}]
    results = hdpbench.run(
        {"agents": agents, "envs": ["gaussian-signal"], "seeds": 1}, tmp_path, workers=1, quiet=True
    )
    assert results.runs.memory_length[0] == pytest.approx(4, abs=0.3) and "Memory length" in results.table()
