"""The option `memory` of `r2d2`, `pqn` and `ppo`."""

import numpy as np
import pytest
import torch
from pydantic import create_model

import hdpbench
from hdpbench.agents.learners.pairing import create_paired_class
from hdpbench.agents.registry import AGENTS, PAIRED_LEARNERS
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.training.trainer import train_and_test

MEMORIES = [name for name, location in AGENTS.built_in.items() if ".deep_q." in location]
EVALUATION = {"test_episodes": 100, "eval_every": 0, "tuning": True}
QUICK_OPTIONS = {
    "r2d2": {"context": 2, "period": 1, "burn_in": 1, "batch": 128, "target_period": 5},
    "pqn": {"context": 7, "minibatches": 2},
    "ppo": {"context": 7, "minibatches": 2},
}


def create_matrix(*agents):
    return {"agents": list(agents), "envs": ["t-maze"], "seeds": 1, "steps": 1500, "eval_every": 0}


@pytest.mark.parametrize("learner", PAIRED_LEARNERS)
@pytest.mark.parametrize("memory", ["gru", "mlp"])
def test_a_learner_recalls_a_cue_only_with_a_memory(learner, memory):
    options = QUICK_OPTIONS[learner] | {"memory": memory, "learning_rate": 0.003}
    settings = {"agent_options": options, "task_options": {"length": 3}, "steps": 8000, **EVALUATION}
    record = train_and_test(learner, "memory-chain", **settings).record
    assert record.test_return == pytest.approx(1 if memory == "gru" else 0, abs=0.3 * (memory == "mlp"))


@pytest.mark.parametrize("learner", PAIRED_LEARNERS)
def test_a_learner_trains_every_parameter_of_every_memory(learner):
    for name in MEMORIES:
        options = QUICK_OPTIONS[learner] | {"memory": name.removesuffix("-q"), "width": 4}
        settings = {"agent_options": options, "task_options": {"lag": 1, "answers": 4}, "steps": 150}
        agent = train_and_test(learner, "repeat-previous", **settings, **EVALUATION).agent
        assert type(agent.network.memory) is AGENTS[name].memory_class
        assert all(agent.optimizer.moments[1, part].any() for part in agent.optimizer.slices), name


def test_a_sweep_gives_a_row_for_each_memory_with_the_learners_own_defaults():
    plan = create_plan(create_matrix({"name": "pqn", "sweep": {"memory": ["lru", "stack-q"]}}, "r2d2"))
    rows = [(row.label, row.learner, row.memory) for row in plan.create_manifest("").agents]
    assert rows == [
        ("pqn memory=lru", "PQN", "LRU"),
        ("pqn memory=stack-q", "PQN", "frame stack"),
        ("r2d2", "R2D2", "GRU"),
    ]
    lru, stack, _ = (cell.jobs[0].spec.agent.options for cell in plan.cells)
    assert (lru["modes"], stack["memory"], stack["lam"], stack["context"]) == (
        40,
        "stack",
        0.95,
        lru["context"],
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"memory": "lstn"}, "unknown memory 'lstn'; did you mean 'lstm'"),
        ({"memory": "td3"}, "unknown memory 'td3'"),
        ({"memory": ["gru"]}, "input should be a name"),
        ({"memory": "lru", "hidden": 8}, "unknown option 'hidden'"),
        ({"on": {"t-maze": {"memory": "lstm"}}}, "set it in the agent's entry or its sweep"),
        ({"burn_in": 30}, "burn_in = 30 is not a multiple of period = 40"),
    ],
)
def test_invalid_options_name_the_cause(entry, message):
    with pytest.raises(hdpbench.UserError, match=message):
        create_plan(create_matrix({"name": "r2d2", **entry}))


@pytest.mark.slow
def test_a_plugin_memory_keys_its_runs_and_is_needed_to_load_them(tmp_path, examples):
    (file := tmp_path / "memory.py").write_text(
        (examples / "memory.py").read_text().replace("average-q", "lru-q")
    )
    matrix = create_matrix({"name": "ppo", "memory": "lru"})
    built_in = hdpbench.run(matrix, tmp_path / "out", workers=1, quiet=True)
    results = hdpbench.run(matrix, tmp_path / "out", plugins=[file], workers=1, quiet=True)
    assert results.agents.keys() == {"ppo (plug-in)"} and not results.runs.never_updated.any()
    for own, memory_name in ((results, "Averages"), (built_in, "Lru")):
        trained = hdpbench.load_agent(own, *own.agents, "t-maze", plugins=[file])
        assert type(trained.agent.network.memory).__name__ == memory_name
        np.testing.assert_array_equal(trained.test()["return"], own.episodes["return"])
    with pytest.raises(hdpbench.UserError, match="pass its file or class in plugins"):
        hdpbench.load_agent(results, "ppo (plug-in)", "t-maze")

    file.write_text(file.read_text().replace("-4, 2", "-3, 2"))
    assert create_plan(matrix, plugins=[file]).list_jobs()[0].spec.key != results.all_runs[0].key


@pytest.mark.parametrize("learner", PAIRED_LEARNERS)
@pytest.mark.parametrize(
    ("task", "budget"), [("mountain-car", {"steps": 1024}), ("cartpole-position", {"episodes": 100})]
)
def test_a_short_budget_has_several_updates(learner, task, budget):
    agent = train_and_test(learner, task, **budget, **EVALUATION | {"test_episodes": 1}).agent
    assert agent.optimizer.steps >= (3 if learner == "r2d2" else 5 * 4 * agent.options.minibatches)


def test_the_smallest_replay_buffer_holds_whole_traces():
    settings = {
        "agent_options": {"replay": 1, "width": 4},
        "steps": 2000,
        "test_episodes": 1,
        "eval_every": 0,
    }
    replay = train_and_test("r2d2", "mountain-car", **settings).agent.replay
    traces = replay.sample_traces(1000, np.random.default_rng(0))
    assert traces.sequences.row_counts.max() == 81 and traces.burn_ins


def test_no_memory_sees_no_earlier_reward_under_r2d2():
    cells = create_plan(create_matrix({"name": "r2d2", "sweep": {"memory": ["mlp", "gru"]}})).cells
    assert [cell.agent_options.previous_reward for cell in cells] == [False, True]


class Directions(hdpbench.Memory):
    """It is not finite on an input of zeros."""

    def __init__(self, input_size, options, problem):
        super().__init__(input_size, options, problem)
        self.output_size, self.state_size, self.keys = 4, 0, torch.nn.Linear(input_size, 4, bias=False)

    def forward(self, inputs, state):
        return self.keys(inputs) / self.keys(inputs).norm(dim=2, keepdim=True), state


def test_padding_gives_a_memory_only_inputs_that_occurred():
    options = {"memory": "directions", "normalise": False}
    agent_class = create_paired_class("pqn", "directions", Directions)
    outcome = train_and_test(
        agent_class, "cartpole-position", agent_options=options, steps=5000, **EVALUATION
    )
    assert outcome.agent.optimizer.steps


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": "lru"}, "may mean 'lru' or 'lru-q'"),
        (
            {"name": "lru-q", "Options": create_model("O", __base__=hdpbench.Options, period=(int, 9))},
            "option 'period'",
        ),
    ],
)
def test_a_plugin_memory_whose_names_collide_is_refused(members, message):
    with pytest.raises(hdpbench.UserError, match=message):
        create_plan(
            create_matrix({"name": "r2d2", "memory": "lru"}), plugins=[type("Own", (Directions,), members)]
        )
