"""Reads and splits a log once, for any number of models."""

import dataclasses
import hashlib
import itertools
import json
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest._staging import make_private, staging_area, write_json
from keras_interest.data import cache
from keras_interest.data.partitioning import TEST, VALIDATION, without_rare
from keras_interest.data.reading.events import read_log
from keras_interest.data.reading.files.sources import Source, files_of, is_on_disk
from keras_interest.data.splitting import Split, split_log, with_latest_events
from keras_interest.progress import get_logger
from keras_interest.settings.declarations import Section
from keras_interest.settings.resolving import Settings
from keras_interest.settings.sections import Reading, Splitting

_logger = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Prepared:
    """All that a run needs of its files.

    Attributes:
        data: The split on which models are chosen.
        refit: With the setting `refit`, the data whose training split includes validation.
        latest: The data of the final fit, whose schema has every event's ids.
        summary: How the log was read, as `EventLog.record` gives it.
        titles: Each item's title, where there are any.
        description: The summary, as lines of text.
    """

    data: Split
    refit: Split | None
    latest: Split | None
    summary: dict[str, Any]
    titles: dict[str, str]
    description: str

    @property
    def counts(self) -> dict[str, Any]:
        """The summary for a report that others will read, less all that could quote a row."""
        left_out = ("dropped_examples", "warnings", "column_roles")
        return {name: value for name, value in self.summary.items() if name not in left_out}

    def fingerprint(self) -> str:
        """Changes with any event, feature or part, but not with a file's name or format."""
        schema = self.data.schema
        digest = hashlib.sha256(schema.get_config()["json"].encode())
        tables = (self.data.timeline.arrays(), schema.item_table, schema.user_table)
        for values in (values for table in tables for values in table.values()):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()


def input_files(
    events: Source, items: Source | None, users: Source | None, settings: Settings
) -> list[Path]:
    """Every file that a command with these settings reads. Raises for a table that is absent."""
    files = table_files([events, items, users], settings.reading, settings.splitting)
    teacher = settings.fitting.teacher
    return files + ([Path(teacher, "model.keras")] if teacher else [])


def table_files(sources: Sequence[Source | None], *sections: Section) -> list[Path]:
    """Return the files of these tables, and those that the sections' settings name."""
    tables = [files_of(source) for source in sources if is_on_disk(source)]
    named = [Path(file).expanduser() for section in sections for file in section.files()]
    return [*itertools.chain(*tables), *named]


def prepare(
    events: Source,
    items: Source | None,
    users: Source | None,
    reading: Reading,
    splitting: Splitting,
) -> Prepared:
    """Read and split the files as these settings say. For a large log, that is done only once."""
    fixed = reading.flat("log") | splitting.flat("log")
    sources = [events, items, users, *reading.files(), *splitting.files()]
    cache.clear_stale()
    stamps, place = cache.stamps(sources), cache.place_for(sources, fixed)
    if place and place.is_dir():
        try:
            prepared = _load(place, splitting)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            shutil.rmtree(place, ignore_errors=True)
        else:
            reused = f"Using the log as it was prepared in {place}."
            _logger.info(f"{prepared.description}\n{prepared.data.describe()}\n{reused}")
            return prepared

    log = without_rare(read_log(events, items, users, reading), splitting)
    _logger.info(log.describe())
    data = split_log(log, dataclasses.replace(splitting, refit=False))
    _logger.info(data.describe())
    for part in (VALIDATION, TEST):
        data.check_rankable(part)
    refit = split_log(log, splitting) if splitting.refit else None
    only_measures = splitting.new_items or splitting.split == "leave-one-out"
    latest = None if only_measures else with_latest_events(refit or data, log)
    prepared = Prepared(data, refit, latest, log.record(), log.titles(), log.describe())
    if place is None or cache.stamps(sources) != stamps:  # The digest is of other content.
        return prepared
    del log, data, refit, latest
    try:
        _save(prepared, place)
        prepared = _load(place, splitting)
        cache.clear_stale()
        _logger.info(f"Kept the prepared log in {place}, for later commands.")
    except OSError as error:
        _logger.info(f"Note: the prepared log can't be kept in {place} ({error}).")
    return prepared


def _save(prepared: Prepared, place: Path) -> None:
    place.parent.mkdir(0o700, parents=True, exist_ok=True)
    with staging_area(place.parent) as staging:
        new = staging / "new"
        notes = {name: getattr(prepared, name) for name in ("summary", "titles", "description")}
        write_json(new / cache.NOTES, notes | {"grown": bool(prepared.latest)})
        for name in ("data", "refit", "latest"):
            if data := getattr(prepared, name):
                cache.save_events(data.schema, data.timeline, new / name)
        make_private(new)
        if not place.exists():  # Another command may have been quicker.
            new.rename(place)


def _load(place: Path, splitting: Splitting) -> Prepared:
    data = Split(*cache.load_events(place / "data"), dataclasses.replace(splitting, refit=False))
    refit = Split(*cache.load_events(place / "refit"), splitting) if splitting.refit else None
    notes = json.loads((place / cache.NOTES).read_bytes())
    latest = Split(*cache.load_events(place / "latest"), splitting) if notes.pop("grown") else None
    refit, latest = (each and each.varied(splitting) for each in (refit, latest))
    prepared = Prepared(data.varied(splitting), refit, latest, **notes)
    cache.keep_while_used(place, prepared.data.timeline)
    return prepared
