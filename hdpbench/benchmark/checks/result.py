"""Running one check, and its result."""

from collections.abc import Callable
from pathlib import Path
from traceback import extract_tb
from typing import Literal, NamedTuple

from hdpbench.core.errors import NotApplicableError, format_exception
from hdpbench.core.user_code import is_user_file

Check = Callable[[], str]
"""Returns the property that holds, or raises `CheckError` or `NotApplicableError`."""


class CheckResult(NamedTuple):
    agent: str
    """The name of the agent or task that was checked."""
    verdict: Literal["ok", "FAIL", "skip"]
    message: str

    def __str__(self) -> str:
        return f"{self.verdict:4}  {self.agent}: {self.message}"


class CheckError(Exception):
    """A check failed."""


def run_check(name: str, check: Check) -> CheckResult:
    try:
        return CheckResult(name, "ok", check())
    except NotApplicableError as reason:
        return CheckResult(name, "skip", str(reason))
    except CheckError as error:
        return CheckResult(name, "FAIL", str(error))
    except Exception as error:
        subject = check.__name__.removeprefix("check_").replace("_", " ")
        message = f"the check of {subject} raised {format_exception(error)}"
        if frames := [frame for frame in extract_tb(error.__traceback__) if is_user_file(frame.filename)]:
            message += f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
        return CheckResult(name, "FAIL", message)
