"""The commands, library versions and machines that produced runs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hdpbench.results.packed import PackedStore
from hdpbench.results.run_set import Run, RunSet

_MAX_COMMAND_LENGTH = 240


class Machine(NamedTuple):
    """CPU seconds are comparable only within one machine."""

    is_reference: bool
    """Equal hardware names do not show that the shipped runs were timed on the user's machine."""
    hardware: str


def get_machine(run: Run) -> Machine:
    provenance = run.record.provenance if run.record else {}
    hardware = (
        f"{key} {provenance[key]}" for key in ("processor", "system", "cores", "gpu") if key in provenance
    )
    return Machine(isinstance(run.store, PackedStore), ", ".join(hardware) or "unrecorded hardware")


def describe_machines(machines: Iterable[Machine]) -> dict[Machine, str]:
    """In an order that does not depend on that of the runs."""
    ordered = sorted(set(machines))
    has_local = any(not machine.is_reference for machine in ordered)
    return {m: "the reference's, " * (m.is_reference and has_local) + m.hardware for m in ordered}


def list_commands(results: RunSet) -> list[str]:
    """A manifest that several commands extended has one command per line."""
    lines = (line for manifest in results.manifests for line in manifest.command.split("\n"))
    return list(dict.fromkeys(filter(None, lines)))


def collect_provenance(results: RunSet) -> dict[str, str]:
    """Each library version and hardware field, with differing values joined."""
    return {key: " / ".join(sorted(values)) for key, values in _collect_values(results.all_runs).items()}


def describe_provenance(results: RunSet) -> str:
    versions = ", ".join(f"{name} {value}" for name, value in collect_provenance(results).items())
    command = "; ".join(map(_truncate_command, list_commands(results)))
    return f"Reproduce with: {command}" + (f" ({versions})" if versions else "")


def describe_mixed_provenance(runs: Sequence[Run]) -> str:
    """The versions and machines in which `runs` differ, or an empty string."""
    differences = [f"{key} {' / '.join(sorted(v))}" for key, v in _collect_values(runs).items() if len(v) > 1]
    if len({isinstance(run.store, PackedStore) for run in runs}) > 1:
        differences.append("your runs / the reference's")
    return ", ".join(differences)


def _collect_values(runs: Iterable[Run]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = {}
    for run in runs:
        for key, value in run.record.provenance.items() if run.record else ():
            values.setdefault(key, set()).add(value)
    return values


def _truncate_command(command: str) -> str:
    if len(command) <= _MAX_COMMAND_LENGTH:
        return command
    return f"{command[:_MAX_COMMAND_LENGTH]}... (in full in the report, the CSV and the JSON)"
