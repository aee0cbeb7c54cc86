"""The built-in agents."""

from typing import TYPE_CHECKING

from hdpbench.core.registry import Registry

if TYPE_CHECKING:
    from hdpbench.agents.base import Agent

PAIRED_LEARNERS = "r2d2", "pqn", "ppo"
"""The built-in agents that take any memory, by `MEMORY_OPTION`."""
MEMORY_OPTION, DEFAULT_MEMORY = "memory", "gru"
MEMORY_SUFFIX = "-q"
"""A memory is registered as the deep Q-learner that has it."""

AGENTS: Registry[Agent] = Registry(
    "agent",
    {
        "sig-q": "hdpbench.agents.learners.sig_q.agent:SigQ",
        "sig-lsq": "hdpbench.agents.learners.sig_lsq.agent:SigLsq",
        "sig-mlp-q": "hdpbench.agents.learners.deep_q.agents:SigMlpQ",
        "sig-fading-q": "hdpbench.agents.learners.deep_q.agents:SigFadingQ",
        "rnn-q": "hdpbench.agents.learners.deep_q.agents:RnnQ",
        "gru-q": "hdpbench.agents.learners.deep_q.agents:GruQ",
        "lstm-q": "hdpbench.agents.learners.deep_q.agents:LstmQ",
        "lmu-q": "hdpbench.agents.learners.deep_q.agents:LmuQ",
        "lru-q": "hdpbench.agents.learners.deep_q.agents:LruQ",
        "mingru-q": "hdpbench.agents.learners.deep_q.agents:MinGruQ",
        "ffm-q": "hdpbench.agents.learners.deep_q.agents:FfmQ",
        "deltanet-q": "hdpbench.agents.learners.deep_q.agents:DeltaNetQ",
        "mamba-q": "hdpbench.agents.learners.deep_q.agents:MambaQ",
        "transformer-q": "hdpbench.agents.learners.deep_q.agents:TransformerQ",
        "stack-q": "hdpbench.agents.learners.deep_q.agents:StackQ",
        "mlp-q": "hdpbench.agents.learners.deep_q.agents:MlpQ",
        "r2d2": "hdpbench.agents.learners.pairing:GruR2d2",
        "pqn": "hdpbench.agents.learners.pairing:GruPqn",
        "ppo": "hdpbench.agents.learners.pairing:GruPpo",
        "td3": "hdpbench.agents.learners.td3.agent:Td3",
        "random": "hdpbench.agents.scripted:Random",
        "baseline": "hdpbench.agents.scripted:Baseline",
        "optimal": "hdpbench.agents.scripted:Optimal",
    },
)
