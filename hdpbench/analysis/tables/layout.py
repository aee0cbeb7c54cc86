"""Fitting a subtable to a width in characters, by wrapping labels and splitting its columns into blocks."""

import math
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from hdpbench.analysis.tables.model import FormattedValue, Subtable, TableColumn, sanitize_text

GAP = 2
_MAX_LABEL_WIDTH = 28
_MAX_HEADER_WIDTH = 18

WidthFunction = Callable[[str], int]


class ColumnLayout(NamedTuple):
    column: TableColumn
    header_lines: list[str]
    text_width: int
    suffix_width: int
    width: int


Block = list[ColumnLayout]
"""The columns that are printed together."""


def split_columns(subtable: Subtable, width: int, measure: WidthFunction = cell_len) -> Iterator[Block]:
    """The fewest blocks that fit, of about equal size. Each starts with the row labels."""
    labels = _compute_layout(subtable.row_labels, measure)
    layouts = [_compute_layout(column, measure) for column in subtable.columns]
    available = width - labels.width
    block_count = len(_pack_columns(layouts, available, len(layouts)))
    sizes = range(math.ceil(len(layouts) / block_count), len(layouts) + 1)
    candidates = (_pack_columns(layouts, available, size) for size in sizes)
    blocks = next(c for c in candidates if len(c) == block_count)
    if block_count > 2 and len(blocks[-1]) == 1 and len(blocks[-2]) > 2:  # avoid a last block of one column
        rebalanced = _pack_columns(blocks[-2][-1:] + blocks[-1], available, 2)
        blocks[-2:] = [blocks[-2][:-1], *rebalanced] if len(rebalanced) == 1 else blocks[-2:]
    return ([labels, *block] for block in blocks)


def format_rows[T](block: Block, format_value: Callable[[ColumnLayout, FormattedValue], T]) -> list[list[T]]:
    columns = ([format_value(layout, value) for value in layout.column.values] for layout in block)
    return list(map(list, zip(*columns, strict=True)))


def wrap_text(text: str, width: int, measure: WidthFunction = cell_len) -> list[str]:
    """Lines that break at spaces or hyphens where they can. Wide characters count double."""
    text = sanitize_text(text)
    if measure(text) <= width:
        return [text]
    lines = textwrap.wrap(text, max(1, width * cell_len(text) // measure(text)))
    return [piece for line in lines for piece in chop_cells(line, width)]


def _pack_columns(layouts: Block, available: int, max_count: int) -> list[Block]:
    blocks: list[Block] = []
    used = available + 1
    for layout in layouts:
        if used + GAP + layout.width > available or len(blocks[-1]) == max_count:
            blocks.append([])
            used = 0
        blocks[-1].append(layout)
        used += GAP + layout.width
    return blocks


def _compute_layout(column: TableColumn, measure: WidthFunction) -> ColumnLayout:
    lines = (line for value in column.values for line in wrap_text(value.text, _MAX_LABEL_WIDTH, measure))
    text_width = max(map(measure, lines), default=0)
    suffix_width = max((len(value.suffix) for value in column.values), default=0)
    longest_word = max(map(measure, sanitize_text(column.header).split()), default=0)
    width = text_width + suffix_width
    header_lines = wrap_text(column.header, max(width, min(longest_word, _MAX_HEADER_WIDTH), 12), measure)
    width = max(width, *map(measure, header_lines), 0)
    return ColumnLayout(column, header_lines, text_width, suffix_width, width)
