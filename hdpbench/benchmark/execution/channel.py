"""The pipes between a worker process and its supervisor."""

import pickle
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any


class Channel:
    """A thread reads the pipe, so that `receive` can time out and a closed pipe is noticed immediately."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes], on_close: Callable[[], object]) -> None:
        self._writer = writer
        self._received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(reader, on_close), daemon=True).start()

    def send(self, message: object) -> None:
        # The outer pickle only frames the message, so that the reading thread imports nothing.
        pickle.dump(pickle.dumps(message), self._writer)
        self._writer.flush()

    def receive(self, timeout: float | None = None) -> Any:
        """The next message. Raises `queue.Empty` after `timeout` seconds, and `EOFError` once closed."""
        return pickle.loads(self._received.get(timeout=timeout and min(timeout, threading.TIMEOUT_MAX)))

    def _read(self, reader: IO[bytes], on_close: Callable[[], object]) -> None:
        with reader, suppress(Exception):
            while True:
                self._received.put(pickle.load(reader))
        on_close()
        self._received.put(b"")
