"""Twin delayed deep deterministic policy gradient (Fujimoto, van Hoof and Meger, 2018)."""

import copy
import math
import weakref
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import Field
from torch import Tensor

from hdpbench.agents.base import Agent, AgentOptions, Batch, Step
from hdpbench.agents.common.mlp import MLP
from hdpbench.agents.common.optimizers import CapturableAdam, polyak_update
from hdpbench.agents.common.ring_buffers import Transitions, WindowReplayBuffer
from hdpbench.agents.common.task_defaults import limit_capacity
from hdpbench.agents.learners.td3.cuda_graphs import CudaGraphFunction
from hdpbench.core.errors import DivergedError, NotApplicableError, UserError
from hdpbench.core.problem import Actions, Float32Array, Float64Array, Int64Array, Problem

MAX_ARRAY_SIZE = 500_000_000
"""In a layer's weights, a batch of states or the replay buffer: 2 GB each."""


class Td3Options(AgentOptions):
    lookback_window: int = Field(60, ge=1, le=10_000)
    """The number of observations in a frame."""
    frame_stack: int = Field(4, ge=1, le=10_000)
    """The number of consecutive frames in a state. They overlap, and each observation enters once."""
    hidden: int = Field(256, ge=1, le=4096)
    """The width of the two hidden layers, in the actor and in each critic."""
    batch_size: int = Field(512, ge=1, le=65_536)
    """Transitions per update."""
    discount: float = Field(0.995, ge=0, le=1)
    """The discount of the return that the critics estimate."""
    learning_rate: float = Field(3e-4, gt=0)
    """Adam's step size, for the actor and the critics."""
    tau: float = Field(0.0005, gt=0, le=1)
    """Polyak coefficient: how far the target networks move at each actor update."""
    policy_noise: float = Field(0.15, ge=0)
    """Target policy smoothing: the standard deviation of the noise, with actions scaled to (−1, 1)."""
    noise_clip: float = Field(0.35, ge=0)
    """The largest noise on a target action."""
    policy_freq: int = Field(2, ge=1)
    """Policy delay: critic updates per actor update."""
    exploration_noise: float = Field(0.2, ge=0)
    """The standard deviation of the noise on training actions, with actions scaled to (−1, 1)."""
    random_steps: int = Field(1000, ge=0)
    """Warm-up: the initial steps with uniformly random actions. Each later step makes one update."""
    buffer_size: int = Field(200_000, ge=1)
    """Replay buffer capacity, in observations. Every checkpoint holds them all."""

    @property
    def window(self) -> int:
        """The number of distinct observations in a state."""
        return self.lookback_window + self.frame_stack - 1


class ObservationWindows(NamedTuple):
    rows: Float32Array
    """(size, window, observation), oldest first, and zero before an episode's start."""
    episode_step: Int64Array
    """The number of steps that each episode has taken."""


class Td3(Agent):
    """TD3 for continuous actions: twin critics and a delayed actor over a window of past observations."""

    Options = Td3Options
    options: Td3Options
    action_kind = "continuous"
    learner_name = "TD3"
    memory_name = "window"
    memory_family = "other"
    reports_loss = True
    weights = ("actor", "critics")
    checkpointed = ("target_actor", "target_critics", "optimizers", "replay", "steps", "updates")

    def __init__(self, problem: Problem, options: Td3Options, seed: int) -> None:
        super().__init__(problem, options, seed)
        space = problem.action_space
        if not isinstance(space, Box) or not space.is_bounded():
            raise NotApplicableError("td3 needs bounded continuous actions")
        self.low, self.high = space.low.astype(np.float64), space.high.astype(np.float64)
        self.center, self.radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        self.device = torch.device(problem.device)

        generator = torch.Generator().manual_seed(seed)
        state, action = options.window * problem.observation_size, problem.action_size
        self.actor = MLP(state, 0, options.hidden, action, generator, problem.device)
        self.critics = [MLP(state, action, options.hidden, 1, generator, problem.device) for _ in range(2)]
        self.target_actor, self.target_critics = copy.deepcopy((self.actor, self.critics))
        self.optimizers = [CapturableAdam(_list_parameters(*part)) for part in ([self.actor], self.critics)]
        train = partial(type(self)._train_step, weakref.proxy(self))  # a cycle would outlive the run
        self._graphs = {due: CudaGraphFunction(partial(train, due), self.device) for due in (False, True)}

        width, window = options.width, options.window
        rows = math.ceil(limit_capacity(problem, options.buffer_size) / width)
        self.replay = WindowReplayBuffer(width, rows, window, problem.observation_size, action)
        self.steps = 0
        """The number of transitions stored, without the warm-up steps."""
        self.updates = 0

    @classmethod
    def validate(cls, problem: Problem, options: Td3Options) -> None:
        state = options.window * problem.observation_size
        row_size = problem.observation_size + problem.action_size
        sizes = {
            "lookback_window or hidden": 2 * state * options.hidden,
            "lookback_window or batch_size": state * options.batch_size,
            "lookback_window or width": state * options.width,
            "buffer_size": limit_capacity(problem, options.buffer_size) * row_size,
        }
        for option, size in sizes.items():
            if size > MAX_ARRAY_SIZE:
                raise UserError(f"td3 would hold {size:,} numbers, over {MAX_ARRAY_SIZE:,}; lower {option}")

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {
            "learning_rate": trial.suggest_float("learning_rate", 3e-5, 3e-3, log=True),
            "tau": trial.suggest_float("tau", 5e-4, 0.02, log=True),
            "exploration_noise": trial.suggest_float("exploration_noise", 0.05, 0.5),
            "lookback_window": trial.suggest_categorical("lookback_window", [1, 5, 20, 60]),
        }

    def new_memory(self, size: int) -> ObservationWindows:
        shape = (size, self.options.window, self.problem.observation_size)
        return ObservationWindows(np.zeros(shape, np.float32), np.zeros(size, np.int64))

    @torch.no_grad()
    def act(self, batch: Batch) -> Actions:
        rows, episode_step = batch.memory
        rows[:, :-1] = rows[:, 1:]
        episode_step += 1
        rows[batch.first], episode_step[batch.first] = 0, 0
        rows[:, -1] = batch.observation

        shape = (batch.size, self.problem.action_size)
        if episode_step.max() < self.problem.warmup:
            action = np.zeros(shape)
        elif batch.training and self.steps < self.options.random_steps:
            action = batch.rng.uniform(-1, 1, shape)
        else:
            action = self.actor(self._get_states(batch)).tanh().cpu().numpy()
            if batch.training:
                action = action + batch.rng.normal(0, self.options.exploration_noise, shape)
        return np.clip(self.center + self.radius * action, self.low, self.high)

    def learn(self, batch: Batch, step: Step) -> float | None:
        is_valid = batch.memory.episode_step >= self.problem.warmup
        action = (step.action - self.center) / np.where(self.radius > 0, self.radius, 1)
        self.replay.add(batch.observation, batch.memory.episode_step, step._replace(action=action), is_valid)
        self.steps += int(is_valid.sum())
        loss = None
        # Adam's moments for a dead unit decay into denormal numbers, which are slow on many CPUs.
        torch.set_flush_denormal(True)
        try:
            while self.updates < self.steps - self.options.random_steps:
                loss = self.update(self.replay.sample(self.options.batch_size, batch.rng), batch.rng)
        finally:
            torch.set_flush_denormal(False)
        return loss

    def update(self, transitions: Transitions, rng: np.random.Generator) -> float:
        """One step for the critics and, when it is due, for the actor and the targets. Returns the loss."""
        options, limit = self.options, self.options.noise_clip
        noise = rng.normal(0, options.policy_noise, transitions.action.shape).clip(-limit, limit)
        self.updates += 1
        train_step = self._graphs[self.updates % options.policy_freq == 0]
        loss = sum(train_step(*transitions, noise.astype(np.float32)).tolist())
        if not math.isfinite(loss):
            raise DivergedError(f"the critics' loss is {loss} at update {self.updates}")
        return loss

    @torch.no_grad()
    def _train_step(self, actor_due: bool, *tensors: Tensor) -> Tensor:
        """The part of an update that runs on the device. Returns each critic's loss."""
        options, (windows, action, reward, not_terminated, noise) = self.options, tensors
        actor_optimizer, critic_optimizer = self.optimizers
        state, next_state = windows[:, :-1].flatten(1), windows[:, 1:].flatten(1)
        next_action = (self.target_actor(next_state).tanh() + noise).clamp(-1, 1)
        next_value = _compute_min_q(self.target_critics, next_state, next_action)
        target = (reward + options.discount * not_terminated * next_value)[:, None]
        losses, gradients = [], []
        for critic in self.critics:
            activations = critic.forward(state, action)
            td_error = activations.output - target
            losses.append(td_error.square().mean())
            gradients += critic.compute_gradients(activations, td_error * (2 / len(td_error)))
        critic_optimizer.step(gradients, options.learning_rate)
        if actor_due:
            actor_optimizer.step(self._compute_actor_gradients(state), options.learning_rate)
            targets = _list_parameters(self.target_actor, *self.target_critics)
            polyak_update(_list_parameters(self.actor, *self.critics), targets, options.tau)
        return torch.stack(losses)

    def _compute_actor_gradients(self, state: Tensor) -> list[Tensor]:
        """The loss is the negated mean of the first critic's value of the actor's actions."""
        policy = self.actor.forward(state)
        action = policy.output.tanh()
        q = self.critics[0].forward(state, action)
        gradient = self.critics[0].compute_action_gradient(q, torch.full_like(q.output, -1 / len(state)))
        return self.actor.compute_gradients(policy, torch.ops.aten.tanh_backward(gradient, action))

    @torch.no_grad()
    def value(self, batch: Batch) -> Float64Array:
        state = self._get_states(batch)
        return _compute_min_q(self.critics, state, self.actor(state).tanh()).double().cpu().numpy()

    @property
    def value_discount(self) -> float:
        return self.options.discount

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in _list_parameters(self.actor, *self.critics))

    def _get_states(self, batch: Batch) -> Tensor:
        return torch.from_numpy(batch.memory.rows).flatten(1).to(self.device)


def _list_parameters(*networks: MLP) -> list[Tensor]:
    return [parameter for network in networks for parameter in network.parameters.values()]


def _compute_min_q(critics: list[MLP], state: Tensor, action: Tensor) -> Tensor:
    return torch.minimum(*(critic(state, action) for critic in critics))[:, 0]
