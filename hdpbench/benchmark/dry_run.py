"""`run --dry-run`."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from hdpbench.benchmark.config.plan import Plan
from hdpbench.benchmark.execution.executors import open_executor, resolve_worker_count
from hdpbench.benchmark.execution.messages import Estimate, Finished
from hdpbench.benchmark.execution.progress import ProgressDisplay, format_duration, print_message
from hdpbench.benchmark.execution.scheduler import Scheduler
from hdpbench.core.text import format_count
from hdpbench.results.identity import format_budget
from hdpbench.results.store import Store


def estimate_plan(plan: Plan, out: Path, workers: int | None) -> str:
    """List the runs, and estimate the missing ones' time and disk space from a moment of each cell."""
    store = Store(out)
    with open_executor(workers) as pool:
        print_message(f"{plan.matrix.name}: {format_count(len(plan.cells), 'cell')} to estimate")
        missing = {
            cell.jobs[0].title: [job for job in cell.jobs if not store.is_finished(job.spec.key)]
            for cell in plan.cells
        }
        probes = [replace(jobs[0], probe=True) for jobs in missing.values() if jobs]
        with ProgressDisplay(probes) as display:
            estimates = {
                job.title: reply for job, reply in Scheduler(probes, pool, display, store).collect_replies()
            }
    total = sum(map(len, missing.values()))
    parallel = max(1, min(resolve_worker_count(workers), total))
    lines, seconds, size = [], 0.0, 0
    reference_seconds: defaultdict[str, list[float]] = defaultdict(list)  # by task, one entry per run
    for cell in plan.cells:
        title, budget = cell.jobs[0].title, format_budget(cell.jobs[0].spec.protocol)
        count, estimate, outlook = len(missing[title]), estimates.get(title), "all stored"
        if isinstance(estimate, Estimate):
            seconds, size = seconds + count * estimate.seconds, size + count * estimate.bytes
            reference_seconds[cell.env.label] += [estimate.reference_seconds] * count
            outlook = f"{count} to run, about {format_duration(count * estimate.seconds)}"
        elif isinstance(estimate, Finished):
            outlook = f"{estimate.record.status}: {estimate.record.cause}"
        lines.append(f"{title}: {format_count(len(cell.jobs), 'seed')} of {budget}; {outlook}")
    for label, per_run in reference_seconds.items():
        task_seconds = sum(per_run[:parallel])  # each worker evaluates a task's reference policies once
        seconds += task_seconds
        if round(task_seconds):
            lines.append(f"reference policies on {label}: about {format_duration(task_seconds)}")
    time = f"{format_duration(seconds / parallel)} on {format_count(parallel, 'worker')}"
    cost = f"about {time} and {size / 1e6:.1f} MB of disk"
    return "\n".join([*lines, f"{format_count(total, 'run')} to do: {cost}"])
