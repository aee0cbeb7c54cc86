"""A worker's part of a run: from the start or a checkpoint, to the end or the next checkpoint."""

import math
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

import pyarrow
from pyarrow.parquet import write_table
from safetensors.numpy import load, save

from hdpbench.benchmark.execution import messages
from hdpbench.benchmark.execution.messages import Estimate, Finished, Job, Paused, Preparing, Reply
from hdpbench.benchmark.plugins.dependencies import tracker
from hdpbench.benchmark.plugins.loader import component_loader
from hdpbench.benchmark.training.evaluation import estimate_scale_seconds
from hdpbench.benchmark.training.provenance import collect_provenance, get_versions
from hdpbench.benchmark.training.recorders import require_finite_mean
from hdpbench.benchmark.training.trainer import Outcome, Trainer
from hdpbench.core.errors import DivergedError, NotApplicableError, UserError, format_exception
from hdpbench.core.problem import Columns
from hdpbench.core.serialization import UnsavableError
from hdpbench.jit.compile_timer import CompilationListener, get_wall_seconds
from hdpbench.results.schema import RunRecord, RunSpec, Status
from hdpbench.results.store import PROBLEM, TRACEBACK, WEIGHTS

_PROGRESS_SECONDS = 0.1
_PROBE_SECONDS = 0.25
_MAX_PROBE_ITERATIONS = 12
_PROBE_EPISODES = 64


class JobRunner:
    def __init__(self, directory: Path, send: Callable[[object], None]) -> None:
        self.directory, self.send = directory, send
        CompilationListener(lambda is_active: send(Preparing(is_active)))
        self.trainer: Trainer | None = None
        self._reported_at = 0.0

    def run_job(self, job: Job) -> Reply:
        try:
            reply = self._estimate_cost(job) if job.probe else self._advance(job)
        except Exception as error:
            reply = _make_failure_reply(job.spec, error)
            if (
                reply.record.status == "failed"
                and not self.trainer
                and component_loader.has_earlier_user_code
            ):
                return messages.NeedsNewWorker()
        if not isinstance(reply, Paused):
            self._close_trainer()
        if isinstance(reply, Finished):
            libraries = get_versions(*sorted(job.agent.libraries | job.task.libraries))
            update = {
                "spec": tracker.annotate_spec(job.spec),
                "provenance": reply.record.provenance | libraries,
            }
            reply = replace(reply, record=reply.record.model_copy(update=update))
        return reply

    def _advance(self, job: Job) -> Reply:
        trainer = self.trainer if job.checkpoint_id and self.trainer else self._start_trainer(job)
        if job.checkpoint is not None:
            try:
                trainer.resume(load(job.checkpoint))
            except Exception as error:
                return messages.ResumeFailed(_format_cause(error))
        if trainer.resumable:
            trainer.train(monotonic() + job.limits.checkpoint_every)
            with suppress(UnsavableError):
                if not trainer.is_trained:
                    return Paused(
                        save(trainer.create_checkpoint()),
                        uuid.uuid4().hex,
                        trainer.budget_used / trainer.budget,
                    )
        trainer.train()
        outcome = trainer.test()
        require_finite_mean([outcome.record.curve_return or 0.0, outcome.record.late_gain or 0.0])
        return Finished(outcome.record, self._encode_files(outcome))

    def _start_trainer(self, job: Job) -> Trainer:
        self._close_trainer()
        self.send(Preparing(True))
        config = job.load_config(self.directory)
        self.send(Preparing(False))
        self.trainer = Trainer(config, self._report_progress)
        self._report_progress()
        return self.trainer

    def _close_trainer(self) -> None:
        if self.trainer:
            with suppress(Exception):
                self.trainer.close()
        self.trainer = None

    def _report_progress(self) -> None:
        if self.trainer and monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self.send(messages.Progress(self.trainer.budget_used / (self.trainer.budget or 1)))
            self._reported_at = monotonic()

    def _estimate_cost(self, job: Job) -> Estimate:
        """Time a moment of training, once updates have begun, and a few test and reference episodes."""
        full = job.spec.protocol
        episodes = min(full.test_episodes, _PROBE_EPISODES)
        protocol = full.model_copy(update={"test_episodes": episodes, "eval_every": 0})
        trainer = self._start_trainer(replace(job, spec=job.spec.model_copy(update={"protocol": protocol})))
        per_step = 0.0
        for _ in range(_MAX_PROBE_ITERATIONS if trainer.budget else 0):
            steps, updating, start = trainer.rollout.steps, trainer.has_updated, get_wall_seconds()
            trainer.train(monotonic() + _PROBE_SECONDS)
            per_step = (get_wall_seconds() - start) / (trainer.rollout.steps - steps)
            if trainer.is_trained or updating:
                break
        collect_provenance(job.spec)  # its first call is slow, and is no cost of an episode
        start, outcome = get_wall_seconds(), trainer.test(scored=False)
        per_episode = (get_wall_seconds() - start) / episodes
        steps = full.steps or (full.episodes or 0) * round(outcome.record.metrics["length"] or 0)
        points = math.ceil(trainer.budget / full.eval_every) + 1 if full.eval_every else 0
        size = sum(map(len, self._encode_files(outcome).values()))
        size += 8 * len(outcome.frames["episodes"]) * (full.test_episodes + (1000 if trainer.budget else 0))
        seconds = per_step * steps + per_episode * (full.test_episodes + points * full.eval_episodes)
        return Estimate(
            seconds, size, estimate_scale_seconds(trainer.task, _PROBE_EPISODES, self._report_progress)
        )

    def _encode_files(self, outcome: Outcome) -> dict[str, bytes]:
        self.send(Preparing(True))  # pyarrow imports pandas at its first table
        files = {f"{name}.parquet": _encode_parquet(columns) for name, columns in outcome.frames.items()}
        self.send(Preparing(False))
        files[PROBLEM] = outcome.problem.model_dump_json().encode()
        return files | ({WEIGHTS: save(outcome.weights)} if outcome.weights else {})


def _encode_parquet(columns: Columns) -> bytes:
    sink = pyarrow.BufferOutputStream()
    write_table(pyarrow.table(columns), sink, compression="zstd", store_schema=False, write_statistics=False)
    return sink.getvalue().to_pybytes()


def _format_cause(error: Exception) -> str:
    cause = str(error) if isinstance(error, UserError | DivergedError) else format_exception(error)
    return " ".join(cause.split())[:500]


def _make_failure_reply(spec: RunSpec, error: Exception) -> Finished:
    status: Status = "failed"
    if isinstance(error, NotApplicableError | DivergedError):
        status = "diverged" if isinstance(error, DivergedError) else "not applicable"
    record = RunRecord(
        spec=spec, status=status, cause=_format_cause(error), provenance=collect_provenance(spec)
    )
    details = "".join(traceback.format_exception(error)).encode()
    return Finished(record, {TRACEBACK: details} if status == "failed" else {})
