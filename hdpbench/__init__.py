"""A benchmark suite for Q-learners on history-dependent decision processes."""

from pkgutil import resolve_name
from typing import Any

from hdpbench.envs.gymnasium_registration import register_with_gymnasium

__version__ = "0.2.0"

# Each name is imported on first use, so that a table does not wait for torch or Numba.
_PUBLIC = {
    "run": "api.run",
    "load": "api.results",
    "load_reference": "api.results",
    "load_agent": "api.trained_agent",
    "check": "benchmark.checks",
    "tune": "benchmark.tuning.search",
    "signature": "agents.signature.transform",
    "read_candles": "prices.candles",
    "Agent": "agents.base",
    "AgentOptions": "agents.base",
    "Batch": "agents.base",
    "Step": "agents.base",
    "Memory": "agents.memories.base",
    "linear_scan": "agents.memories.scans.diagonal",
    "chrono_time_scales": "agents.memories.chrono",
    "Task": "envs.base",
    "MarketTask": "envs.market.tasks.market_task",
    "simulate_market": "envs.market.recording.standalone",
    "References": "envs.base",
    "Options": "core.options",
    "Problem": "core.problem",
    "Script": "core.problem",
    "NotApplicableError": "core.errors",
    "UserError": "core.errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'hdpbench' has no attribute {name!r}")
    return resolve_name(f"hdpbench.{_PUBLIC[name]}:{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_with_gymnasium()
