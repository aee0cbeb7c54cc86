"""Submits jobs to an executor, and stores their replies. Workers never access the store."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from hdpbench.benchmark.execution import messages
from hdpbench.benchmark.execution.checkpoint import Checkpoint, CorruptCheckpointError
from hdpbench.benchmark.execution.executors import ExecutorHandle, is_killed_worker
from hdpbench.benchmark.execution.messages import Finished, Job, Paused, Preempted, Reply, ResumeFailed
from hdpbench.benchmark.execution.progress import ProgressDisplay
from hdpbench.core.errors import UserError, format_exception
from hdpbench.results.store import TRACEBACK, Store

MAX_RESUBMISSIONS = 3
"""After lost workers, per run and checkpoint. It bounds the retries of a run that crashes its workers."""
_WORKER_POLL_SECONDS = 2


class Scheduler:
    """Runs resume from the store's checkpoints, and write new ones."""

    def __init__(
        self, jobs: Sequence[Job], executor_handle: ExecutorHandle, display: ProgressDisplay, store: Store
    ) -> None:
        self.executor_handle, self.display, self.store = executor_handle, display, store
        self.waiting = deque(jobs)
        self.submitted: dict[Future[Reply], Job] = {}
        self.resubmissions: Counter[str] = Counter()
        self.had_workers, self.polled_at = True, monotonic()

    def collect_replies(self) -> Iterator[tuple[Job, Reply]]:
        """Each job's last reply, as it arrives."""
        try:
            self._fill_slots()
            while self.submitted:
                for future in wait(self.submitted, timeout=0.25, return_when=FIRST_COMPLETED).done:
                    job = self.submitted.pop(future)
                    if reply := self._handle_reply(job, _get_reply(future)):
                        self.display.finish(job)
                        self._fill_slots()  # first, so that the worker does not wait for the disk
                        yield job, reply
                self._report_missing_workers()
                self.display.refresh()
        finally:
            for future in self.submitted:
                future.cancel()

    def _handle_reply(self, job: Job, reply: Reply) -> Reply | None:
        """Return the job's last reply, or submit its continuation and return None."""
        key = job.spec.key
        if isinstance(reply, Paused):
            self._submit(job, checkpoint_id=reply.checkpoint_id, elapsed=reply.elapsed)
            self.display.progress[key] = reply.progress
            self.store.write_checkpoint(key, Checkpoint(reply.checkpoint, reply.elapsed).encode())
            del self.resubmissions[key]
        elif isinstance(reply, messages.NeedsCheckpoint):
            self._submit_from_store(job)
        elif isinstance(reply, ResumeFailed):
            # Its next checkpoint would fail likewise, and so the run might never end.
            self._report_restart(job, reply.cause, "from step 0, without checkpoints")
            self._submit(replace(job, limits=job.limits._replace(checkpoint_every=math.inf)))
        elif not isinstance(reply, Preempted):
            return reply
        elif self.resubmissions[key] == MAX_RESUBMISSIONS:
            return messages.make_failure(job, f"{reply.cause}, also after {MAX_RESUBMISSIONS} resubmissions")
        else:
            self.resubmissions[key] += 1
            attempt = f"{self.resubmissions[key]} of {MAX_RESUBMISSIONS}"
            self.display.print_message(f"{_format_run(job)}: {reply.cause}; resubmitting ({attempt})")
            self._submit_from_store(job)
        return None

    def _fill_slots(self) -> None:
        while self.waiting and len(self.submitted) < self.executor_handle.slots:
            self._submit_from_store(self.waiting.popleft())

    def _submit(self, job: Job, **resume_fields: Any) -> None:
        self.display.start(job)
        report = partial(self.display.progress.__setitem__, job.spec.key)
        try:
            self.submitted[self.executor_handle.submit(replace(job, **resume_fields), report)] = job
        except Exception as error:
            raise _make_executor_error(error) from error

    def _submit_from_store(self, job: Job) -> None:
        """Start the run, from its stored checkpoint if it has one."""
        state, elapsed = None, 0.0
        if not job.probe and (content := self.store.read_checkpoint(job.spec.key)) is not None:
            try:
                state, elapsed = Checkpoint.decode(content)
            except CorruptCheckpointError as error:
                self._report_restart(job, str(error), "from step 0")
        self._submit(job, checkpoint=state, elapsed=elapsed)

    def _report_restart(self, job: Job, cause: str, restart_mode: str) -> None:
        self.display.print_message(
            f"{_format_run(job)}: cannot resume from its checkpoint ({cause}); restarting {restart_mode}"
        )

    def _report_missing_workers(self) -> None:
        """A batch queue can take hours to supply a worker, so this does not end the command."""
        if monotonic() - self.polled_at < _WORKER_POLL_SECONDS:
            return
        has_workers = self.executor_handle.has_workers()
        if self.had_workers and not has_workers:
            self.display.print_message(
                "no workers are connected to the scheduler; waiting for one. Check the batch queue, or stop "
                "with Ctrl-C: finished runs and checkpoints are kept"
            )
        self.had_workers, self.polled_at = has_workers, monotonic()


def run_jobs(
    jobs: Sequence[Job], executor_handle: ExecutorHandle, display: ProgressDisplay, store: Store
) -> None:
    """Run and store the jobs."""
    for job, reply in Scheduler(jobs, executor_handle, display, store).collect_replies():
        assert isinstance(reply, Finished)
        store.write_run(reply.record, reply.files)
        if reply.record.status in ("failed", "diverged"):
            message = f"{_format_run(job)}, {reply.record.status}: {reply.record.cause}"
            if TRACEBACK in reply.files:
                message += f" (see {store.get_run_directory(job.spec.key) / TRACEBACK})"
            display.print_message(message)


def _format_run(job: Job) -> str:
    return f"{job.title}, seed {job.spec.seed}"


def _get_reply(future: Future[Reply]) -> Reply:
    try:
        return future.result()
    except UserError, OSError:
        raise
    except CancelledError:  # a Dask client cancels every pending job when it reconnects to its scheduler
        return Preempted("the executor cancelled it")
    except Exception as error:  # a run's own faults come back as records, so this is the executor's
        if is_killed_worker(error):
            return Preempted("the Dask workers that held it were lost (KilledWorker)")
        raise _make_executor_error(error) from error


def _make_executor_error(error: Exception) -> UserError:
    return UserError(f"the executor failed: {format_exception(error)}; finished runs are kept")
