"""The first default of every built-in option, which is how an earlier run that lacks the option behaved."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

ComponentKind = Literal["agent", "task"]

ADDED_OPTIONS: dict[ComponentKind, dict[str, Any]] = {
    "agent": {
        "learning_starts": None,
        "previous_reward": False,
        "fading_rates": [0.0],
        "oscillation_terms": 0,
        "oscillation_depth": 1,
    },
    "task": {
        "timezone": None,
        "splits": {},
        "accept_jumps": False,
        "adjust_volume": None,
        "scaler": None,
        "observe_state": False,
        "distractors": 0,
        "interference": False,
    },
}
"""The options that format 1's agents and tasks have gained. Entries never change, so a later default cannot
alias stored runs."""


@cache
def get_format_1_defaults(kind: ComponentKind) -> dict[str, dict[str, Any]]:
    """The default options of each built-in agent or task in format 1, by name."""
    return json.loads(Path(__file__).with_name("format_1_defaults.json").read_bytes())[kind]


def get_added_defaults(kind: ComponentKind, name: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Of `defaults`, the options that format 1 lacked, each at its first default.

    For a name that format 1 did not have, such as a plug-in's, pass the options that hdpbench declares. Only
    those in `ADDED_OPTIONS` count then: its other options are always part of a run's key.
    """
    known = get_format_1_defaults(kind).get(name, defaults.keys() - ADDED_OPTIONS[kind].keys())
    return {
        option: ADDED_OPTIONS[kind].get(option, default)
        for option, default in defaults.items()
        if option not in known
    }
