"""A limit on computation that counts operations, so that a result does not depend on the machine's speed."""

from hdpbench.core import heartbeat

_OPERATIONS_PER_CALL = 20_000
"""The interpreter's overhead around one kernel call."""


class OperationBudget:
    def __init__(self, operation_count: float) -> None:
        self.remaining = operation_count

    @property
    def is_exhausted(self) -> bool:
        return self.remaining <= 0

    def charge_call(self, operation_count: int) -> None:
        self.remaining -= operation_count + _OPERATIONS_PER_CALL
        heartbeat.record_progress()
