"""Stores of synthetic runs, whose expected statistics are known."""

import io
import itertools

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from hdpbench.api.results import Results
from hdpbench.core.schedules import Schedule
from hdpbench.results.run_set import Run
from hdpbench.results.schema import (
    AgentEntry,
    CellEntry,
    ComponentSpec,
    Manifest,
    Protocol,
    Rung,
    RunRecord,
    RunSpec,
    Scale,
    TaskEntry,
)
from hdpbench.results.store import Store

FIXED = ("random", "baseline", "optimal")
FAMILIES = {"GRU": "recurrent", "LSTM": "recurrent", "signature": "signature", "none": "none", "": None}
RANDOM_RETURN = -1.0
UNIT_SCALE = Scale(floor=0, ceiling=1)


def encode_parquet(columns):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), stream)
    return stream.getvalue()


def write_store(
    directory,
    returns,
    *,
    names=None,
    options=None,
    scales=None,
    metrics=None,
    frames=None,
    remarks=None,
    memories=None,
    learners=None,
    late_gains=None,
    kinds=None,
    goals=None,
    overrides=None,
    record_fields=None,
    entry_fields=None,
    command="hdpbench run made",
    **protocol,
):
    """`returns[env][agent]` lists a return or a status for each seed. Other dicts are keyed by label.

    `metrics`, `frames` and `record_fields` are functions of (env, agent, seed).
    """
    names, options, scales, remarks = (values or {} for values in (names, options, scales, remarks))
    memories, late_gains, kinds, overrides = (
        values or {} for values in (memories, late_gains, kinds, overrides)
    )
    protocol = {"steps": 1000, "eval_every": 100, "eval_episodes": 10, "test_episodes": 50} | protocol
    store, cells = Store(directory), []

    def create_component(label, env=None):
        changed = overrides.get((label, env), overrides.get(label, {}))
        return ComponentSpec(
            name=names.get(label, label), version=1, options=options.get(label, {}), overrides=changed
        )

    with store.lock_for_writing():
        (directory / "runs").mkdir(exist_ok=True)
        for env, agent in [(task, agent) for task in returns for agent in returns[task]]:
            agent_protocol = protocol | ({"steps": 0, "eval_every": 0} if agent in FIXED else {})
            keys = []
            for seed, outcome in enumerate(returns[env][agent]):
                spec = RunSpec(
                    agent=create_component(agent, env),
                    task=create_component(env),
                    protocol=Protocol(**agent_protocol),
                    seed=seed,
                )
                keys.append(spec.key)
                if outcome == "missing":
                    continue
                fields = _create_record_fields(outcome, metrics(env, agent, seed) if metrics else {})
                fields["late_gain"] = late_gains[agent][seed] if agent in late_gains else None
                fields |= record_fields(env, agent, seed) if record_fields else {}
                record = RunRecord(spec=spec, scale=scales.get(env, UNIT_SCALE), **fields)
                tables = frames(env, agent, seed) if frames and record.status == "ok" else {}
                if frames and record.random_metrics:
                    tables = {"random_steps": frames(env, "random", seed)["steps"]}
                store.write_run(
                    record, {f"{name}.parquet": encode_parquet(values) for name, values in tables.items()}
                )
            cells.append(CellEntry(agent=agent, env=env, keys=keys))
        agents = [
            AgentEntry(
                label=a,
                name=create_component(a).name,
                learner="fixed" if a in FIXED else (learners or {}).get(a, "deep Q"),
                memory=memories.get(a, "GRU"),
                memory_family=FAMILIES.get(memories.get(a, "GRU"), "other"),
            )
            for a in dict.fromkeys(cell.agent for cell in cells)
        ]
        envs = [
            TaskEntry(
                label=e,
                name=create_component(e).name,
                remark=remarks.get(e, ""),
                difficulty="length",
                kind=kinds.get(e),
                has_goal=(goals or {}).get(e),
                **(entry_fields or {}).get(e, {}),
            )
            for e in returns
        ]
        store.write_manifest(Manifest(name="made", command=command, agents=agents, envs=envs, cells=cells))
    return directory


def describe_ladders(ladders, twins=None):
    """The arguments of `write_store` for `ladders[skill][size][agent]`, and `twins[skill][size]` of mlp-q."""
    arguments = {"returns": {}, "names": {}, "options": {}, "entry_fields": {}}
    for skill, rungs in ladders.items():
        for size, by_agent in rungs.items():
            rung, label = Rung(skill=skill, option="length", size=size, sizes=list(rungs)), f"{skill}-task"
            variants = {f"{label} length={size}": (by_agent, False)}
            if twin := (twins or {}).get(skill, {}).get(size):
                variants[f"{label} length={size} observe_state=true"] = {"mlp-q": twin}, True
            for env, (returns, is_twin) in variants.items():
                if returns:
                    arguments["returns"][env], arguments["names"][env] = returns, label
                    arguments["options"][env] = {"length": size, "observe_state": is_twin}
                    arguments["entry_fields"][env] = {"rung": rung, "is_twin": is_twin}
    return arguments


def create_ladder_results(ladders, twins=None):
    """The results that `describe_ladders` describes, in memory."""
    described = describe_ladders(ladders, twins)
    protocol = Protocol(steps=1000, eval_every=0, eval_episodes=1, test_episodes=1)
    agents, envs, cells = {}, {}, {}
    for env, by_agent in described["returns"].items():
        envs[env] = TaskEntry(label=env, name=described["names"][env], **described["entry_fields"][env])
        task = ComponentSpec(name=envs[env].name, version=1, options=described["options"][env])
        spec = RunSpec(agent=task, task=task, protocol=protocol, seed=0, key="0")
        for agent, outcomes in by_agent.items():
            agents[agent] = AgentEntry(label=agent, name=agent)
            cells[env, agent] = runs = []
            for seed, outcome in enumerate(outcomes):
                fields = _create_record_fields(outcome, {})
                record = None if outcome == "missing" else RunRecord(spec=spec, scale=UNIT_SCALE, **fields)
                runs.append(Run(env, agent, seed, "", fields["status"], "", None, record))
    return Results("memory", [], agents, envs, cells)


def _create_record_fields(outcome, metrics):
    if outcome == "not applicable":
        return {"status": outcome, "cause": "it needs continuous actions"}
    if isinstance(outcome, str):
        return {"status": outcome, "cause": "the loss became NaN", "random_return": RANDOM_RETURN}
    cost = {"train_steps": 1000, "parameters": 1234, "seconds": 2.5, "provenance": {"hdpbench": "0.1.0"}}
    return {"status": "ok", "test_return": outcome, "curve_return": outcome / 2, "metrics": metrics, **cost}


@pytest.fixture
def stored(tmp_path):
    """Write a new store, and return its directory."""
    numbers = itertools.count()
    return lambda returns, **settings: write_store(tmp_path / f"store{next(numbers)}", returns, **settings)


SPECIAL_CHARACTER_LABELS = [
    "a_b & 5%",
    "x|y",
    "<b>",
    "=1+1",
    r"$\frac{$ #1 ~^",
    "[*a*](b) `c`",
    "_γ--é",
    "LSTM, 64 units",
]
FOURTEEN_LABELS = [
    *SPECIAL_CHARACTER_LABELS,
    "transformer-q",
    "td3",
    "an agent with a very long label that has to wrap",
    *FIXED,
]
MAZES = {f"t-maze length={length}": {"length": length} for length in (10, 40, 160)}


def write_varied_store(directory, agents, seeds=3):
    """Every kind of task and of run, with all four frames."""
    rng = np.random.default_rng(0)
    envs = [*MAZES, "execution", "trading", "$a_b$ <i> & 5%"]
    mean_returns = dict(zip(agents, np.linspace(0.95, 0.3, len(agents)), strict=True))
    returns = {
        env: {a: rng.normal(mean_returns[a] - 0.05 * i, 0.02, seeds).tolist() for a in agents}
        for i, env in enumerate(envs)
    }
    returns["execution"][agents[0]][1] = "diverged"
    if "td3" in agents:
        returns["execution"]["td3"] = ["not applicable"] * seeds

    def metrics(env, agent, seed):
        task_metrics = {
            "execution": ["shortfall", "terminal_inventory", "fills"],
            "trading": ["total_return", "sharpe"],
        }
        names = ["realised_value", *task_metrics.get(env, []), *([] if agent in FIXED else ["value"])]
        return {name: rng.normal(mean_returns[agent], 0.1) for name in names}

    def frames(env, agent, seed):
        return _create_frames(
            env, returns[env][agent][seed], 0 if agent in FIXED else 1 + agents.index(agent), rng
        )

    epsilon = Schedule(start=1, decay="exponential", factor=0.9, per="episode").model_dump()
    return write_store(
        directory,
        returns,
        names=dict.fromkeys(MAZES, "t-maze"),
        options=MAZES | {agents[0]: {"epsilon": epsilon}},
        scales={"execution": Scale(floor=-1, ceiling=1, policies=("random", "baseline")), "trading": None},
        kinds={"execution": "order book", "trading": "price history"},
        remarks={"trading": "Intervals cover training seeds on one price history."},
        metrics=metrics,
        frames=frames,
    )


def _create_frames(env, mean_return, seconds, rng):
    progress, step = np.linspace(0, 1, 11), np.arange(40)
    random_walk = rng.normal(0, 1, 40).cumsum()
    frames = {
        "episodes": {"episode": np.arange(50), "return": rng.normal(mean_return, 0.1, 50)},
        "steps": {"episode": 0 * step, "step": step, "action": step % 3 * 1.0, "reward": random_walk / 100},
    }
    if env == "execution":
        bid, filled = 100_000 + random_walk.round(), -50 * (step % 4 == 1)
        frames["episodes"]["terminal_inventory"] = rng.normal(0, 20, 50)
        frames["steps"] |= {
            "best_bid": bid,
            "best_ask": bid + 2,
            "order_price": bid + 2,
            "order_side": -(step % 2),
        }
        frames["steps"] |= {
            "fill_quantity": filled,
            "fill_price": bid + 2,
            "inventory": 700 + filled.cumsum(),
        }
    if env == "trading":
        frames["steps"] |= {
            "time": 1.7e9 + 86_400 * step,
            "portfolio_value": 1 + (random_walk - random_walk[0]) / 100,
        }
    if seconds:
        counters = {"steps": (1000 * progress).astype(int), "episodes": (100 * progress).astype(int)}
        curve = counters | {"return": mean_return * progress**0.5, "success": progress}
        frames["curves"] = curve | {"seconds": seconds * progress}
        frames["training"] = {
            name: values[1:] for name, values in (curve | {"loss": 1.01 - progress}).items()
        }
    return frames


@pytest.fixture(scope="session")
def two_agents(tmp_path_factory):
    return write_varied_store(tmp_path_factory.mktemp("two"), [SPECIAL_CHARACTER_LABELS[4], "baseline"])


@pytest.fixture(scope="session")
def fourteen_agents(tmp_path_factory):
    return write_varied_store(tmp_path_factory.mktemp("fourteen"), FOURTEEN_LABELS)


@pytest.fixture
def awkward_labels():
    return SPECIAL_CHARACTER_LABELS
