"""Progress on standard error: bars in a terminal or a notebook, and an occasional line in a log."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from importlib.util import find_spec
from statistics import fmean
from time import monotonic
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Column

from hdpbench.benchmark.execution.messages import Job

_LOG_SECONDS = 15
_SHOWN_RUNS = 8


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def show_spinner(work: str, quiet: bool) -> AbstractContextManager[Any]:
    """A spinner that leaves no trace. A log gets nothing, so that a mistake is still its only line."""
    console = _create_console(quiet)
    return console.status(work) if _is_live(console) else nullcontext()


def _create_console(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _is_live(console: Console) -> bool:
    return bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal


def print_message(text: str, quiet: bool = False) -> None:
    _create_console(quiet).print(text)


class ProgressDisplay:
    def __init__(self, jobs: Sequence[Job], quiet: bool = False) -> None:
        self.console = _create_console(quiet)
        self.total, self.done = len(jobs), 0
        self.waiting = Counter(job.title for job in jobs)
        self.running: dict[str, tuple[Job, float]] = {}
        self.progress: dict[str, float] = {}
        """The fraction of each run's budget that is used. The supervising threads write it."""
        self.durations: defaultdict[str, list[float]] = defaultdict(list)
        self.logged_at = monotonic()
        self.live = _is_live(self.console)
        name = Column(no_wrap=True, overflow="ellipsis", max_width=36)
        columns = TextColumn("{task.description}", markup=False, table_column=name), BarColumn(24)
        note = TextColumn("{task.fields[note]}")
        self.bars = Progress(
            *columns, note, console=self.console, transient=True, auto_refresh=False, disable=not self.live
        )
        self.overall = self.bars.add_task("all runs", total=self.total, note="")
        self.rows: dict[str, TaskID] = {}
        self.drawn_at = 0.0

    def __enter__(self) -> Self:
        if self.live:
            self.bars.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self.live:
            self.bars.stop()

    def print_message(self, text: str) -> None:
        self.console.print(text)

    def start(self, job: Job) -> None:
        self.running.setdefault(job.spec.key, (job, monotonic()))

    def finish(self, job: Job) -> None:
        _, started = self.running.pop(job.spec.key)
        self.progress.pop(job.spec.key, None)
        self.durations[job.title].append(monotonic() - started)
        self.waiting[job.title] -= 1
        self.done += 1

    def refresh(self) -> None:
        now = monotonic()
        if self.live and now - self.drawn_at > 0.2:
            self.drawn_at = now
            self.bars.update(self.overall, completed=self.done, note=self._format_summary())
            self._show_runs()
            self.bars.refresh()
        elif not self.live and now - self.logged_at > _LOG_SECONDS:
            self.logged_at = now
            self.print_message(f"runs: {self._format_summary()}")

    def _show_runs(self) -> None:
        shown = list(self.running)[:_SHOWN_RUNS]
        for key in self.rows.keys() - shown:
            self.bars.remove_task(self.rows.pop(key))
        for key in shown:
            job, fraction = self.running[key][0], self.progress.get(key, 0.0)
            if key not in self.rows:
                self.rows[key] = self.bars.add_task(f"{job.title}, seed {job.spec.seed}", total=1, note="")
            stage = "testing" if fraction >= 1 else f"{fraction:.0%}" if fraction else "starting"
            self.bars.update(self.rows[key], completed=fraction, note=stage)

    def _format_summary(self) -> str:
        left = self._estimate_remaining_seconds()
        return f"{self.done}/{self.total}" + ("" if left is None else f", about {format_duration(left)} left")

    def _estimate_remaining_seconds(self) -> float | None:
        """Each cell's runs take what its latest did, since its first may have waited for the compiler."""
        now, elapsed_seconds = monotonic(), 0.0
        expected = {title: fmean(times[1:][-5:] or times) for title, times in self.durations.items()}
        for key, (job, started) in self.running.items():
            if (fraction := self.progress.get(key, 0.0)) > 0.02:
                expected.setdefault(job.title, (now - started) / fraction)
            elapsed_seconds += min(now - started, expected.get(job.title, 0.0))
        if not expected:
            return None
        typical = fmean(expected.values())
        work = sum(count * expected.get(title, typical) for title, count in self.waiting.items())
        return max(0.0, work - elapsed_seconds) / max(1, len(self.running))
