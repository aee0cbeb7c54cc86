"""Keeps Python's garbage collector out of large imports, where it takes a fifth of the time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_gc() -> Iterator[None]:
    """Libraries such as torch make many lasting objects, which would be scanned again and again."""
    enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # the pair moves everything to the oldest generation, without a scan
        if enabled:
            gc.enable()
