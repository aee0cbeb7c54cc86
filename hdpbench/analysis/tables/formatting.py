"""Estimates as formatted table values, and the marks that qualify them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from hdpbench.analysis import number_format
from hdpbench.analysis.cells import Cell
from hdpbench.analysis.comparison import Comparison
from hdpbench.analysis.metrics import get_metric
from hdpbench.analysis.statistics.intervals import Estimate
from hdpbench.analysis.tables.model import MIXED, NEVER_UPDATED, RISING, WINNER, FormattedValue, TableColumn

EMPTY = FormattedValue("-")

_LEGEND = {
    WINNER: "Beats every other agent in paired t tests, at 5% over the whole table (Holm).",
    "!": "Has failed or diverged runs. A failed run is left out, and blocks the verdict. A diverged run "
    "counts at the random policy's return.",
    NEVER_UPDATED: "Has runs that made no learning update, which block the verdict.",
    MIXED: "Its runs come from different machines or library versions.",
    "?": "Has runs that are missing or damaged.",
    RISING: "Its learning curves were still rising at the end of the budget, so more steps may raise it.",
    "=": "The runs have zero variance, so there is no interval. That is not certainty.",
    "(n)": "The number of seeds, where it differs.",
}


def format_cell(
    comparison: Comparison, cell: Cell | None, name: str, shown_metrics: Sequence[str] = ()
) -> FormattedValue:
    """The metric `name` of one cell. A per-task subtable, which shows seed counts, passes `shown_metrics`.

    Unless "solved" is shown, a solve-or-fail cell's score has the solved count in place of its interval.
    """
    if cell is None:
        return EMPTY
    if not cell.is_applicable:
        return FormattedValue("n/a")
    marks = format_status_marks([cell])
    if (estimate := cell.get_estimate(name)) is None:
        return EMPTY._replace(marks=marks)
    match get_metric(name).kind:
        case "cost":
            return format_optional(estimate.value, number_format.format_cost)
        case "rate":
            interval = number_format.format_interval(estimate)[1]
            return FormattedValue(cell.format_solved_count(), interval, marks, estimate.value)
    if name in ("return", "score"):
        marks = RISING * cell.is_rising + marks
    if name == cell.task.ranking_metric or (name == "score" and not cell.task.is_price_history):
        marks = WINNER * (comparison.verdicts[cell.task].winner == cell.agent.label) + marks
    formatted = format_estimate(estimate, number_format.format_mean, marks)
    shows_solved_count = name == "score" and "solved" not in shown_metrics and cell.is_solve_or_fail
    if shows_solved_count and (rate := cell.get_estimate("solved")):
        interval = f" {cell.format_solved_count()}{number_format.format_interval(rate)[1]}"
        return formatted._replace(interval=interval)
    if estimate.run_count != ((shown_metrics and cell.seed_count) or comparison.modal_seed_count):
        return formatted._replace(marks=f"{formatted.marks}({estimate.run_count})")
    return formatted


def format_estimate(
    estimate: Estimate | None, formatter: Callable[[Estimate], tuple[str, str]], marks: str = ""
) -> FormattedValue:
    if estimate is None:
        return EMPTY
    return FormattedValue(*formatter(estimate), "=" * estimate.is_degenerate + marks, estimate.value)


def format_optional(value: float | None, formatter: Callable[[float], str]) -> FormattedValue:
    if value is None or not math.isfinite(value):
        return EMPTY
    return FormattedValue(formatter(value), sort_key=value)


def format_status_marks(cells: Sequence[Cell]) -> str:
    return (
        "!" * any(cell.failure_count for cell in cells)
        + NEVER_UPDATED * any(cell.never_updated_count for cell in cells)
        + "?" * any(cell.missing_count for cell in cells)
        + MIXED * any(cell.mixed_provenance for cell in cells)
    )


def create_text_column(header: str, texts: Iterable[str]) -> TableColumn:
    return TableColumn(header, [FormattedValue(text) for text in texts], is_numeric=False)


def create_number_column(
    header: str, values: Iterable[float | None], formatter: Callable[[float], str] = number_format.format_cost
) -> TableColumn:
    return TableColumn(header, [format_optional(value, formatter) for value in values])


def describe_marks(
    columns: Iterable[TableColumn], describe_dash: bool = True, meanings: Mapping[str, str] | None = None
) -> list[str]:
    """The meaning of each mark that `columns` use. `meanings` replace the usual ones."""
    values = [value for column in columns for value in column.values]
    used = {char for value in values for char in value.marks}
    notes = [
        f"{mark} {meaning}" for mark, meaning in {**_LEGEND, **(meanings or {})}.items() if mark[0] in used
    ]
    return notes + ["A dash: not run, or not defined."] * (describe_dash and EMPTY in values)
