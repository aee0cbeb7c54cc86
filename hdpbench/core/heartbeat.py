"""Memory through which a worker shows its supervisor that steps complete, without a message per step."""

import mmap
from pathlib import Path
from time import monotonic
from typing import Any

TIMESTAMP, STEP_COUNT = 0, 1
_BYTE_COUNT = 16

state: Any = memoryview(bytearray(_BYTE_COUNT)).cast("d")
"""The `monotonic` time of the latest progress, and the number of steps in the call that has run since."""


def record_progress(step_count: int = 1) -> None:
    """Restart the `hang_limit` timer, before a call that takes `step_count` steps."""
    state[TIMESTAMP] = monotonic()
    state[STEP_COUNT] = step_count


def map_state(directory: Path) -> Any:
    """A `state` that is shared by all processes that map the same `directory`."""
    with (directory / "heartbeat").open("a+b") as file:
        file.truncate(_BYTE_COUNT)
        return memoryview(mmap.mmap(file.fileno(), _BYTE_COUNT)).cast("d")
