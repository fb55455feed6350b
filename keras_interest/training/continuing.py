"""Goes on from a run with new events: measures its model on them, and then lets it learn them."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest._environment import set_memory_options
from keras_interest.data import pruning, revising, timeline_extending
from keras_interest.data.clocks import on_days
from keras_interest.data.log import EventLog, iso
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import LEARNED, Timeline
from keras_interest.errors import InputError, argument
from keras_interest.evaluation.judging import Awaited, refuse_bad_days
from keras_interest.evaluation.report import evaluate
from keras_interest.models import MODELS, schema_of
from keras_interest.models.builders import (
    Builder,
    builder_of,
    known_builder,
    known_settings,
    note_unused,
    settings_for,
)
from keras_interest.models.transforms.copying import without_signals
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.progress import get_logger, shows_progress
from keras_interest.runs.job import TrainingJob, check_run_folder
from keras_interest.runs.joining import (
    Later,
    forgotten_until,
    read_later,
    reading_for,
    refuse_other_values,
    with_newer_tables,
)
from keras_interest.runs.migrations.settings import built_with
from keras_interest.runs.run import Learned, Run, write_run
from keras_interest.schema.features import UNKNOWN
from keras_interest.schema.schema import Schema
from keras_interest.settings.resolving import Settings
from keras_interest.signals.own_items import MOST_EVENTS
from keras_interest.training.building import Fitted
from keras_interest.training.final_fit import caught_up
from keras_interest.training.mixing import with_fitted_signals
from keras_interest.training.pipeline import builder_facts
from keras_interest.training.preparing import input_files

_logger = get_logger(__name__)

# What a run's own training used, and a continued run's doesn't.
_RESET = {
    "split": "time",
    "validation_from": None,
    "test_from": None,
    "refit": False,
    "new_items": 0.0,
    "teacher": None,
    "catch_up": True,
}
_OF_SIGNALS = ("signals", "refresh_every")


@shows_progress
def continue_run(
    run: Run,
    events: Source,
    out: str | os.PathLike[str],
    *,
    items: Source | None = None,
    users: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool | None = None,
    model: str | Builder | None = None,
) -> Run:
    """Write a run that goes on from this one's weights, optimizer state, settings and histories.

    Its test metrics are those of the earlier model on the new events, before it learned them. The
    mixer is fitted to those events again, and then the networks learn them.

    Args:
        run: The `Run` to continue. Its folder isn't changed.
        events: A log with the same columns. Events that the run has learned are left out, unless
            their labels have changed. Those that refreshes have added are learned in any case.
        out: The run folder to write.
        items: A newer item table. Items that it lacks keep their values.
        users: A newer user table, likewise.
        settings: Changes to the run's settings of fitting, the final fit and the files' format.
        overwrite: Whether an earlier run in `out` may be replaced.
        verbose: Whether to show progress, and say how the log was read. By default in a notebook.
        model: For a run of your own builder, that builder. A run never chooses code to import, so
            it must be given, unless this process has trained with it.

    Raises:
        InputError: When a day looks broken: its label rates are far off, a few users have much of
            it, or the model is at chance on it. The settings `skip_days` and `accept_days`, such as
            `["2024-05-04"]`, leave that day out or accept it.
    """
    set_memory_options()
    given, job = dict(settings or {}), TrainingJob(out, overwrite)
    resolved, reading = _settings(run, model, given), reading_for(run, given)
    if job.out.resolve().is_relative_to(run.folder.resolve()):
        raise InputError(f"{out}: The earlier run is here, and it stays. Choose another folder.")
    inputs = input_files(events, items, users, dataclasses.replace(resolved, reading=reading))
    with job.locked([*inputs, run.folder / "run.json"]):
        check_run_folder(job.out, overwrite)  # Another command's unfinished work is no permission.
        later = read_later(run, events, reading, given)
        log = with_newer_tables(later.log, run, items, users, reading)
        history = run.metrics.get("catch_up") or run.metrics["history"]
        later = later._replace(log=log)
        schema, timeline, awaited, corrected = _joined(run, later, history, resolved)
        anonymous, earlier = log.roles.actor != "user", schema_of(run.trained_model)
        read = MOST_EVENTS * (resolved.splitting.signals != "none")
        timeline, forgotten = pruning.pruned(
            timeline, schema, resolved.final_fit.keep_days, anonymous, read
        )
        _logger.info(
            f"{np.count_nonzero(timeline.parts != TRAIN):,} events to learn, "
            f"{len(schema.items) - len(earlier.items):,} new items. "
            f"The run keeps {len(timeline.items):,} events."
        )

        measured = Split(earlier, timeline.known_to(earlier, schema), resolved.splitting)
        test, accepted = run.metrics["test"], resolved.final_fit.accept_days
        refuse_bad_days(
            with_cached_items(without_signals(run.trained_model)), measured, test, awaited, accepted
        )
        only_late = not len(measured.rows(TEST))
        test = test if only_late else evaluate(run.trained_model, measured)
        latest = Split(schema, timeline, resolved.splitting)
        mixed = run.trained_model
        # Another choice of signals, or another period, starts a new mixer.
        if any(resolved.flat()[name] != getattr(run.kept.settings, name) for name in _OF_SIGNALS):
            mixed = without_signals(mixed)
        fitted = Fitted(
            with_fitted_signals(mixed, measured, TEST), history | {"awaited": awaited}, run.moments
        )
        shipped = caught_up(fitted, latest, resolved)
        features = {name: v for name, v in timeline.features.items() if name != LEARNED}
        timeline = timeline.changed(features=features)
        horizons = [each for each in (forgotten, forgotten_until(run)) if each is not None]
        info = {
            **builder_facts(resolved),
            "log": _summary(run, log, latest),
            "continued_from": str(run.folder),
            "corrected_days": corrected,
            "kept_metrics": only_late,
            "forgotten_until": max(horizons, default=None),
        }
        metrics = {"test": test, "catch_up": shipped.history}
        learned = Learned(shipped.model, timeline, shipped.moments, measured=run.trained_model)
        kept = resolved.flat() | {"skip_days": ()}  # Such a day may come again, corrected.
        written = write_run(Path(out), learned, info, kept, metrics, run.titles | log.titles())
        job.finish()
        return written


def _joined(
    run: Run, later: Later, history: Mapping[str, Any], settings: Settings
) -> tuple[Schema, Timeline, Awaited, list[str]]:
    """Join the later log to the run's events.

    Returns:
        The grown schema, a timeline that holds out what to learn, the labels that are still
        awaited, and the days whose labels have been corrected so far.
    """
    log, past, learned, known, superseded, horizon = later
    schema, days = run.kept.schema, settings.final_fit
    skipped = on_days(log.nanoseconds // 10**9, days.skip_days)
    if days.skip_days:
        example = f"those of {days.skip_days[0]}"
        log.dropped.add("skipped day", skipped.sum(), example)
        _logger.info(f"Left out {skipped.sum():,} events of {', '.join(days.skip_days)}.")
        held_out = on_days(past.seconds, days.skip_days) & (past.parts != TRAIN)
        superseded = np.union1d(superseded, np.flatnonzero(held_out))
    # A day that has been corrected may still come in its first form.
    corrected = set(run.info.get("corrected_days", ()))
    stale = on_days(log.nanoseconds // 10**9, corrected - set(days.accept_days))
    learned = np.where(skipped, -1, learned)
    past, changed = revising.with_final_labels(past, schema, log, learned, stale)
    corrected |= set(revising.days_with(past, changed))
    if revised := np.count_nonzero(changed[past.is_sample].any(axis=1)):
        _logger.info(f"{revised:,} events have come again with other labels, which replace theirs.")
    if changed[~past.is_sample].any():
        _logger.warning(
            "Some labels have changed on days that the run no longer keeps whole, so they can't be "
            "learned. It keeps two weeks, or as many days as the setting keep_days says."
        )
    if unchanged := int(np.sum(known & ~skipped) - revised):
        _logger.info(f"Left out {_known_events(run, unchanged)}.")
    due = revising.balanced(past, changed)
    awaited = {}
    for day, names in history.get("awaited", {}).items():
        labels = on_days(past.seconds, [day])[:, None] & [t.name in names for t in schema.tasks]
        if (changed & labels).any() or day in days.accept_days:
            due |= labels  # None of the day's rows has been learned with these labels.
        elif labels.any():
            awaited[day] = names

    schema, past = revising.reopened(past, schema, due)
    rows = np.flatnonzero(~known & ~skipped)
    schema, timeline = timeline_extending.extended(past, schema, log, rows, superseded)
    timeline = timeline_extending.tested_from(timeline, horizon)
    if not (LEARNED in past.features or (timeline.is_sample & (timeline.parts == TEST)).any()):
        cause = f"nothing to predict from {iso(horizon * 10**9)} on, when the run's own end"
        cause = f"only {_known_events(run, len(log))}" if known.all() else cause
        cause += ", but for the skipped days" * bool(skipped.any())
        raise InputError(f"{log.source}: This has {cause}. Give later events too.")
    if lost := np.count_nonzero(timeline.items[timeline.parts == VALIDATION] == UNKNOWN):
        _logger.warning(
            f"{run.folder} didn't record the items of {lost:,} events that it held out. To "
            "learn those too, give its own log again, beside the new events."
        )
    return schema, timeline, awaited, sorted(corrected)


def _settings(run: Run, model: str | Builder | None, given: Mapping[str, Any]) -> Settings:
    name = run.info["model"]
    if name == "ensemble":
        raise InputError(
            f"{run.folder}: An ensemble doesn't train. Continue its members, and average those."
        )
    if (model := model or known_builder(name)) is None:
        raise InputError(
            f"{run.folder}: Its model came from your builder {name}, and a run never chooses code "
            f"to import. Give that builder again: {argument(f'--model {name}', 'model=')}."
        )
    declared = known_settings(builder_of(model))
    earlier = {key: value for key, value in built_with(run.settings).items() if key in declared}
    resolved = settings_for(model, earlier | _RESET | dict(given))
    if resolved.model != name and (name in MODELS or resolved.model in MODELS):
        raise InputError(f"{run.folder}: Its model is {name}. Leave {resolved.model} out.")
    for name in (name for name, value in _RESET.items() if resolved.flat()[name] != value):
        if resolved.flat()[name] != run.settings.get(name):
            raise InputError(
                f"The setting {name} doesn't apply to a continued run, which is measured on all "
                "the new events and then learns them. Leave it out."
            )
    fixed = {*resolved.options, "max_history", *resolved.splitting.flat("log")} - _RESET.keys()
    refuse_other_values(run, given, {name: declared[name] for name in sorted(fixed)})
    note_unused(given, resolved.builder)
    if "epochs" in given:
        _logger.info("Note: a continued run takes catch_up_epochs in place of the setting epochs.")
    # The settings of reading that are handed on are those that are in force.
    reading = reading_for(run, given).flat()
    accepted = sorted({*run.settings.get("accept_days", ()), *resolved.final_fit.accept_days})
    resolved = resolved.updated({"accept_days": accepted})
    in_force = ("drop_duplicates", "quoted", "day_first", "rule_columns")
    return resolved.updated(_RESET | {name: reading[name] for name in in_force})


def _known_events(run: Run, count: int) -> str:
    forgotten = forgotten_until(run)
    older = "" if forgotten is None else f", or that are from {iso(forgotten * 10**9)} or earlier"
    return f"{count:,} events that {run.folder} has learned{older}"


def _summary(run: Run, log: EventLog, latest: Split) -> dict[str, Any]:
    """Summarise the new log, with the first run's tables, and the counts of the whole chain."""
    counts, earlier = np.asarray(latest.schema.item_counts), run.info["log"]
    kept = {name: earlier[name] for name in ("item_columns", "user_columns", "first_time")}
    totals = {"events": int(counts.sum()), "items": int(np.count_nonzero(counts))}
    users = int(np.count_nonzero(np.diff(latest.timeline.offsets)))
    record = log.record()
    record["column_roles"] |= {role: earlier["column_roles"][role] for role in ("item", "user")}
    return record | kept | totals | {"users": users}
