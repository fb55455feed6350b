"""Takes new events and items into a run's counts, catalogue and histories, without training."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from keras_interest.data import timeline_extending
from keras_interest.data.columns import extended
from keras_interest.data.log import iso
from keras_interest.data.partitioning import REFRESHED, TEST
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.schema_growing import with_items
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.models import schema_of
from keras_interest.models.composed.ensemble import signals_in
from keras_interest.models.transforms.borrowing import with_borrowed_embeddings
from keras_interest.models.transforms.catalogue import with_catalogue
from keras_interest.progress import get_logger, shows_progress
from keras_interest.recommending.counting import count_signals
from keras_interest.runs.job import TrainingJob, check_run_folder
from keras_interest.runs.joining import Later, read_later, reading_for, with_newer_tables
from keras_interest.runs.migrations.settings import read_with
from keras_interest.runs.run import Learned, Run, write_run
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.normalisation import flat_list, text_of
from keras_interest.schema.schema import Schema
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.sections import Reading
from keras_interest.signals import SimilarItems
from keras_interest.training.preparing import table_files

_logger = get_logger(__name__)

# What `write_run` records anew.
_ORIGIN = ("format_version", "backend", "versions", "custom_objects", "sha256")


@shows_progress
def refresh(
    run: Run,
    events: Source,
    out: str | os.PathLike[str],
    *,
    items: Source | None = None,
    delist: Collection[Any] | None = None,
    relist: Collection[Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Run:
    """Write a run with the same weights, whose counts, catalogue and histories are up to date.

    A new item can be recommended at once. The events wait in the new run, and the next
    `continue_run` learns them. The metrics stay those of the training.

    Args:
        run: A run on a log with times. Its folder isn't changed.
        events: A log with the same columns. Events that the run has are left out, so
            files may overlap.
        out: The run folder to write.
        items: A newer item table. Items that it lacks stay, with their values.
        delist: Items that are no longer to be recommended, by this run or by any that follows it.
        relist: Delisted items that may be recommended again.
        settings: Changes to the run's settings of reading, such as `item_vectors`.
        overwrite: Whether an earlier run in `out` may be replaced.
        verbose: Whether to say how the log was read, and what has changed.
    """
    given, job = dict(settings or {}), TrainingJob(out, overwrite)
    reading = reading_for(run, given)
    for name in sorted(given.keys() - settings_of(Reading).keys()):
        raise InputError(
            f"A refresh fits nothing, so the setting {name} can't apply. Leave it out."
        )
    if job.out.resolve().is_relative_to(run.folder.resolve()):
        raise InputError(f"{out}: The earlier run is here, and it stays. Choose another folder.")
    with job.locked([*table_files([events, items], reading), run.folder / "run.json"]):
        check_run_folder(job.out, overwrite)  # Another command's unfinished work is no permission.
        kept, earlier = run.kept, schema_of(run.model)
        later = read_later(run, events, reading, given, refreshing=True)
        log = with_newer_tables(later.log, run, items, None, reading)
        grown, timeline = _joined(kept, later._replace(log=log))
        grown = _relisted(grown, delist, relist)

        tables = log.item_table, *log.item_vectors.values()
        schema = with_items(earlier, grown.items, *tables)
        schema = dataclasses.replace(schema, delisted=grown.delisted)
        model = with_catalogue(run.model, schema)
        data = Split(schema, timeline.known_to(schema, grown), kept.settings)
        for signals in signals_in(model):
            counted = [s for s in signals if any(tables) or not isinstance(s, SimilarItems)]
            count_signals(counted, data, before=None)
        model = with_borrowed_embeddings(model) if any(tables) else model
        _logger.info(
            f"Added {len(timeline.items) - len(kept.timeline.items):,} events and "
            f"{len(schema.items) - len(earlier.items):,} items. "
            f"{np.count_nonzero(timeline.parts == REFRESHED):,} events wait for the next training, "
            f"and the latest is of {iso(timeline.seconds.max() * 10**9)}. "
            f"{len(schema.delisted):,} items are delisted."
        )

        info = {name: value for name, value in run.info.items() if name not in _ORIGIN}
        written = write_run(
            job.out,
            Learned(model, timeline, refreshed=run, grown=grown),
            info | {"refreshed_from": str(run.folder)},
            read_with(run.settings, run.info["format_version"])
            | {"rule_columns": reading.rule_columns},
            run.metrics,
            run.titles | log.titles(),
        )
        job.finish()
        return written


def _joined(kept: Split, later: Later) -> tuple[Schema, Timeline]:
    """Return the grown schema, and the run's events with the new ones as their own part.

    The schema's counts and rows stay those of the events that the networks have learned.
    """
    schema, rows = kept.schema, np.flatnonzero(~later.known)
    grown, timeline = timeline_extending.extended(
        later.past, schema, later.log, rows, later.superseded
    )
    parts = np.full_like(timeline.parts, REFRESHED)
    parts[timeline.parts != TEST] = np.delete(kept.timeline.parts, later.superseded)
    users = schema.user_counts
    if users is not None and grown.user_counts is not None:
        users = np.pad(users, (0, len(grown.user_counts) - len(users)))
    learned = with_items(schema, grown.items)
    grown = dataclasses.replace(
        grown, item_counts=learned.item_counts, item_rows=learned.item_rows, user_counts=users
    )
    return grown, timeline.changed(parts=parts)


def _relisted(
    schema: Schema, delist: Collection[Any] | None, relist: Collection[Any] | None
) -> Schema:
    """Return the schema with these items delisted, and those listed again.

    An item to delist that the catalogue lacks is added, so that its first event doesn't list it.
    """
    out, back = (
        list(map(text_of, flat_list(name, [] if ids is None else ids, ordered=False)))
        for name, ids in (("delist", delist), ("relist", relist))
    )
    items = extended(schema.items, out)
    if unknown := items.values[len(schema.items) :]:
        _logger.warning(
            f"{len(unknown):,} of the items to delist, such as {unknown[0]!r}, weren't in the "
            "catalogue. They stay delisted if they come."
        )
    for id_ in items.decode(np.intersect1d(items.encode(out), items.encode(back))):
        raise InputError(f"The item {id_!r} is both to be delisted and relisted.")
    delisted = np.setdiff1d([*schema.delisted, *items.encode(out)], items.encode(back)).astype(int)
    return dataclasses.replace(
        with_items(schema, items), delisted=delisted[delisted >= FIRST_ID].tolist()
    )
