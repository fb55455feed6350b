"""Reads and compares plans. A plan records the data and settings that some work began with.

Interrupted work resumes only if the new command has the same plan.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_interest.errors import InputError, overwrite_argument
from keras_interest.runs.ownership import PLAN

Plan = Mapping[str, Any]


def has_plan(folder: Path, plan: Plan) -> bool:
    """Return whether the work in the folder began with this plan."""
    with suppress(InputError):
        return plan_in(folder) == json.loads(json.dumps(plan))
    return False


def refuse_changes(folder: Path, earlier: dict[str, Any], plan: Plan) -> None:
    """Raise an error that names the differences, if `plan` isn't the `earlier` plan."""
    plan = json.loads(json.dumps(plan))
    if changed := [name for name in plan | earlier if plan.get(name) != earlier.get(name)]:
        raise InputError(
            f"{folder}: The work here began with other values of: {', '.join(changed)}. Give the "
            "same again to resume it, choose another folder, or pass "
            f"{overwrite_argument()} to start anew."
        )


def read_state(file: Path) -> Any:
    """Read a JSON file that unfinished work resumes from, or raise if it is damaged."""
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file}: This is damaged. Delete its folder, and run again.") from error


def plan_in(folder: Path) -> dict[str, Any]:
    """Return the plan of the work in the folder, or an empty one if there is no work."""
    return read_state(folder / PLAN) if (folder / PLAN).is_file() else {}
