"""The checks of a memory: acting passes one step and learning passes many, and both must agree."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hdpbench.agents.base import Agent
from hdpbench.agents.memories.base import Memory
from hdpbench.benchmark.checks.probe_tasks import LongSignRecallTask, create_probe_run
from hdpbench.benchmark.checks.result import Check, CheckError

_LENGTH, _BATCH_SIZE = LongSignRecallTask.horizon, 6
_TRAINING_STEPS = 2_000
_CHANNEL_TOLERANCE, _GLOBAL_TOLERANCE = 1e-3, 1e-4
"""Fractions of the largest magnitude in a channel, and in any. Parallel scans round unlike loops."""


class MemoryChecker:
    def __init__(self, agent_class: type[Agent]) -> None:
        self.agent_class = agent_class

    def get_checks(self) -> list[Check]:
        return [self.check_sequence_consistency, self.check_batch_independence]

    def check_sequence_consistency(self) -> str:
        for memory in self._iterate_memories():
            inputs = _generate_inputs(memory)
            full_sequence = _run_in_chunks(memory, inputs, [_LENGTH])
            if difference := _describe_difference(_run_in_chunks(memory, inputs, [_LENGTH]), full_sequence):
                raise CheckError(
                    f"two forward calls with the same arguments differ {difference}. "
                    "Use no dropout, and keep all recurrent values in the state."
                )
            stepwise = _run_in_chunks(memory, inputs, [1] * _LENGTH)
            if difference := _describe_difference(full_sequence, stepwise):
                raise CheckError(
                    f"a whole sequence differs from the same steps one by one {difference}. "
                    + _diagnose_inconsistency(memory, inputs, full_sequence)
                )
            for lengths in ([2, 5, 1, _LENGTH - 8], [_LENGTH - 20, 20]):
                if difference := _describe_difference(_run_in_chunks(memory, inputs, lengths), stepwise):
                    raise CheckError(
                        f"a sequence in chunks of {lengths} steps differs from the same steps one by one "
                        f"{difference}. Start from the given state, and return the state after the last step."
                    )
        return "a whole sequence equals the same steps one by one"

    def check_batch_independence(self) -> str:
        for memory in self._iterate_memories():
            inputs = _generate_inputs(memory)
            zero_state = torch.zeros(_BATCH_SIZE, memory.state_size)
            # A batch mixes episodes at different steps, including step 0.
            states = [
                _call_forward(memory, inputs[-3 * slot :, [slot]], zero_state[:1])[1]
                for slot in range(1, _BATCH_SIZE)
            ]
            staggered_state = torch.cat([zero_state[:1], *states])
            inputs = inputs[: _LENGTH // 4]
            for state in (zero_state, staggered_state):
                for lengths in ([len(inputs)], [1] * len(inputs)):
                    unbatched = [
                        _run_in_chunks(memory, inputs[:, [slot]], lengths, state[[slot]])
                        for slot in range(_BATCH_SIZE)
                    ]
                    batched = _run_in_chunks(memory, inputs, lengths, state)
                    if difference := _describe_difference(batched, torch.cat(unbatched, dim=1)):
                        raise CheckError(
                            f"an episode depends on the other episodes in its batch: alone, it differs "
                            f"{difference}. Use no batch statistics, and reduce over no batch dimension."
                        )
        return "its outputs do not depend on the other episodes in the batch"

    def _iterate_memories(self) -> Iterator[Memory]:
        """The initial weights, then trained ones: a layer that starts at zero would hide its faults."""
        yield self._build_memory(train=False)
        yield self._trained_memory

    @cached_property
    def _trained_memory(self) -> Memory:
        return self._build_memory(train=True)

    def _build_memory(self, train: bool) -> Memory:
        with create_probe_run(self.agent_class, LongSignRecallTask, _TRAINING_STEPS) as run:
            if train:
                run.train()
            agent: Any = run.agent
            return agent.network.memory


def _generate_inputs(memory: Memory) -> Tensor:
    return torch.randn(_LENGTH, _BATCH_SIZE, memory.input_size, generator=torch.Generator().manual_seed(0))


def _call_forward(memory: Memory, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Call the memory as the learner does, with autograd only for several steps, and validate the result."""
    with torch.set_grad_enabled(len(inputs) > 1):
        result = memory(inputs.clone(), state.clone())
    if not (
        isinstance(result, tuple | list) and [isinstance(part, Tensor) for part in result] == [True, True]
    ):
        raise CheckError(f"forward returned a {type(result).__name__}; expected the tensors (outputs, state)")
    outputs, new_state = result
    for name, tensor, expected_shape in (
        ("outputs", outputs, (*inputs.shape[:2], memory.output_size)),
        ("a state", new_state, (inputs.shape[1], memory.state_size)),
    ):
        if tensor.shape != expected_shape:
            raise CheckError(
                f"forward returned {name} of shape {tuple(tensor.shape)}; expected {expected_shape}"
            )
    if not outputs.isfinite().all():
        raise CheckError(
            f"forward returned outputs that are not finite for a sequence of {len(inputs)} steps"
        )
    return outputs.detach().clone(), new_state.detach()


def _run_in_chunks(
    memory: Memory, inputs: Tensor, lengths: Sequence[int], state: Tensor | None = None
) -> Tensor:
    """The outputs when the state is carried from chunk to chunk."""
    state = torch.zeros(inputs.shape[1], memory.state_size) if state is None else state
    outputs = []
    for chunk in inputs.split(list(lengths)):
        chunk_outputs, state = _call_forward(memory, chunk, state)
        outputs.append(chunk_outputs)
    return torch.cat(outputs)


def _describe_difference(actual: Tensor, expected: Tensor) -> str | None:
    """Where the outputs first differ by more than rounding, or None."""
    magnitudes, errors = expected.abs().amax(dim=(0, 1)), (actual - expected).abs()
    if not errors.numel():
        return None
    exceeds = errors > _CHANNEL_TOLERANCE * magnitudes + _GLOBAL_TOLERANCE * magnitudes.max()
    if not exceeds.any():
        return None
    step = int(exceeds.nonzero()[0, 0])
    return f"at step {step}, by {errors[step].max():.2g}"


def _diagnose_inconsistency(memory: Memory, inputs: Tensor, outputs: Tensor) -> str:
    half = _LENGTH // 2
    other_future = torch.cat([inputs[:half], 1 - inputs[half:]])
    if _describe_difference(_run_in_chunks(memory, other_future, [_LENGTH])[:half], outputs[:half]):
        return "It is not causal: an output depends on later inputs."
    continued = _run_in_chunks(memory, inputs, [half, _LENGTH - half])[half:]
    if not _describe_difference(continued, _run_in_chunks(memory, inputs[half:], [_LENGTH - half])):
        return "The carried state has no effect: start from the given state, and return the new one."
    return "The returned state must hold all that later outputs depend on."
