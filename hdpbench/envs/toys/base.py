"""The toys' base classes, which make a vectorised task from the dynamics of one episode."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial, wraps
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from hdpbench.core import options as base
from hdpbench.core.problem import Actions, BoolArray, Float64Array, Int64Array, Script
from hdpbench.envs.base import Phase, References, Task
from hdpbench.envs.seed_series import ArithmeticSeries, SeedSeries
from hdpbench.envs.toys.state import Outcome, State
from hdpbench.envs.toys.vectorization import (
    reset_batch,
    step_batch,
    step_single,
    vectorize_kernel,
    write_state_batch,
)
from hdpbench.jit.kernels import specialize_kernel
from hdpbench.jit.pickling import KernelPickleMixin

MIN_RETURN_GAP = 1e-6
"""A toy has no score unless its optimal return exceeds its best memoryless return by more than this."""

type BatchKernel = Callable[[BoolArray, Int64Array], None]


class ToyOptions(base.Options):
    observe_state: bool = False
    """The task's twin, which needs no memory: the observation also has the state or the belief."""


class Dynamics(NamedTuple):
    """One episode's state and kernels. Each kernel writes into an observation that is zero on entry."""

    state_dtype: np.dtype[np.void]
    start: Callable[[State, Float64Array], None]
    """(state, observation): samples the initial state."""
    advance: Callable[[State, int, Float64Array], tuple[float, Outcome]]
    """(state, action, observation) -> (reward, outcome): takes one step."""
    write_state: Callable[[State, Float64Array], None] | None = None
    """(state, features): writes the columns that `observe_state` appends. The history determines them."""


def _hide_state_from_scripts(get_scripts: Callable[[Any], dict[str, Script]]) -> Any:
    """On a twin, scripts see only the task's own columns, and so earn what they do on the task."""

    @wraps(get_scripts)
    def get_twin_scripts(toy: Toy) -> dict[str, Script]:
        def restrict(script: Script) -> Script:
            def act(observation: Float64Array, notes: Float64Array) -> Actions:
                return script.act(np.ascontiguousarray(observation[:, : toy.state_column]), notes)

            return script._replace(act=act) if toy.observes_state else script

        return {name: restrict(script) for name, script in get_scripts(toy).items()}

    return get_twin_scripts


class Toy(Task, KernelPickleMixin):
    """A subclass defines `Options`, `dynamics`, `set_horizon` and `spaces`. This class does the batching."""

    dynamics: ClassVar[Dynamics]
    horizon: int

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "scripts" in vars(cls):
            cls.scripts = _hide_state_from_scripts(cls.scripts)  # type: ignore[method-assign]

    def __init__(self, options: Any, size: int = 1, phase: Phase = "train") -> None:
        self.set_horizon(options)
        super().__init__(options, size, phase)
        self.observes_state: bool = getattr(options, "observe_state", False)
        self.state_column = self.observation.shape[1]
        """The index of the first column that `observe_state` appends."""
        if self.observes_state:
            own, appended = self.observation_space, self.get_state_space()
            self.observation_space = make_box([*own.low, *appended.low], [*own.high, *appended.high])
            self.observation = np.zeros((size, *self.observation_space.shape))
        self.states = np.zeros(size, self.dynamics.state_dtype)
        self._initial_state = np.zeros(1, self.dynamics.state_dtype)
        for name, value in {**dict(options), "horizon": self.horizon}.items():
            if name in (self.states.dtype.names or ()):
                self._initial_state[name] = value

    def set_horizon(self, options: Any) -> None:
        """Set `horizon` and `warmup`, where they depend on the options."""

    def get_state_space(self) -> Box:
        """The bounds of the columns that `dynamics.write_state` writes."""
        raise NotImplementedError

    def reset(self, slots: BoolArray, seeds: Int64Array) -> None:
        self._reset_kernel(slots, seeds)
        if self.observes_state:
            self._write_state_kernel(slots)

    def step(self, actions: Actions, slots: BoolArray) -> None:
        self._step_kernel(slots, actions)
        if self.observes_state:
            self._write_state_kernel(slots)

    def compile_single_step(self) -> Callable[[int], tuple[float, int]]:
        """action -> (reward, outcome) for slot 0. Of the task's outputs it writes only the observation."""
        arrays = self.states, self.observation[0]
        single_kernel = vectorize_kernel(step_single, self.dynamics.advance)
        return partial(specialize_kernel(single_kernel, *arrays, 0), *arrays)

    def make_seed_series(self) -> SeedSeries:
        return ArithmeticSeries(self.size)

    @cached_property
    def _reset_kernel(self) -> BatchKernel:
        return self._bind_arrays(vectorize_kernel(reset_batch, self.dynamics.start), self._initial_state)

    @cached_property
    def _step_kernel(self) -> BatchKernel:
        return self._bind_arrays(vectorize_kernel(step_batch, self.dynamics.advance))

    @cached_property
    def _write_state_kernel(self) -> Callable[[BoolArray], None]:
        batch_kernel = vectorize_kernel(write_state_batch, self.dynamics.write_state)
        arguments = self.states, self.observation, self.state_column
        return partial(specialize_kernel(batch_kernel, *arguments, self.success), *arguments)

    def _bind_arrays(self, batch_kernel: Any, *inputs: NDArray[Any]) -> BatchKernel:
        """Compile `batch_kernel`, and bind every argument but the last two: slots, and seeds or actions."""
        outputs = self.observation, self.reward, self.terminated, self.truncated, self.success
        arrays = (*inputs, self.states, *outputs)
        example_arguments = np.zeros(self.size, np.bool_), np.zeros(self.size, np.int64)
        return partial(specialize_kernel(batch_kernel, *arrays, *example_arguments), *arrays)


class ExactReturns(NamedTuple):
    memoryless: float
    optimal: float


class SolvedToy(Toy):
    """A toy whose `baseline` and `optimal` scripts earn its exact best memoryless and optimal returns."""

    floor_note: ClassVar[str]
    """The class of policies over which the memoryless return is the maximum."""

    @abstractmethod
    def compute_returns(self) -> ExactReturns: ...

    def references(self) -> References | None:
        floor, ceiling = map(float, self.compute_returns())
        return References(floor, ceiling, self.floor_note) if ceiling - floor > MIN_RETURN_GAP else None


def make_box(low: ArrayLike, high: ArrayLike) -> Box:
    return Box(np.array(low, float), np.array(high, float), dtype=np.float64)


def make_constant_policy(action: int) -> Callable[[Float64Array, Float64Array], Actions]:
    return lambda observation, notes: np.full(len(observation), action)
