"""The table model of the text, Markdown, LaTeX and HTML formats. All of its strings are plain text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WINNER, RISING, NEVER_UPDATED, MIXED = "*", "↑", "#", "‡"


class FormattedValue(NamedTuple):
    """In a numeric column, `text` is right-aligned and `suffix` left-aligned, at the same position."""

    text: str
    interval: str = ""
    marks: str = ""
    sort_key: float | None = None
    """For a numeric column."""

    @property
    def suffix(self) -> str:
        return f"{self.interval} {self.marks}".rstrip()

    @property
    def is_bold(self) -> bool:
        return WINNER in self.marks


class TableColumn(NamedTuple):
    header: str
    values: Sequence[FormattedValue]
    is_numeric: bool = True


@dataclass
class Subtable:
    title: str
    caption: str
    """What the numbers mean."""
    protocol: str
    row_labels: TableColumn
    """Repeated in every block of a split subtable."""
    columns: Sequence[TableColumn]
    notes: Sequence[str] = ()


@dataclass
class Table:
    title: str
    warning: str
    protocol: str
    subtables: Sequence[Subtable]
    findings: Sequence[str]
    provenance: str

    def deduplicate_notes(self) -> Iterator[tuple[Subtable, list[str]]]:
        """Each subtable with the notes that no earlier one has, for formats that are read from the top."""
        seen: set[str] = set()
        for subtable in self.subtables:
            yield subtable, [note for note in subtable.notes if note not in seen]
            seen.update(subtable.notes)


def create_unique_slug(text: str, used_slugs: set[str]) -> str:
    """A new name that is safe for a file or a cross-reference. It is added to `used_slugs`."""
    name = stem = re.sub(r"[^a-z0-9]+", "-", text.lower())[:100].strip("-")
    number = 1
    while name in used_slugs:
        number += 1
        name = f"{stem}_{number}"
    used_slugs.add(name)
    return name


def sanitize_text(text: str) -> str:
    """Replace line breaks, terminal escapes and other control characters by spaces."""
    if text.isprintable():
        return text
    return "".join(" " if unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") else char for char in text)
