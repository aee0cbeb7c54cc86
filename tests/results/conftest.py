import shutil
from pathlib import Path

import pytest

from hdpbench.results.schema import (
    FIXED,
    AgentEntry,
    CellEntry,
    ComponentSpec,
    Manifest,
    Protocol,
    RunRecord,
    RunSpec,
    TaskEntry,
)
from hdpbench.results.store import Store

DATA = Path(__file__).with_name("data")


def create_spec(agent, task, seed):
    """`agent` is (name, source, gamma), and `task` is (length, steps, eval_every)."""
    (name, source, gamma), (length, steps, eval_every) = agent, task
    budget = {"steps": 0, "eval_every": 0} if name == "random" else {"steps": steps, "eval_every": eval_every}
    return RunSpec(
        agent=ComponentSpec(name=name, version=1, source=source, options={"gamma": gamma}),
        task=ComponentSpec(name="maze", version=1, options={"length": length}),
        protocol=Protocol(eval_episodes=1, test_episodes=10, **budget),
        seed=seed,
    )


def write_matrix(directory, agents, tasks, seed_count=2, selects_weights=False):
    """Store a run of each labelled agent on each labelled task. Return the manifest and each cell's spec."""
    store, cells, first_specs = Store(directory), [], {}
    with store.lock_for_writing():
        for env, task in tasks.items():
            for label, agent in agents.items():
                specs = [create_spec(agent, task, seed) for seed in range(seed_count)]
                for spec in specs:
                    if not store.has_run(spec.key):
                        test_return = int(spec.key[:4], 16) / 2**16
                        store.write_run(RunRecord(spec=spec, status="ok", test_return=test_return), {})
                cells.append(CellEntry(agent=label, env=env, keys=[spec.key for spec in specs]))
                first_specs[env, label] = specs[0]
        manifest = Manifest(
            name="study",
            command=f"hdpbench run study --agents {','.join(agents)} --envs {','.join(tasks)}",
            agents=[
                AgentEntry(
                    label=label,
                    name=name,
                    learner=FIXED if name == "random" else "Q",
                    overrides={"gamma": gamma},
                )
                for label, (name, _, gamma) in agents.items()
            ],
            envs=[TaskEntry(label=env, name="maze", selects_weights=selects_weights) for env in tasks],
            cells=cells,
        )
        if not store.has_manifest():
            store.write_manifest(manifest)
    return manifest, first_specs


@pytest.fixture(scope="session")
def matrix_writer():
    return write_matrix


@pytest.fixture(scope="session")
def format_1(tmp_path_factory):
    """Results of commit e764b90, with the matrix, the plug-in and the price file of `learners`."""
    directory = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(DATA / "format_1.tar.xz", directory)
    return directory
