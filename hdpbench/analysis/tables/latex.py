"""The table as LaTeX floats, which need only the booktabs package."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, chain

from hdpbench.analysis.tables.layout import Block, ColumnLayout, format_rows, split_columns, wrap_text
from hdpbench.analysis.tables.model import FormattedValue, Subtable, Table, create_unique_slug, sanitize_text

WIDTH = 86
"""Characters of \\footnotesize on a line of the article class."""
_LINES_PER_FLOAT = 40
_FLOATS_PER_FLUSH = 12
"""LaTeX fails when too many floats are unplaced."""

_SYMBOLS = {
    **{char: f"\\{char}" for char in "&%#_"},
    "$": r"$\mathdollar$",
    **{char: f"{{{char}}}" for char in "[]*`"},
    **{char: f"${char}$" for char in "<>|"},
    "{": r"$\{$",
    "}": r"$\}$",
    "\\": r"$\backslash$",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "§": r"$\mathsection$",
    "‡": r"$\ddagger$",
    "↑": r"$\uparrow$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "’": "'",
    "µ": r"$\mu$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
    "λ": r"$\lambda$",
    "Λ": r"$\Lambda$",
    **{char: f"$\\{unicodedata.name(char).split()[-1].lower()}$" for char in "αβγδεζηθικμνξπρστυφχψω"},
    **{char: f"$\\{unicodedata.name(char).split()[-1].title()}$" for char in "ΓΔΘΞΠΣΦΨΩ"},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def render_latex(table: Table) -> str:
    used_slugs: set[str] = set()
    floats = chain.from_iterable(_render_floats(table, subtable, used_slugs) for subtable in table.subtables)
    lines = [r"% Needs \usepackage{booktabs}."]
    for count, source in enumerate(floats, 1):
        lines += [source, r"\clearpage" if count % _FLOATS_PER_FLUSH == 0 else ""]
    lines += [r"\paragraph{Findings.}", _render_paragraphs([*table.findings, table.provenance])]
    return "\n".join(lines) + "\n"


def escape_latex(text: str) -> str:
    """Text that pdflatex prints verbatim. A character that its fonts lack becomes its code point."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", sanitize_text(text))))
    return escaped.replace("--", "-{}-").replace("--", "-{}-")


@cache
def _escape_character(char: str) -> str:
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    parts = unicodedata.normalize("NFD", char)
    if parts[0].isascii() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"


def _estimate_width(text: str) -> int:
    """About the printed width, in digits."""
    return round(sum(map(_estimate_character_width, text)))


def _estimate_character_width(char: str) -> float:
    if "U+" in _escape_character(char):
        return 10
    return 2 if char in "MW" else 1.5 if char.isupper() or char in "mw%&@=+<>" else 1


def _render_floats(table: Table, subtable: Subtable, used_slugs: set[str]) -> Iterator[str]:
    """Blocks share a float while they fit on a page. The notes go under the last."""
    label = create_unique_slug(f"{table.title} {subtable.title}", used_slugs)
    pages: list[list[str]] = [[]]
    for block in split_columns(subtable, WIDTH, _estimate_width):
        for rows in batched(format_rows(block, _format_value), _LINES_PER_FLOAT // 2, strict=False):
            tabular = list(_render_tabular(block, rows))
            if pages[-1] and _count_lines(pages[-1] + tabular) > _LINES_PER_FLOAT:
                pages.append([])
            pages[-1] += tabular
    note_lines = sum(len(note) // WIDTH + 1 for note in subtable.notes)
    notes_fit = _count_lines(pages[-1]) + note_lines <= _LINES_PER_FLOAT + 6
    caption = f"{subtable.title}: {subtable.caption}. {subtable.protocol} {table.warning}".strip()
    for number, page in enumerate(pages, 1):
        lines = [r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
        if number == 1:
            lines += [rf"\caption{{{_escape_breakable(caption)}}}", rf"\label{{tab:{label}}}", *page]
        else:
            lines += [rf"\caption{{{_escape_breakable(f'{subtable.title}, continued.')}}}", *page]
        if number == len(pages) and subtable.notes and notes_fit:
            lines.append(_render_paragraphs(subtable.notes))
        yield "\n".join([r"\begin{table}[htbp]", *lines, r"\end{table}"])
    if not notes_fit:
        yield _render_paragraphs([f"Notes on {subtable.title}:", *subtable.notes])


def _count_lines(source: Sequence[str]) -> int:
    return sum(max(1, line.count(r"\\")) for line in source)


def _render_tabular(block: Block, rows: Sequence[list[str]]) -> Iterator[str]:
    columns = "".join("r@{}l" if c.suffix_width else "r" if c.column.is_numeric else "l" for c in block)
    yield rf"\smallskip\begin{{tabular}}{{@{{}}{columns}@{{}}}}\toprule"
    yield " & ".join(map(_format_header, block)) + r" \\ \midrule"
    yield from (" & ".join(row) + r" \\" for row in rows)
    yield r"\bottomrule\end{tabular}\par\smallskip"


def _format_header(layout: ColumnLayout) -> str:
    if not layout.column.is_numeric:
        return _stack_lines(layout.header_lines, "[b]{@{}l@{}}")
    centred = _stack_lines(layout.header_lines, "[b]{@{}c@{}}")
    return rf"\multicolumn{{2}}{{c}}{{{centred}}}" if layout.suffix_width else centred


def _format_value(layout: ColumnLayout, value: FormattedValue) -> str:
    if not layout.column.is_numeric:
        return _stack_lines(wrap_text(value.text, layout.text_width, _estimate_width), "[t]{@{}l@{}}")
    number, suffix = (
        "--" if s == "-" else escape_latex(s).replace("-", "$-$") for s in (value.text, value.suffix)
    )
    if not layout.suffix_width:
        return number
    suffix = suffix.replace(" ", "~")
    return rf"\textbf{{{number}}} & \textbf{{{suffix}}}" if value.is_bold else f"{number} & {suffix}"


def _stack_lines(lines: Sequence[str], alignment: str) -> str:
    joined = r"\\".join(map(escape_latex, lines))
    return rf"\begin{{tabular}}{alignment}{joined}\end{{tabular}}" if len(lines) > 1 else joined


def _escape_breakable(text: str) -> str:
    """Escaped text in which a line may break inside a very long word, such as a path."""
    return r"\allowbreak{}".join(map(escape_latex, filter(None, re.split(r"(\S{24})(?=\w)", text))))


def _render_paragraphs(sentences: Sequence[str]) -> str:
    body = "".join(f"{_escape_breakable(sentence)}\\par\n" for sentence in sentences)
    return "{\\footnotesize\\raggedright\n" + body + "}"
