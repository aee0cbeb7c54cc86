"""Runs what the shipped reference lacks after a change of code, and packs it again.

python -m hdpbench.benchmark.renew_reference [DIRECTORY]
"""

import sys

from hdpbench.benchmark.config.selection import create_plan
from hdpbench.benchmark.execution.executors import open_executor
from hdpbench.benchmark.execution.progress import ProgressDisplay
from hdpbench.benchmark.execution.scheduler import run_jobs
from hdpbench.core.errors import UserError
from hdpbench.results.packed import REFERENCE, PackedStore, pack
from hdpbench.results.store import Store


def renew_reference(store: Store) -> None:
    plan, shipped = create_plan("reference"), PackedStore(REFERENCE)
    sources = store, shipped
    missing = [job for job in plan.list_jobs() if not any(s.is_finished(job.spec.key) for s in sources)]
    with open_executor() as pool, store.lock_for_writing(), ProgressDisplay(missing) as display:
        run_jobs(missing, pool, display, store)
    pack(plan.create_manifest("hdpbench run reference"), sources, REFERENCE)


if __name__ == "__main__":
    try:
        renew_reference(Store(sys.argv[1] if sys.argv[1:] else "results/reference"))
    except UserError as error:
        sys.exit(f"error: {error}")
