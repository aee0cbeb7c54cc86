"""A script under another interpreter that answers JSON requests, and that cannot outlive this process."""

import json
import os
import select
import signal
import subprocess
from collections import deque
from contextlib import suppress
from pathlib import Path
from socket import socketpair
from subprocess import DEVNULL, PIPE
from threading import Thread
from time import monotonic
from typing import Any

from hdpbench.core.errors import UserError

GRACE_SECONDS = 2.0
POLL_MILLISECONDS = 100

# The watchdog's input closes when this process ends, however it ends. As a separate process, it works even
# while the child is blocked in native code, and it kills the child's whole process group.
WATCHDOG_SCRIPT = 'read line; kill -s KILL -- "-$0"'


class ChildProcess:
    """The script's standard input and output are one socket, on which it answers each line with one line."""

    def __init__(self, python: str, script: Path, timeout: float) -> None:
        if os.name != "posix":
            raise UserError("running another interpreter needs Linux or macOS")
        self.python, self.timeout = python, timeout
        # -E ignores PYTHONPATH and the like, which describe this interpreter and would break another.
        command = [os.path.expanduser(python), "-uE", str(script)]  # noqa: PTH111 (Path drops a leading ./)
        self._socket, child_end = socketpair()
        try:
            with child_end:
                descriptor = child_end.fileno()
                self._process: Any = subprocess.Popen(
                    command, stdin=descriptor, stdout=descriptor, stderr=PIPE, start_new_session=True
                )
        except OSError as error:
            raise UserError(f"cannot start the interpreter {python}: {error.strerror}") from None
        command = ["/bin/sh", "-c", WATCHDOG_SCRIPT, str(self._process.pid)]
        self._watchdog = subprocess.Popen(
            command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
        )
        self._replies = os.fdopen(self._socket.fileno(), "rb", closefd=False)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._last_output: deque[bytes] = deque(maxlen=1)
        self._output_reader = Thread(target=self._read_output, daemon=True)
        self._output_reader.start()

    def call(self, method: str, *arguments: Any) -> Any:
        """The result of one remote call. Any failure stops the child."""
        if self._replies.closed:
            raise UserError(f"the process under {self.python} has been stopped")
        try:
            reply = json.loads(self._request(method, arguments))
            if "error" in reply:
                raise UserError(f"the environment failed under {self.python}: {reply['error']}")
        except BaseException:
            self.close(grace_seconds=0)
            raise
        return reply["result"]

    def close(self, grace_seconds: float = GRACE_SECONDS) -> None:
        if self._replies.closed:
            return
        self._replies.close()
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        self._watchdog.communicate()
        self._process.kill()
        self._process.wait()
        self._output_reader.join(GRACE_SECONDS)

    def _request(self, method: str, arguments: tuple[Any, ...]) -> bytes:
        deadline = monotonic() + self.timeout
        with suppress(OSError):  # the exit status gives the cause
            self._socket.sendall(json.dumps([method, *arguments]).encode() + b"\n")
            # A forked process can hold the socket open after the child has exited.
            while not self._poller.poll(POLL_MILLISECONDS):
                if self._process.poll() is not None or monotonic() > deadline:
                    break
            else:
                if (reply := self._replies.readline()).endswith(b"\n"):
                    return reply
        try:
            status = self._process.wait(deadline - monotonic())
            cause = f"exited with status {status} during {method}"
            if status < 0:
                cause = f"was killed ({signal.strsignal(-status)}) during {method}"
        except subprocess.TimeoutExpired:
            cause = f"did not finish {method} within timeout = {self.timeout:g} s, and was stopped"
        self.close(grace_seconds=0)
        if self._last_output:
            cause += f"; its last output was: {self._last_output[0].decode(errors='backslashreplace')[:300]}"
        raise UserError(f"the process under {self.python} {cause}")

    def _read_output(self) -> None:
        """Drain the pipe, so that the child never blocks on it."""
        with self._process.stderr as output:
            while line := output.readline(1 << 16):
                self._last_output.extend(line.strip().splitlines())
