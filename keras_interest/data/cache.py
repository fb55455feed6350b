"""Keeps the splits of large logs on disk, where later commands map them into memory."""

import dataclasses
import hashlib
import json
import os
import time
import uuid
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from keras_interest._staging import clear_staging, discard
from keras_interest.data.reading.files.sources import files_of, is_on_disk
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.schema.schema import Schema

VARIABLE = "KERAS_INTEREST_CACHE"
# Smaller files are read in a few seconds.
LARGE_BYTES = 20_000_000

# An entry's record. Its time is that of the last use.
NOTES = "notes.json"

_KEPT, _WEEK = 3, 7 * 86_400
_TABLES = ("item_table", "user_table")


def place_for(sources: Iterable[Any], settings: Mapping[str, Any]) -> Path | None:
    """Return the cache folder for these files and settings, or None if they aren't to be cached."""
    root, given = _root(), list(sources)
    files = _files(given)
    if root is None or sum(file.stat().st_size for file in files) < LARGE_BYTES:
        return None
    # Other code may read the same files otherwise.
    package = Path(__file__).parent.parent
    code = sorted(f for name in ("data", "schema") for f in (package / name).rglob("*.py"))
    key = json.dumps([list(map(str, given)), dict(settings), list(map(_digest, files + code))])
    return root / f"prepared-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def stamps(sources: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Return the files' sizes and times, which change whenever one of the files does."""
    stats = ((file, file.stat()) for file in _files(list(sources)))
    return [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]


def _root() -> Path | None:
    root = os.environ.get(VARIABLE, platformdirs.user_cache_dir("keras-interest"))
    return Path(root).expanduser() if root else None


def _files(sources: list[Any]) -> list[Path]:
    """Return the sources' files, or no files if any source is a DataFrame."""
    given = [source for source in sources if source is not None]
    try:
        return [f for each in given for f in files_of(each)] if all(map(is_on_disk, given)) else []
    except InputError:  # A name on a hub; or a wrong path, which reading reports.
        return []


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def save_events(schema: Schema, timeline: Timeline, folder: Path) -> None:
    """Write a schema and its timeline to a new folder."""
    timeline.save(folder)
    save_schema(schema, folder / "schema.npz")


def load_events(folder: Path) -> tuple[Schema, Timeline]:
    """Return the schema and the timeline that `save_events` wrote."""
    return load_schema(folder / "schema.npz"), Timeline.load(folder)


def save_schema(schema: Schema, file: Path) -> None:
    """Write a schema with its tables to an `.npz` file. Nothing is pickled."""
    tables = {name: getattr(schema, name) for name in _TABLES}
    config = json.dumps(schema.get_config() | {name: list(tables[name]) for name in tables})
    columns = (column for table in tables.values() for column in table.values())
    np.savez(file, np.frombuffer(config.encode(), np.uint8), *columns, allow_pickle=False)


def load_schema(file: Path) -> Schema:
    """Return the schema that `save_schema` wrote."""
    with np.load(file, allow_pickle=False) as arrays:
        columns = iter(arrays.values())
        config = json.loads(next(columns).tobytes())
        tables: Any = {name: {key: next(columns) for key in config[name]} for name in _TABLES}
    return dataclasses.replace(Schema.from_config(config), **tables)


def keep_while_used(place: Path, timeline: Timeline) -> None:
    """Protect a cache entry from deletion while the timeline that maps its files is alive."""
    (place / NOTES).touch()
    lease = filelock.FileLock(place / f"{uuid.uuid4().hex}.lease", mode=0o600, thread_local=False)
    lease.acquire()
    weakref.finalize(timeline, _end, lease)


def _end(lease: filelock.BaseFileLock) -> None:
    lease.release()
    with suppress(OSError):
        Path(lease.lock_file).unlink()


def clear_stale() -> None:
    """Delete what killed commands left, and all but the latest few entries of the last week."""
    if (root := _root()) is None:
        return
    with suppress(OSError):
        clear_staging(root)
        records = root.glob(f"prepared-{'[0-9a-f]' * 32}/{NOTES}")
        used = sorted(((file.stat().st_mtime, file.parent) for file in records), reverse=True)
        for rank, (when, place) in enumerate(used):
            with suppress(OSError):  # A lease that is held raises one too.
                place.chmod(0o700)
                if rank >= _KEPT or time.time() - when > _WEEK:
                    for lease in place.glob("*.lease"):
                        with filelock.FileLock(lease, blocking=False):
                            pass
                    discard(place)
