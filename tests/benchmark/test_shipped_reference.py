"""The shipped reference results against today's code. docs/architecture.md says how to renew them."""

import pytest

import hdpbench
from hdpbench.agents.registry import AGENTS
from hdpbench.analysis.statistics.intervals import compute_t_interval
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.envs.registry import BUILT_IN_TASKS
from hdpbench.results.option_history import get_format_1_defaults
from hdpbench.results.packed import REFERENCE


@pytest.fixture(scope="module")
def reference():
    return hdpbench.load_reference()


def test_every_key_and_label_matches_the_code(reference):
    assert reference.manifests == [create_plan("reference").create_manifest("hdpbench run reference")]
    assert all(run.record.spec.key == run.key for run in reference.all_runs)


def test_it_has_every_released_agent_and_task_in_under_5_mb(reference):
    assert set(get_format_1_defaults("agent")) <= set(reference.agents) <= set(AGENTS.built_in)
    assert set(reference.envs) >= set(get_format_1_defaults("task")) & set(BUILT_IN_TASKS)
    assert {run.status for run in reference.all_runs} <= {"ok", "diverged"}
    assert sum(file.stat().st_size for file in REFERENCE.iterdir()) < 5e6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"),
    [
        ("sig-q", "levy-area"),
        ("sig-lsq", "hidden-drift"),
        ("gru-q", "levy-area"),
        ("lstm-q", "repeat-previous"),
        ("baseline", "abides-execution"),
    ],
)
def test_a_rerun_cell_falls_within_its_interval(reference, tmp_path, agent, env):
    """Another processor rounds otherwise, which a learner amplifies: hence 0.01 in score to spare."""
    rerun = hdpbench.run("reference", tmp_path, agents=[agent], envs=[env], workers=1, quiet=True)
    shipped = compute_t_interval([run.score for run in reference.cells[env, agent]])
    assert rerun.runs.score.mean() == pytest.approx(shipped.value, abs=(shipped.half_width or 0) + 0.01)
    assert [run.key for run in rerun.all_runs] == [run.key for run in reference.cells[env, agent]]
