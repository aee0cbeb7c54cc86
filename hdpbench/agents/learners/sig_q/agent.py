"""Signature-Q-Learning, after Stubenvoll-Pretschuh's thesis (TU Wien, 2025)."""

import ctypes
import math
from typing import Any, Literal

import numpy as np
from pydantic import Field

from hdpbench.agents.base import Batch, QOptions, Step
from hdpbench.agents.common.scheduled import ScheduledAgent
from hdpbench.agents.common.task_defaults import derive_discount
from hdpbench.agents.learners.sig_q import kernels
from hdpbench.agents.signature.features import MAX_TERMS, SignatureFeatures
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.core.problem import NO_ACTION, Actions, BoolArray, Float64Array, Problem
from hdpbench.core.schedules import ProbabilitySchedule, Schedule
from hdpbench.jit.kernels import specialize_kernel
from hdpbench.jit.struct_pointer import StructPointer

SCHEDULE_INTERVAL = 64
"""Schedules are evaluated at every episode end, and at this step interval unless they count steps."""
_DISCOUNT_DECAY = 2.0
_DISCOUNT_HORIZON_RANGE = 50, 200


class SigQOptions(QOptions, SignatureOptions):
    path: Literal["observations", "previous-action", "candidate-action"] = "observations"
    """Path augmentation: the channels beside the observation's. Candidate actions share their weights."""
    gamma: float | None = Field(None, gt=0, le=1)
    """Discount factor. By default 1 − 2/horizon, from 0.96 to 0.99, unless the task implies one."""
    learning_rate: Schedule = Schedule(start=5.1e-4, decay="exponential", factor=0.0064, per="budget")
    """Adam's step size."""
    exploration: Literal["epsilon-greedy", "softmax"] = "epsilon-greedy"
    """The behaviour policy in training."""
    epsilon: ProbabilitySchedule = Schedule(start=0.061, decay="exponential", factor=0.092, per="budget")
    """Exploration rate: the probability of a uniformly random action, in ε-greedy exploration."""
    temperature: Schedule = Schedule(start=0.1, decay="exponential", factor=0.001, per="budget")
    """In softmax exploration, an action's probability is proportional to exp(Q / temperature)."""
    initial_gain: float = Field(0.0, ge=0)
    """The gain of the weights' Xavier-uniform initialisation."""
    initial_bias: float = 0.0
    """The biases' initial value."""


class SigQState:
    """See `kernels.Workspace`."""

    checkpointed = ("histories", "q", "actions", "inputs", "is_observed")

    def __init__(self, features: SignatureFeatures, size: int, action_count: int, paths: int) -> None:
        self.histories = features.new_memory(size * paths)
        self.q = np.zeros((size, action_count))
        self.actions = np.zeros(size, np.int64)
        self.inputs = np.zeros((size, features.size))
        self.is_observed = False
        """Whether `learn` has already appended the observation that `act` receives next."""
        self.pointer: StructPointer | None = None
        self.rng: np.random.Generator | None = None
        """The generator to which `pointer` points."""


class SigQ(ScheduledAgent):
    """Signature-Q-Learning: Q is linear in the history's signature, and every step is an Adam update."""

    Options = SigQOptions
    learner_name = "online linear Q"
    memory_name = "signature"
    memory_family = "signature"
    supports_cuda = False
    reports_loss = True
    weights = ("functionals", "features")
    checkpointed = (*ScheduledAgent.checkpointed, "moments", "updates", "scheduled", "next_schedule")

    def __init__(self, problem: Problem, options: SigQOptions, seed: int) -> None:
        super().__init__(problem, options := self.resolve_options(problem, options), seed)
        self.features = SignatureFeatures(problem, options, seed, actions=options.path != "observations")
        self._paths = _count_paths(problem, options)
        rows, size = problem.action_size // self._paths, self.features.size
        bound = options.initial_gain * math.sqrt(6 / (size + rows))
        self.functionals = np.random.default_rng(seed).uniform(-bound, bound, (rows, size + 1))
        self.functionals[:, -1] = options.initial_bias
        self.moments = np.zeros((2, self.functionals.size))

        self.updates = self.next_schedule = 0
        self.scheduled = (0.0, 0.0)
        """The current learning rate, and ε or the temperature."""
        self._exploration = options.temperature if options.exploration == "softmax" else options.epsilon
        every_step = self._exploration.changes_every_step or options.learning_rate.changes_every_step
        self._interval = 1 if every_step else SCHEDULE_INTERVAL
        self._observes_in_kernel = self.features.is_compiled and self._paths == 1

        pointer = self._create_workspace(self.new_memory(1), None)
        self._select_actions = specialize_kernel(kernels.select_actions, pointer, 0.0)
        outcome = np.zeros(1), np.zeros((1, 1)), np.zeros(1, np.bool_)
        self._update = specialize_kernel(kernels.update, pointer, *outcome, 0.0, 0)

    @classmethod
    def validate(cls, problem: Problem, options: SigQOptions) -> None:
        max_terms = MAX_TERMS // _count_paths(problem, options)
        SignatureFeatures.validate(problem, options, options.path != "observations", max_terms)

    @classmethod
    def resolve_options(cls, problem: Problem, options: SigQOptions) -> SigQOptions:
        gamma = options.gamma or derive_discount(problem, _DISCOUNT_DECAY, _DISCOUNT_HORIZON_RANGE)
        return options.model_copy(update={"gamma": gamma})

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        def suggest_decay(name: str, low: float, high: float) -> dict[str, Any]:
            start = trial.suggest_float(name, low, high, log=True)
            factor = trial.suggest_float(f"{name}_factor", 0.003, 1, log=True)
            return {"start": start, "decay": "exponential", "factor": factor, "per": "budget"}

        return {
            "term_budget": trial.suggest_categorical("term_budget", [40, 160, 400]),
            "gamma": trial.suggest_categorical("gamma", [0.9, 0.95, 0.97, 0.99]),
            "learning_rate": suggest_decay("learning_rate", 3e-5, 3e-3),
            "epsilon": suggest_decay("epsilon", 0.05, 1),
        }

    def new_memory(self, size: int) -> SigQState:
        return SigQState(self.features, size, self.problem.action_size, self._paths)

    def act(self, batch: Batch) -> Actions:
        state = batch.memory
        if not state.is_observed or 1 in batch.first.tobytes():  # a tenth of the cost of `any`
            self._observe(state, batch.observation, batch.first, batch.training)
        state.is_observed = False
        if state.rng is not batch.rng:
            state.rng = batch.rng
            state.pointer = self._create_workspace(state, batch.rng if batch.training else None)
        if self.steps >= self.next_schedule and batch.training:
            self._evaluate_schedules(batch)
        self._select_actions(state.pointer, self.scheduled[1])
        if self._paths > 1:
            self._keep_selected_paths(state)
        return state.actions.copy()

    def learn(self, batch: Batch, step: Step) -> float | None:
        state = batch.memory
        _, reward, observation, terminated, _ = step
        if not self._observes_in_kernel:
            self._observe(state, observation, np.zeros(batch.size, np.bool_), True)
        state.is_observed = True
        self.steps += batch.size
        loss = self._update(state.pointer, reward, observation, terminated, self.scheduled[0], self.updates)
        if loss == kernels.NO_UPDATE:
            return None
        self.updates += 1
        return loss

    def end_episodes(self, ended: int, successes: int) -> None:
        super().end_episodes(ended, successes)
        self.next_schedule = 0

    def value(self, batch: Batch) -> Float64Array:
        return batch.memory.q.max(axis=1)

    def parameter_count(self) -> int:
        return self.functionals.size

    def _create_workspace(self, state: SigQState, rng: np.random.Generator | None) -> StructPointer:
        size, interface = len(state.q), rng.bit_generator.ctypes if rng else None
        workspace = kernels.Workspace(
            weights=self.functionals,
            gradient=np.zeros(self.functionals.size),
            moments=self.moments,
            gamma=self.options.gamma,
            softmax=self.options.exploration == "softmax",
            warmup=int(self.problem.warmup),
            path_config=self.features.path_config,
            histories=state.histories,
            features=state.histories.features.reshape(size, self._paths, -1),
            q=state.q,
            actions=state.actions,
            inputs=state.inputs,
            all_false=np.zeros(size, np.bool_),
            observes=self._observes_in_kernel,
            uniform=ctypes.cast(interface.next_double, ctypes.c_void_p).value or 0 if interface else 0,
            generator=interface.state_address if interface else 0,
        )
        return StructPointer(workspace)

    def _observe(self, state: SigQState, observation: Float64Array, first: BoolArray, training: bool) -> None:
        action = None
        if self._paths > 1:
            action = np.arange(len(first) * self._paths) % self._paths
            observation, first = observation.repeat(self._paths, axis=0), first.repeat(self._paths)
        elif self.features.path_config.action_increment:
            action = np.where(first, NO_ACTION, state.actions)
        self.features.observe(state.histories, observation, first, training, action, state.is_observed)

    def _keep_selected_paths(self, state: SigQState) -> None:
        selected = (np.arange(len(state.actions)) * self._paths + state.actions).repeat(self._paths)
        for array in (state.histories.path, state.histories.signature):
            array[:] = array[selected]

    def _evaluate_schedules(self, batch: Batch) -> None:
        learning_rate = self.evaluate_schedule(self.options.learning_rate, batch)
        self.scheduled = learning_rate, self.evaluate_schedule(self._exploration, batch)
        self.next_schedule = self.steps + self._interval


def _count_paths(problem: Problem, options: SigQOptions) -> int:
    """The number of paths per episode."""
    return problem.action_size if options.path == "candidate-action" else 1
