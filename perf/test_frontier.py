"""The calibration of the `frontier` matrix, on tuning seeds: which rungs are solved, and by whom."""

import pytest

from hdpbench.benchmark.config.matrix import Matrix
from hdpbench.benchmark.training.trainer import train_and_test

pytestmark = pytest.mark.long

SEEDS = range(2)
MATRIX = Matrix.read("frontier")
LADDERS = {entry.keys.skill: entry for entry in MATRIX.envs}
TOP_RUNG_AGENTS = "sig-q sig-lsq sig-mlp-q rnn-q gru-q lstm-q lmu-q lru-q transformer-q stack-q".split()  # noqa: SIM905
LOWEST_RUNG_AGENTS = ["gru-q", "lru-q", "sig-lsq", "transformer-q"]
SOLVED_AT_THE_TOP = {"filtering", "path geometry"}
"""A sum of the inputs solves the first, and a depth-2 signature the second, at any size."""


def measure_score(agent, skill, size, **task_options):
    """The mean over the seeds."""
    entry = LADDERS[skill]
    task_options |= entry.options | dict.fromkeys(entry.keys.sweep, size)
    settings = {"agent_options": entry.keys.agent_options, "task_options": task_options}
    settings |= MATRIX.keys.get_budget() | entry.keys.get_budget()
    records = [
        train_and_test(agent, entry.keys.name, seed=seed, eval_every=0, tuning=True, **settings).record
        for seed in SEEDS
    ]
    scores = [(r.test_return - r.scale.floor) / (r.scale.ceiling - r.scale.floor) for r in records]
    return sum(scores) / len(scores)


@pytest.mark.parametrize(
    ("skill", "size"), [(skill, size) for skill, entry in LADDERS.items() for size in entry.keys.sizes]
)
def test_the_control_solves_the_twin(bench, skill, size):
    bench.time(lambda: measure_score("mlp-q", skill, size, observe_state=True))
    bench.record_metric("score", bench.result, at_least=0.9)


@pytest.mark.parametrize("skill", LADDERS)
def test_a_memory_solves_the_lowest_rung(bench, skill):
    size = LADDERS[skill].keys.sizes[0]
    bench.time(lambda: max(measure_score(agent, skill, size) for agent in LOWEST_RUNG_AGENTS))
    bench.record_metric("best score", bench.result, at_least=0.9)


@pytest.mark.parametrize("agent", TOP_RUNG_AGENTS)
@pytest.mark.parametrize("skill", [skill for skill in LADDERS if skill not in SOLVED_AT_THE_TOP])
def test_the_top_rung_is_unsolved(bench, skill, agent):
    bench.time(lambda: measure_score(agent, skill, LADDERS[skill].keys.sizes[-1]))
    bench.record_metric("score", bench.result, at_most=0.5)
