"""The deep Q-learner with each memory."""

from functools import cache

from hdpbench.agents.learners.base import create_agent_class
from hdpbench.agents.learners.deep_q.learner import DeepQ
from hdpbench.agents.memories.base import Memory
from hdpbench.agents.memories.linear.deltanet import DeltaNet
from hdpbench.agents.memories.linear.ffm import Ffm
from hdpbench.agents.memories.linear.lru import Lru
from hdpbench.agents.memories.linear.mamba import Mamba
from hdpbench.agents.memories.linear.mingru import MinGru
from hdpbench.agents.memories.lmu import Lmu
from hdpbench.agents.memories.recurrent import Gru, Lstm, Rnn
from hdpbench.agents.memories.signature import FadingSignature, Signature
from hdpbench.agents.memories.stack import NoMemory, Stack
from hdpbench.agents.memories.transformer import Transformer


@cache
def create_deep_q_class(memory_class: type[Memory]) -> type[DeepQ]:
    """The deep Q-learner with this memory."""
    attributes = {"__doc__": memory_class.__doc__, "__module__": __name__}
    class_name = f"{memory_class.__name__}Q"
    return create_agent_class(DeepQ, memory_class, memory_class.learner_defaults, class_name, **attributes)


RnnQ = create_deep_q_class(Rnn)
GruQ = create_deep_q_class(Gru)
LstmQ = create_deep_q_class(Lstm)
StackQ = create_deep_q_class(Stack)
MlpQ = create_deep_q_class(NoMemory)
LmuQ = create_deep_q_class(Lmu)
LruQ = create_deep_q_class(Lru)
MinGruQ = create_deep_q_class(MinGru)
FfmQ = create_deep_q_class(Ffm)
DeltaNetQ = create_deep_q_class(DeltaNet)
MambaQ = create_deep_q_class(Mamba)
TransformerQ = create_deep_q_class(Transformer)
SigMlpQ = create_deep_q_class(Signature)
SigFadingQ = create_deep_q_class(FadingSignature)
