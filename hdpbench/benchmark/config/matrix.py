"""A matrix as users write it: which agents meet which tasks, and under what budget."""

import math
import os
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import Field, model_validator

from hdpbench.benchmark.plugins.loader import Kind
from hdpbench.benchmark.training.seeding import MAX_SEEDS, MAX_TEST_EPISODES
from hdpbench.core.errors import UserError, format_unknown_name, prefix_errors
from hdpbench.core.options import Options
from hdpbench.core.problem import TaskKind
from hdpbench.results.schema import OVERALL, TWIN_OPTION, Scale

Source = str | os.PathLike[str] | Mapping[str, Any]

BUILT_IN = Path(__file__).parents[1] / "matrices"  # users read them as resources of `hdpbench.benchmark`
DEFAULT_STEPS = 100_000
MAX_MATRIX_BYTES = 2**22
MAX_RUNS = 100_000
MAX_BUDGET = 10**12
MAX_RETURN = 1e300

Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]


class BudgetKeys(Options):
    steps: int | None = Field(None, ge=0, le=MAX_BUDGET)
    """Training steps per run: 100,000 if neither this nor `episodes` is set."""
    episodes: int | None = Field(None, ge=1, le=MAX_BUDGET)
    """Training episodes per run, in place of `steps`."""
    test_episodes: int | None = Field(None, ge=1, le=MAX_TEST_EPISODES)
    """Episodes of the final test. Each task has its own default."""
    eval_every: int | None = Field(None, ge=0, le=MAX_BUDGET)
    """Steps, or episodes, between the learning curve's points: a tenth of the budget, or 0 for none."""
    eval_episodes: int | None = Field(None, ge=1, le=MAX_TEST_EPISODES)
    """Episodes per point of the learning curve: by default 100, or `test_episodes` if that is less."""

    @model_validator(mode="after")
    def _validate_budget_unit(self) -> Self:
        if self.steps is not None and self.episodes is not None:
            raise ValueError("set steps or episodes, not both")
        return self

    def get_budget(self) -> dict[str, int]:
        return self.model_dump(include=set(BudgetKeys.model_fields), exclude_none=True)


class MatrixKeys(BudgetKeys):
    agents: list[Any] = Field(default_factory=list)
    """The agents: names, or tables with a `name` and options."""
    envs: list[Any] = Field(default_factory=list)
    """The tasks: names or Gymnasium ids, or tables with a `name` and options."""
    seeds: Seeds = 5
    """Runs per cell."""
    plugins: list[str] = Field(default_factory=list)
    """Python files that define agents or tasks, relative to the matrix file."""
    time_limit: Seconds | None = None
    """A run fails once it has taken this many seconds."""
    hang_limit: Seconds = 600
    """A run fails if a single step, or its set-up, takes this many seconds."""
    checkpoint_every: Seconds = 45
    """Seconds between the checkpoints of a long run."""


class EntryKeys(Options):
    kind: ClassVar[Kind]

    name: Any
    """The name of the agent or the task. From Python, its class will also do."""
    label: str | None = Field(None, min_length=1, max_length=200)
    """What tables call it. Swept values are appended."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Options with a list of values each. There is one entry per combination."""

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if not isinstance(self.name, str | type):
            raise ValueError(f"name = {self.name!r}: input should be text")
        _validate_display_text("label", self.label)
        return self

    def list_selectors(self) -> list[Any]:
        """The values of `--agents` or `--envs` that select the whole entry."""
        return [self.name, self.label]

    def list_label_suffixes(self) -> list[dict[str, Any]]:
        """For each variant of one swept combination, the options that its label appends."""
        return [{}]


class AgentKeys(EntryKeys):
    kind = "agent"

    seeds: Seeds | None = None
    """Runs per cell, for this agent."""
    envs: list[str] | None = None
    """The names or labels of the only tasks that this agent runs on."""
    skip: list[str] = Field(default_factory=list)
    """The names or labels of tasks that this agent leaves out."""
    on: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Options for one task alone, under its name or label."""


class TaskKeys(BudgetKeys, EntryKeys):
    kind = "task"

    agent_options: dict[str, Any] = Field(default_factory=dict)
    """Options on this task for every agent that has them, unless its own entry sets them."""
    task_kind: TaskKind | None = None
    """Declares the kind of an external environment. Seeds alone decide no winner on a "price history"."""
    skill: str | None = Field(None, min_length=1, max_length=60)
    """Makes the entry this skill's ladder. Its rungs are the values of its one swept option, in order."""
    rung_steps: list[Annotated[int, Field(ge=0, le=MAX_BUDGET)]] | None = None
    """Training steps per run for each rung of a ladder, in place of `steps`."""
    twins: bool = False
    """Adds the twin (`observe_state = true`) of each of the entry's tasks, which only `mlp-q` runs."""
    score_floor: Any = None
    """The return that scores 0, for a task without a score scale. A ladder may list one per rung."""
    score_ceiling: Any = None
    """The return that scores 1, given with `score_floor`. Changing either reruns nothing."""

    @model_validator(mode="after")
    def _validate_ladder(self) -> Self:
        _validate_display_text("skill", self.skill)
        if self.skill and self.skill.strip().lower() == OVERALL:
            raise ValueError(f"skill = {self.skill!r} is reserved for the mean over all skills")
        if self.skill and len(self.sweep) != 1:
            found = f"sweeps {' and '.join(self.sweep)}" if self.sweep else "has no sweep"
            raise ValueError(
                f"skill = {self.skill!r} needs exactly one swept option, such as "
                f"sweep = {{ length = [10, 20, 40] }}, but the entry {found}"
            )
        for key in ("rung_steps", "score_floor", "score_ceiling"):
            if not isinstance(values := getattr(self, key), list):
                continue
            if not self.skill:
                raise ValueError(f"{key} = {values}: a list of values per rung needs the key skill")
            if len(values) != len(self.sizes):
                raise ValueError(
                    f"{key} = {values}: input should have {len(self.sizes)} values, one per rung"
                )
        if self.rung_steps and (self.steps is not None or self.episodes is not None):
            raise ValueError("set only one of rung_steps, steps and episodes")
        return self

    @model_validator(mode="after")
    def _validate_scale(self) -> Self:
        if (self.score_floor is None) != (self.score_ceiling is None):
            raise ValueError("set both score_floor and score_ceiling, or neither")
        for index in range(len(self.sizes) or 1):
            self.get_scale(index)
        return self

    @property
    def sizes(self) -> list[Any]:
        """The rungs' values of the swept option. It is empty if the entry is not a ladder."""
        return next(iter(self.sweep.values()), []) if self.skill else []

    def get_scale(self, rung_index: int) -> Scale | None:
        if self.score_floor is None:
            return None
        floor = _parse_return("score_floor", self.score_floor, rung_index)
        ceiling = _parse_return("score_ceiling", self.score_ceiling, rung_index)
        if ceiling <= floor:
            raise ValueError(f"score_ceiling = {ceiling:g} must be greater than score_floor = {floor:g}")
        return Scale(floor=floor, ceiling=ceiling, is_user_supplied=True)

    def list_selectors(self) -> list[Any]:
        return [*super().list_selectors(), self.skill]

    def list_label_suffixes(self) -> list[dict[str, Any]]:
        return [{}, {TWIN_OPTION: True}] if self.twins else [{}]


@dataclass(frozen=True)
class Entry[Keys: EntryKeys]:
    """An agent or a task as the matrix declares it: the matrix's own keys, and the rest as options."""

    keys: Keys
    options: dict[str, Any] = field(default_factory=dict)
    parent: Entry[Keys] | None = None
    """For one row of a sweep, the entry with the whole sweep."""

    @classmethod
    def parse(cls, declared: Any, schema: type[Keys]) -> Self:
        fields = dict(declared) if isinstance(declared, Mapping) else {"name": declared}
        if "name" not in fields:
            raise UserError(f"name is required, beside {', '.join(map(repr, fields)) or 'any options'}")
        keys = schema.parse({key: value for key, value in fields.items() if key in schema.model_fields})
        return cls(keys, {key: value for key, value in fields.items() if key not in schema.model_fields})

    def replace_keys(self, **keys: Any) -> Self:
        return replace(self, keys=self.keys.model_copy(update=keys))

    def list_sweep_rows(self) -> dict[str, Self]:
        """For each label that the sweep generates, the entry narrowed to those values."""
        label = str(self.keys.label or self.keys.name)
        return {
            format_label(label, swept | suffix): replace(
                self.replace_keys(sweep={key: [value] for key, value in swept.items()}),
                parent=self if swept else None,
            )
            for swept in iterate_combinations(self.keys.sweep)
            for suffix in self.keys.list_label_suffixes()
            if swept or suffix
        }

    def to_fields(self) -> dict[str, Any]:
        return self.keys.model_dump(exclude_defaults=True) | self.options


@dataclass(frozen=True)
class Matrix:
    name: str
    location: str
    """What messages call it."""
    directory: Path
    """What its paths are relative to."""
    keys: MatrixKeys
    agents: list[Entry[AgentKeys]]
    envs: list[Entry[TaskKeys]]

    @classmethod
    def read(cls, source: Source) -> Self:
        """From a TOML file, a built-in name, or a dict of the same shape as the file."""
        if isinstance(source, Mapping):
            name, location, directory, fields = "matrix", "matrix", Path(), source
        elif not isinstance(source, str | os.PathLike):
            raise UserError(f"matrix = {source!r}: input should be a file path, a built-in name or a dict")
        else:
            file = _find_matrix_file(os.fspath(source))
            name, location, directory, fields = file.stem, os.fspath(source), file.parent, _read_toml(file)
        with prefix_errors(location):
            keys = MatrixKeys.parse(fields)
            agents, envs = (
                _parse_entries("agents", keys.agents, AgentKeys),
                _parse_entries("envs", keys.envs, TaskKeys),
            )
            _check_ladders(envs)
        return cls(name, location, directory, keys, agents, envs)

    def override_budget(self, seeds: int | None, steps: int | None) -> Self:
        """Override every entry's own seeds and steps."""
        given = MatrixKeys.parse({"steps": steps} | ({} if seeds is None else {"seeds": seeds}))
        seeds, steps = seeds and given.seeds, given.steps
        matrix = self
        if seeds:
            matrix = replace(matrix, agents=[entry.replace_keys(seeds=seeds) for entry in self.agents])
            matrix = replace(matrix, keys=self.keys.model_copy(update={"seeds": seeds}))
        if steps is not None:
            envs = [
                entry.replace_keys(rung_steps=None, **_override_steps(entry.keys, steps, self.keys))
                for entry in self.envs
            ]
            matrix = replace(
                matrix,
                envs=envs,
                keys=matrix.keys.model_copy(update=_override_steps(self.keys, steps, self.keys)),
            )
        return matrix

    def resolve_budget(self, task: TaskKeys) -> dict[str, int]:
        """A task's own keys, then the matrix's. An `eval_every` is not carried over to another unit."""
        own, common = task.get_budget(), self.keys.get_budget()
        if "steps" in own or "episodes" in own:
            if ("episodes" in own) != ("episodes" in common) and common.get("eval_every"):
                del common["eval_every"]
            common = {key: value for key, value in common.items() if key not in ("steps", "episodes")}
        merged = common | own
        return merged if "episodes" in merged else {"steps": DEFAULT_STEPS} | merged


def iterate_combinations(sweep: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    if math.prod(map(len, sweep.values())) > MAX_RUNS:
        raise UserError(f"the sweep of {', '.join(sweep)} is past the limit of {MAX_RUNS:,} runs")
    for values in product(*sweep.values()):
        yield dict(zip(sweep, values, strict=True))


def format_label(entry_label: str, swept: Mapping[str, Any]) -> str:
    values = {key: str(value).lower() if isinstance(value, bool) else value for key, value in swept.items()}
    return " ".join([entry_label, *(f"{key}={value}" for key, value in values.items())])


def is_twin(options: Mapping[str, Any]) -> bool:
    """An external environment has the option among its `kwargs`."""
    kwargs = options.get("kwargs")
    return options.get(TWIN_OPTION) is True or (isinstance(kwargs, dict) and is_twin(kwargs))


def list_built_in_matrices() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.toml"))


def _validate_display_text(key: str, text: str | None) -> None:
    if text is not None and not text.strip():
        raise ValueError(f"{key} = {text!r}: input should not be blank")
    if text and any(unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in text):
        raise ValueError(f"{key} = {text!r}: input should be one line of printable text")


def _parse_return(key: str, declared: Any, rung_index: int) -> float:
    value = declared[rung_index] if isinstance(declared, list) else declared
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(cast(float, value)) <= MAX_RETURN:
        raise ValueError(
            f"{key} = {value!r}: input should be a finite number, at most {MAX_RETURN:g} in size"
        )
    return float(value)


def _check_ladders(entries: list[Entry[TaskKeys]]) -> None:
    skills: set[str] = set()
    for number, entry in enumerate(entries, 1):
        keys = entry.keys
        with prefix_errors(f"envs, entry {number}"):
            if (keys.skill or keys.twins) and (TWIN_OPTION in keys.sweep or is_twin(entry.options)):
                raise UserError(
                    f"{TWIN_OPTION} cannot be set beside skill or twins; twins = true adds the twins"
                )
            if keys.skill in skills:
                raise UserError(f"skill = {keys.skill!r} appears twice; a skill has one ladder")
        skills |= {keys.skill} if keys.skill else set()


def _override_steps(keys: BudgetKeys, steps: int, common: BudgetKeys) -> dict[str, int | None]:
    counts_episodes = keys.episodes or (keys.steps is None and common.episodes)
    return {"steps": steps, "episodes": None} | (
        {"eval_every": None} if counts_episodes and keys.eval_every else {}
    )


def _parse_entries[Keys: EntryKeys](key: str, declared: list[Any], schema: type[Keys]) -> list[Entry[Keys]]:
    entries = []
    for number, fields in enumerate(declared, 1):
        with prefix_errors(f"{key}, entry {number}"):
            entries.append(Entry.parse(fields, schema))
    return entries


def _find_matrix_file(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    if name in list_built_in_matrices():
        return BUILT_IN / f"{name}.toml"
    if Path(name).suffix or Path(name).name != name:
        raise UserError(f"there is no matrix file {name!r}")
    raise UserError(
        format_unknown_name("matrix", name, [*list_built_in_matrices(), *map(str, Path().glob("*.toml"))])
    )


def _read_toml(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_MATRIX_BYTES:
        raise UserError(f"{file} is larger than a matrix's limit of {MAX_MATRIX_BYTES // 2**20} MiB")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        line = (error.doc.splitlines() or [""])[: error.lineno][-1].strip()[:80]
        raise UserError(f"{file} is not valid TOML: {error}: {line}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid TOML: {error}") from None
