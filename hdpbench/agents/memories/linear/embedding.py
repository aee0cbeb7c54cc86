"""The layer before a linear recurrence, which cannot otherwise store a nonlinear function of one step."""

from typing import Any

from pydantic import Field
from torch import Tensor, nn

from hdpbench.agents.memories.base import Memory
from hdpbench.core import options as base
from hdpbench.core.problem import Problem


class EmbeddingOptions(base.Options):
    embedding: int = Field(0, ge=0, le=4096)
    """Input embedding: the size of a linear layer and ReLU before the recurrence. With 0 there is none."""


class EmbeddedMemory(Memory):
    """A memory whose recurrence reads `embed(inputs)`, which has `embedding_size` features."""

    family = "recurrent"

    def __init__(self, input_size: int, options: EmbeddingOptions, problem: Problem) -> None:
        super().__init__(input_size, options, problem)
        self.embedding_size = options.embedding or input_size
        self.embedding = nn.Linear(input_size, options.embedding) if options.embedding else None
        if self.embedding is not None:
            nn.init.kaiming_normal_(self.embedding.weight)

    @classmethod
    def search_space(cls, trial: Any) -> dict[str, Any]:
        return {"embedding": trial.suggest_categorical("embedding", [0, 16, 32])}

    def embed(self, inputs: Tensor) -> Tensor:
        return inputs if self.embedding is None else self.embedding(inputs).relu()
