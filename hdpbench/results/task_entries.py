"""Combines the skills and score scales of two tables' task entries. They are no part of a run's identity."""

from collections.abc import Mapping

from hdpbench.core.errors import UserError
from hdpbench.results.schema import Rung, TaskEntry

Entries = Mapping[str, TaskEntry]
"""By label."""


def combine_entries(preferred: Entries, other: Entries) -> dict[str, TaskEntry]:
    """The entries of both, with `preferred` first. Where it has no rung or no scale, `other`'s is used."""
    combined = dict(preferred)
    for label, entry in other.items():
        kept = preferred.get(label) or entry.model_copy(update={"rung": None})
        rung = kept.rung or _fit_rung(entry, preferred)
        combined[label] = kept.model_copy(update={"rung": rung, "scale": kept.scale or entry.scale})
    return combined


def merge_entries(known: Entries, new: Entries, new_at: str, known_at: str) -> dict[str, TaskEntry]:
    """As `combine_entries`, but a contradiction is an error. Of two nested ladders, the longer is used."""
    for label, entry in new.items():
        if label in known and entry.scale and known[label].scale not in (None, entry.scale):
            raise UserError(
                f"{label!r} has another score_floor or score_ceiling {new_at} than {known_at}; "
                "set the same in both matrices and run one again, which reuses its runs"
            )
    longest = {entry.rung.skill: entry.rung.sizes for entry in known.values() if entry.rung}
    for rung in (entry.rung for entry in new.values() if entry.rung):
        if _is_subsequence(longest.get(rung.skill, []), rung.sizes):
            longest[rung.skill] = rung.sizes
    extended = {
        label: entry.model_copy(update={"rung": _set_sizes(entry.rung, longest[entry.rung.skill])})
        for label, entry in known.items()
        if entry.rung
    }
    known = {**known, **extended}
    for entry in new.values():
        if entry.rung and not (
            _fit_rung(entry, known) and _is_subsequence(entry.rung.sizes, longest[entry.rung.skill])
        ):
            raise UserError(
                f"the skill {entry.rung.skill!r} has another ladder {new_at} than {known_at}; "
                "rename it in one matrix and run that again, which reuses its runs"
            )
    return combine_entries(known, new)


def _fit_rung(entry: TaskEntry, preferred: Entries) -> Rung | None:
    """The entry's rung on the ladder that `preferred` has for its skill, or None if it does not fit there."""
    if (rung := entry.rung) is None:
        return None
    fitted = rung
    for other in preferred.values():
        if other.rung is None or other.rung.skill != rung.skill:
            continue
        is_taken = (other.rung.size, other.is_twin) == (
            rung.size,
            entry.is_twin,
        ) and other.label != entry.label
        is_same_sweep = (other.name, other.rung.option) == (entry.name, rung.option)
        if is_taken or not is_same_sweep or rung.size not in other.rung.sizes:
            return None
        fitted = _set_sizes(rung, other.rung.sizes)
    return fitted


def _set_sizes(rung: Rung, sizes: list[object]) -> Rung:
    return rung.model_copy(update={"sizes": sizes})


def _is_subsequence(part: list[object], whole: list[object]) -> bool:
    return part == [size for size in whole if size in part]
