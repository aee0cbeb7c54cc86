"""String helpers for messages, tables and name lists."""

from collections.abc import Collection, Iterable


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def split_names(names: Iterable[str], valid: Collection[str]) -> list[str]:
    """Split a string at its commas, except for those inside a valid name."""
    if not isinstance(names, str):
        return list(names)
    pieces, found = names.split(","), []
    while pieces:
        ends = range(len(pieces), 1, -1)
        end = next((end for end in ends if ",".join(pieces[:end]).strip() in valid), 1)
        found.append(",".join(pieces[:end]).strip())
        del pieces[:end]
    return [name for name in found if name]
