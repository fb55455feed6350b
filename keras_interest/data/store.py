"""Keeps the splits of large logs on disk, where later commands map them into memory."""

import dataclasses
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from keras_interest.data.sources import files_of, is_on_disk
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.schema import Schema

VARIABLE = "KERAS_INTEREST_CACHE"
# Smaller files are read in a few seconds.
LARGE_BYTES = 20_000_000

_KEPT, _DAY = 3, 86_400
_TABLES = ("item_table", "user_table")


def place_for(sources: Iterable[Any], settings: Mapping[str, Any]) -> Path | None:
    """The folder for what these files give under these settings; None if it isn't to be kept."""
    root = os.environ.get(VARIABLE, platformdirs.user_cache_dir("keras-interest"))
    given = list(sources)
    if not root or not all(is_on_disk(source) for source in given if source is not None):
        return None
    try:
        files = [file for source in given if source is not None for file in files_of(source)]
    except InputError:  # A name on a hub; or a wrong path, which reading reports.
        return None
    if sum(file.stat().st_size for file in files) < LARGE_BYTES:
        return None
    # Other code may read the same files otherwise.
    package = Path(__file__).parent.parent
    code = sorted([*package.glob("*.py"), *package.glob("data/*.py")])
    key = json.dumps([list(map(str, given)), dict(settings), list(map(_digest, files + code))])
    return Path(root).expanduser() / f"prepared-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def save_events(schema: Schema, timeline: Timeline, folder: Path) -> None:
    """Write a new folder. Nothing is pickled."""
    timeline.save(folder)
    names = {table: list(getattr(schema, table)) for table in _TABLES}
    for table in _TABLES:
        np.savez(folder / table, *getattr(schema, table).values(), allow_pickle=False)
    (folder / "schema.json").write_text(json.dumps(schema.get_config() | names), encoding="utf-8")


def load_events(folder: Path) -> tuple[Schema, Timeline]:
    """What `save_events` wrote."""
    config = json.loads((folder / "schema.json").read_bytes())
    tables: dict[str, Any] = {}
    for table in _TABLES:
        with np.load(folder / f"{table}.npz", allow_pickle=False) as arrays:
            tables[table] = dict(zip(config[table], arrays.values(), strict=True))
    return dataclasses.replace(Schema.from_config(config), **tables), Timeline.load(folder)


def mark_used(place: Path) -> None:
    """Also deletes all but the latest few, unless a command may still be using them."""
    place.touch()
    used = {other: other.stat().st_mtime for other in place.parent.glob("prepared-" + "?" * 32)}
    for other in sorted(used, key=used.__getitem__)[:-_KEPT]:
        if time.time() - used[other] > _DAY:
            shutil.rmtree(other, ignore_errors=True)
