"""The table as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hdpbench.analysis.tables.layout import Block, ColumnLayout, format_rows, split_columns
from hdpbench.analysis.tables.model import FormattedValue, Subtable, Table, sanitize_text

WIDTH = 120

_INLINE_SYNTAX = r"[\\`*_\[\]<>|&~$@]|:(?=//|\w+:)|(?<=www)\."
_BLOCK_SYNTAX = r"^[#+=-](?!\d)"


def render_markdown(table: Table) -> str:
    parts = [f"**{escape_markdown(table.title.strip())}**: {escape_markdown(table.protocol)}"]
    parts += [f"**{table.warning}**"] if table.warning else []
    for subtable, notes in table.deduplicate_notes():
        parts += render_subtable(replace(subtable, notes=notes))
    parts += ["**Findings**", render_bullets(table.findings), escape_markdown(table.provenance)]
    return "\n\n".join(parts) + "\n"


def render_subtable(subtable: Subtable) -> list[str]:
    """As paragraphs. An empty subtable has none."""
    if not subtable.columns:
        return []
    heading = f"**{escape_markdown(subtable.title.strip())}**: {escape_markdown(subtable.caption)}"
    tables = ["\n".join(_render_block(block)) for block in split_columns(subtable, WIDTH)]
    return [heading, *tables, *([render_bullets(subtable.notes)] if subtable.notes else [])]


def escape_markdown(text: str) -> str:
    escaped = re.sub(f"{_INLINE_SYNTAX}|{_BLOCK_SYNTAX}", r"\\\g<0>", sanitize_text(text))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def render_bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {escape_markdown(sentence.strip())}" for sentence in sentences)


def _render_block(block: Block) -> Iterator[str]:
    yield _format_row([escape_markdown(layout.column.header) for layout in block])
    yield _format_row(["---:" if layout.column.is_numeric else ":---" for layout in block])
    yield from map(_format_row, format_rows(block, _format_value))


def _format_value(layout: ColumnLayout, value: FormattedValue) -> str:
    if not layout.column.is_numeric:
        return escape_markdown(value.text)
    number = value.text + value.interval
    marks = value.marks.replace("*", r"\*")
    return f"**{number}** {marks}" if value.is_bold else f"{number} {marks}".rstrip()


def _format_row(texts: Sequence[str]) -> str:
    return f"| {' | '.join(texts)} |"
