"""Keeps a folder of unfinished work to one command, and to the data and settings it began with."""

import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from keras_interest._staging import entries, write_json
from keras_interest.errors import InputError

PLAN = "keras-interest-plan.json"
_LOCK = ".lock"


@contextmanager
def resumable(
    folder: Path, plan: Mapping[str, Any], overwrite: bool, work: Collection[str]
) -> Iterator[None]:
    """Hold the folder, which must have the same plan or none.

    `overwrite` takes any plan, and deletes the entries that match the patterns in `work`.
    """
    if folder.is_dir() and not (folder / PLAN).is_file() and entries(folder) - {_LOCK}:
        raise InputError(f"{folder}: This holds other files. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: Another command is at work here. Wait for it.") from None
    try:
        if overwrite:
            for path in {p for pattern in work for p in folder.glob(pattern)} - {folder / PLAN}:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        elif (folder / PLAN).is_file():
            check_plan(folder, plan)
        write_json(folder / PLAN, plan)
        yield
    finally:
        lock.release()


def check_plan(folder: Path, plan: Mapping[str, Any]) -> None:
    """Raise unless the folder's work began with this plan."""
    try:
        earlier = json.loads((folder / PLAN).read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / PLAN}: This is damaged. Pass --overwrite.") from error
    refuse_changes(folder, earlier, plan)


def refuse_changes(folder: Path, earlier: dict[str, Any], plan: Mapping[str, Any]) -> None:
    """Raise unless the plan is the earlier one, as JSON holds it."""
    plan = json.loads(json.dumps(plan))
    if changed := [name for name in plan | earlier if plan.get(name) != earlier.get(name)]:
        raise InputError(
            f"{folder}: The work here began with other values of: {', '.join(changed)}. Give the "
            "same again to resume it, choose another folder, or pass --overwrite to start anew."
        )
