"""The resolved configuration of one run: its agent, its task and its protocol."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from hdpbench.agents.base import Agent, AgentOptions
from hdpbench.benchmark.plugins.loader import PluginRegistry
from hdpbench.core.errors import NotApplicableError, UserError
from hdpbench.core.options import Options
from hdpbench.core.problem import Actions, Problem
from hdpbench.envs.base import Task
from hdpbench.envs.registry import TASKS
from hdpbench.results.schema import ComponentSpec, Protocol, RunSpec

CURVE_POINTS = 10
CURVE_EPISODES = 100
MAX_CURVE_POINTS = 10_000
_ASSUMED_HORIZON = 1000


@dataclass(frozen=True)
class RunConfig:
    """All that a trainer needs: `spec` with its classes loaded and its options validated."""

    spec: RunSpec
    agent_class: type[Agent]
    agent_options: AgentOptions
    task_class: type[Task]
    task_options: Options


def create_run_config(
    agent: str | type[Agent],
    task: str | type[Task],
    agent_options: Mapping[str, Any] | None = None,
    task_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "cpu",
    **protocol_keys: Any,
) -> RunConfig:
    """A single run outside any matrix. `protocol_keys` are those of `create_protocol`."""
    find = PluginRegistry(has_installed=False).find_configured
    agent_class = find("agent", agent, agent_options or {})[0] if isinstance(agent, str) else agent
    task_class = TASKS[task] if isinstance(task, str) else task
    parsed_task = task_class.Options.parse(task_options or {})
    with closing(task_class(parsed_task)) as example:
        protocol = create_protocol(agent_class, example, **protocol_keys)
    parsed_agent = limit_width(agent_class.Options.parse(agent_options or {}), protocol)
    agent_spec, task_spec = (
        ComponentSpec(name=each.__name__, version=each.version, options=options.model_dump(mode="json"))
        for each, options in ((agent_class, parsed_agent), (task_class, parsed_task))
    )
    spec = RunSpec(agent=agent_spec, task=task_spec, protocol=protocol, seed=seed, device=device)
    return RunConfig(spec, agent_class, parsed_agent, task_class, parsed_task)


def create_problem(
    agent: type[Agent], options: AgentOptions, task: Task, protocol: Protocol, device: str = "cpu"
) -> Problem:
    """The task as this agent sees it."""
    space = task.action_space
    if agent.action_kind == "continuous" and isinstance(space, Discrete):
        raise NotApplicableError("needs continuous actions")
    if agent.action_kind == "discrete" and isinstance(space, Box):
        if space.shape != (1,) or not space.is_bounded():
            raise NotApplicableError("needs discrete actions, or a single bounded continuous one")
        space = Discrete(getattr(options, "action_choices", 3))
    return Problem(
        observation_space=task.observation_space,
        action_space=space,
        horizon=task.horizon,
        warmup=task.warmup,
        discount=task.discount,
        train_steps=protocol.steps or (protocol.episodes or 0) * (task.horizon or _ASSUMED_HORIZON),
        scripts=task.scripts(),
        device=device,
        has_immediate_rewards=task.has_immediate_rewards,
        hides_reward=task.hides_reward,
    )


def discretize_actions(offered: Discrete | Box, actual: Discrete | Box) -> Actions | None:
    """The task's action for each choice, where an agent is offered choices for a continuous one."""
    if isinstance(offered, Discrete) and isinstance(actual, Box):
        return np.linspace(actual.low, actual.high, int(offered.n), dtype=np.float64)
    return None


def create_protocol(
    agent: type[Agent],
    task: Task,
    steps: int | None = None,
    episodes: int | None = None,
    test_episodes: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    tuning: bool = False,
) -> Protocol:
    """Fill in what a matrix leaves open. A fixed policy's run does not depend on the budget."""
    common: dict[str, Any] = {"test_episodes": test_episodes or task.test_episodes, "tuning": tuning}
    if not agent.learns:
        return Protocol(steps=0, eval_every=0, eval_episodes=0, **common)
    budget = episodes or steps or 0
    if eval_every is None:
        eval_every = -(-budget // CURVE_POINTS)
    if eval_every and budget > eval_every * MAX_CURVE_POINTS:
        raise UserError(f"eval_every = {eval_every} gives more than {MAX_CURVE_POINTS:,} evaluations per run")
    return Protocol(
        steps=None if episodes else budget,
        episodes=episodes,
        eval_every=eval_every,
        eval_episodes=eval_episodes or min(common["test_episodes"], CURVE_EPISODES),
        **common,
    )


def limit_width(options: AgentOptions, protocol: Protocol) -> AgentOptions:
    """Narrow the training width to the budget, which the first batch would otherwise overspend."""
    budget = protocol.episodes or protocol.steps or options.width
    return options.model_copy(update={"width": min(options.width, budget)})
