"""The network of a neural learner: input standardisation, a memory, a head and value normalisation."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import cast

import numpy as np
import torch
from torch import Tensor

from hdpbench.agents.common.fused import FusedModule
from hdpbench.agents.common.heads import Head
from hdpbench.agents.common.normalization import RunningMeanStd, ValueNormalizer
from hdpbench.agents.common.optimizers import Array
from hdpbench.agents.common.packed_sequences import PackedSequences, PaddedGroup, group_sequences
from hdpbench.agents.common.sequence_buffers import Sequences
from hdpbench.agents.memories.base import Memory
from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float32Array

_MAX_GATHERED_FRACTION = 0.75
"""Of a batch's rows. For more, gathering them costs more than the head saves on the others."""

Backward = Callable[[Float32Array], Sequence[Array]]
"""Maps the gradient of some outputs to that of each trainable parameter."""


class Network:
    """`scale` maps its outputs to values. It is the identity until a learner calibrates it."""

    checkpointed = ("standardise", "memory", "head", "scale")  # also the keys of stored weights

    def __init__(self, memory: Memory, head: Head, device: str) -> None:
        self.device = torch.device(device)
        self.memory, self.head = memory.to(self.device), head.to(self.device)
        self.standardise, self.scale = RunningMeanStd(memory.input_size), ValueNormalizer()
        self._memory_parameters: list[Tensor] = list(self.memory.parameters())
        self._is_on_cpu = self.device.type == "cpu"
        # A subclass that overrides `forward` computes something other than its inherited compiled path.
        is_fused = self._is_on_cpu and type(memory).forward is FusedModule.forward
        self._fused_memory = cast(FusedModule, memory) if is_fused else None

    def parameters(self) -> list[Tensor]:
        return [*self._memory_parameters, *self.head.tensors]

    def create_target(self) -> Network:
        """A target network for `polyak_update`. It has its own parameters, and shares both normalisers."""
        target = deepcopy(self)
        target.standardise, target.scale = self.standardise, self.scale
        return target

    def step(self, standardized_inputs: Float32Array, state: Array) -> tuple[Float32Array, Array]:
        """The outputs after one more input per episode, and the new recurrent state.

        The state is a tensor, except that a compiled memory returns an array, and takes either.
        """
        inputs = standardized_inputs
        if self._fused_memory is not None:
            (features, state), _ = self._fused_memory.forward_in_arrays(inputs[None], np.asarray(state))
            return self.head.forward_in_arrays(features[0], inputs)[0][0], state
        with torch.no_grad():
            outputs, state = self.memory(self.to_tensor(inputs[None]), state)
            if (dtype := outputs.dtype) is not torch.float32:
                raise UserError(f"the memory's forward returned {dtype} outputs; expected torch.float32")
            if self._is_on_cpu:
                return self.head.forward_in_arrays(outputs.numpy()[0], inputs)[0][0], state
            return self.head(outputs[0], self.to_tensor(inputs))[0].numpy(force=True), state

    def unroll(self, sequences: Sequences) -> Tensor:
        """The outputs at every row, as (time, batch, outputs), under autograd."""
        row_count, batch_size, columns = sequences.table.shape
        inputs = self.to_tensor(self.standardise(sequences.table.reshape(-1, columns)))
        features, _ = self.memory(inputs.view(row_count, batch_size, -1), self.to_tensor(sequences.states))
        return self.head(features.flatten(0, 1), inputs)[0].view(row_count, batch_size, -1)

    def unroll_with_backward(
        self, sequences: Sequences, is_needed: BoolArray | None = None
    ) -> tuple[Float32Array, Backward]:
        """`unroll` for a loss that is computed in arrays. On a CPU, compiled modules bypass autograd.

        Where the (time, batch) mask `is_needed` is false, the outputs may be 0 and their gradient must be.
        """
        if not self._is_on_cpu:
            return self._create_backward(self.unroll(sequences), self.parameters())
        row_count, batch_size, columns = sequences.table.shape
        inputs = self.standardise(sequences.table.reshape(-1, columns))
        sequence_inputs = inputs.reshape(row_count, batch_size, -1)
        features, memory_backward = self._unroll_memory(sequence_inputs, sequences.states)
        if is_needed is None or np.count_nonzero(is_needed) > _MAX_GATHERED_FRACTION * is_needed.size:
            return self._apply_head(features, inputs, memory_backward)

        def scatter(rows: Float32Array) -> Float32Array:
            full = np.zeros((row_count, batch_size, rows.shape[2]), np.float32)
            full[is_needed] = rows[:, 0]
            return full

        backward_memory = memory_backward and (lambda d_features: memory_backward(scatter(d_features)))
        outputs, backward = self._apply_head(
            features[is_needed][:, None], sequence_inputs[is_needed], backward_memory
        )
        return scatter(outputs), lambda d_outputs: backward(d_outputs[is_needed])

    def unroll_packed(
        self, sequences: PackedSequences, inputs: Float32Array | None = None
    ) -> tuple[Float32Array, Backward]:
        """As `unroll_with_backward`, on standardised `inputs`, which by default are the table's own.

        A memory has no reset mask, so it gets each sequence as one of a batch. The head skips the padding.
        """
        rows = np.ascontiguousarray(
            (sequences.table if inputs is None else inputs)[:, 0, : self.memory.input_size]
        )
        groups = group_sequences(sequences.row_counts)
        if not self._is_on_cpu:
            outputs = self._unroll_groups_in_torch(rows, sequences.states, groups)
            return self._create_backward(outputs, self.parameters())
        features, backwards = np.empty((len(rows), self.memory.output_size), np.float32), []
        for group in groups:
            padded, backward = self._unroll_memory(
                group.pad_with_last_rows(rows), sequences.states[group.indices]
            )
            if padded.shape != (expected := (*group.shape, features.shape[1])):  # the kernel checks no bounds
                raise UserError(
                    f"the memory's forward returned outputs of shape {padded.shape}; expected {expected}"
                )
            group.pack(padded, features)
            backwards += [(group, backward)] if backward else []

        def backward_memory(d_features: Float32Array) -> Sequence[Array]:
            parts = [backward(group.pad_with_zeros(d_features[:, 0])) for group, backward in backwards]
            return [sum(others, first) for first, *others in zip(*parts, strict=True)]

        return self._apply_head(features[:, None], rows, backward_memory if backwards else None)

    def advance_state(self, table: Float32Array, states: Float32Array) -> Float32Array:
        """The recurrent states after the table's rows, which are (time, batch, columns)."""
        inputs = self.standardise(table.reshape(-1, table.shape[2])).reshape(*table.shape[:2], -1)
        with torch.no_grad():
            return to_array(self.memory(self.to_tensor(inputs), self.to_tensor(states))[1])

    def to_tensor(self, array: Float32Array) -> Tensor:
        return torch.from_numpy(array) if self._is_on_cpu else torch.from_numpy(array).to(self.device)

    def _apply_head(
        self, features: Float32Array, inputs: Float32Array, memory_backward: Backward | None
    ) -> tuple[Float32Array, Backward]:
        """`features` and the outputs are (time, batch, ...), and `inputs` has a row for each pair."""
        (outputs,), tape = self.head.forward_in_arrays(features.reshape(len(inputs), -1), inputs)

        def backward(d_outputs: Float32Array) -> Sequence[Array]:
            arrays = self.head.backward_in_arrays(
                tape, d_outputs.reshape(outputs.shape), bool(memory_backward)
            )
            d_features, gradients = arrays[0], _select_trainable(arrays[1:], self.head.tensors)
            if memory_backward is None or d_features is None:
                return gradients
            return [*memory_backward(d_features.reshape(features.shape)), *gradients]

        return outputs.reshape(*features.shape[:2], -1), backward

    def _unroll_groups_in_torch(
        self, rows: Float32Array, states: Float32Array, groups: list[PaddedGroup]
    ) -> Tensor:
        features = torch.empty(len(rows), self.memory.output_size, device=self.device)
        for group in groups:
            padded, _ = self.memory(
                self.to_tensor(group.pad_with_last_rows(rows)), self.to_tensor(states[group.indices])
            )
            times, columns, packed_rows = group.list_rows()
            features[packed_rows] = padded[times, columns]
        return self.head(features, self.to_tensor(rows))[0][:, None]

    def _unroll_memory(
        self, inputs: Float32Array, states: Float32Array
    ) -> tuple[Float32Array, Backward | None]:
        """The features, and their backward pass unless the memory has no parameter."""
        parameters = self._memory_parameters
        if (fused := self._fused_memory) is not None:
            (features, _), tape = fused.forward_in_arrays(inputs, states)
            return features, lambda d: _select_trainable(
                fused.backward_in_arrays(tape, d, False)[1:], parameters
            )
        outputs, _ = self.memory(torch.from_numpy(inputs), torch.from_numpy(states))
        return self._create_backward(outputs, parameters) if parameters else (outputs.numpy(force=True), None)

    def _create_backward(self, outputs: Tensor, parameters: list[Tensor]) -> tuple[Float32Array, Backward]:
        def backward(d_outputs: Float32Array) -> Sequence[Array]:
            trainable = _select_trainable(parameters, parameters)
            if not outputs.requires_grad:
                return [torch.zeros_like(parameter) for parameter in trainable]
            return torch.autograd.grad(outputs, trainable, self.to_tensor(d_outputs), materialize_grads=True)

        return outputs.numpy(force=True), backward


def to_array(state: Array) -> Float32Array:
    return state.numpy(force=True) if isinstance(state, Tensor) else state


def _select_trainable[T](values: Sequence[T], parameters: Sequence[Tensor]) -> list[T]:
    return [value for value, parameter in zip(values, parameters, strict=True) if parameter.requires_grad]
