"""Clocks that exclude Numba's compile time, which would otherwise be charged to the first run."""

from collections.abc import Callable
from time import monotonic, process_time
from typing import Any

from numba.core import event


class CompilationListener(event.Listener):
    """Calls `callback(True)` when Numba starts to compile or load its cache, and `callback(False)` after."""

    def __init__(self, callback: Callable[[bool], None]) -> None:
        self.callback = callback
        self.depth = 0
        event.register("numba:compiler_lock", self)

    def on_start(self, _: Any) -> None:
        self.depth += 1
        if self.depth == 1:
            self.callback(True)

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.callback(False)


def _exclude_compilation(clock: Callable[[], float]) -> Callable[[], float]:
    compiler_seconds = 0.0

    def accumulate(is_start: bool) -> None:
        nonlocal compiler_seconds
        compiler_seconds += -clock() if is_start else clock()

    CompilationListener(accumulate)
    return lambda: clock() - compiler_seconds


get_cpu_seconds = _exclude_compilation(process_time)
get_wall_seconds = _exclude_compilation(monotonic)
