import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.config.matrix import AgentKeys, TaskKeys, list_built_in_matrices
from hdpbench.benchmark.config.selection import create_plan
from hdpbench.core.errors import UserError
from hdpbench.envs.registry import TASKS

MATRIX = """seeds = 3
steps = 2_000

[[agents]]
name = "sig-q"
sweep = { depth = [2, 3] }

[[agents]]
name = "lstm-q"
label = "LSTM, 64 units"
hidden = 64
seeds = 2
on.t-maze = { hidden = 128 }

[[agents]]
name = "random"
envs = ["tiger"]

[[envs]]
name = "t-maze"
length = 50

[[envs]]
name = "tiger"
episodes = 500
eval_every = 100
"""


@pytest.fixture
def plan(tmp_path):
    def make(text=MATRIX, **overrides):
        file = tmp_path / "study.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return create_plan(file, **overrides)

    return make


def get_cell_specs(plan):
    return {(cell.agent.label, cell.env.label): [job.spec for job in cell.jobs] for cell in plan.cells}


def test_a_matrix_expands_into_its_cells(plan):
    found = get_cell_specs(plan())
    assert {key: len(specs) for key, specs in found.items()} == {
        ("sig-q depth=2", "t-maze"): 3,
        ("sig-q depth=3", "t-maze"): 3,
        ("LSTM, 64 units", "t-maze"): 2,
        ("sig-q depth=2", "tiger"): 3,
        ("sig-q depth=3", "tiger"): 3,
        ("LSTM, 64 units", "tiger"): 2,
        ("random", "tiger"): 3,
    }
    maze, tiger = found["LSTM, 64 units", "t-maze"][0], found["LSTM, 64 units", "tiger"][0]
    assert (maze.agent.options["hidden"], tiger.agent.options["hidden"]) == (128, 64)
    assert (maze.protocol.steps, maze.protocol.eval_every, maze.task.options["length"]) == (2000, 200, 50)
    assert (tiger.protocol.steps, tiger.protocol.episodes, tiger.protocol.eval_every) == (None, 500, 100)


def test_overrides_keep_the_options_of_known_names(plan):
    found = get_cell_specs(plan(agents="lstm-q, optimal", envs="tiger,t-maze,parity", seeds=1, steps=70))
    assert [env for agent, env in found if agent == "optimal"] == ["tiger", "t-maze", "parity"]
    assert all(len(specs) == 1 for specs in found.values())
    assert found["LSTM, 64 units", "t-maze"][0].task.options["length"] == 50
    tiger = found["LSTM, 64 units", "tiger"][0].protocol
    assert (tiger.steps, tiger.episodes, tiger.eval_every) == (70, None, 7)


def test_labels_and_other_cells_are_no_part_of_a_key(plan):
    before = get_cell_specs(plan())["LSTM, 64 units", "tiger"]
    after = get_cell_specs(plan(MATRIX.replace("LSTM, 64 units", "mine"), agents="mine", envs="tiger"))[
        "mine", "tiger"
    ]
    assert [spec.key for spec in before] == [spec.key for spec in after]


def test_a_file_saved_on_windows_gives_the_same_runs(plan):
    assert get_cell_specs(plan(MATRIX.replace("\n", "\r\n").encode("utf-8-sig"))) == get_cell_specs(plan())


def test_a_gymnasium_id_is_a_task_and_unknown_keys_go_to_it():
    matrix = {"agents": ["random"], "envs": [{"name": "CartPole-v1", "sutton_barto_reward": True}]}
    options = get_cell_specs(create_plan(matrix))["random", "CartPole-v1"][0].task.options
    assert (options["id"], options["kwargs"]) == ("CartPole-v1", {"sutton_barto_reward": True})


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"sig-q"', '"sigq"', "unknown agent 'sigq'; did you mean 'sig-q'?"),
        ('name = "tiger"', 'name = "Tiger"', "unknown task 'Tiger'; did you mean 'tiger'?"),
        ("length", "lenght", "task 't-maze': unknown option 'lenght'; did you mean 'length'?"),
        ("seeds = 3", "seed = 3", "unknown option 'seed'; did you mean 'seeds'?"),
        ("label", "lable", "unknown option 'lable'; did you mean 'label'?"),
        ("hidden = 128", "hiden = 128", "on.t-maze: unknown option 'hiden'; did you mean 'hidden'?"),
        ("on.t-maze", "on.tmaze", "on: unknown task 'tmaze'; did you mean 't-maze'?"),
        ('["tiger"]', '["tigre"]', "envs: unknown task 'tigre'; did you mean 'tiger'?"),
        ("depth =", "dept =", "did you mean 'depth'?"),
        ("[2, 3]", "[2, 2]", "the sweep of agent"),
        ("[2, 3]", "[]", "sweep"),
        ("[2, 3]", "[30]", "terms"),
        ("seeds = 3", "seeds = true", "seeds = True: input should be a number"),
        ("seeds = 3", "seeds = 0", "seeds = 0: input should be greater than or equal to 1"),
        ("seeds = 3", "seeds = 20_000", "limit of 100,000 runs"),
        ("steps = 2_000", "steps = 2,000", "line 2, column 10): steps = 2,000"),
        ("episodes = 500", "episodes = 500\nsteps = 5", "envs, entry 2: set steps or episodes, not both"),
        ('name = "random"', "", "agents, entry 3: name is required"),
        ("seeds = 3", 'plugins = ["absent.py"]', "plugins: there is no file"),
    ],
)
def test_an_invalid_matrix_gets_one_line_with_the_file_and_the_cause(plan, right, wrong, message):
    with pytest.raises(UserError) as caught:
        plan(MATRIX.replace(right, wrong))
    assert (
        "study.toml" in str(caught.value) and message in str(caught.value) and "\n" not in str(caught.value)
    )


def test_other_encodings_are_named(plan):
    with pytest.raises(UserError, match="save it as UTF-8"):
        plan(MATRIX.encode("utf-16"))


junk = st.recursive(
    st.booleans() | st.integers(-3, 2**63 - 1) | st.floats() | st.text(max_size=5) | st.dates(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["depth", "t-maze", "x"]), inner)
    ),
    max_leaves=4,
)
places = st.one_of(
    st.tuples(st.none(), st.sampled_from(["seeds", "steps", "agents", "envs", "plugins", "time_limit", "x"])),
    st.tuples(
        st.just("agents"), st.sampled_from([*AgentKeys.model_fields, *AGENTS["sig-q"].Options.model_fields])
    ),
    st.tuples(
        st.just("envs"), st.sampled_from([*TaskKeys.model_fields, *TASKS["t-maze"].Options.model_fields])
    ),
)


@settings(max_examples=400)
@given(place=places, value=junk)
def test_any_value_anywhere_is_planned_or_refused_by_name(tmp_path_factory, place, value):
    matrix = {"seeds": 1, "agents": [{"name": "sig-q"}], "envs": [{"name": "t-maze"}]}
    section, key = place
    (matrix[section][0] if section else matrix)[key] = value
    file = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    file.write_text(tomli_w.dumps(matrix), encoding="utf-8")
    try:
        assert create_plan(file).cells
    except UserError as error:
        named = {"name": ("agent", "task", "name"), "agents": ("agent",), "envs": ("envs", "task")}
        named["sweep"] = ("sweep", "option", "depth")
        assert str(error).startswith(str(file)) and "\n" not in str(error)
        words = [*named.get(key, (key,)), *(value if isinstance(value, dict) else ())]  # or a nested option
        assert any(word in str(error).removeprefix(str(file)) for word in words)


@pytest.mark.parametrize("name", list_built_in_matrices())
def test_built_in_matrices_are_valid(name):
    if name == "popgym":
        pytest.importorskip("popgym")
    assert create_plan(name).cells


def test_the_thesis_matrix_has_52_000_episodes():
    protocols = [job.spec.protocol for job in create_plan("thesis").list_jobs()]
    assert sum((protocol.episodes or 0) + protocol.test_episodes for protocol in protocols) == 52_000
    assert not any(protocol.eval_every for protocol in protocols)


def test_no_option_is_hidden_by_a_key_of_the_matrix():
    for registry, keys in ((AGENTS, AgentKeys), (TASKS, TaskKeys)):
        for name in registry.built_in:
            assert not registry[name].Options.model_fields.keys() & keys.model_fields.keys(), name


@pytest.mark.parametrize("envs", [None, "long"])
def test_options_for_one_entry_do_not_reach_another_of_the_same_task(envs):
    tasks = ["t-maze", {"name": "t-maze", "label": "long", "length": 99}]
    matrix = {"agents": [{"name": "sig-q", "depth": 2, "on": {"t-maze": {"depth": 4}}}], "envs": tasks}
    assert get_cell_specs(create_plan(matrix, envs=envs))["sig-q", "long"][0].agent.options["depth"] == 2


def list_cells(matrix, **overrides):
    return [(cell.agent.label, cell.env.label) for cell in create_plan(matrix, **overrides).cells]


MAZES = ["t-maze", {"name": "t-maze", "label": "long", "sweep": {"length": [20, 30]}}]


def test_an_agent_can_skip_tasks():
    agents = [{"name": "random", "skip": ["long"]}, {"name": "optimal", "skip": ["t-maze", "long length=30"]}]
    assert list_cells({"agents": agents, "envs": MAZES}) == [
        ("random", "t-maze"),
        ("optimal", "long length=20"),
    ]
    with pytest.raises(UserError, match=r"skip: .*'lnog'"):
        create_plan({"agents": [{"name": "random", "skip": ["lnog"]}], "envs": MAZES})


def test_a_name_selects_all_of_its_entries_unless_it_is_a_label():
    assert len(list_cells({"agents": ["random"], "envs": MAZES}, envs=["t-maze"])) == 1
    assert len(list_cells({"agents": ["random"], "envs": MAZES[1:]}, envs=["t-maze"])) == 2


def test_a_task_gives_options_to_every_agent_that_has_them_and_sets_none():
    agents = ["sig-q", "random", {"name": "sig-lsq", "depth": 2, "on": {"tiger": {"width": 5}}}]
    task = {"name": "tiger", "agent_options": {"depth": 3, "width": 4, "clock": False}}
    options = [
        cell.jobs[0].spec.agent.options for cell in create_plan({"agents": agents, "envs": [task]}).cells
    ]
    assert [(each.get("depth"), each["width"]) for each in options] == [(3, 4), (None, 4), (2, 5)]
    with pytest.raises(UserError, match=r"agent_options: .*'dpeth'.*depth"):
        create_plan({"agents": agents, "envs": [task | {"agent_options": {"dpeth": 3}}]})


@pytest.mark.parametrize("agent", ["sig-q", "sig-lsq", "lstm-q"])
def test_an_epsilon_above_one_is_refused(agent):
    with pytest.raises(UserError, match="epsilon"):
        create_plan({"agents": [{"name": agent, "epsilon": 5}], "envs": ["tiger"]})


def test_every_label_that_a_table_prints_selects_its_row(plan):
    selected = plan(agents="LSTM, 64 units, sig-q depth=3", envs="t-maze")
    assert list(get_cell_specs(selected)) == [("LSTM, 64 units", "t-maze"), ("sig-q depth=3", "t-maze")]
    (cell,) = create_plan("reference", agents="random", envs="repeat-previous-sweep lag=15").cells
    assert (cell.jobs[0].spec.task.options["lag"], cell.env.label) == (15, "repeat-previous-sweep lag=15")


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"learning_rate": True}, {}, "learning_rate = True: input should be a number"),
        ({"epsilon": {"start": True}}, {}, "epsilon = .*input should be a number"),
        ({"basepoint": [True, 0]}, {}, "basepoint = .*input should be a number"),
        ({"label": " "}, {}, "label = ' ': input should not be blank"),
        ({}, {"seeds": 3}, "seeds belongs to the matrix or to an agent"),
        ({}, {"name": "CartPole-v1", "seeds": 3}, "seeds belongs to the matrix or to an agent"),
        ({}, {"time_limit": 3}, "time_limit belongs to the matrix"),
    ],
)
def test_misplaced_keys_and_mistyped_values_are_refused(agent, env, message):
    with pytest.raises(UserError, match=message):
        create_plan({"agents": [{"name": "sig-q"} | agent], "envs": [{"name": "tiger"} | env]})


@pytest.mark.parametrize("arguments", [{"source": None}, {"source": "quick", "agents": 3}])
def test_arguments_of_the_wrong_type_are_refused(arguments):
    with pytest.raises(UserError, match="input should be a"):
        create_plan(**arguments)


def test_a_policy_that_no_task_of_the_matrix_has_is_refused():
    with pytest.raises(UserError, match="unknown policy 'optimall'; did you mean 'optimal'"):
        create_plan({"agents": [{"name": "baseline", "policy": "optimall"}], "envs": ["tiger"]})
    assert len(create_plan("trading", agents="cash", envs="tiger").cells) == 1
