"""Tells the files that our commands wrote from a user's, so that only ours are ever replaced.

A file is ours if a record accounts for it. The records are a run's `run.json`, the plan of
unfinished work, a search's list of trials, and a comparison's list of runs. Each record is written
no later than the files that it stands for.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_interest._scratch import is_litter
from keras_interest._staging import INCOMING, discard, replace_entries, write_json
from keras_interest.errors import InputError
from keras_interest.runs.migrations.format_1_files import is_old_lock, runs_in_report

LOCK, PLAN = ".keras-interest.lock", "keras-interest-plan.json"
# Hidden subfolders, for a run's checkpoints and for a search or comparison that will replace one.
UNFINISHED, REPLACING = ".unfinished", ".replacing"
SEARCH, RUNS = "search", "runs"

# The entries of its folder that each kind of command may replace or delete.
_OF_RUN = ("run.json", "settings.json", "metrics.json", "model.keras", "learning_curve.png")
RELIABILITY = "reliability.png"
SEARCH_REPORTS = ("search.json", "search.html", "best_settings.json")
_OF_COMPARISON = (PLAN, "comparison.json", "comparison.html")
RUN_ENTRIES = (*_OF_RUN, RELIABILITY, "data", UNFINISHED, INCOMING)
SEARCH_ENTRIES = (*RUN_ENTRIES, *SEARCH_REPORTS, SEARCH, REPLACING)
COMPARISON_ENTRIES = (*_OF_COMPARISON, REPLACING, INCOMING)

_RUN_LIST = Path(RUNS, "keras-interest-runs.json")
# File managers write the last two in any folder that they show.
_DISPOSABLE = (LOCK, ".DS_Store", "Thumbs.db")


def refuse_others(folder: Path, entries: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Raise if these entries of the folder hold an input, or a file that isn't ours."""
    places = [folder / entry for entry in entries]
    real = [place.parent.resolve() / place.name for place in places]
    for file in inputs:
        if any(file.resolve().is_relative_to(place) for place in real):
            raise InputError(
                f"{file}: This input lies where the results would be written. Move it, or choose "
                f"another folder than {folder} for them."
            )
    own = own_files(folder)
    for file in (file for place in places for file in _files_in(place)):
        if file.relative_to(folder) not in own or file.is_symlink():
            raise InputError(
                f"{file}: No record in {folder} says that keras-interest wrote this, and it would "
                "be replaced or deleted. Move it away, or choose another folder."
            )


def replace_own(source: Path, folder: Path) -> None:
    """Move everything in `source` into the folder, or raise if that would replace a user's file."""
    refuse_others(folder, [entry.name for entry in source.iterdir()])
    replace_entries(source, folder)


def discard_own(folder: Path, entry: str) -> None:
    """Delete an entry of the folder, or raise if it holds a user's file."""
    refuse_others(folder, [entry])
    discard(folder / entry)


def own_files(folder: Path) -> set[Path]:
    """Return the files that the folder's records account for, as paths relative to it."""
    own = {*_run_files(folder), *_search_files(folder), *_comparison_files(folder)}
    if (folder / UNFINISHED / PLAN).is_file():
        epochs = (
            f for name in ("epochs", "refit-*") for f in folder.glob(f"{UNFINISHED}/{name}.npz")
        )
        own |= {Path(UNFINISHED, PLAN), *(file.relative_to(folder) for file in epochs)}
    best = Path(UNFINISHED, "best")
    if kept := _run_files(folder / best):
        own |= {best / file for file in (*kept, Path(SEARCH_REPORTS[-1]))}
    if (folder / REPLACING).is_dir():
        own |= {REPLACING / file for file in own_files(folder / REPLACING)}
    if (folder / INCOMING).is_dir():  # A killed move leaves each entry here or there.
        own |= own_files(folder / INCOMING)
        own |= {INCOMING / file for file in own}
    return own


def is_run(folder: Path) -> bool:
    """Return whether the folder has a `run.json` that this library wrote."""
    return bool(_run_files(folder) or _run_files(folder / INCOMING))


def record_runs(folder: Path, places: Iterable[str]) -> None:
    """Note that a comparison is about to write runs at these places in its folder."""
    write_json(folder / _RUN_LIST, sorted({*_recorded_runs(folder), *places}))


def _run_files(folder: Path) -> set[Path]:
    info = _record(folder / "run.json", dict)
    if "keras_interest" not in str(info.get("versions")) or "format_version" not in info:
        return set()
    names = {*_OF_RUN, "data/names.json", "data/titles.json", *info.get("sha256", ())}
    if "members" in info:
        names.remove("learning_curve.png")
    if _is_another_model(folder / "model.keras", info.get("sha256", {}).get("model.keras")):
        names.remove("model.keras")
    return set(map(Path, names))


def _is_another_model(file: Path, digest: str | None) -> bool:
    """Return whether a user saved another model over ours. A damaged file doesn't count."""
    if not zipfile.is_zipfile(file):
        return False
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() != digest


def _search_files(folder: Path) -> set[Path]:
    if not (folder / SEARCH / PLAN).is_file():
        return set()
    trials = _record(folder / SEARCH / "oracle.json", dict).get("trials", ())
    names = [
        f"trial_{t['trial_id']}/{name}" for t in trials for name in ("result.json", "model.keras")
    ]
    return {
        *map(Path, SEARCH_REPORTS),
        *(Path(SEARCH, name) for name in (PLAN, "oracle.json", *names)),
    }


def _comparison_files(folder: Path) -> set[Path]:
    own = {_RUN_LIST, *(map(Path, _OF_COMPARISON) if (folder / PLAN).is_file() else ())}
    for place in map(Path, _recorded_runs(folder)):
        if place.parts[:1] == (RUNS,) and ".." not in place.parts:
            own |= {place.with_suffix(".npz"), *(place / f for f in own_files(folder / place))}
    return own


def _recorded_runs(folder: Path) -> list[str]:
    if (folder / _RUN_LIST).is_file():
        return _record(folder / _RUN_LIST, list)
    planned = (folder / PLAN).is_file()
    return runs_in_report(_record(folder / "comparison.json", dict)) if planned else []


def _record(file: Path, kind: type) -> Any:
    """Read a JSON record of this type. One that is absent or damaged reads as empty."""
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return kind()
    return content if isinstance(content, kind) else kind()


def _files_in(place: Path) -> Iterator[Path]:
    """Yield the files and links at or under a path, except locks and our own staging areas."""
    if place.is_dir() and not place.is_symlink():
        for entry in sorted(place.glob("*")) if not is_litter(place) else ():
            yield from _files_in(entry)
    elif os.path.lexists(place) and place.name not in _DISPOSABLE and not is_old_lock(place):
        yield place
