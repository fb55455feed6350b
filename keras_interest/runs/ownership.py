"""Tells the files that our commands wrote in a folder from anyone else's, by their records.

A run's record is its `run.json`; unfinished work's, its plan; a search's, its oracle's list of
trials; and a comparison's, its list of runs. Each is written before, or with, what it stands for.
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
# Within a folder: a run's epochs, and a search or a comparison that is to replace the one there.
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
    """`replace_entries`, unless another's file has come in the way since the work began."""
    refuse_others(folder, [entry.name for entry in source.iterdir()])
    replace_entries(source, folder)


def discard_own(folder: Path, entry: str) -> None:
    """Delete an entry of the folder, unless another's file has come into it."""
    refuse_others(folder, [entry])
    discard(folder / entry)


def own_files(folder: Path) -> set[Path]:
    """What the records in a folder account for, relative to it."""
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
    if (folder / INCOMING).is_dir():  # Each entry is on one side of the move or on the other.
        own |= own_files(folder / INCOMING)
        own |= {INCOMING / file for file in own}
    return own


def is_run(folder: Path) -> bool:
    """Whether the folder's `run.json` is one of ours."""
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
    """One that a user has saved in the place of ours. A damaged one is no loss."""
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
    """A record that is absent or damaged accounts for nothing."""
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return kind()
    return content if isinstance(content, kind) else kind()


def _files_in(place: Path) -> Iterator[Path]:
    """The files and links at or under a path, but for locks and our own staging areas."""
    if place.is_dir() and not place.is_symlink():
        for entry in sorted(place.glob("*")) if not is_litter(place) else ():
            yield from _files_in(entry)
    elif os.path.lexists(place) and place.name not in _DISPOSABLE and not is_old_lock(place):
        yield place
