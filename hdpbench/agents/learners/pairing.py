"""The agents whose option `memory` selects their memory."""

from typing import Annotated

from pydantic import AfterValidator, Field, create_model

from hdpbench.agents.learners.base import NeuralLearner, create_agent_class
from hdpbench.agents.learners.deep_q.learner import DeepQOptions
from hdpbench.agents.learners.on_policy.ppo import Ppo
from hdpbench.agents.learners.on_policy.pqn import Pqn
from hdpbench.agents.learners.r2d2 import R2d2
from hdpbench.agents.memories.base import Memory
from hdpbench.agents.memories.recurrent import Gru
from hdpbench.agents.registry import DEFAULT_MEMORY, MEMORY_OPTION, MEMORY_SUFFIX
from hdpbench.core.errors import UserError

_LEARNERS: dict[str, type[NeuralLearner]] = {"r2d2": R2d2, "pqn": Pqn, "ppo": Ppo}
_DESCRIPTION = "The memory, whose options it gains: a deep Q-learner's name without `-q`, or a plug-in's."


def create_paired_class(
    learner_name: str, memory_name: str, memory_class: type[Memory]
) -> type[NeuralLearner]:
    """Its options are the memory's too, so one class accepts only one value of `memory`."""
    short_name = memory_name.removesuffix(MEMORY_SUFFIX)
    learner_class = _LEARNERS[learner_name]
    # A memory may redefine the deep Q-learner's options, but cannot have meant another learner's.
    reserved = {MEMORY_OPTION, *learner_class.Options.model_fields} - DeepQOptions.model_fields.keys()
    for option in reserved & memory_class.Options.model_fields.keys():
        raise UserError(f"{memory_name!r} has an option {option!r}, as {learner_name} does; rename it")

    def validate_name(name: str) -> str:
        if name.removesuffix(MEMORY_SUFFIX) != short_name:
            raise ValueError(f"this row's memory is {short_name!r}; set it in the agent's entry or its sweep")
        return short_name

    agent_class = create_agent_class(learner_class, memory_class)
    agent_class.Options = create_model(
        agent_class.Options.__name__,
        __base__=agent_class.Options,
        __module__=__name__,
        memory=(
            Annotated[str, AfterValidator(validate_name)],
            Field(DEFAULT_MEMORY, description=_DESCRIPTION, validate_default=True),
        ),
    )
    return agent_class


GruR2d2, GruPqn, GruPpo = (create_paired_class(name, DEFAULT_MEMORY, Gru) for name in _LEARNERS)
