"""A matrix's cells as jobs. Each run gets its key here."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hdpbench.benchmark.config.matrix import Matrix, is_twin
from hdpbench.benchmark.config.option_records import get_first_defaults, get_overrides
from hdpbench.benchmark.config.sweeps import AgentVariant, TaskVariant, Variant
from hdpbench.benchmark.execution.messages import Job, Limits
from hdpbench.benchmark.plugins.dependencies import Revision, select_revision
from hdpbench.benchmark.plugins.file_snapshot import FileSnapshot
from hdpbench.benchmark.plugins.loader import PluginRegistry
from hdpbench.benchmark.training.run_config import create_problem, create_protocol, limit_width
from hdpbench.core.errors import NotApplicableError, UserError, prefix_errors
from hdpbench.core.options import Options
from hdpbench.envs.base import Task
from hdpbench.results.schema import FIXED, AgentEntry, CellEntry, ComponentSpec, Manifest, RunSpec, TaskEntry
from hdpbench.results.store import Store


@dataclass(frozen=True)
class PlannedCell:
    agent: AgentVariant
    env: TaskVariant
    agent_options: Options
    jobs: list[Job]


@dataclass
class Plan:
    matrix: Matrix
    registry: PluginRegistry
    device: str = "cpu"
    tuning_seeds: int | None = None
    """If set, cells have this many runs, on the tuning streams."""
    cells: list[PlannedCell] = field(default_factory=list)
    agents: list[AgentVariant] = field(default_factory=list)
    envs: list[TaskVariant] = field(default_factory=list)
    _revisions: dict[tuple[str, str | None], Revision] = field(default_factory=dict)
    _snapshots: dict[str, FileSnapshot] = field(default_factory=dict)

    @property
    def default_directory(self) -> Path:
        return Path("results", self.matrix.name)

    def list_jobs(self) -> list[Job]:
        """Each distinct run, seed by seed, so that an unfinished matrix already fills every cell."""
        distinct = {job.spec.key: job for cell in self.cells for job in cell.jobs}
        return sorted(distinct.values(), key=lambda job: job.spec.seed)

    def get_seed_count(self, agent: AgentVariant) -> int:
        return self.tuning_seeds or agent.entry.keys.seeds or self.matrix.keys.seeds

    def create_cell(
        self, agent: AgentVariant, env: TaskVariant, task: Task, sampled: Mapping[str, Any] | None = None
    ) -> PlannedCell:
        """`sampled` are options from a tuner, which yield to those that the matrix sets."""
        with prefix_errors(env.location):
            budget = self.matrix.resolve_budget(env.budget_keys)
            protocol = create_protocol(agent.component, task, tuning=bool(self.tuning_seeds), **budget)
        with prefix_errors(f"{agent.location} on {env.label!r}"):
            for name, file in agent.reference.imports.items():
                if env.reference.imports.get(name, file).digest != file.digest:
                    raise UserError(f"the agent and the task import different modules named {name!r}")
            given = agent.parse_options({**(sampled or {}), **agent.get_fixed_options(env)})
            options = limit_width(given, protocol)
            with suppress(NotApplicableError):  # its runs will say so
                problem = create_problem(agent.component, options, task, protocol, self.device)
                options = agent.component.resolve_options(problem, options)
                agent.component.validate(problem, options)
        files: dict[str, FileSnapshot] = {}
        shared: dict[str, Any] = {
            "agent": self._create_spec(agent, options, given, files),
            "task": self._create_spec(env, task.options, task.options, files),
            "protocol": protocol,
            "device": self.device if agent.component.supports_cuda else "cpu",
        }
        keys, title = self.matrix.keys, f"{agent.label} on {env.label}"
        limits = Limits(keys.time_limit, keys.hang_limit, keys.checkpoint_every)
        specs = (RunSpec(**shared, seed=seed) for seed in range(self.get_seed_count(agent)))
        jobs = [Job(title, spec, agent.reference, env.reference, files, limits) for spec in specs]
        return PlannedCell(agent, env, options, jobs)

    def resolve_revisions(self, store: Store) -> None:
        """Give new keys to user code whose dynamically imported files differ from those of stored runs."""
        references = [agent.reference for agent in self.agents] + [env.reference for env in self.envs]
        roots: dict[tuple[str, str | None], Path] = {
            (each.name, each.digest): each.root for each in references if each.digest
        }
        stored: dict[tuple[str, str | None], list[ComponentSpec]] = {identity: [] for identity in roots}
        for record in store.iterate_records() if roots else ():
            for spec in (record.spec.agent, record.spec.task):
                stored.get((spec.name, spec.source), []).append(spec)
        self._revisions = {key: select_revision(roots[key], specs) for key, specs in stored.items()}
        if any(revision.dependencies for revision in self._revisions.values()):
            for cell in self.cells:
                cell.jobs[:] = [replace(job, spec=self._revise_run(job.spec)) for job in cell.jobs]

    def create_manifest(self, command: str) -> Manifest:
        labels = {cell.agent.label for cell in self.cells}
        return Manifest(
            name=self.matrix.name,
            command=command,
            agents=[_create_agent_entry(agent) for agent in self.agents if agent.label in labels],
            envs=[
                _create_task_entry(env) for env in {cell.env.label: cell.env for cell in self.cells}.values()
            ],
            cells=[
                CellEntry(
                    agent=cell.agent.label, env=cell.env.label, keys=[job.spec.key for job in cell.jobs]
                )
                for cell in self.cells
            ],
        )

    def _create_spec(
        self, variant: Variant[Any, Any], options: Options, given: Options, files: dict[str, FileSnapshot]
    ) -> ComponentSpec:
        """`given` are the options before they were adapted to the task. Data files are added to `files`."""
        values = options.model_dump(mode="json")
        for key in (key for key in options.input_files if values[key]):
            if (path := values[key]) not in self._snapshots:
                self._snapshots[path] = FileSnapshot.read(Path(path))
            values[key] = self._snapshots[path].digest
            files[values[key]] = self._snapshots[path]
        first_defaults = get_first_defaults(variant.reference, type(options))
        spec = ComponentSpec(
            name=variant.reference.name,
            version=_get_version(variant.component),
            options=values,
            source=variant.reference.digest,
            overrides=get_overrides(given),
            implicit_options=[name for name, default in first_defaults.items() if values[name] == default],
        )
        return self._revise_component(spec)

    def _revise_component(self, spec: ComponentSpec) -> ComponentSpec:
        name, dependencies = self._revisions.get((spec.name, spec.source), Revision(None, {}))
        return spec.model_copy(update={"revision": name, "dependencies": dependencies})

    def _revise_run(self, spec: RunSpec) -> RunSpec:
        agent, task = self._revise_component(spec.agent), self._revise_component(spec.task)
        return RunSpec(agent=agent, task=task, protocol=spec.protocol, seed=spec.seed, device=spec.device)


def _create_agent_entry(agent: AgentVariant) -> AgentEntry:
    return AgentEntry(
        label=agent.label,
        name=agent.reference.qualify(agent.reference.name),
        learner=agent.component.learner_name if agent.component.learns else FIXED,
        memory=agent.component.memory_name,
        memory_family=agent.component.memory_family,
        overrides=get_overrides(agent.parse_options()),
    )


def _create_task_entry(env: TaskVariant) -> TaskEntry:
    task, overrides = env.component, get_overrides(env.parse_options())
    has_defaults = task.default_remark and not overrides
    return TaskEntry(
        label=env.label,
        name=env.reference.qualify(env.reference.name),
        remark="; ".join(filter(None, [task.remark, task.default_remark if has_defaults else ""])),
        difficulty=task.difficulty,
        kind=env.entry.keys.task_kind or env.wrapped_kind or task.task_kind,
        has_goal=task.has_goal,
        selects_weights=bool(task.selection_metric),
        rung=env.rung,
        is_twin=is_twin(overrides),
        is_control=task.is_control,
        scale=env.user_scale,
    )


def _get_version(component: type[Any]) -> int:
    """A plug-in that sets its own `version` still depends on that of the built-in class that it extends."""
    owners = [base for base in component.__mro__ if "version" in vars(base)]
    built_in = next(base for base in owners if base.__module__.startswith("hdpbench."))
    return component.version + (0 if built_in is owners[0] else vars(built_in)["version"] - 1)
