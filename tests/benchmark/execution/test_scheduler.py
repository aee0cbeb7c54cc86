"""Checkpoint bytes go to the store, and come back only to a worker that does not hold the run."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import hdpbench
from hdpbench.benchmark.execution import worker_pool
from hdpbench.benchmark.execution.messages import Job

MATRIX = {"agents": ["sig-q"], "envs": ["t-maze"], "seeds": 1, "steps": 20_000, "checkpoint_every": 0.01}


class RecordingExecutor(ThreadPoolExecutor):
    """With `forgets`, each continuation arrives as if at a machine whose workers do not hold the run."""

    def __init__(self, forgets):
        super().__init__(1)
        self.forgets, self.jobs = forgets, []

    def submit(self, function, job, *arguments):
        if isinstance(job, Job):
            self.jobs.append(job)
            for worker in (
                worker_pool._pools[arguments[0]]._idle if self.forgets and job.checkpoint_id else ()
            ):
                worker.checkpoint_id = None
        return super().submit(function, job, *arguments)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return hdpbench.run(MATRIX | {"checkpoint_every": 1000}, tmp_path_factory.mktemp("whole"), workers=1)


@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.slow
def test_a_checkpoint_is_sent_only_to_a_worker_without_the_run(
    tmp_path, uninterrupted, assert_same_results, forgets
):
    with RecordingExecutor(forgets) as executor:
        assert_same_results(hdpbench.run(MATRIX, tmp_path, executor=executor), uninterrupted)
    continued = sum(job.checkpoint_id is not None for job in executor.jobs)
    restored = sum(job.checkpoint is not None for job in executor.jobs)
    assert continued > 0 and restored == (continued if forgets else 0)
