import json
import tomllib

import pytest

import hdpbench
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.benchmark.tuning.capacity import match_capacity

NETWORKS = [name for name in AGENTS.built_in if AGENTS[name].capacity_options]


def match_all(agents, env, sampled=None, target=None):
    plan = create_plan({"agents": agents, "envs": [env]})
    with plan.envs[0].open_task() as task:
        return {a.label: match_capacity(a, plan.envs[0], task, sampled or {}, target) for a in plan.agents}


@pytest.mark.parametrize(
    ("env", "target"), [({"name": "tiger"}, 27_000), ({"name": "memory-chain", "bits": 32}, None)]
)
def test_any_two_networks_are_within_a_quarter_of_each_other(env, target):
    capacities = match_all(NETWORKS, env, target=target)
    counts = [capacity.parameter_count for capacity in capacities.values()]
    assert len(counts) > 15 and max(counts) <= 1.25 * min(counts)
    assert min(counts) <= (target or capacities["gru-q"].parameter_count) <= max(counts)
    assert bool(capacities["gru-q"].sizes) == bool(target)


def test_a_sampled_size_is_replaced_and_a_size_of_the_matrix_is_kept():
    agents = ["lstm-q", {"name": "gru-q", "hidden": 200}]
    lstm, gru = match_all(agents, "tiger", {"hidden": 128}).values()
    assert lstm.sizes["hidden"] < 32 and gru.sizes == {} and gru.parameter_count > 100_000
    run = train_and_test("lstm-q", "tiger", agent_options=lstm.sizes, steps=32, test_episodes=1)
    assert run.record.parameters == lstm.parameter_count


def test_a_misspelt_capacity_option_is_named():
    misspelt = type("Misspelt", (AGENTS["gru-q"],), {"capacity_options": ("hiden",)})
    with pytest.raises(hdpbench.UserError, match="'hiden' is not an option that holds a size"):
        match_all([misspelt], "tiger")


def test_a_linear_learner_is_not_resized():
    assert match_all(["sig-q"], "tiger") == {"sig-q": None}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parameters": 10}, "'gru-q' on 'tiger': no value of hidden or head gives about 10 parameters"),
        ({"parameters": 0}, "parameters = 0: choose from 1"),
        ({"parameters": 9000, "free_capacity": True}, "exclude each other"),
    ],
)
def test_an_impossible_count_is_refused_before_any_run(tmp_path, settings, message):
    with pytest.raises(hdpbench.UserError, match=message):
        hdpbench.tune({"agents": ["gru-q"], "envs": ["tiger"]}, tmp_path, **settings)
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.slow
def test_tune_runs_writes_and_prints_matched_sizes_unless_told_otherwise(tmp_path, capfd):
    envs = ["tiger", {"name": "memory-chain", "bits": 16, "length": 3}]
    matrix = {"agents": ["rnn-q"], "envs": envs, "steps": 300, "test_episodes": 20, "eval_every": 0}

    def list_counts(out, **settings):
        tuned = hdpbench.tune(matrix, tmp_path / out, trials=2, seeds=1, joint=True, workers=1, **settings)
        records = [json.loads(file.read_text()) for file in tuned.parent.glob("runs/*/run.json")]
        return tuned, [record["parameters"] for record in records]

    tuned, counts = list_counts("matched", parameters=20_000)
    assert counts == pytest.approx([20_000] * 4, rel=0.02)
    assert "hidden" not in tomllib.loads(tuned.read_text())["agents"][0]
    printed = capfd.readouterr().err
    for cell in create_plan(tuned).cells:
        assert f"parameters on {cell.env.label}, with hidden = {cell.agent_options.hidden}" in printed
    assert min(list_counts("free", free_capacity=True)[1]) < 9000
