"""An agent as a learner and a memory: the learners' base class, and the function that combines the two."""

import sys
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import Field, create_model
from torch import Tensor

from hdpbench.agents.base import AgentOptions, Batch, QOptions, Step
from hdpbench.agents.common.adam import EPSILON
from hdpbench.agents.common.heads import Head
from hdpbench.agents.common.normalization import Normalization
from hdpbench.agents.common.optimizers import Algorithm, Array, Optimizer
from hdpbench.agents.common.scheduled import ScheduledAgent
from hdpbench.agents.common.sequence_buffers import EXTRA_COLUMNS, RolloutBuffer
from hdpbench.agents.common.task_defaults import limit_capacity
from hdpbench.agents.learners.network import Network, to_array
from hdpbench.agents.memories.base import Memory
from hdpbench.agents.memories.inputs import TimeStep
from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.options import Options
from hdpbench.core.problem import (
    NO_ACTION,
    Actions,
    BoolArray,
    Float32Array,
    Float64Array,
    Int64Array,
    Problem,
)
from hdpbench.core.schedules import Schedule

MAX_GIGABYTES = 8
_MAX_DEFAULT_CONTEXT, _UNKNOWN_HORIZON_CONTEXT = 2048, 256
_EVALUATION_STATE_COUNT = 1024
"""A test holds two or three recurrent states for each of a few hundred episodes."""
_HEAP_RESERVE_BYTES = 30 << 20
"""Once glibc has freed a block this large, it keeps an update's temporary arrays in the heap for the next.

It would otherwise unmap them, and the page faults would take up to a third of the time.
"""


class NeuralOptions(QOptions):
    width: int = Field(32, ge=1, le=4096)
    previous_action: bool = True
    """Whether the previous action is an input."""
    previous_reward: bool = False
    """Whether the previous reward is an input, as one more column of the observation."""
    clock: bool = True
    """Time feature: whether the elapsed fraction of the horizon is an input."""
    head: list[Annotated[int, Field(ge=1, le=4096)]] = Field([64, 64], max_length=16)
    """Hidden layer sizes of the MLP that follows the memory."""
    shortcut: bool = True
    """Skip connection: whether the head receives the current inputs beside the memory's output."""
    normalise: bool = True
    """Input standardisation, layer norm and zero output initialisation."""
    context: int | None = Field(None, ge=1, le=100_000)
    """BPTT sequence length. By default the horizon up to 2048, or 256 if that is unknown."""
    optimiser: Algorithm = "soap"
    """SOAP is Adam in the eigenbasis of each layer's gradient covariance."""
    learning_rate: Schedule = Schedule(start=0.01, decay="linear", per="budget", over=1)
    """The optimiser's step size."""
    max_gradient_norm: float = Field(1.0, ge=0)
    """Gradient clipping: the largest global norm. 0 disables it."""


class AgentState:
    """What is carried from step to step for a batch of running episodes."""

    checkpointed = ("history", "recurrent_state", "previous_action", "episode_step")

    inputs: Float32Array
    outputs: Float32Array
    is_random: BoolArray
    """These three are as of the latest `act`."""

    def __init__(self, history: Any, recurrent_state: Array) -> None:
        self.history, self.recurrent_state = history, recurrent_state
        self.previous_action = np.full(len(recurrent_state), NO_ACTION)
        self.episode_step = np.zeros(len(recurrent_state), np.int64)

    def reset(self, mask: BoolArray) -> None:
        state = self.recurrent_state
        if isinstance(state, Tensor):
            self.recurrent_state = state.masked_fill(torch.from_numpy(mask[:, None]).to(state.device), 0)
        else:
            self.recurrent_state = np.where(mask[:, None], 0, state)
        self.previous_action[mask], self.episode_step[mask] = NO_ACTION, 0

    def create_time_step(self, observation: Float64Array, reward: Float64Array | None) -> TimeStep:
        """A reward is one more column of the observation."""
        columns = observation if reward is None else np.column_stack([observation, reward])
        return TimeStep(columns, self.previous_action, self.episode_step)

    def record_actions(self, actions: Actions, warmup: int) -> None:
        self.previous_action = np.array(actions, np.int64)
        if warmup:
            np.putmask(self.previous_action, self.episode_step <= warmup, NO_ACTION)


class NeuralLearner(ScheduledAgent):
    """Runs any memory, and collects its sequences in `rollout`. A subclass writes `explore` and `update`.

    The head has `output_size` outputs, by default one per action. A test takes the action with the largest.
    """

    Options: ClassVar[type[AgentOptions]] = NeuralOptions
    memory_class: ClassVar[type[Memory]]
    normalization_overrides: ClassVar[dict[str, bool]] = {}
    """For ablations: fields of `Normalization` that do not follow the option `normalise`."""
    adam_epsilon: ClassVar[float] = EPSILON
    reports_loss = True
    weights = ("network",)
    checkpointed: ClassVar[tuple[str, ...]] = (*ScheduledAgent.checkpointed, "optimizer", "rollout")

    def __init__(
        self, problem: Problem, options: Any, seed: int, output_size: int = 0, duelling: bool = False
    ) -> None:
        super().__init__(problem, options := self.resolve_options(problem, options), seed)
        np.empty(_HEAP_RESERVE_BYTES, np.uint8)
        switches = dict.fromkeys(Normalization._fields, options.normalise) | self.normalization_overrides
        self.normalization = Normalization(**switches)
        self.encoder = self.memory_class.Inputs(_get_input_problem(problem, options), options, seed)
        with torch.random.fork_rng(devices=[]):  # modules initialise their weights from the global generator
            torch.default_generator.manual_seed(seed)
            memory = self.memory_class(self.encoder.size, options, problem)
            sizes = memory.output_size, *options.head, output_size or problem.action_size
            head = Head(sizes, options.shortcut * memory.input_size, self.normalization.layer_norm, duelling)
        if self.normalization.zero_output_init:
            head.scale_outputs(0)
        self.network = Network(memory, head, problem.device)
        self.optimizer = Optimizer(
            self.network.parameters(), options.optimiser, options.max_gradient_norm, self.adam_epsilon
        )
        self.rollout = self.create_rollout(memory.input_size, memory.state_size)

    @classmethod
    def get_sequence_length(cls, problem: Problem, options: Any) -> int:
        """The most rows that a slot of `rollout` holds before its final row."""
        context = options.context or (_MAX_DEFAULT_CONTEXT if problem.horizon else _UNKNOWN_HORIZON_CONTEXT)
        return min(context, problem.horizon or context)

    def create_rollout(self, input_size: int, state_size: int) -> RolloutBuffer:
        max_length = self.get_sequence_length(self.problem, self.options)
        return RolloutBuffer(self.options.width, max_length, input_size, state_size)

    @abstractmethod
    def explore(self, batch: Batch, inputs: Float32Array) -> tuple[Int64Array, BoolArray]:
        """Training actions for `batch.memory.outputs`, and which are random. `inputs` are standardised."""

    @abstractmethod
    def update(self, batch: Batch, step: Step, complete_slots: Int64Array) -> float | None:
        """Called after every step, with the slots whose sequence has just ended. Returns the loss, if any."""

    def reads_open_sequences(self, batch: Batch) -> bool:
        """Whether the coming `update` reads incomplete sequences, which then need their final rows."""
        return False

    @classmethod
    def validate(cls, problem: Problem, options: Any) -> None:
        input_size = cls.memory_class.Inputs.get_max_size(_get_input_problem(problem, options), options)
        state_size = cls.memory_class.get_max_state_size(input_size, options, problem)
        sequence_rows = cls.get_sequence_length(problem, options) + 1
        replay_capacity = limit_capacity(problem, getattr(options, "replay", 0))
        rows = options.width * sequence_rows + max(replay_capacity, options.width * sequence_rows)
        state_count = rows // sequence_rows + _EVALUATION_STATE_COUNT
        gigabytes = 4 * (rows * (input_size + EXTRA_COLUMNS) + state_count * state_size) / 1e9
        if gigabytes > MAX_GIGABYTES:
            raise UserError(
                f"the learner's buffers would take {gigabytes:,.0f} GB, and the limit is {MAX_GIGABYTES}; "
                "lower replay, width or the memory's size"
            )

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return cls.memory_class.search_space(trial)

    def parameter_count(self) -> int:
        return self.optimizer.moments.shape[1]

    def new_memory(self, size: int) -> AgentState:
        recurrent_state = torch.zeros(size, self.network.memory.state_size, device=self.problem.device)
        return AgentState(self.encoder.create_history(size), recurrent_state)

    def act(self, batch: Batch) -> Actions:
        state: AgentState = batch.memory
        if np.count_nonzero(batch.first):
            state.reset(batch.first)
        reward = batch.previous_reward if self.options.previous_reward else None
        time_step = state.create_time_step(batch.observation, reward)
        state.inputs = self.encoder.advance(state.history, time_step)
        inputs = self.network.standardise(state.inputs)
        state.outputs, state.recurrent_state = self.network.step(inputs, state.recurrent_state)
        if batch.training:
            actions, state.is_random = self.explore(batch, inputs)
        else:
            actions = state.outputs[:, : self.problem.action_size].argmax(axis=1)
        state.episode_step += 1
        state.record_actions(actions, self.problem.warmup)
        return actions

    def learn(self, batch: Batch, step: Step) -> float | None:
        state, rollout = batch.memory, self.rollout
        state.record_actions(step.action, self.problem.warmup)
        rollout.append(state.inputs, state.previous_action, state.is_random, step)
        if self.normalization.input_standardization:
            self.network.standardise.update(state.inputs)
        ended = step.terminated | step.truncated
        complete_slots = rollout.find_complete_slots(ended)
        if len(complete_slots) or self.reads_open_sequences(batch):
            reward = step.reward * (not self.problem.hides_reward) if self.options.previous_reward else None
            time_step = state.create_time_step(step.next_observation, reward)
            rollout.write_final_rows(self.encoder.peek(state.history, time_step))
        loss = self.update(batch, step, complete_slots)
        if len(complete_slots):
            rollout.start_sequences(complete_slots, to_array(state.recurrent_state), ended)
        self.steps += batch.size
        return loss


def _get_input_problem(problem: Problem, options: NeuralOptions) -> Problem:
    """The problem as the input encoder sees it: with `previous_reward`, the observation has that too."""
    if not options.previous_reward:
        return problem
    space = problem.observation_space
    extended = Box(np.append(space.low, -np.inf), np.append(space.high, np.inf), dtype=np.float64)
    return replace(problem, observation_space=extended)


def create_agent_class[Learner: NeuralLearner](
    learner_class: type[Learner],
    memory_class: type[Memory],
    learner_defaults: Mapping[str, Any] | None = None,
    class_name: str = "",
    **attributes: Any,
) -> type[Learner]:
    """The agent with this learner and this memory. It has the options of both, and the memory's prevail."""
    class_name = class_name or memory_class.__name__ + learner_class.__name__
    schema, fields = learner_class.Options, dict[str, Any]()
    for option, default in (learner_defaults or {}).items():
        if (field := schema.model_fields.get(option)) is None:
            raise UserError(f"learner_defaults: {format_unknown_name('option', option, schema.model_fields)}")
        fields[option] = field.rebuild_annotation(), getattr(schema.parse({option: default}), option)
    bases = (schema,) if memory_class.Options is Options else (memory_class.Options, schema)
    members = {
        "__doc__": learner_class.__doc__,
        "__module__": sys._getframemodulename(1),  # as in `namedtuple`: the calling file defines the class
        "Options": create_model(f"{class_name}Options", __base__=bases, __module__=__name__, **fields),
        "memory_class": memory_class,
        "memory_name": memory_class.label or memory_class.__name__,
        "capacity_options": memory_class.capacity_options,
        "memory_family": memory_class.family,
        "version": learner_class.version + memory_class.version - 1,
    }
    return type(class_name, (learner_class,), members | attributes)
