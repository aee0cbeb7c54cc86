"""Locating the table in a CSV or Parquet file: its separator, its header rows and its data rows."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
from pyarrow.parquet import ParquetFile

from hdpbench.core.errors import UserError
from hdpbench.core.problem import Int64Array
from hdpbench.prices.reading.headers import count_prices
from hdpbench.prices.reading.text_column import looks_like_time, looks_like_value

MAX_ROWS = 20_000_000
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_SAMPLE_ROWS = 200
_CHUNK_SIZE = 1 << 20
_HEAD_SIZE = 1 << 18
_MIN_BAR_VALUES = 4
"""A row with this many numbers or times is not a title, header or footnote."""


type Chunk = tuple[list[pa.Array], Int64Array]
"""Some rows of the selected columns, as text, and the rows' numbers."""


class Table(ABC):
    description: str
    separator: str | None = None
    has_plain_numbers: bool
    """Whether the format rules out a point as the thousands separator."""
    header_rows: list[list[str]]
    """The rows of text above the data."""
    sample: list[list[str]]
    """The first rows of data, all of one length."""
    malformed_rows: dict[int, str]
    """After `read`, the error message for each row of data that has the wrong length."""

    @abstractmethod
    def _read_chunks(self, columns: list[int]) -> Iterator[Chunk]: ...

    def read(self, columns: list[int]) -> tuple[list[pa.ChunkedArray], Int64Array]:
        """These columns as trimmed text, and each row's number in the file."""
        self.malformed_rows = {}
        # Each chunk is trimmed as it is read and never concatenated, so that the text is held only once.
        chunks = (([*map(pc.utf8_trim_whitespace, text)], rows) for text, rows in self._read_chunks(columns))
        texts, rows = zip(*chunks, strict=True)
        return [pa.chunked_array(column) for column in zip(*texts, strict=True)], np.concatenate(rows)


def open_table(file: Path, encoding: str) -> Table:
    with file.open("rb") as stream:
        magic = stream.read(4)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise UserError("this is a workbook or a zip archive; save or unpack it as CSV")
    return ParquetTable(file) if magic == b"PAR1" else TextTable(file, encoding)


class ParquetTable(Table):
    description = "Parquet"

    def __init__(self, file: Path) -> None:
        self.file = file
        with ParquetFile(file) as parquet:
            _check_row_count(parquet.metadata.num_rows)
            if not parquet.metadata.num_rows:
                raise UserError("too few rows: it holds no candles")
            head = next(parquet.iter_batches(_SAMPLE_ROWS))
        self.header_rows = [head.schema.names]
        self.has_plain_numbers = any(map(pa.types.is_floating, head.schema.types))
        self.sample = [
            list(row) for row in zip(*(_cast_to_text(c).to_pylist() for c in head.columns), strict=True)
        ]

    def _read_chunks(self, columns: list[int]) -> Iterator[Chunk]:
        names, row = [self.header_rows[0][column] for column in columns], 1
        if repeated := [name for name in names if self.header_rows[0].count(name) > 1]:
            raise UserError(f"several of its columns are named {repeated[0]!r}")
        with ParquetFile(self.file) as parquet:
            for batch in parquet.iter_batches(columns=names, use_threads=False):
                yield [_cast_to_text(batch[name]) for name in names], row + np.arange(len(batch))
                row += len(batch)


class TextTable(Table):
    def __init__(self, file: Path, encoding: str) -> None:
        self.file, self.encoding = file, encoding
        with self._open() as stream:
            head = list(islice(io.StringIO(stream.read(_HEAD_SIZE)), _SAMPLE_ROWS))
        candidates = {separator: list(_split_rows(head, separator)) for separator in SEPARATORS}
        value_counts = {key: [_count_values(row) for _, row in rows] for key, rows in candidates.items()}
        # Spaces also occur within dates and numbers, so they separate only where nothing else does.
        usable = [key for key in SEPARATORS if max(value_counts[key], default=0) >= 2]
        if not usable:
            raise UserError(f"too few rows: no time and prices are in its first {_SAMPLE_ROWS} lines")
        self.separator = separator = max(usable, key=lambda key: (key != " ", sum(value_counts[key])))
        self.description = f"text, separated by {SEPARATORS[separator]}"

        min_count = min(_MIN_BAR_VALUES, max(value_counts[separator]))
        rows = candidates[separator]
        data = [index for index, count in enumerate(value_counts[separator]) if count >= min_count]
        data = _skip_summary([row for _, row in rows], data)
        above = [(line, row) for line, row in rows[: data[0]] if not any(map(looks_like_time, row))]
        self.header_rows = [row for _, row in above if not all(map(str.isdecimal, filter(None, row)))]
        self.lines_above = above[-1][0] if above else 0
        self.width = Counter(len(rows[index][1]) for index in data).most_common(1)[0][0]
        self.sample = [rows[index][1] for index in data if len(rows[index][1]) == self.width]
        self.has_plain_numbers = separator == "," and not re.search(r'"[\d.]+"', "".join(head))

    def _open(self) -> io.TextIOWrapper:
        try:
            return io.TextIOWrapper(pa.input_stream(str(self.file)), self.encoding)
        except LookupError:
            raise UserError(f"unknown encoding {self.encoding!r}") from None

    def _read_chunks(self, columns: list[int]) -> Iterator[Chunk]:
        lines = self.lines_above
        with self._open() as stream:
            for _ in range(lines):
                stream.readline()
            while text := stream.read(_CHUNK_SIZE) + stream.readline(_CHUNK_SIZE):
                text = text.removesuffix("\n") + "\n"
                yield self._parse_chunk(text, columns, lines)
                _check_row_count(lines := lines + text.count("\n"))

    def _parse_chunk(self, text: str, columns: list[int], lines_before: int) -> Chunk:
        assert self.separator
        ragged: list[arrow_csv.InvalidRow] = []

        def skip_row(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        names = [str(column) for column in range(self.width)]
        content = _strip_padding(text, self.separator).encode()
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=len(content) + 1),
            arrow_csv.ParseOptions(
                delimiter=self.separator, ignore_empty_lines=False, invalid_row_handler=skip_row
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=[names[c] for c in columns]
            ),
        )
        lines = text.count("\n")
        if len(table) + len(ragged) != lines:
            unclosed = next((i for i, line in enumerate(text.split("\n"), 1) if line.count('"') % 2), 1)
            raise UserError(f"row {lines_before + unclosed} opens a quote that it does not close")
        for row in ragged:
            _, fields = next(_split_rows([row.text], self.separator), (0, [""]))
            if _count_values(fields) >= (2 if any(map(looks_like_time, fields[:3])) else _MIN_BAR_VALUES):
                self.malformed_rows[lines_before + row.number] = (
                    f"row {lines_before + row.number} has {row.actual_columns} fields, "
                    f"where the others have {self.width}"
                )
        rows = np.delete(np.arange(1, lines + 1), [row.number - 1 for row in ragged])
        return [column.combine_chunks() for column in table.columns], lines_before + rows


def _split_rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line number, and its cells."""
    reader = csv.reader((_strip_padding(line, separator) for line in lines), delimiter=separator)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error:  # a cell exceeds the field size limit, so the table ends here
        return


def _skip_summary(rows: list[list[str]], data: list[int]) -> list[int]:
    """Numbers above the headers are a summary, unless they are laid out as the bars below are."""
    texts = (index for index in range(data[-1]) if index not in data)
    header = next((index for index in texts if count_prices(rows[index]) >= 3), -1)
    below = [index for index in data if index > header]

    def classify_cells(index: int) -> list[tuple[bool, bool]]:
        return [(looks_like_time(cell), looks_like_value(cell)) for cell in rows[index][:_MIN_BAR_VALUES]]

    is_same_layout = any(classify_cells(i) == classify_cells(below[0]) for i in data if i < header)
    return data if is_same_layout else below


def _count_values(row: list[str]) -> int:
    """A row that only numbers the columns, as pandas does for unnamed ones, has none."""
    filled = [cell for cell in row if cell]
    return 0 if filled == list(map(str, range(len(filled)))) else sum(map(looks_like_value, filled))


def _strip_padding(text: str, separator: str) -> str:
    """Remove the spaces that align columns, and those that would hide a cell's opening quote."""
    if separator == " ":
        return re.sub(r"(?m)^ +| +$|(?<= ) +", "", text)
    return text.replace(f'{separator} "', f'{separator}"')


def _cast_to_text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return pa.repeat("", len(column))
    return column.cast(pa.string()).fill_null("")


def _check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"it has more than {MAX_ROWS:,} rows, which is the limit")
