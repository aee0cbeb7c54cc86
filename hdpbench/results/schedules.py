"""Decay schedules, replayed from a run's options and its training log."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hdpbench.core.schedules import Schedule
from hdpbench.results.schema import RunSpec

_COLUMNS = ["env", "agent", "seed", "steps", "episodes"]


def get_decaying_options(spec: RunSpec) -> dict[str, Any]:
    options = spec.agent.options
    unused = "epsilon" if options.get("exploration") == "softmax" else "temperature"
    return {
        name: value
        for name, value in options.items()
        if isinstance(value, dict)
        and value.keys() == Schedule.model_fields.keys()
        and value["decay"] != "constant"
        and name != unused
    }


def compute_schedule_values(training: pd.DataFrame, specs: Mapping[Any, RunSpec]) -> pd.DataFrame:
    frames = []
    for (env, agent, seed), log in training.groupby(["env", "agent", "seed"], sort=False):
        spec = specs[env, agent, seed]
        if not (options := get_decaying_options(spec)):
            continue
        steps, episodes = (np.append(0, log[unit]) for unit in ("steps", "episodes"))
        successes = np.append(0, np.cumsum(log["success"].fillna(0) * np.diff(episodes)).round())
        progress = (
            episodes / spec.protocol.episodes if spec.protocol.episodes else steps / spec.protocol.steps
        )
        clocks = list(zip(steps, episodes, successes, progress, strict=True))
        schedules = {name: Schedule.parse(fields) for name, fields in options.items()}
        values = {name: [schedule.at(*clock) for clock in clocks] for name, schedule in schedules.items()}
        frames.append(
            pd.DataFrame(dict(zip(_COLUMNS, (env, agent, seed, steps, episodes), strict=True)) | values)
        )
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_COLUMNS)
