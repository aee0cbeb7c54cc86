"""`hdpbench.load_agent`: a stored run's agent, ready for evaluation."""

import hashlib
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load as load_arrays

from hdpbench.agents.base import Agent, Batch
from hdpbench.api.results import Results, load
from hdpbench.benchmark.config.matrix import BudgetKeys
from hdpbench.benchmark.config.option_records import restore_options
from hdpbench.benchmark.plugins.file_snapshot import FileSnapshot
from hdpbench.benchmark.plugins.loader import Kind, Plugin, PluginRegistry, can_override
from hdpbench.benchmark.training.evaluation import create_evaluation_task, evaluate_policy
from hdpbench.benchmark.training.run_config import create_problem, discretize_actions
from hdpbench.benchmark.training.seeding import MAX_SEEDS, Stream, derive_agent_seed
from hdpbench.benchmark.training.stored_problem import StoredProblem
from hdpbench.core import serialization
from hdpbench.core.errors import UserError, format_exception, prefix_errors
from hdpbench.core.problem import Actions, Problem
from hdpbench.envs.base import Task
from hdpbench.envs.market.recording.frames import DEFAULT_LEVELS, MarketRecording, validate_levels
from hdpbench.envs.market.tasks.base import BaseMarketTask
from hdpbench.envs.registry import EXTERNAL_TASKS
from hdpbench.results.schema import ComponentSpec, RunSpec
from hdpbench.results.store import PROBLEM, WEIGHTS


@dataclass
class TrainedAgent:
    agent: Agent
    spec: RunSpec
    task: Task
    _episode: Batch | None = None

    @property
    def env_options(self) -> dict[str, Any]:
        """The task's options, with the training run's preprocessing, as keywords for `gymnasium.make`."""
        return self.task.options.model_dump(mode="json", exclude_defaults=True)

    def test(self, episodes: int | None = None, seed: int | None = None) -> pd.DataFrame:
        """A row per greedy episode: by default, the run's own test again."""
        count = (
            BudgetKeys.parse({"test_episodes": episodes}).test_episodes or self.spec.protocol.test_episodes
        )
        if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < MAX_SEEDS):
            raise UserError(f"seed = {seed!r}: input should be an integer from 0 to {MAX_SEEDS - 1:,}")
        with closing(create_evaluation_task(self.task, count, "test")) as task:
            block = self.spec.seed if seed is None else seed
            return pd.DataFrame(evaluate_policy(self.agent, task, Stream.TEST, block, count, lambda: None))

    def record_market(self, market_seed: int, levels: int = DEFAULT_LEVELS) -> MarketRecording:
        """One greedy episode's trades, orders and book. A test episode's market is its `episode_seed`."""
        validate_levels(levels)
        if not isinstance(self.task, BaseMarketTask):
            raise UserError(f"{self.spec.task.name!r} is no market task, so it has no market to record")
        if not (isinstance(market_seed, Real) and 0 <= market_seed < 2**32 and market_seed % 1 == 0):
            raise UserError(
                f"market_seed = {market_seed!r}: input should be an integer from 0 to {2**32 - 1:,}"
            )
        policy, slots = replace(self, _episode=None), np.ones(1, np.bool_)
        # The flag must be set before `__init__`, which may already create the markets.
        recorded_class = type(type(self.task).__name__, (type(self.task),), {"is_recorded": True})
        with closing(recorded_class(self.task.options, 1, "test")) as task:
            task.reset(slots, np.array([market_seed], np.int64))
            while not (task.terminated[0] or task.truncated[0]):
                task.step(np.array([policy.act(task.observation, reward=task.reward[0])]), slots)
            return MarketRecording(task.markets, levels)

    def act(self, observation: Any, first: bool = False, reward: float | None = None) -> Actions:
        """The greedy action for one episode, as in a Gymnasium loop. Set `first` after each reset.

        `reward` is that of the step that gave `observation`. An agent that reads it requires it.
        """
        try:
            seen = np.array(observation, np.float64).reshape(1, -1)
        except TypeError, ValueError:
            raise UserError(f"observation = {observation!r}: input should be an array of numbers") from None
        size = self.agent.problem.observation_size
        if seen.size != size:
            raise UserError(f"observation has {seen.size} components, but the agent was trained on {size}")
        if reward is not None and not (isinstance(reward, Real) and math.isfinite(reward)):
            raise UserError(f"reward = {reward!r}: input should be a finite number")
        if first or self._episode is None:
            self._episode = Batch(
                1, False, np.random.default_rng(), seen, np.ones(1, np.bool_), self.agent.new_memory(1)
            )
        else:
            self._episode.observation, self._episode.first = seen, np.zeros(1, np.bool_)
            reward = 0 if self.task.hides_reward else reward
            self._episode.previous_reward = np.array([reward or 0], np.float64)
            if reward is None:  # a default of 0 would silently change the actions of an agent that reads it
                del self._episode.previous_reward
        try:
            action = self.agent.act(self._episode)[0]
        except AttributeError as error:
            if error.name != "previous_reward" or error.obj is not self._episode:
                raise
            raise UserError("this agent reads the previous reward; pass it as act(..., reward=)") from None
        choices = discretize_actions(self.agent.problem.action_space, self.task.action_space)
        return action if choices is None else choices[action]


def load_agent(
    results: Results | str | os.PathLike[str],
    agent: str,
    env: str,
    seed: int = 0,
    *,
    plugins: Sequence[Plugin] = (),
    env_options: Mapping[str, Any] | None = None,
    training_files: Mapping[str, str | os.PathLike[str]] | None = None,
    device: str = "cpu",
) -> TrainedAgent:
    """Rebuild the agent of one run, by its labels, with its stored weights.

    Results never choose what code runs or what files are read. So pass any `plugins` again, and in
    `env_options` a data file's path or an external environment's `id` and `python`. Other options change
    the task that it runs on, and never the agent. A run of format 1 stores no preprocessing: if its data file
    is not the start of the given one, name it in `training_files`, by option.
    """
    store, record = (results if isinstance(results, Results) else load(results)).record(agent, env, seed)
    if record.status != "ok":
        raise UserError(f"that run has no trained agent, since it is {record.status}: {record.cause}")
    if not isinstance(env_options or {}, Mapping):
        raise UserError(f"env_options = {env_options!r}: input should be a dict")
    spec, registry, env_options = record.spec, PluginRegistry(plugins), dict(env_options or {})
    agent_class, agent_values = _find_component(registry, "agent", spec.agent, env_options)
    task_class, task_values = _find_component(registry, "task", spec.task, env_options)
    if agent_class.learns and WEIGHTS not in record.checksums:
        raise UserError(f"{agent!r} stored no weights; name the attributes that it acts with in `weights`")
    for option in agent_class.Options.input_files:
        if option in env_options and option not in task_class.Options.model_fields:
            agent_values[option] = env_options.pop(option)
    options = agent_class.Options.parse(agent_values)

    def create_task(values: Mapping[str, Any]) -> tuple[Task, StoredProblem, Problem]:
        with closing(task_class(task_class.Options.parse(values))) as task:
            problem = create_problem(agent_class, options, task, spec.protocol, device)
            return task, StoredProblem.from_problem(problem, task.get_fitted_options()), problem

    files = {option: env_options[option] for option in _get_file_options(task_class, spec.task)}
    if PROBLEM in record.checksums:
        stored = StoredProblem.model_validate_json(store.read(record, PROBLEM))
        if spec.task.source is None:  # a plug-in's version is its own numbering
            task_values = task_class.migrate_options(task_values | files, spec.task.version)
    else:  # format 1, whose problem is derived from the training files
        with TemporaryDirectory() as directory:
            for option, path in (files | dict(training_files or {})).items():
                files[option] = _recover_file(Path(path), option, spec.task.options[option], Path(directory))
            code = {option: env_options[option] for option in _get_code_options(spec.task)}
            task_values = task_class.migrate_options(task_values | files | code, 1)
            stored = create_task(task_values)[1]
    task, _, problem = create_task(task_values | stored.fitted_options | env_options)
    if agent_class.learns:
        problem = _check_spaces(stored.restore(problem), problem)

    trained = agent_class(problem, options, derive_agent_seed(Stream.TRAINING, spec.seed))
    if WEIGHTS in record.checksums:
        try:
            serialization.restore_weights(trained, load_arrays(store.read(record, WEIGHTS)))
        except (KeyError, RuntimeError, AttributeError) as error:
            cause = format_exception(error)
            raise UserError(f"the stored weights do not fit the present code of {agent!r}: {cause}") from None
    return TrainedAgent(trained, spec, task)


def _find_component(
    registry: PluginRegistry, kind: Kind, part: ComponentSpec, env_options: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The class, and the run's options under its present schema."""
    missing_plugin = f"the {kind} {part.name!r} is a plug-in; pass its file or class in plugins"
    if part.name not in registry.list_names(kind):
        raise UserError(missing_plugin)
    has_built_in_name = can_override(kind, part.name)
    if has_built_in_name and part.source is None:
        registry = PluginRegistry(has_installed=False)
    with prefix_errors(f"the {kind} {part.name!r} may need plugins"):
        component, reference = registry.find_configured(kind, part.name, part.options)
    if has_built_in_name and part.source and not reference.digest:
        raise UserError(missing_plugin)
    if reference.digest not in (None, part.source):
        warnings.warn(f"the code of the {kind} {part.name!r} has changed since that run", stacklevel=3)
    for option in (*_get_file_options(component, part), *_get_code_options(part)):
        if option not in env_options:
            raise UserError(
                f"the {kind} {part.name!r} needs {option} in env_options; "
                f"the run had {part.options[option]!r}"
            )
    return component, restore_options(reference, component.Options, part.options)


def _get_file_options(component: Any, part: ComponentSpec) -> list[str]:
    return [option for option in component.Options.input_files if part.options.get(option)]


def _get_code_options(part: ComponentSpec) -> list[str]:
    """An external environment's options that say what code to run."""
    return [option for option in ("id", "python") if part.name in EXTERNAL_TASKS and option in part.options]


def _recover_file(path: Path, option: str, digest: str, directory: Path) -> Path:
    """The file whose SHA-256 is `digest`: `path` itself, or a copy of its first lines in `directory`."""
    content, running_hash, size = FileSnapshot.read(path.expanduser()).content, hashlib.sha256(), 0
    for line in content.splitlines(keepends=True):
        for piece in (text := line.rstrip(b"\r\n"), line[len(text) :]):
            running_hash.update(piece)
            size += len(piece)
            if running_hash.hexdigest() == digest:
                (copy := directory / f"{option}-{path.name}").write_bytes(content[:size])
                return copy
    raise UserError(
        f"{path} neither is nor starts with the training file, and the run stores no preprocessing; "
        f"pass the original too, as training_files={{{option!r}: ...}}"
    )


def _check_spaces(trained: Problem, current: Problem) -> Problem:
    for name in ("observation_size", "action_size"):
        if getattr(trained, name) != getattr(current, name):
            raise UserError(
                f"with these env_options the task's {name} is {getattr(current, name)}, "
                f"but the agent was trained with {getattr(trained, name)}"
            )
    return trained
