"""The process that executes jobs. It reads them from standard input, and exits when that closes."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from hdpbench.benchmark.execution.channel import Channel
from hdpbench.core import heartbeat
from hdpbench.core.gc_control import pause_gc


def main() -> None:
    directory = Path(sys.argv[1])
    del os.environ["PYTHONPATH"]  # the command's sys.path, which would break any other Python started here
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a plug-in prints must reach neither the replies nor the table
    sys.stdout = sys.stderr  # which escapes the characters that its encoding lacks
    heartbeat.state = heartbeat.map_state(directory)
    # The pipe closes however the command ends, so no worker outlives it.
    channel = Channel(requests, replies, on_close=partial(_terminate, directory))
    with pause_gc():  # after the channel has started, since it takes a while
        from hdpbench.benchmark.execution.job_runner import JobRunner

    runner = JobRunner(directory, channel.send)
    with suppress(BrokenPipeError):
        while True:
            channel.send(runner.run_job(channel.receive()))
    _terminate(directory)


def _terminate(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)  # it leads its own group, which holds all that it started
    os._exit(0)


if __name__ == "__main__":
    main()
