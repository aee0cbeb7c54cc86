"""The parser of Cassandra's `.POMDP` format."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from hdpbench.core.errors import UserError, format_unknown_name
from hdpbench.core.problem import Float64Array, Int64Array
from hdpbench.envs.pomdp.entries import MAX_NONZERO_COUNT, WILDCARD, EntryTable
from hdpbench.envs.pomdp.model import Model, Outcomes
from hdpbench.envs.pomdp.tokens import END_OF_FILE, NUMBER, TokenStream, quote_token

MAX_COUNTS = {"state": 50_000, "action": 1000, "observation": 10_000}
MAX_CELL_COUNT = 10_000_000
"""The limit on states × actions × observations."""
SUM_TOLERANCE = 1.000001e-5
"""The format's 1e-5, with a margin for rounding."""

_HEADER_KEYWORDS = ("discount", "values", "states", "actions", "observations")
_AXES = {
    "T": ("action", "state", "state"),
    "O": ("action", "state", "observation"),
    "R": ("action", "state", "state", "observation"),
}
_NAME = re.compile(r"[^\W\d][\w-]*")
_INTEGER = re.compile(r"[0-9]{1,100}")


def parse_model(text: str) -> Model:
    """Raise a `UserError` with the line and the cause if `text` is malformed or exceeds a size limit."""
    return _Parser(text).parse_file(hashlib.sha256(text.encode(errors="replace")).hexdigest())


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = TokenStream(text)
        self.header_lines: dict[str, int] = {}
        self.names: dict[str, dict[str, int]] = {}
        """For states, actions and observations, the index of each name."""
        self.counts: dict[str, int] = {}
        self.discount, self.reward_sign = 1.0, 1.0
        self.start = np.zeros(0)
        self.tables: dict[str, EntryTable] = {}

    def parse_file(self, digest: str) -> Model:
        tokens = self.tokens
        if tokens.peek_token() == END_OF_FILE:
            tokens.raise_error("the file is empty, or has only comments")
        while tokens.peek_token() != END_OF_FILE:
            if (section := tokens.peek_section()) is None:
                self._reject_section()
            while tokens.read_token() != ":":
                pass
            if section.upper() in _AXES:
                self._parse_entry(section.upper())
            else:
                self._parse_header_item(section)
        if not self.tables:
            self._finish_header()
        return self._build_model(digest)

    def _reject_section(self) -> NoReturn:
        token = self.tokens.read_token()
        if NUMBER.fullmatch(token):
            self.tokens.raise_error(f"unexpected number {quote_token(token)}: too many values in this entry")
        keywords = [*_HEADER_KEYWORDS, "start", *_AXES]
        if token.lower() in map(str.lower, keywords):
            self.tokens.reject_token(self.tokens.peek_token(), f"':' after {token!r}")
        if self.tokens.peek_token() == ":" and _NAME.fullmatch(token):
            self.tokens.raise_error(format_unknown_name("keyword", token[:40], keywords))
        self.tokens.reject_token(token, "a keyword such as 'states:' or 'T:'")

    def _parse_header_item(self, section: str) -> None:
        tokens, keyword = self.tokens, section.split()[0]
        if keyword in self.header_lines:
            tokens.raise_error(f"'{keyword}:' is already given on line {self.header_lines[keyword]}")
        if self.tables:
            tokens.raise_error(f"'{keyword}:' must precede the T, O and R entries")
        self.header_lines[keyword] = tokens.line
        if keyword == "discount":
            self.discount = tokens.read_number("a discount", is_probability=True)
        elif keyword == "values":
            if (token := tokens.read_token()).lower() not in ("reward", "cost"):
                tokens.reject_token(token, "'reward' or 'cost'")
            self.reward_sign = -1.0 if token.lower() == "cost" else 1.0
        elif keyword == "start":
            self.start = self._parse_start(section)
        else:
            self._parse_names(keyword.removesuffix("s"))

    def _parse_names(self, kind: str) -> None:
        tokens = self.tokens
        names = self.names[kind] = {}
        if _INTEGER.fullmatch(tokens.peek_token()):
            count = int(tokens.read_token())
            if not tokens.is_at_section_end() and tokens.peek_token(1) != ":":
                tokens.reject_token(tokens.read_token(), f"a keyword after the {kind} count {count}")
        else:
            while not tokens.is_at_section_end() and len(names) <= MAX_COUNTS[kind]:
                if tokens.peek_token(1) == ":":
                    self._reject_section()
                if not _NAME.fullmatch(name := tokens.read_token()):
                    tokens.reject_token(name, "a name (a letter, then letters, digits, '-' or '_')")
                if name in names:
                    tokens.raise_error(f"duplicate {kind} name {quote_token(name)}")
                names[name] = len(names)
            count = len(names)
        if not count:
            tokens.raise_error(f"there must be at least one {kind}")
        if count > MAX_COUNTS[kind]:
            tokens.raise_error(f"the {kind} count exceeds the limit of {MAX_COUNTS[kind]:,}")
        self.counts[kind] = count
        if math.prod(self.counts.values()) > MAX_CELL_COUNT:
            tokens.raise_error(f"states × actions × observations exceeds the limit of {MAX_CELL_COUNT:,}")

    def _parse_start(self, section: str) -> Float64Array:
        tokens = self.tokens
        if "state" not in self.counts:
            tokens.raise_error("'states:' must precede 'start:'")
        count, first = self.counts["state"], tokens.peek_token()
        if section == "start":
            if first not in self.names["state"] and tokens.accept_keyword("uniform"):
                return np.full(count, 1 / count)
            is_index = _INTEGER.fullmatch(first) and int(first) < count and tokens.is_at_section_end(1)
            if not (is_index or _NAME.fullmatch(first)):
                start, _ = self._parse_numbers(count, "'start:'", is_probability=True)
                if abs(start.sum() - 1) > SUM_TOLERANCE:
                    tokens.raise_error(f"the start probabilities sum to {start.sum():.7g}, not 1")
                return start / start.sum()
        is_listed = np.zeros(count, np.bool_)
        while not tokens.is_at_section_end():
            index = self._parse_index("state")
            is_listed[slice(None) if index == WILDCARD else index] = True
        is_included = ~is_listed if section == "start exclude" else is_listed
        if not is_included.any():
            tokens.raise_error(f"'{section}:' leaves no start state")
        return is_included / is_included.sum()

    def _finish_header(self) -> None:
        for keyword in _HEADER_KEYWORDS:
            if keyword not in self.header_lines:
                self.tokens.raise_error(f"the header lacks '{keyword}:', which must precede the entries")
        if "start" not in self.header_lines:
            self.start = np.full(self.counts["state"], 1 / self.counts["state"])
        for name, axes in _AXES.items():
            self.tables[name] = EntryTable(name, tuple(self.counts[kind] for kind in axes))

    def _parse_index(self, kind: str) -> int:
        token, names, count = self.tokens.read_token(), self.names[kind], self.counts[kind]
        if token in names:
            return names[token]
        if token == "*":
            return WILDCARD
        if _NAME.fullmatch(token):
            has_short_list = 0 < len(names) <= 30
            unknown = f"unknown {kind} {quote_token(token)}"
            self.tokens.raise_error(
                format_unknown_name(kind, token[:40], names) if has_short_list else unknown
            )
        if not _INTEGER.fullmatch(token):
            self.tokens.reject_token(token, f"the {kind}'s name, its index or '*'")
        if int(token) >= count:
            self.tokens.raise_error(f"{kind} index {token} is outside the range 0 to {count - 1}")
        return int(token)

    def _parse_entry(self, name: str) -> None:
        if not self.tables:
            self._finish_header()
        tokens, table, axes = self.tokens, self.tables[name], _AXES[name]
        line, prefix = tokens.line, [self._parse_index("action")]
        while tokens.accept_keyword(":"):
            if len(prefix) == len(axes):
                tokens.raise_error(f"too many ':' in this entry: {name} takes at most {len(axes)} indices")
            prefix.append(self._parse_index(axes[len(prefix)]))
        block_shape, is_probability = table.shape[len(prefix) :], name != "R"
        if not block_shape:
            value = tokens.read_number("a probability" if is_probability else "a reward", is_probability)
            table.assign_value(prefix, value, tokens.line)
        elif len(block_shape) > 2:
            tokens.raise_error("an R entry needs at least an action and a state, as in 'R: a : s'")
        elif is_probability and tokens.accept_keyword("uniform"):
            table.assign_value(prefix, 1 / block_shape[-1], line)
        else:
            table.assign_value(prefix, 0.0, line)
            table.assign_block(prefix, *self._parse_block(name, block_shape))

    def _parse_block(
        self, name: str, shape: tuple[int, ...]
    ) -> tuple[Sequence[Int64Array], Float64Array, Int64Array]:
        """The indices, values and lines of the nonzero cells of a row or a matrix."""
        tokens = self.tokens
        if name != "R" and shape == (shape[0], shape[0]) and tokens.accept_keyword("identity"):
            return np.diag_indices(shape[0]), np.ones(shape[0]), np.full(shape[0], tokens.line)
        if name == "T" and len(shape) == 1 and tokens.accept_keyword("reset"):
            values, lines = self.start, np.full(shape[0], tokens.line)
        else:
            description = f"the {name} entry on line {tokens.line}"
            values, lines = self._parse_numbers(math.prod(shape), description, is_probability=name != "R")
        nonzero = np.flatnonzero(values)
        return np.unravel_index(nonzero, shape), values[nonzero], lines[nonzero]

    def _parse_numbers(self, count: int, owner: str, is_probability: bool) -> tuple[Float64Array, Int64Array]:
        """`count` numbers and their lines."""
        tokens, values, lines = self.tokens, list[float](), []
        description = "a probability" if is_probability else "a reward"
        while len(values) < count:
            if tokens.is_at_section_end():
                tokens.raise_error(f"too few values: {owner} needs {count:,}, and has {len(values):,}")
            values.append(tokens.read_number(description, is_probability))
            lines.append(tokens.line)
        return np.array(values), np.array(lines)

    def _normalize_rows(self, name: str) -> tuple[Int64Array, Int64Array, Float64Array]:
        """The rows (action × state count + state), columns and probabilities of the nonzero cells."""
        table = self.tables[name]
        action_count, state_count, column_count = table.shape
        cells, values = table.list_nonzero_cells()
        rows, columns = np.divmod(cells, column_count)
        sums = np.bincount(rows, values, action_count * state_count)
        for row in np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE):
            action, state = divmod(int(row), state_count)
            _, lines = table.look_up(np.broadcast_arrays(action, state, np.arange(column_count)))
            head = f"'{name}: {self._get_name('action', action)} : {self._get_name('state', state)}'"
            if not lines.any():
                self.tokens.raise_error(f"the file ends without probabilities for {head}")
            raise UserError(f"line {lines.max()}: the probabilities of {head} sum to {sums[row]:.7g}, not 1")
        return rows, columns, values / sums[rows]

    def _get_name(self, kind: str, index: int) -> str:
        return list(self.names[kind])[index] if self.names[kind] else str(index)

    def _build_model(self, digest: str) -> Model:
        action_count, state_count, observation_count = self.tables["O"].shape
        row_count = action_count * state_count
        transition_rows, next_states, transition_probability = self._normalize_rows("T")
        emission_rows, observations, emission_probability = self._normalize_rows("O")

        # Join each transition with the observations that its action and next state can emit.
        emission_offsets = np.searchsorted(emission_rows, np.arange(row_count + 1))
        joined_rows = transition_rows // state_count * state_count + next_states
        repeats = np.diff(emission_offsets)[joined_rows]
        if repeats.sum() > MAX_NONZERO_COUNT:
            raise UserError(
                f"{repeats.sum():,} combinations of action, state, next state and observation have a "
                f"positive probability, which exceeds the limit of {MAX_NONZERO_COUNT:,}"
            )
        transition = np.repeat(np.arange(len(repeats)), repeats)
        emission_shift = emission_offsets[joined_rows] - (repeats.cumsum() - repeats)
        emission = np.arange(len(transition)) + emission_shift[transition]
        cell = transition_rows[transition] * observation_count + observations[emission]
        probability = transition_probability[transition] * emission_probability[emission]
        order = np.argsort(cell, kind="stable")
        order = order[probability[order] > 0]  # a product can underflow
        cell, probability, next_state = cell[order], probability[order], next_states[transition[order]]

        row, observation = np.divmod(cell, observation_count)
        values, _ = self.tables["R"].look_up([*np.divmod(row, state_count), next_state, observation])
        reward = self.reward_sign * values + 0.0  # without negative zeros
        offsets = np.r_[0, np.bincount(cell, minlength=row_count * observation_count).cumsum()]
        indices = observation.astype(np.uint32), next_state.astype(np.uint32)
        outcomes = Outcomes(state_count, observation_count, offsets, *indices, probability, reward)
        expected_reward = np.bincount(row, probability * reward, row_count).reshape(action_count, state_count)
        return Model(digest, self.discount, self.start, outcomes, expected_reward)
