"""Scripts that read only a clock."""

import numpy as np

from hdpbench.core.problem import Actions, Float64Array, Int64Array, Script


def make_open_loop_script(description: str, schedule: Int64Array) -> Script:
    """Takes the action `schedule[t]` at step t, and repeats the last one after that."""

    def follow_schedule(observation: Float64Array, step_count: Float64Array) -> Actions:
        actions = schedule.take(step_count[:, 0].astype(np.int64), mode="clip")
        step_count += 1
        return actions

    return Script(description, follow_schedule, notes=1)
