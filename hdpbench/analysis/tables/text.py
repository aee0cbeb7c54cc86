"""The table for a terminal."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len

from hdpbench.analysis.tables.layout import GAP, Block, ColumnLayout, format_rows, split_columns, wrap_text
from hdpbench.analysis.tables.model import FormattedValue, Table, sanitize_text

WIDTH = 80
_UNBREAKABLE = r" ± |Holm p [=<] | \[[-\d.,e+]+ (?=[-\d.,e+]+\])"


def render_text(table: Table) -> str:
    lines = _wrap_paragraphs(f"{table.title}: {table.protocol}", table.warning)
    for subtable, notes in table.deduplicate_notes():
        lines += ["", *_wrap_paragraphs(f"{subtable.title}: {subtable.caption}")]
        for block in split_columns(subtable, WIDTH):
            lines += ["", *_render_block(block)]
        lines += ["", *_wrap_paragraphs(*notes)] if notes else []
    lines += ["", "Findings", *_wrap_paragraphs(*(f"- {finding}" for finding in table.findings))]
    lines += ["", *_wrap_paragraphs(table.provenance)]
    return "\n".join(line.rstrip() for line in lines) + "\n"


def _wrap_paragraphs(*paragraphs: str) -> list[str]:
    lines = []
    for paragraph in paragraphs:
        text = re.sub(_UNBREAKABLE, lambda match: match[0].replace(" ", "\0"), sanitize_text(paragraph))
        width = WIDTH if cell_len(text) <= len(text) else WIDTH // 2  # some characters are two cells wide
        lines += textwrap.wrap(text, width, subsequent_indent="  ", break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _render_block(block: Block) -> Iterator[str]:
    header_height = max(len(layout.header_lines) for layout in block)
    headers = [[""] * (header_height - len(layout.header_lines)) + _format_header(layout) for layout in block]
    yield from _render_row(block, headers)
    yield "─" * (sum(layout.width + GAP for layout in block) - GAP)
    for row in format_rows(block, _format_value):
        yield from _render_row(block, row)


def _format_header(layout: ColumnLayout) -> list[str]:
    if not layout.column.is_numeric:
        return layout.header_lines
    return [" " * ((layout.width - cell_len(line)) // 2) + line for line in layout.header_lines]


def _format_value(layout: ColumnLayout, value: FormattedValue) -> list[str]:
    if not layout.column.is_numeric:
        return wrap_text(value.text, layout.text_width)
    margin = (layout.width - layout.text_width - layout.suffix_width + 1) // 2
    return [value.text.rjust(margin + layout.text_width) + value.suffix]


def _render_row(block: Block, texts: Sequence[Sequence[str]]) -> Iterator[str]:
    for line in zip_longest(*texts, fillvalue=""):
        pairs = zip(block, line, strict=True)
        yield "".join(text + " " * (layout.width + GAP - cell_len(text)) for layout, text in pairs)
