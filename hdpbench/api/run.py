"""`hdpbench.run`: plan a matrix, run what its directory lacks, and return the results."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdpbench.benchmark.config.matrix import Source
from hdpbench.benchmark.config.plan import Plan
from hdpbench.benchmark.config.selection import Selection, create_plan, to_list
from hdpbench.benchmark.execution.executors import open_executor
from hdpbench.benchmark.execution.progress import ProgressDisplay, print_message, show_spinner
from hdpbench.benchmark.execution.scheduler import run_jobs
from hdpbench.benchmark.plugins.loader import Plugin
from hdpbench.core.text import format_count
from hdpbench.results.documents import DamagedError
from hdpbench.results.extension import extend_manifest
from hdpbench.results.run_set import read_run_set
from hdpbench.results.schema import Manifest
from hdpbench.results.store import Store

if TYPE_CHECKING:
    from hdpbench.api.results import Results


def run(
    matrix: Source = "quick",
    out: str | os.PathLike[str] | None = None,
    *,
    agents: Selection = None,
    envs: Selection = None,
    seeds: int | None = None,
    steps: int | None = None,
    plugins: Sequence[Plugin] = (),
    workers: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    executor: Any = None,
    quiet: bool = False,
) -> Results:
    """Run the runs of `matrix` that `out` does not hold yet, and return the matrix's results.

    They extend the directory's table, which `hdpbench.load(out)` returns.

    `matrix` is a TOML file, a built-in name or a dict. `agents` and `envs` replace its lists, with names or
    classes. `executor` is a `concurrent.futures.Executor` or a Dask `Client`. A run that fails raises nothing
    here: its `status` and `cause` are in `.runs`.
    """
    selection: dict[str, Any] = {"agents": agents, "envs": envs, "seeds": seeds, "steps": steps}
    selection["plugins"] = plugins or None
    local = scheduler is None and executor is None
    plan = create_plan(matrix, device=device, local=local, quiet=quiet, **selection)
    store = Store(out or plan.default_directory)
    with open_executor(workers, scheduler, executor, device) as pool, store.lock_for_writing():
        # Keying the runs and checking the stored ones take time in proportion to their number.
        print_message(f"{plan.matrix.name}: {format_count(len(plan.cells), 'cell')} to fill", quiet)
        with show_spinner("looking for stored runs", quiet):
            command = _format_command(matrix, selection | {"device": None if device == "cpu" else device})
            plan.resolve_revisions(store)
            manifest = plan.create_manifest(command)
            notices = _extend_table(store, manifest, plan, is_subset=agents is not None or envs is not None)
            jobs = plan.list_jobs()
            missing = [job for job in jobs if not store.is_finished(job.spec.key)]
        with ProgressDisplay(missing, quiet) as display:
            reused = f"reusing {len(jobs) - len(missing):,}, " if len(missing) < len(jobs) else ""
            display.print_message(
                f"{format_count(len(jobs), 'run')} in {store.display_name}: {reused}running {len(missing):,}"
            )
            for notice in notices:
                display.print_message(notice)
            run_jobs(missing, pool, display, store)

    from hdpbench.api.results import load_manifest

    return load_manifest(store, manifest)


def _extend_table(store: Store, manifest: Manifest, plan: Plan, is_subset: bool) -> list[str]:
    """Write the directory's manifest, and return a notice for any finished runs that leave its table."""
    notices = []
    try:
        stored = read_run_set(store, store.read_manifest()) if store.has_manifest() else None
    except DamagedError:
        stored = None
        notices.append("manifest.json was damaged, so the table lists this matrix alone; no run is lost")
        store.discard_manifest()
    if stored:
        specs = {(cell.env.label, cell.agent.label): cell.jobs[0].spec for cell in plan.cells}
        manifest, superseded = extend_manifest(stored, manifest, specs, is_subset)
        if superseded:
            archive = Path(store.display_name, store.archive("manifest.json"))
            env, agent = next(iter(superseded))
            count = format_count(sum(superseded.values()), "stored run")
            notices.append(
                f"superseded by new settings or code: {count}, "
                f"such as {agent} on {env}. For the earlier table: hdpbench table {shlex.quote(str(archive))}"
            )
    store.write_manifest(manifest)
    return notices


def _format_command(matrix: Source, selection: Mapping[str, Any]) -> str:
    """What reproduces the results. Workers and directories have no bearing on them."""
    given = {key: value for key, value in selection.items() if value is not None}
    lists: dict[str, list[Any]] = {
        key: to_list(key, given[key]) for key in ("agents", "envs", "plugins") if key in given
    }
    if isinstance(matrix, Mapping) or any(isinstance(item, type) for item in chain(*lists.values())):
        source = dict(matrix) if isinstance(matrix, Mapping) else os.fspath(matrix)
        call = ", ".join([repr(source), *(f"{key}={value!r}" for key, value in given.items())])
        return re.sub(r"<class '(?:[^']*[.])?([^']*)'>", r"\1", f"hdpbench.run({call})")
    words = ["hdpbench", "run", os.fspath(matrix)]
    for key, value in given.items():
        if key == "plugins":
            words += [word for file in lists[key] for word in ("--plugin", os.fspath(file))]
        else:
            is_list = key in lists and not isinstance(value, str)
            words += [f"--{key}", ",".join(lists[key]) if is_list else str(value)]
    return shlex.join(words)
