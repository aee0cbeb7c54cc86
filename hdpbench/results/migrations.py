"""Upgrades the fields of stored documents to the current format, in memory. The files stay as they are."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hdpbench.results.option_history import ComponentKind, get_format_1_defaults
from hdpbench.results.schema import FIXED, FORMAT_VERSION, RunRecord, hash_json

if TYPE_CHECKING:
    import pyarrow

Fields = dict[str, Any]
type FrameReader = Callable[[RunRecord, str], pyarrow.Table | None]

_FORMAT_1_ORDER_BOOKS = ("execution", "execution-blind", "abides-execution", "abides-daily-investor")
_FORMAT_1_GOALS = ("t-maze", "tiger", "heaven-hell", "cartpole-position", "mountain-car")
_FORMAT_1_OUTSIDE_TASKS = ("gymnasium", "old-gym")
_FORMAT_1_INVALID_REMARKS = ("trading", "abides-execution", "abides-daily-investor")
"""Tasks whose stored remark describes the earlier statistics, or holds only at the default options."""
_CHANGED_DEFAULTS: dict[str, Fields] = {"sig-q": {"gamma": None}}
"""The present values, so that captions show a run at an earlier default."""


def migrate_manifest(fields: Fields) -> Fields:
    if fields["format"] == 1:
        fields = fields | {
            "agents": [_migrate_format_1_agent_entry(entry) for entry in fields["agents"]],
            "envs": [_migrate_format_1_task_entry(entry) for entry in fields["envs"]],
        }
    return fields | {"format": FORMAT_VERSION}


def migrate_record(fields: Fields) -> Fields:
    if fields["format"] == 1:
        spec = fields["spec"]
        parts = {kind: _migrate_format_1_part(kind, spec[kind]) for kind in ("agent", "task")}
        fields = fields | {
            "spec": spec | parts | {"key": hash_json(spec)},
            "never_updated": fields["status"] == "ok" and _infer_never_updated(fields),
        }
    return fields | {"format": FORMAT_VERSION}


def complete_format_1_record(record: RunRecord, read_frame: FrameReader) -> RunRecord:
    """The part of the migration that needs the run's other files."""
    if (episodes := read_frame(record, "episodes")) is not None:
        _verify_means(record, episodes)
    if record.spec.agent.name == "sig-lsq" and record.spec.protocol.episodes and record.status == "ok":
        training = read_frame(record, "training")
        return record.model_copy(
            update={"never_updated": not training or "loss" not in training.column_names}
        )
    return record


def _verify_means(record: RunRecord, episodes: pyarrow.Table) -> None:
    """Format 1 has no checksum of a record, so compare its means with its checksummed episodes."""
    for name, stored in ({"return": record.test_return} | record.metrics).items():
        values = np.asarray(episodes[name], np.float64)
        values = values[np.isfinite(values)]
        if stored is not None and not (len(values) and np.isclose(values.mean(), stored, 1e-6, 1e-12)):
            raise ValueError(f"its mean {name} is not that of its test episodes")


def _migrate_format_1_agent_entry(entry: Fields) -> Fields:
    families = dict.fromkeys(("RNN", "GRU", "LSTM", "LMU"), "recurrent") | {
        "signature": "signature",
        "none": "none",
    }
    has_memory = entry["memory"] and entry["learner"] != FIXED
    return entry | {"memory_family": families.get(entry["memory"], "other") if has_memory else None}


def _migrate_format_1_task_entry(entry: Fields) -> Fields:
    name = entry["name"]
    if entry["remark"].startswith("Intervals cover training seeds on one price history"):
        name = "trading"  # or a plug-in that extends it, and inherited the remark
    if name not in get_format_1_defaults("task") or name in _FORMAT_1_OUTSIDE_TASKS:
        return entry
    kinds = dict.fromkeys(_FORMAT_1_ORDER_BOOKS, "order book") | {"trading": "price history"}
    return entry | {
        "kind": kinds.get(name),
        "has_goal": name in _FORMAT_1_GOALS,
        "is_control": name in ("execution", "abides-execution"),
        "selects_weights": name == "trading",
        "remark": "" if name in _FORMAT_1_INVALID_REMARKS else entry["remark"],
    }


def _migrate_format_1_part(kind: ComponentKind, part: Fields) -> Fields:
    """A plug-in's defaults were not recorded, so it gets no overrides."""
    defaults = get_format_1_defaults(kind).get(part["name"], {})
    defaults = defaults | _CHANGED_DEFAULTS.get(part["name"], {})
    overrides = {name: value for name, value in part["options"].items() if defaults.get(name, value) != value}
    if "data" in overrides:
        overrides["data"] = f"sha256:{overrides['data'][:8]}"
    return part | {"overrides": overrides}


def _infer_never_updated(record: Fields) -> bool:
    """Format 1 did not count updates, but its deep learner and TD3 began to learn at known steps."""
    agent, task = record["spec"]["agent"], record["spec"]["task"]
    options, step_count = agent["options"], record["train_steps"]
    if agent["name"] == "td3":
        return step_count <= options["random_steps"]
    if options.keys() >= {"replay", "context", "reuse"} and options["replay"]:
        has_horizon = task["source"] is None and task["name"] not in _FORMAT_1_OUTSIDE_TASKS
        segment_length = options["context"] or (2048 if has_horizon else 256)
        return not record["train_episodes"] and step_count < segment_length * options["width"]
    return not step_count and record["parameters"] > 0
