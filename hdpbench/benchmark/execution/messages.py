"""The messages between the scheduler and its workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from hdpbench.agents.base import AgentOptions
from hdpbench.benchmark.plugins.file_snapshot import FileSnapshot
from hdpbench.benchmark.plugins.loader import ClassReference, component_loader
from hdpbench.benchmark.training.run_config import RunConfig
from hdpbench.results.schema import ComponentSpec, RunRecord, RunSpec


class Limits(NamedTuple):
    """In seconds. They are no part of a run's key."""

    time_limit: float | None
    hang_limit: float
    checkpoint_every: float


@dataclass(frozen=True)
class Job:
    title: str
    spec: RunSpec
    agent: ClassReference
    task: ClassReference
    files: Mapping[str, FileSnapshot]
    """Data files, by digest."""
    limits: Limits
    checkpoint: bytes | None = None
    """The state to restore, for a worker that does not hold the run."""
    checkpoint_id: str | None = None
    """Continue in the worker that is paused at this checkpoint."""
    elapsed: float = 0.0
    """The seconds already spent on the run, by this command and by earlier ones."""
    probe: bool = False
    """Only estimate the run's cost."""

    def load_config(self, directory: Path) -> RunConfig:
        """Load the classes, with any files unpacked into `directory`."""
        agent, task = component_loader.load(self.agent, self.task, directory)
        agent_options = self._parse_options(agent, self.spec.agent, directory)
        return RunConfig(
            self.spec, agent, agent_options, task, self._parse_options(task, self.spec.task, directory)
        )

    def with_random_policy(self) -> Job:
        """The run at whose return this one counts if it diverges."""
        agent = ComponentSpec(name="random", version=1, options=AgentOptions().model_dump())
        protocol = self.spec.protocol.model_copy(update={"steps": 0, "episodes": None})
        spec = RunSpec(agent=agent, task=self.spec.task, protocol=protocol, seed=self.spec.seed)
        return replace(
            self, spec=spec, agent=ClassReference("agent", "random"), checkpoint=None, checkpoint_id=None
        )

    def _parse_options(self, component: Any, spec: ComponentSpec, directory: Path) -> Any:
        digests = {key: spec.options[key] for key in component.Options.input_files if spec.options[key]}
        paths = {key: str(self.files[digest].unpack(directory)) for key, digest in digests.items()}
        return component.Options.parse(spec.options | paths)


class Progress(NamedTuple):
    """The fraction of the training budget that is used."""

    fraction: float


class Preparing(NamedTuple):
    """The worker has begun or ended importing or compiling, which counts toward no time limit."""

    is_active: bool


@dataclass(frozen=True)
class Finished:
    record: RunRecord
    files: dict[str, bytes] = field(default_factory=dict)


class Paused(NamedTuple):
    """The worker keeps the run, and `checkpoint` goes to the store."""

    checkpoint: bytes
    checkpoint_id: str
    progress: float
    elapsed: float = 0.0


class NeedsCheckpoint(NamedTuple):
    """The job reached a machine whose workers do not hold its run."""


class ResumeFailed(NamedTuple):
    """Restoring the job's checkpoint raised an exception."""

    cause: str


class Preempted(NamedTuple):
    """The worker was stopped externally, as at a batch job's wall time. The job can be resubmitted."""

    cause: str


class NeedsNewWorker(NamedTuple):
    """Setting up the run failed in a process that has run user code before, which may be the cause."""


class Estimate(NamedTuple):
    seconds: float
    bytes: int
    reference_seconds: float
    """For the task's reference policies, which each worker evaluates once."""


Reply = Finished | Paused | NeedsCheckpoint | ResumeFailed | Preempted | NeedsNewWorker | Estimate


def make_failure(job: Job, cause: str) -> Finished:
    return Finished(RunRecord(spec=job.spec, status="failed", cause=cause))
