"""The matrix keys of ladders, twins and user-supplied score scales."""

import re
from pathlib import Path

import pytest

from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.tuning.tuned_matrix import create_tuned_matrix
from hdpbench.core.errors import UserError

LADDER = {"name": "t-maze", "skill": "retention", "sweep": {"length": [4, 8]}, "twins": True}
RUNGS = ["t-maze length=4", "t-maze length=8"]
TWINS = [f"{label} observe_state=true" for label in RUNGS]
POLE = {"name": "CartPole-v1", "score_floor": 20, "score_ceiling": 500}


def plan_matrix(*envs, declared_agents=("random",), **selection):
    return create_plan({"seeds": 1, "agents": list(declared_agents), "envs": list(envs)}, **selection)


def list_cells(plan):
    return [(cell.agent.label, cell.env.label) for cell in plan.cells]


def list_keys(plan):
    return {job.spec.key for job in plan.list_jobs()}


def test_only_the_control_runs_the_twins():
    random_cells, control_cells = [("random", rung) for rung in RUNGS], [("mlp-q", twin) for twin in TWINS]
    assert list_cells(plan_matrix(LADDER)) == random_cells + control_cells
    assert list_cells(plan_matrix(LADDER, agents="random")) == random_cells
    assert list_cells(plan_matrix(LADDER, agents="mlp-q")) == [("mlp-q", env) for env in RUNGS + TWINS]


def test_a_skill_selects_its_ladder_and_names_it_in_agent_entries():
    agents = [{"name": "random", "envs": ["retention"]}, {"name": "baseline", "skip": ["retention"]}]
    plan = plan_matrix(LADDER | {"twins": False}, "tiger", declared_agents=agents)
    assert list_cells(plan) == [("random", RUNGS[0]), ("random", RUNGS[1]), ("baseline", "tiger")]
    assert [env.label for env in plan_matrix(LADDER, "tiger", envs="retention").envs] == RUNGS + TWINS
    with pytest.raises(UserError, match="did you mean 'retention'"):
        plan_matrix(LADDER, envs="retension")


def test_one_selected_rung_keeps_its_ladder_and_its_budget(tmp_path):
    ladder = LADDER | {"rung_steps": [1000, 3000]}
    plan = plan_matrix(ladder, declared_agents=["mlp-q"], envs=RUNGS[1])
    rung, twin = plan.create_manifest("").envs
    assert (rung.rung.size, rung.rung.sizes, rung.is_twin) == (8, [4, 8], False)
    assert (twin.rung, twin.is_twin) == (rung.rung, True)
    assert [job.spec.protocol.steps for job in plan.list_jobs()] == [3000, 3000]
    assert create_tuned_matrix(plan, [], [], tmp_path)["envs"] == [ladder]
    overridden = plan_matrix(ladder, declared_agents=["mlp-q"], steps=500)
    assert {job.spec.protocol.steps for job in overridden.list_jobs()} == {500}


def test_skills_and_scales_do_not_enter_run_keys():
    plain = {"name": "t-maze", "sweep": {"length": [4, 8], "observe_state": [False, True]}}
    expected = list_keys(plan_matrix(plain, "CartPole-v1", agents="mlp-q"))
    assert list_keys(plan_matrix(LADDER, POLE, agents="mlp-q")) == expected


def test_a_plug_in_task_can_be_a_ladder():
    ladder = {"name": "majority", "skill": "counting", "sweep": {"pairs": [1, 2]}}
    plan = plan_matrix(ladder, plugins=[Path(__file__).parents[3] / "examples/task.py"], envs="counting")
    assert [entry.rung.size for entry in plan.create_manifest("").envs] == [1, 2]


def test_an_external_ladder_has_a_scale_per_rung():
    ladder = POLE | {"skill": "balance", "sweep": {"max_steps": [100, 200]}, "score_ceiling": [100, 200]}
    scales = [entry.scale for entry in plan_matrix(ladder).create_manifest("").envs]
    assert [(s.floor, s.ceiling, s.is_user_supplied) for s in scales] == [(20, 100, True), (20, 200, True)]


@pytest.mark.parametrize(
    ("envs", "message"),
    [
        ([LADDER | {"sweep": {}}], "needs exactly one swept option, such as sweep = { length"),
        ([LADDER | {"sweep": {"length": [4], "active": [True]}}], "the entry sweeps length and active"),
        ([LADDER, LADDER | {"label": "other"}], "entry 2: skill = 'retention' appears twice"),
        ([LADDER | {"skill": "Overall"}], "is reserved"),
        ([LADDER | {"skill": "a\nb"}], "one line of printable text"),
        ([LADDER | {"observe_state": True}], "observe_state cannot be set beside skill or twins"),
        ([LADDER | {"rung_steps": [5]}], "should have 2 values, one per rung"),
        ([LADDER | {"rung_steps": [5, 5], "steps": 5}], "only one of rung_steps, steps and episodes"),
        ([{"name": "tiger", "rung_steps": [5]}], "needs the key skill"),
        ([{"name": "CartPole-v1", "skill": "a", "sweep": {"max_steps": [5]}}], "needs a score scale"),
        ([POLE | {"skill": "a", "sweep": {"max_steps": [5]}, "task_kind": "price history"}], "be a rung"),
        ([{"name": "trading", "twins": True}], "needs a task with the option observe_state"),
        ([{"name": "CartPole-v1", "score_floor": 0}], "set both score_floor and score_ceiling"),
        ([POLE | {"score_ceiling": 20}], "score_ceiling = 20 must be greater than score_floor = 20"),
        ([POLE | {"score_floor": float("nan")}], "score_floor = nan: input should be a finite number"),
        ([POLE | {"score_floor": True}], "score_floor = True: input should be a finite number"),
        ([POLE | {"score_ceiling": "high"}], "score_ceiling = 'high': input should be a finite number"),
        ([POLE | {"name": "tiger"}], "for tasks without a score scale"),
    ],
)
def test_misuse_is_refused_with_its_cause(envs, message):
    with pytest.raises(UserError, match=re.escape(message)):
        plan_matrix(*envs)
