"""Joins a later log to a run's own events, to measure the run on it or to go on training."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_interest.data import blocks, revising
from keras_interest.data.clocks import DAY, busy_until, end_of
from keras_interest.data.column_roles import ROLES
from keras_interest.data.log import EventLog, iso
from keras_interest.data.partitioning import REFRESHED, TRAIN
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.later_logs import read_later_log, read_newer_vectors
from keras_interest.data.reading.side_tables import read_newer_table
from keras_interest.data.rule_columns import rule_kinds
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.models.builders import known_settings
from keras_interest.progress import get_logger
from keras_interest.runs.run import Run
from keras_interest.settings.declarations import Setting, settings_of
from keras_interest.settings.resolving import refuse_unknown
from keras_interest.settings.sections import Reading
from keras_interest.settings.text import spell

_logger = get_logger(__name__)

# They decide what the model's inputs and labels mean.
_MEANINGS = ["like_threshold", "target_events", "feature_kinds", "text", "review_column"]
_MEANINGS += [f"{group}_features" for group in ("event", "context", "candidate", "item", "user")]


class Later(NamedTuple):
    """A log beside a run's events.

    Attributes:
        past: The run's events. Those that its model has learned are the training split.
        learned: For each of the log's events, its row among those, or −1.
        known: Whether each is one of those, or too old for the run to tell.
        superseded: The run's other events that the log has too, and those from a wrong clock.
        horizon: The time of the run's last 1% of events. It has seen the future of earlier ones.
    """

    log: EventLog
    past: Timeline
    learned: np.ndarray
    known: np.ndarray
    superseded: np.ndarray
    horizon: int


def reading_for(run: Run, given: Mapping[str, Any]) -> Reading:
    """Return the run's settings of reading, changed by the given ones, without its side files."""
    refuse_unknown(given, {*known_settings(), *run.settings})
    refuse_other_values(run, given, {name: settings_of(Reading)[name] for name in _MEANINGS})
    own = {name: given[name] for name in given if name in settings_of(Reading)}
    # One day may not show how requests are logged.
    return run.later_reading({"request_gap": run.info["log"].get("request_gap")} | own)


def refuse_other_values(
    run: Run, given: Mapping[str, Any], declared: Mapping[str, Setting]
) -> None:
    """Raise if one of these settings is given, and isn't as the run has it."""
    for name in (name for name in declared if name in given):
        earlier = run.settings.get(name, declared[name].default)
        if json.dumps(declared[name].parse(given[name])) != json.dumps(earlier):
            raise InputError(
                f"The setting {name} is {spell(earlier)} in {run.folder}, and its model depends on "
                "that. Leave the setting out, or train a new run."
            )


def read_later(
    run: Run, events: Source, reading: Reading, given: Mapping[str, Any], refreshing: bool = False
) -> Later:
    """Read the log as the run's own was read, and find what they have in common.

    A refresh leaves the run's held-out events as they are, so for one they count as learned.
    """
    schema, past = run.kept.schema, run.kept.timeline
    if not schema.has_times:
        raise InputError(
            f"{run.folder}: Its log had no times, so nothing tells later events from its own. "
            "Train a new run on all the events."
        )
    if schema.history_labels and reading.negatives_kept < run.settings["negatives_kept"]:
        raise InputError(
            f"{run.folder}: Its histories hold every impression, which a down-sampled log can't "
            "give. Give the whole log, or train a run with history_events=positives."
        )
    renamed = {r: getattr(reading, f"{r}_column") for r in ROLES if f"{r}_column" in given}
    renamed = {role: column for role, column in renamed.items() if column is not None}
    log = read_later_log(events, run.column_roles["log"], reading, renamed)
    if run.caught_up or refreshing:
        parts = blocks.apply(lambda own: np.where(own == REFRESHED, own, TRAIN), past.parts)
        past = past.changed(parts=parts)
    elif run.settings["new_items"]:  # Those items' events were no samples.
        untrained = ~run.kept.trained_items[past.items] & (past.parts != TRAIN)
        past = past.changed(
            is_sample=past.is_sample | untrained & (past.labels | schema.has_labels)
        )
    learned, paired, superseded = revising.overlap(past, schema, log)
    seconds, known = log.nanoseconds // 10**9, learned >= 0
    horizon = end_of(blocks.compress(past.parts == TRAIN, past.seconds))
    if (forgotten := forgotten_until(run)) is not None:
        known |= ~paired & (seconds <= forgotten)
    # The few events that the run has after this newer log can't have happened yet.
    present = max(busy_until(past.seconds), seconds.max()) + DAY
    ahead = blocks.where(lambda some: some > present, past.seconds)
    if len(ahead) and seconds.max() > horizon:
        example = f"one of the run's own, dated {iso(past.seconds[ahead].max() * 10**9)}"
        log.dropped.add("wrong clock", len(ahead), example)
        superseded = np.union1d(superseded, ahead)
    _logger.info(log.describe())
    return Later(log, past, learned, known, superseded, horizon)


def with_newer_tables(
    log: EventLog, run: Run, items: Source | None, users: Source | None, reading: Reading
) -> EventLog:
    """Return a later log with newer tables, which are read as the run's own were."""
    schema, columns = run.kept.schema, log.roles.column_of
    if items is None and set(reading.rule_columns) - set(run.settings.get("rule_columns", ())):
        raise InputError("The setting rule_columns names a new column. Give the item table too.")
    known = {"item": {*schema.items.values, *log.item_ids}, "user": set[str]()}
    tables: dict[str, Any] = {}
    for role, source in {"item": items, "user": users}.items():
        if source is None:
            continue
        roles = run.column_roles[role]
        if role not in roles.column_of:
            raise InputError(
                f"{run.folder}: It was trained without a table of {role}s, so its model has no "
                "place for their features. Leave the table out, or train a new run."
            )
        ids = known[role] or {*run.kept.timeline.user_ids, *log.user_ids}
        key = roles.column_of[role]
        kinds = roles.kinds, reading, (), roles.prose, rule_kinds(schema)
        table = read_newer_table(source, role, key, ids, *kinds)
        known[role].update(table.ids)
        tables[f"{role}_table"] = table
    vectors = read_newer_vectors(schema, columns["item"], known["item"], reading)
    for warning in (w for table in (tables | vectors).values() for w in table.warnings):
        _logger.warning(warning)
    return dataclasses.replace(log, **tables, item_vectors=vectors)


def forgotten_until(run: Run) -> int | None:
    """Return the time up to which the run may have learned events that it no longer keeps."""
    forgotten = run.info.get("forgotten_until")
    return forgotten and min(forgotten, busy_until(run.kept.timeline.seconds))
