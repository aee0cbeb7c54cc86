"""A column of text cells, and predicates that classify a cell."""

import re
import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Int64Array

CLOCK = r"\d{1,2}:\d\d"
_WRITTEN_DATE = (
    r"\d{1,4}[-/.年년] ?\d{1,2}[-/.月월] ?\d{1,4}(?![\d.,]*[.,]\d)|\d+[-/. ]*[^\W\d]{3,}\.?[-/, ]*\d"
)
_MONTH_FIRST = r"[^\W\d]{3,}\.? \d{1,2}\w{0,2},? \d\d|[^\W\d]{3,9}[- ](19|20)\d\d$"
_NUMERIC_TIME = r"-?\d{8,19}(\.\d*)?$|\d{8}[ T]+\d"
_TIME = re.compile(rf"([^\W\d]+\.?,? )?({_WRITTEN_DATE}|{_MONTH_FIRST})|{_NUMERIC_TIME}|\d{{4}}-\d\d$")
_NUMBER = re.compile(r"[^\d;|\t,]{0,4}\d[\d.,'’ \u00a0\u202f]*([eE][-+]?\d+)?[^\d;|\t,]{0,4}")


def tokenize(text: str) -> tuple[str, ...]:
    """In lower case, without accents, digits and punctuation: "adjClose" and "5. Adj. close" match."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W\d_]+", unaccented))


def looks_like_time(cell: str) -> bool:
    return bool(_TIME.match(cell)) and not re.search(r"[;|\t]|,.*,.*,", cell)


def looks_like_value(cell: str) -> bool:
    return len(cell) < 80 and (bool(_NUMBER.fullmatch(cell)) or looks_like_time(cell))


@dataclass(frozen=True)
class TextColumn:
    name: str
    text: pa.ChunkedArray
    rows: Int64Array
    """Each cell's row in the file, counted from 1 as an editor or a spreadsheet does."""

    def filter(self, mask: BoolArray) -> TextColumn:
        return self if mask.all() else replace(self, text=self.text.filter(mask), rows=self.rows[mask])

    def take(self, indices: Int64Array) -> TextColumn:
        return replace(self, text=self.text.take(indices), rows=self.rows[indices])

    def match(self, pattern: str) -> BoolArray:
        return match_regex(self.text, pattern)

    def locate(self, index: int) -> str:
        return f"row {self.rows[index]}: {self.name} {self.text[index].as_py()[:60]!r}"

    def reject(self, is_invalid: BoolArray, cause: str) -> None:
        """Raise `UserError` for the first invalid cell, if there is one."""
        if count := np.count_nonzero(is_invalid):
            total = f" ({count} rows in all)" if count > 1 else ""
            raise UserError(f"{self.locate(int(is_invalid.argmax()))} {cause}{total}")


def match_regex(text: pa.ChunkedArray, pattern: str) -> BoolArray:
    # Arrow would recompile the pattern for each chunk.
    return pc.match_substring_regex(text.combine_chunks(), pattern).to_numpy(zero_copy_only=False)
