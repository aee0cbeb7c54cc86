"""Runs a job in a worker process and watches it, so that a crash or a hang fails that run alone.

`execute_job` is what every executor is given, on this machine or on a cluster.
"""

import math
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from hdpbench.benchmark.execution import messages
from hdpbench.benchmark.execution.channel import Channel
from hdpbench.benchmark.execution.messages import Finished, Job, Limits, Paused, Preempted, Reply
from hdpbench.benchmark.training.provenance import Requirements, check_requirements
from hdpbench.core import heartbeat

Report = Callable[[float], None]

_THREAD_POOLS = ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "VECLIB_MAXIMUM", "NUMBA_NUM")
_ONE_THREAD = {f"{pool}_THREADS": "1" for pool in _THREAD_POOLS}
_PREPARING_SECONDS = 600.0


class WorkerLostError(Exception):
    """The worker died, or had to be stopped."""


class Worker:
    def __init__(self) -> None:
        self.directory = tempfile.mkdtemp(prefix="hdpbench-")
        self._heartbeat = heartbeat.map_state(Path(self.directory))
        search_path = os.pathsep.join(entry or os.curdir for entry in sys.path)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hdpbench.benchmark.execution.worker", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": search_path, "PYTHONHASHSEED": "0"},
            process_group=0,  # Ctrl-C is the command's to handle, and the group is killed as one
        )
        self.checkpoint_id: str | None = None
        """The checkpoint at which it holds a paused run."""
        self._is_starting = True
        assert self.process.stdout and self.process.stdin
        self._requests = self.process.stdin
        self._channel = Channel(self.process.stdout, self._requests, on_close=self._wait_for_exit)

    def run_job(self, job: Job, report: Report) -> tuple[Reply, float]:
        """Return the reply, and the run's elapsed seconds, which leave out importing and compiling."""
        with suppress(OSError, ValueError):  # a dead worker shows when receiving
            self._channel.send(job)
        elapsed, is_preparing, self._is_starting = job.elapsed, self._is_starting, False
        while True:
            if is_preparing:
                if (message := self._receive(_PREPARING_SECONDS)) is None:
                    raise WorkerLostError("it hung while importing or compiling")
            else:
                start = monotonic()
                message = self._receive_within_limits(job.limits, elapsed)
                elapsed += monotonic() - start
            if isinstance(message, messages.Preparing):
                is_preparing = message.is_active
            elif isinstance(message, messages.Progress):
                report(message.fraction)
            else:
                self.checkpoint_id = message.checkpoint_id if isinstance(message, Paused) else None
                return message, elapsed

    def stop(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
            else:
                self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self._requests.close()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _receive_within_limits(self, limits: Limits, elapsed: float) -> Any:
        start = monotonic()
        run_deadline = start + (limits.time_limit or math.inf) - elapsed
        while (now := monotonic()) < run_deadline:
            # The count is read first, since the worker writes it last.
            step_count = max(1.0, self._heartbeat[heartbeat.STEP_COUNT])
            step_deadline = max(start, self._heartbeat[heartbeat.TIMESTAMP]) + step_count * limits.hang_limit
            if now >= step_deadline:
                batch = f", for each of a batch of {step_count:g}" if step_count > 1 else ""
                raise WorkerLostError(f"it hung: no step for {limits.hang_limit:g} s (hang_limit){batch}")
            timeout = min(run_deadline - now, step_deadline - now, limits.hang_limit)
            if (message := self._receive(timeout)) is not None:
                return message
        raise WorkerLostError(f"it passed the time_limit of {limits.time_limit:g} s")

    def _receive(self, timeout: float) -> Any:
        """The next message, or None after `timeout` seconds."""
        try:
            return self._channel.receive(timeout)
        except queue.Empty:
            return None
        except EOFError:
            self.stop()
            code = self.process.returncode
            ending = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
            raise WorkerLostError(f"its worker {ending}") from None

    def _wait_for_exit(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)  # so that it is not killed before it can set its own exit status


class WorkerPool:
    """One command's workers in this process. They are reused between jobs, and restarted after a failure."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._all: set[Worker] = set()
        self._is_shut_down = False

    def run_job(self, job: Job, report: Report) -> tuple[Reply, float]:
        """As `Worker.run_job`, with a lost worker as a reply."""
        if (worker := self._acquire_worker(job.checkpoint_id)) is None:
            return messages.NeedsCheckpoint(), job.elapsed
        try:
            reply, elapsed = worker.run_job(job, report)
        except WorkerLostError as loss:
            is_preempted = worker.process.returncode == -signal.SIGTERM
            reply = Preempted(str(loss)) if is_preempted else messages.make_failure(job, str(loss))
            elapsed = job.elapsed
        has_failed = isinstance(reply, Finished) and reply.record.status == "failed"
        with self._lock:
            if has_failed or isinstance(reply, Preempted | messages.NeedsNewWorker):
                self._restart_worker_lazily(worker)
            else:
                self._idle.append(worker)
        return self.run_job(job, report) if isinstance(reply, messages.NeedsNewWorker) else (reply, elapsed)

    def shutdown(self) -> None:
        with self._lock:
            self._is_shut_down = True
            while self._all:
                self._all.pop().stop()
            self._idle.clear()

    def _restart_worker_lazily(self, worker: Worker) -> None:
        """Stop a worker whose state may be corrupt. `_acquire_worker` starts the next when a job needs it."""
        self._all.discard(worker)
        worker.stop()

    def _acquire_worker(self, checkpoint_id: str | None) -> Worker | None:
        """The worker that is paused at `checkpoint_id`. Without an id, preferably one that holds no run."""
        with self._lock:
            if self._is_shut_down:
                raise WorkerLostError("the command has ended")
            self._idle.sort(key=lambda idle: idle.checkpoint_id == checkpoint_id)
            if self._idle and checkpoint_id in (None, self._idle[-1].checkpoint_id):
                return self._idle.pop()
            if checkpoint_id:
                return None
            self._all.add(worker := Worker())
            return worker


_pools: dict[str, WorkerPool] = {}


def execute_job(
    job: Job, command_id: str, report: Report = lambda _: None, requirements: Requirements | None = None
) -> Reply:
    """Run `job` until it ends or reaches a checkpoint."""
    if requirements:
        check_requirements(requirements)
    pool = _pools.setdefault(command_id, WorkerPool())
    reply, elapsed = pool.run_job(job, report)
    if isinstance(reply, Paused):
        return reply._replace(elapsed=elapsed)
    if isinstance(reply, Finished) and reply.record.status == "diverged" and not job.probe:
        random_reply, _ = pool.run_job(replace(job.with_random_policy(), elapsed=elapsed), lambda _: None)
        return _add_random_run(reply, random_reply) if isinstance(random_reply, Finished) else random_reply
    return reply


def _add_random_run(diverged: Finished, random_run: Finished) -> Finished:
    """A diverged run counts at the random policy's results. If those are missing, it must be retried."""
    record, random_record = diverged.record, random_run.record
    if random_record.status == "failed":
        cause = f"diverged ({record.cause}), and the random policy's test failed: {random_record.cause}"
        return Finished(record.model_copy(update={"status": "failed", "cause": cause}), random_run.files)
    random_results = {
        "random_return": random_record.test_return,
        "random_metrics": random_record.metrics,
        "scale": random_record.scale,
    }
    steps = random_run.files.get("steps.parquet")
    files = diverged.files | ({"random_steps.parquet": steps} if steps else {})
    return Finished(record.model_copy(update=random_results), files)


def shutdown_workers(command_id: str) -> None:
    """Stop the command's workers in this process, and refuse any more of its jobs."""
    _pools.setdefault(command_id, WorkerPool()).shutdown()
