"""Where jobs go: threads that each supervise a local worker, a Dask cluster, or any `Executor`."""

import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from hdpbench.benchmark.execution.messages import Job, Reply
from hdpbench.benchmark.execution.worker_pool import Report, execute_job, shutdown_workers
from hdpbench.benchmark.training.provenance import Requirements, check_requirements, get_software
from hdpbench.core.errors import UserError

MAX_WORKERS = 1024
_REMOTE_SLOTS = 256
_CONNECT_SECONDS = 10
_TLS_ADVICE = (
    "TLS needs the paths DASK_DISTRIBUTED__COMM__TLS__CA_FILE, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT "
    "and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY in the environment, or the same in Dask's configuration"
)


class ExecutorHandle(NamedTuple):
    submit: Callable[[Job, Report], Future[Reply]]
    slots: int
    """The maximum number of pending jobs."""
    has_workers: Callable[[], bool] = lambda: True


def resolve_worker_count(workers: int | None) -> int:
    if workers is None:
        return os.process_cpu_count() or 1
    if isinstance(workers, bool) or not isinstance(workers, Integral) or not 1 <= workers <= MAX_WORKERS:
        raise UserError(f"workers = {workers!r}: expected an integer from 1 to {MAX_WORKERS}")
    return int(workers)


@contextmanager
def open_executor(
    workers: int | None = None, scheduler: str | None = None, executor: Any = None, device: str = "cpu"
) -> Iterator[ExecutorHandle]:
    """Leaving the block stops every worker, in whatever it is doing."""
    command_id, slots = uuid.uuid4().hex, resolve_worker_count(workers)
    with ExitStack() as stack:
        if scheduler is None and executor is None:
            threads = stack.enter_context(ThreadPoolExecutor(slots))
            stack.callback(shutdown_workers, command_id)
            yield ExecutorHandle(
                lambda job, report: threads.submit(execute_job, job, command_id, report), slots
            )
            return
        if scheduler is not None:
            executor = stack.enter_context(_connect(scheduler))
        requirements = Requirements(get_software(), device)

        def create_handle(remote: Executor) -> ExecutorHandle:
            # Each job carries the requirements too, for the workers that join later.
            return ExecutorHandle(
                lambda job, _: remote.submit(
                    partial(execute_job, requirements=requirements), job, command_id
                ),
                slots if workers else _REMOTE_SLOTS,
            )

        if isinstance(executor, Executor):
            stack.callback(shutdown_workers, command_id)
            _check_workers(lambda: executor.submit(check_requirements, requirements).result())
            yield create_handle(executor)
        elif hasattr(executor, "get_executor"):
            stack.callback(_shutdown_on_cluster, executor, command_id)
            _check_workers(lambda: executor.run(check_requirements, requirements))
            pool = create_handle(executor.get_executor(pure=False))
            yield pool._replace(has_workers=lambda: _has_dask_workers(executor))
        else:
            raise UserError("executor must be a concurrent.futures.Executor or a Dask Client")


def is_killed_worker(error: BaseException) -> bool:
    """Whether Dask gave up on a job after losing several workers that held it. Dask is optional."""
    return type(error).__name__ == "KilledWorker"


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UserError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    # Created in two steps to be closed on failure. Otherwise it hangs at exit, and prints a traceback.
    client = Client.__new__(Client)
    try:
        Client.__init__(client, address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # Dask's TLS setup raises the last two
        with suppress(AttributeError):  # an invalid address fails before the attributes exist
            client.close()
        advice = f"; {_TLS_ADVICE}" if str(address).startswith("tls://") else ""
        raise UserError(f"cannot reach a Dask scheduler at {address}: {error}{advice}") from None
    return client


def _has_dask_workers(client: Any) -> bool:
    try:
        return bool(client.nthreads())
    except Exception:  # the scheduler is unreachable; if it stays so, the jobs' futures report that
        return False


def _check_workers(probe: Callable[[], object]) -> None:
    try:
        probe()
    except ImportError as error:
        raise UserError(
            f"a worker lacks this version of hdpbench or a library that it needs: {error}"
        ) from None


def _shutdown_on_cluster(client: Any, command_id: str) -> None:
    with suppress(OSError):
        client.run(shutdown_workers, command_id, on_error="ignore")
