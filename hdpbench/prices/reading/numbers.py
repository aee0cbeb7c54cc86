"""Parsing numbers with either decimal mark, thousands separators, currencies and the suffixes K, M or B."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float64Array
from hdpbench.prices.reading.tables import Table
from hdpbench.prices.reading.text_column import TextColumn, match_regex

_MISSING = r"(?i)^(null|none|nan|#?n/?a|n\.a\.|\p{Pd}*|\.)$"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|^[A-Z]{3} | [A-Z]{3}$| (kr|zł)$"
_SPACED_THOUSANDS = r"[ '’](\d{3})"
_SUFFIX_EXPONENTS = {"[kK]": 3, "(M|m|Mio\\.?)": 6, "(B|b|bn|Mrd\\.?)": 9, "T": 12}
_OTHER_MARK = {".": ",", ",": "."}


def _make_pattern(decimal: str) -> str:
    group = f"[{_OTHER_MARK[decimal]}]"
    integer = rf"\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"  # India groups by two
    return rf"^[-+]?(({integer})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def parse_numbers(cells: TextColumn, decimal: str) -> Float64Array:
    """The column's numbers, with NaN where a cell is empty."""
    if decimal != "." or (values := _cast_to_float(cells.text)) is None:
        is_present, normalized = ~cells.match(_MISSING), _normalize(cells)
        is_valid = match_regex(normalized, _make_pattern(decimal))
        cells.reject(is_present & ~is_valid, f"is not a number with the decimal mark {decimal!r}")
        text = pc.replace_substring(pc.replace_substring(normalized, _OTHER_MARK[decimal], ""), decimal, ".")
        values = _cast_to_float(pc.if_else(is_present, text, "nan"))
    assert values is not None
    cells.reject(np.isinf(values), "is not finite")
    return values


def _cast_to_float(text: pa.ChunkedArray) -> Float64Array | None:
    try:
        return text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _normalize(cells: TextColumn) -> pa.ChunkedArray:
    """Reduce each valid number to signs, digits, points, commas and exponents."""
    if not cells.match(r"[^\d.,]").any():
        return cells.text
    text = pc.replace_substring(pc.utf8_normalize(cells.text, "NFKC"), "−", "-")
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, _CURRENCY, ""))
    text = pc.replace_substring_regex(text, _SPACED_THOUSANDS, r"\1")
    for suffix, exponent in _SUFFIX_EXPONENTS.items():
        text = pc.replace_substring_regex(text, rf"(\d) ?{suffix}$", rf"\1e{exponent}")
    return text


def detect_decimal_mark(columns: dict[str, TextColumn], is_selected: BoolArray, table: Table) -> str:
    """All rows are evidence, but only selected rows can make the mark inconsistent."""
    try:
        return _infer_mark(columns, table)
    except UserError:
        return _infer_mark({role: cells.filter(is_selected) for role, cells in columns.items()}, table)


def _infer_mark(columns: dict[str, TextColumn], table: Table) -> str:
    """The only mark under which some cell is a number. 1,234 and 1.234 are numbers under both."""
    has_commas = any(pc.any(pc.match_substring(cells.text, ",")).as_py() for cells in columns.values())
    if table.has_plain_numbers and not has_commas:
        return "."
    normalized = [_normalize(cells) for cells in columns.values()]
    evidence: dict[str, str] = {}
    ambiguous = None
    for cells, text in zip(columns.values(), normalized, strict=True):
        is_valid = {mark: match_regex(text, _make_pattern(mark)) for mark in _OTHER_MARK}
        for mark, other in _OTHER_MARK.items():
            if cell := _locate_first(cells, is_valid[mark] & ~is_valid[other]):
                evidence.setdefault(mark, cell)
        if not (evidence or ambiguous):
            ambiguous = _locate_first(cells, is_valid["."] & is_valid[","] & match_regex(text, "[.,]"))
    if len(evidence) > 1:
        raise UserError(f"{evidence['.']} has a decimal point, but {evidence[',']} has a decimal comma")
    if evidence or not ambiguous:
        return next(iter(evidence), ".")
    if percent_mark := _find_percent_mark(table):
        return percent_mark
    # A file that writes 1234, or its years first, is in a machine format, where 1.234 is not 1234.
    is_machine_format = any(re.match(r"\d{4}", cell) for cell in table.sample[0]) or any(
        match_regex(text, r"^\d{4}").any() for text in normalized
    )
    if is_machine_format and not has_commas and table.separator != ";":
        return "."
    raise UserError(f'{ambiguous} is ambiguous: the mark may separate thousands; set decimal to "." or ","')


def _find_percent_mark(table: Table) -> str | None:
    """The decimal mark of a column of percentages, such as a change of 0.31%."""
    percentages = (re.fullmatch(r"[-+]?\d+([.,])\d\d? ?%", cell) for row in table.sample for cell in row)
    marks = {number[1] for number in percentages if number}
    return marks.pop() if len(marks) == 1 else None


def _locate_first(cells: TextColumn, mask: BoolArray) -> str | None:
    return cells.locate(int(mask.argmax())) if mask.any() else None
