"""The interface of a memory: one torch module, which any neural learner can train."""

from typing import Any, ClassVar

from torch import Tensor, nn

from hdpbench.agents.memories.inputs import InputEncoder
from hdpbench.core import options as base
from hdpbench.core.problem import MemoryFamily, Problem


class Memory(nn.Module):
    """Summarises a history. The first line of a subclass's docstring is its summary.

    Set `output_size` and `state_size` in `__init__`, and write `forward`. The learner seeds the weights,
    moves them to the device, normalises the inputs, and clears the state when an episode starts.
    """

    Options: ClassVar[type[base.Options]] = base.Options
    """Its agent has these options and the learner's."""
    learner_defaults: ClassVar[dict[str, Any]] = {}
    """Other defaults for any of the deep Q-learner's options. Other learners keep their own."""
    capacity_options: ClassVar[tuple[str, ...]] = ("head",)
    """The sizes that `hdpbench tune` adjusts, in order, to match parameter counts: put the memory's first."""
    Inputs: ClassVar[type[InputEncoder]] = InputEncoder
    """Encodes each step's inputs: by default the observation, the previous action and a time feature."""
    label: ClassVar[str] = ""
    """How tables name the memory. The default is the class's name."""
    family: ClassVar[MemoryFamily] = "other"
    """The group in which the leaderboard compares it: "signature", "recurrent", "other" or "none"."""
    version: ClassVar[int] = 1
    """Increment it when results change, so that stored runs are not reused."""

    output_size: int
    state_size: int

    def __init__(self, input_size: int, options: Any, problem: Problem) -> None:
        super().__init__()
        self.input_size = input_size
        self.options = options
        self.problem = problem

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        """The memory's own options, sampled from an Optuna trial."""
        return {}

    @classmethod
    def get_max_state_size(cls, input_size: int, options: Any, problem: Problem) -> int:
        """A bound on `state_size` where that can be huge, so that too large a run is rejected early."""
        return 0

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """(steps, batch, input_size), (batch, state_size) -> (steps, batch, output_size), the new state.

        The state is zero at an episode's start, and no sequence spans two episodes. Acting passes one step
        and learning passes many, so an output must depend only on the state and on its own sequence's
        inputs so far: no dropout and no batch statistics.
        """
        raise NotImplementedError
