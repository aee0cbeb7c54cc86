"""The model that a task's options select. A process parses each distinct text once."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from hdpbench.core.errors import UserError, prefix_errors
from hdpbench.envs.pomdp.model import Model
from hdpbench.envs.pomdp.options import DEFAULT_INSTANCE, PomdpOptions
from hdpbench.envs.pomdp.parser import parse_model

INSTANCE_DIRECTORY = Path(__file__).with_name("instances")
MAX_FILE_BYTES = 32 * 2**20
MAX_EPISODE_LENGTH = 20_000
MAX_SWEEP_OPERATIONS = 10**10
"""The limit on episode length × outcomes × actions, to which the initial bounds' cost is proportional."""
MAX_STAGE_CELLS = 10**7
"""The limit on horizon × states × actions, since a finite horizon has bounds for each step."""

_parse_cached = cache(parse_model)


def load_model(options: PomdpOptions) -> Model:
    shipped_file = INSTANCE_DIRECTORY / f"{options.instance or DEFAULT_INSTANCE}.POMDP"
    # Unlike the method of Path, this does not raise for an unknown ~user.
    path = Path(os.path.expanduser(options.file)) if options.file else shipped_file  # noqa: PTH111
    if not path.is_file():
        raise UserError(f"there is no file {str(path)!r}")
    with prefix_errors(str(path)):
        model = _parse_cached(_read_text(path))
        discount = model.discount if options.discount is None else options.discount
        model = replace(model, discount=discount, horizon=options.horizon)
        _validate_episode_length(model)
    return model


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"the file exceeds the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        # Comments may be in any encoding. Elsewhere, the parser rejects the replacement character.
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"cannot read the file: {error.strerror}") from None


def _validate_episode_length(model: Model) -> None:
    advice = "set a lower horizon" if model.horizon else "set the option horizon, or a lower discount"
    if model.discount == 1 and not model.horizon:
        raise UserError(f"with a discount of 1, an infinite-horizon return is undefined; {advice}")
    max_length = MAX_SWEEP_OPERATIONS // (len(model.outcomes.reward) * model.action_count)
    max_length = min(
        max_length, MAX_STAGE_CELLS // model.expected_reward.size if model.horizon else max_length
    )
    max_length = min(max_length, MAX_EPISODE_LENGTH)
    if model.episode_length > max_length:
        raise UserError(
            f"episodes would have {model.episode_length:,} steps, which exceeds the limit of "
            f"{max_length:,} for a model of this size; {advice}"
        )
