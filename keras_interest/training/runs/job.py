"""Keeps a folder to one command, and its unfinished work to the data and settings it began with."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from keras_interest._staging import current, removed_on_failure, tidy, write_json
from keras_interest.errors import InputError
from keras_interest.training.runs.ownership import LOCK, PLAN, REPLACING, discard_own


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Be the only command that writes to the folder. The lock ends with the process."""
    with removed_on_failure(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"{folder}: Another command is at work here. Wait for it.") from None
        try:
            tidy(folder)
            yield
        finally:
            if list(folder.glob("*")) == [folder / LOCK]:
                with suppress(OSError):
                    (folder / LOCK).unlink()
            lock.release()


def is_held(folder: Path) -> bool:
    """Whether a command is at work in the folder."""
    try:
        with filelock.FileLock(folder / LOCK, blocking=False):
            return False
    except filelock.Timeout:
        return True


def place_of_work(
    out: Path, result: str, plan: Mapping[str, Any], overwrite: bool, within: str = ""
) -> Path:
    """`out`; or a folder apart, where the work is to replace a `result` that `out` has.

    Work that began apart goes on there. Its plan is in the subfolder `within`.
    """
    replacing = overwrite or has_plan(out / REPLACING / within, plan)
    return out / REPLACING if replacing and current(out, result).exists() else out


def begin(
    folder: Path, plan: Mapping[str, Any], overwrite: bool, work: str, within: str = ""
) -> None:
    """Go on with the folder's work if it has this plan, and otherwise start it.

    Work with another plan is refused. With `overwrite`, it is deleted instead.

    Args:
        folder: A command's own.
        plan: What must stay the same.
        overwrite: Whether earlier work may go.
        work: The entry of the folder that holds it.
        within: The subfolder that holds the plan.
    """
    if has_plan(folder / within, plan):
        return
    if not overwrite and (earlier := _plan_in(folder / within)):
        refuse_changes(folder / within, earlier, plan)
    discard_own(folder, work)
    write_json(folder / within / PLAN, plan)


def has_plan(folder: Path, plan: Mapping[str, Any]) -> bool:
    """Whether the folder's work began with this plan."""
    with suppress(InputError):
        return _plan_in(folder) == json.loads(json.dumps(plan))
    return False


def check_plan(folder: Path, plan: Mapping[str, Any]) -> None:
    """Raise unless the folder's work began with this plan."""
    refuse_changes(folder, _plan_in(folder), plan)


def refuse_changes(folder: Path, earlier: dict[str, Any], plan: Mapping[str, Any]) -> None:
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


def _plan_in(folder: Path) -> dict[str, Any]:
    return read_state(folder / PLAN) if (folder / PLAN).is_file() else {}
