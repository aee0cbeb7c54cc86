"""Greedy evaluation on new episodes, and the reference returns that turn a return into a score."""

from collections.abc import Callable, Hashable
from contextlib import closing
from time import monotonic

import numpy as np

from hdpbench.agents.base import Agent
from hdpbench.agents.scripted import Baseline, Random
from hdpbench.benchmark.training.recorders import EpisodeLog, StepRecorder, compute_mean_return
from hdpbench.benchmark.training.rollout import Budget, Rollout
from hdpbench.benchmark.training.run_config import create_problem, create_protocol
from hdpbench.benchmark.training.seeding import GlobalRandomness, Stream, derive_agent_seed
from hdpbench.core.problem import Columns, Float64Array
from hdpbench.envs.base import Phase, Task
from hdpbench.jit.compile_timer import get_wall_seconds
from hdpbench.results.schema import ComponentSpec, Scale

HeartbeatCallback = Callable[[], None]
"""Called several times a second during a run."""
HEARTBEAT_SECONDS = 0.2

_MIN_GAP = 5
"""In standard errors. A narrower gap between two policies would give scores that are mostly noise."""
_scales: dict[Hashable, Scale | None] = {}


def create_evaluation_task(template: Task, episodes: int, phase: Phase) -> Task:
    """A copy of the task, as wide as gives equally full rounds of `episodes`."""
    rounds = -(-episodes // template.test_width)
    return type(template)(template.options, -(-episodes // rounds), phase)


def evaluate_policy(
    agent: Agent,
    task: Task,
    stream: Stream,
    seed: int,
    episodes: int,
    heartbeat: HeartbeatCallback,
    trace: StepRecorder | None = None,
) -> Columns:
    """One row per episode. The global random state is restored afterwards."""
    randomness, log, budget = GlobalRandomness(), EpisodeLog(), Budget(episodes=episodes)
    before = randomness.state
    randomness.seed(derive_agent_seed(stream, seed))
    rollout = Rollout(agent, task, stream, seed, log.on_episodes, episodes, trace.on_step if trace else None)
    if trace:
        trace.on_step(rollout)
    while rollout.finished < episodes:
        rollout.advance(monotonic() + HEARTBEAT_SECONDS, budget, Budget())
        heartbeat()
    randomness.state = before
    return log.to_columns()


def get_scale(task: Task, part: ComponentSpec, heartbeat: HeartbeatCallback) -> Scale | None:
    """Reference policies run a fixed block of episodes, so a task's scale is the same in every table."""
    # A plug-in's class is created anew for each run, so its source hash identifies it.
    key = (part.name, part.source or type(task), part.revision, task.options.model_dump_json())
    if key not in _scales:
        _scales[key] = _measure_scale(task, heartbeat)
    return _scales[key]


def estimate_scale_seconds(task: Task, max_episodes: int, heartbeat: HeartbeatCallback) -> float:
    """The duration of an uncached `get_scale`, extrapolated from at most `max_episodes` per policy."""
    if (references := task.references()) is None:
        return 0.0
    total = task.reference_episodes or task.test_episodes
    episodes, start = min(total, max_episodes), get_wall_seconds()
    for end in references.floor, references.ceiling:
        if isinstance(end, str):
            _evaluate_reference_policy(task, end, episodes, heartbeat)
    return (get_wall_seconds() - start) * total / episodes


def _measure_scale(task: Task, heartbeat: HeartbeatCallback) -> Scale | None:
    if (references := task.references()) is None:
        return None
    ends = references.floor, references.ceiling
    low, high = (
        _evaluate_reference_policy(task, end, task.reference_episodes or task.test_episodes, heartbeat)
        if isinstance(end, str)
        else np.full(1, end)
        for end in ends
    )
    floor, ceiling = compute_mean_return(low), compute_mean_return(high)
    unit = max(abs(low).max(), abs(high).max()) or 1.0  # squares of large returns would overflow
    gaps = high / unit - low / unit
    if gaps.mean() <= _MIN_GAP * gaps.std() / np.sqrt(len(gaps)):
        return None
    names = [end if isinstance(end, str) else f"{end:g}" for end in ends]
    policies = (names[0], names[1]) if any(isinstance(end, str) for end in ends) else None
    return Scale(
        floor=floor, ceiling=ceiling, policies=policies, note=references.note, caveat=references.caveat
    )


def _evaluate_reference_policy(
    template: Task, policy: str, episode_count: int, heartbeat: HeartbeatCallback
) -> Float64Array:
    agent_class: type[Agent] = Random if policy == "random" else Baseline
    options = agent_class.Options.parse({} if agent_class is Random else {"policy": policy})
    with closing(create_evaluation_task(template, episode_count, "test")) as task:
        problem = create_problem(agent_class, options, task, create_protocol(agent_class, task))
        episodes = evaluate_policy(
            agent_class(problem, options, 0), task, Stream.REFERENCE, 0, episode_count, heartbeat
        )
    return episodes["return"]
