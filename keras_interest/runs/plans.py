"""A plan is the data and the settings that unfinished work began with, and can resume with."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_interest.errors import InputError
from keras_interest.runs.ownership import PLAN

Plan = Mapping[str, Any]


def has_plan(folder: Path, plan: Plan) -> bool:
    """Whether the folder's work began with this plan."""
    with suppress(InputError):
        return plan_in(folder) == json.loads(json.dumps(plan))
    return False


def refuse_changes(folder: Path, earlier: dict[str, Any], plan: Plan) -> None:
    """Raise unless the plan is the earlier one, as JSON holds it."""
    plan = json.loads(json.dumps(plan))
    if changed := [name for name in plan | earlier if plan.get(name) != earlier.get(name)]:
        raise InputError(
            f"{folder}: The work here began with other values of: {', '.join(changed)}. Give the "
            "same again to resume it, choose another folder, or pass --overwrite to start anew."
        )


def read_state(file: Path) -> Any:
    """A JSON file that unfinished work resumes from."""
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file}: This is damaged. Delete its folder, and run again.") from error


def plan_in(folder: Path) -> dict[str, Any]:
    """That of the folder's work; empty if there is none."""
    return read_state(folder / PLAN) if (folder / PLAN).is_file() else {}
