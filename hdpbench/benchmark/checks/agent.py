"""The checks of a whole agent, on probe tasks."""

from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from hdpbench.agents.base import Agent, Batch
from hdpbench.benchmark.checks.probe_tasks import (
    ProbeTask,
    SignMatchingTask,
    SignRecallTask,
    TruncationTask,
    create_probe_run,
)
from hdpbench.benchmark.checks.result import Check, CheckError
from hdpbench.benchmark.training.seeding import GlobalRandomness
from hdpbench.benchmark.training.trainer import Outcome
from hdpbench.core import serialization
from hdpbench.core.errors import NotApplicableError
from hdpbench.core.problem import BoolArray, Float64Array

_SHORT_STEPS = 2_000
_EVALUATION_COUNT = 20
_EPISODE_LENGTH, _BATCH_SIZE = SignRecallTask.horizon, 64


class PolicyOutputs(NamedTuple):
    outputs: Float64Array
    """(steps, slots, columns): the action, then the value if the agent estimates one."""
    random_state: serialization.Arrays
    """The state of the generators after the last step."""


class AgentChecker:
    def __init__(self, agent_class: type[Agent]) -> None:
        self.agent_class = agent_class

    def get_checks(self) -> list[Check]:
        checks: list[Check] = []
        if hasattr(self.agent_class, "memory_class"):
            from hdpbench.benchmark.checks.memory import MemoryChecker  # imports torch

            checks += MemoryChecker(self.agent_class).get_checks()
        return [
            *checks,
            self.check_reproducibility,
            self.check_evaluation,
            self.check_episode_isolation,
            self.check_learning,
            self.check_truncation,
            self.check_resuming,
        ]

    def check_reproducibility(self) -> str:
        if not _are_outcomes_equal(self._short_outcome, self._train_and_test(SignMatchingTask)):
            raise CheckError(
                "two runs with one seed differ. Use batch.rng or generators seeded from self.seed."
            )
        return "the same seed gives the same run"

    def check_evaluation(self) -> str:
        agent = self._train_and_test(SignMatchingTask).agent
        weights = serialization.capture_state(agent, agent.weights)
        before = _collect_outputs(agent, *_generate_episodes(1))
        for seed in range(2, 10):
            _collect_outputs(agent, *_generate_episodes(seed))
        if not _are_arrays_equal(weights, serialization.capture_state(agent, agent.weights)):
            raise CheckError(
                "its weights change during tests. Learn in learn() alone, and freeze any statistics."
            )
        if not np.array_equal(before.outputs, _collect_outputs(agent, *_generate_episodes(1)).outputs):
            raise CheckError(
                "one test changes how it acts in the next. Keep the state of act() in batch.memory."
            )
        if self.agent_class.learns and not _are_outcomes_equal(
            self._short_outcome, self._train_and_test(SignMatchingTask, eval_every=_SHORT_STEPS // 4)
        ):
            raise CheckError("being evaluated changes its training. Keep the state of act() in batch.memory.")
        return "it does not learn or change during tests"

    def check_episode_isolation(self) -> str:
        observations, first = _generate_episodes(2, 1)
        # A fault shows only where the policy is sensitive to it, so two different policies are tried.
        for agent in (self._short_outcome.agent, self._recall_outcome.agent):
            expected = _collect_outputs(agent, observations, first)
            if not _are_close(_collect_outputs(agent, *_generate_episodes(3, 1)).outputs, expected.outputs):
                raise CheckError(
                    "an episode depends on the one before it. Clear the memory of the slots in batch.first."
                )
            for parity in range(2):
                _check_batch_independence(agent, observations, first, np.arange(_BATCH_SIZE) % 2 == parity)
        return "no episode depends on an earlier one, or on the others in its batch"

    def check_learning(self) -> str:
        if not self._learns_trivial_task:
            raise CheckError(
                f"in {self.agent_class.check_steps:,} steps it did not learn to match its action to a sign. "
                "Check the update, and that it explores only if batch.training is set."
            )
        return "it learns a trivial task"

    def check_truncation(self) -> str:
        if not self._learns_trivial_task:
            raise NotApplicableError("truncation cannot be checked unless it learns")
        if not self._can_solve(TruncationTask, "success"):
            raise CheckError(
                "it treats truncation as termination. Where step.truncated is set, bootstrap from "
                "step.next_observation; only step.terminated makes the next value 0."
            )
        return "it distinguishes truncation from termination"

    def check_resuming(self) -> str:
        if not self.agent_class.learns or self.agent_class.checkpointed is None:
            raise NotApplicableError("it declares no checkpointed state, so an interrupted run restarts")
        # Episodes of several steps, so that running episodes and bootstrapping affect the outcome.
        with create_probe_run(self.agent_class, SignRecallTask, _SHORT_STEPS) as run:
            while run.budget_used < _SHORT_STEPS * 0.8 and not run.is_trained:
                run.train(deadline=0)
            checkpoint = run.create_checkpoint()
        with create_probe_run(self.agent_class, SignRecallTask, _SHORT_STEPS) as run:
            run.resume(checkpoint)
            run.train()
            if not _are_outcomes_equal(run.test(), self._recall_outcome):
                raise CheckError(
                    "a resumed run differs from an uninterrupted one. List all of its state in checkpointed."
                )
        return "a resumed run equals an uninterrupted one"

    @cached_property
    def _short_outcome(self) -> Outcome:
        return self._train_and_test(SignMatchingTask)

    @cached_property
    def _recall_outcome(self) -> Outcome:
        return self._train_and_test(SignRecallTask)

    @cached_property
    def _learns_trivial_task(self) -> bool:
        if not self.agent_class.learns:
            raise NotApplicableError("it is a fixed policy, with nothing to learn")
        return self._can_solve(SignMatchingTask, "return")

    def _can_solve(self, task_class: type[ProbeTask], column: str) -> bool:
        """Stops early after three successful evaluations in a row, which a random policy does not give."""
        eval_every = self.agent_class.check_steps // _EVALUATION_COUNT
        with create_probe_run(self.agent_class, task_class, self.agent_class.check_steps, eval_every) as run:
            while not run.is_trained and not _is_solved(run.curve[1:], column):
                run.train(deadline=0)
            return _is_solved(run.curve[1:], column)

    def _train_and_test(self, task_class: type[ProbeTask], eval_every: int = 0) -> Outcome:
        with create_probe_run(self.agent_class, task_class, _SHORT_STEPS, eval_every) as run:
            run.train()
            return run.test()


def _check_batch_independence(
    agent: Agent, observations: Float64Array, first: BoolArray, fixed: BoolArray
) -> None:
    """Vary all slots but the `fixed` ones, whose outputs must not change."""
    expected = _collect_outputs(agent, observations, first)
    shifted = np.where(fixed[:, None], observations, abs(observations))
    staggered = np.where(fixed, first, np.roll(first, _EPISODE_LENGTH // 2, axis=0))
    staggered[0] = True
    variants = {
        "their observations change": (shifted, first, fixed),
        "they start at other steps": (observations, staggered, fixed),
        "they are removed": (observations[:, fixed], first[:, fixed], np.ones(fixed.sum(), np.bool_)),
    }
    for change, (varied_observations, varied_first, slots) in variants.items():
        actual = _collect_outputs(agent, varied_observations, varied_first)
        # A stochastic policy is comparable only if it drew the same random numbers.
        if _are_arrays_equal(actual.random_state, expected.random_state) and not _are_close(
            actual.outputs[:, slots], expected.outputs[:, fixed]
        ):
            raise CheckError(
                f"an episode depends on the other episodes in its batch: its actions or values differ when "
                f"{change}. Use no batch statistics, and clear only the slots in batch.first."
            )


def _generate_episodes(*seeds: int) -> tuple[Float64Array, BoolArray]:
    """Random observations and `first` flags, for one episode per seed in every slot."""
    shape = _EPISODE_LENGTH, _BATCH_SIZE, 2
    observations = np.concatenate([np.random.default_rng(seed).uniform(-1, 1, shape) for seed in seeds])
    first = np.zeros(observations.shape[:2], np.bool_)
    first[::_EPISODE_LENGTH] = True
    return observations, first


def _collect_outputs(agent: Agent, observations: Float64Array, first: BoolArray) -> PolicyOutputs:
    """The agent's outputs in the last episode, at whose start the generators are reseeded."""
    size = observations.shape[1]
    outputs: list[Float64Array] = []
    batch = Batch(size, False, np.random.default_rng(), observations[0], first[0], agent.new_memory(size))
    for step, (observation, starting) in enumerate(zip(observations, first, strict=True)):
        if step % _EPISODE_LENGTH == 0:
            outputs, batch.rng = [], np.random.default_rng(step)
            GlobalRandomness.seed(step)
        batch.observation, batch.first = observation.copy(), starting.copy()
        actions, values = agent.act(batch), agent.value(batch)
        columns = [actions] if values is None else [actions, values]
        outputs.append(np.hstack([np.asarray(column).reshape(size, -1) for column in columns]))
    generators = SimpleNamespace(rng=batch.rng, randomness=GlobalRandomness())
    random_state = serialization.capture_state(generators, vars(generators))
    return PolicyOutputs(np.array(outputs, np.float64), random_state)


def _is_solved(curve: list[dict[str, float]], column: str) -> bool:
    return len(curve) >= 3 and all(point[column] >= 0.9 for point in curve[-3:])


def _are_close(actual: Float64Array, expected: Float64Array) -> bool:
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-5 * max(1, abs(expected).max()))


def _are_outcomes_equal(first: Outcome, second: Outcome) -> bool:
    frames = [name for name in ("episodes", "training", "steps") if name in first.frames]
    return _are_arrays_equal(first.weights, second.weights) and all(
        _are_arrays_equal(first.frames[name], second.frames[name]) for name in frames
    )


def _are_arrays_equal(a: serialization.Arrays, b: serialization.Arrays) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name], equal_nan=True) for name in a)
