"""The tokens of a `.POMDP` file, each with its line number."""

import re
from array import array
from typing import NoReturn

from hdpbench.core.errors import UserError

END_OF_FILE = ""
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
MAX_MAGNITUDE = 1e15

_TOKEN = re.compile(r"[:*]|[^\s:*]+")
_SECTION_KEYWORDS = {"discount", "values", "states", "actions", "observations", "start", "t", "o", "r"}
_LOOKAHEAD = 3


class TokenStream:
    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._lines = array("q")
        for number, line in enumerate(text.split("\n"), 1):
            if tokens := _TOKEN.findall(line.partition("#")[0]):
                self._tokens += tokens
                self._lines.extend([number] * len(tokens))
        self._tokens += [END_OF_FILE] * _LOOKAHEAD
        self._lines.extend([self._lines[-1] if self._lines else 1] * _LOOKAHEAD)
        self._position = 0
        self.line = self._lines[0]
        """The line of the last token that was read."""

    def peek_token(self, offset: int = 0) -> str:
        return self._tokens[self._position + offset]

    def read_token(self) -> str:
        token, self.line = self._tokens[self._position], self._lines[self._position]
        self._position += token != END_OF_FILE
        return token

    def accept_keyword(self, keyword: str) -> bool:
        """Read the next token if it is `keyword` in any letter case."""
        return self._tokens[self._position].lower() == keyword and bool(self.read_token())

    def peek_section(self) -> str | None:
        """The lower-case keywords before the colon, if a section such as `states:` or `T:` starts here."""
        keyword, following = self.peek_token().lower(), self.peek_token(1).lower()
        if keyword == "start" and following in ("include", "exclude") and self.peek_token(2) == ":":
            return f"start {following}"
        return keyword if following == ":" and keyword in _SECTION_KEYWORDS else None

    def is_at_section_end(self, offset: int = 0) -> bool:
        self._position += offset
        is_at_end = self.peek_token() == END_OF_FILE or self.peek_section() is not None
        self._position -= offset
        return is_at_end

    def read_number(self, description: str, is_probability: bool) -> float:
        """`description` names the expected value in an error."""
        token = self.read_token()
        if token in ("+", "-"):  # a sign may stand apart from its digits
            token += self.read_token()
        if not NUMBER.fullmatch(token):
            self.reject_token(token, description)
        value = float(token)
        if is_probability and not 0 <= value <= 1:
            self.raise_error(f"expected {description} from 0 to 1, found {quote_token(token)}")
        if abs(value) > MAX_MAGNITUDE:
            self.raise_error(f"{quote_token(token)} exceeds the limit of {MAX_MAGNITUDE:g} in magnitude")
        return value

    def reject_token(self, token: str, expected: str) -> NoReturn:
        hint = ""
        if "," in token:
            hint = "; separate values with spaces, and use '.' as the decimal mark"
        elif "\0" in token or "\ufffd" in token:
            hint = "; the file must be UTF-8 or ASCII text"
        elif not token.isascii():
            hint = f", which has the non-ASCII character U+{ord(max(token)):04X}"
        self.raise_error(f"expected {expected}, found {quote_token(token)}{hint}")

    def raise_error(self, cause: str) -> NoReturn:
        raise UserError(f"line {self.line}: {cause}")


def quote_token(token: str) -> str:
    if token == END_OF_FILE:
        return "the end of the file"
    return repr(token if len(token) <= 40 else f"{token[:40]}…")
