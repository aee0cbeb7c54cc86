"""Errors whose message is all that a user needs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input. The command line prints the message on one line, without a traceback."""


class NotApplicableError(UserError):
    """The agent cannot take this task. The cell shows the reason, and the rest of the matrix runs."""


class DivergedError(ArithmeticError):
    """Learning produced a number that is not finite."""


def format_unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is no valid `kind`, and give the nearest one that is."""
    choices = sorted(valid)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5):
        return f"unknown {kind} {name!r}; did you mean {by_lower_case[nearest[0]]!r}?"
    return f"unknown {kind} {name!r}; " + (
        f"choose from {', '.join(choices)}" if choices else "there are none"
    )


def format_exception(error: BaseException) -> str:
    """The exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Start the message of any `UserError` with `location`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{location}: {error}") from error.__cause__
