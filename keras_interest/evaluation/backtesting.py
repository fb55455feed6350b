"""Measures a run's model, as it is shipped, on a log of later events."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest.data import blocks, timeline_extending
from keras_interest.data.clocks import busy_until
from keras_interest.data.log import iso
from keras_interest.data.partitioning import REFRESHED, TEST, TRAIN
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.evaluation.report import evaluate
from keras_interest.models import schema_of
from keras_interest.progress import get_logger, shows_progress
from keras_interest.recommending.filters import AtMost, Where
from keras_interest.runs.joining import read_later, reading_for
from keras_interest.runs.run import Run
from keras_interest.schema.normalisation import parse_time
from keras_interest.schema.schema import Schema
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.sections import Reading, Splitting

_logger = get_logger(__name__)

# Consecutive files of a log may share a few events. More than this share means the wrong file.
_STRAYS = 0.01


class Backtest(NamedTuple):
    """A run's events, followed by later ones as the test split.

    Attributes:
        model: The model to measure.
        data: The events as that model knows them.
        schema: The run's schema, grown by the later events' ids and values.
        timeline: The events in that schema.
        left_out: How many of the later events the run had learned.
    """

    model: keras.Model
    data: Split
    schema: Schema
    timeline: Timeline
    left_out: int


@shows_progress
def evaluate_on(
    run: Run,
    events: Source,
    *,
    settings: Mapping[str, Any] | None = None,
    samples: int | None = None,
    all_items: bool | None = None,
    verbose: bool = False,
    by: str | None = None,
    where: Where = None,
    at_most: AtMost = None,
) -> dict[str, Any]:
    """Measure `run.model` on later events. Histories go on from the run's, and grow through them.

    Counts start as the run has them, and are refreshed every `refresh_every`.

    Args:
        run: A run on a log with times.
        events: A log with the same columns.
        settings: Changes to the run's settings of reading; `refresh_every`; and `test_from`, to
            measure only the events from that time on.
        samples: As for `evaluate`.
        all_items: As for `evaluate`.
        verbose: Whether to show progress, and say how the log was read.
        by: As for `evaluate`.
        where: As for `evaluate`.
        at_most: As for `evaluate`.

    Returns:
        What `evaluate` does, and `left_out`: the number of events that the run had learned.

    Raises:
        InputError: When the run has learned over 1% of the events, or most of them are earlier than
            its own.
    """
    later = backtest(run, events, settings)
    options: dict[str, Any] = {"by": by, "where": where, "at_most": at_most}
    report = evaluate(later.model, later.data, samples=samples, all_items=all_items, **options)
    return report | {"left_out": later.left_out}


def backtest(run: Run, events: Source, settings: Mapping[str, Any] | None) -> Backtest:
    """Join later events to the run's as a test split. `evaluate_on` explains the arguments."""
    given = dict(settings or {})
    reading = reading_for(run, given)
    for name in sorted(given.keys() - {"test_from", "refresh_every", *settings_of(Reading)}):
        raise InputError(f"The setting {name} can't change how a run is measured. Leave it out.")
    splitting = {"new_items": 0.0, "split": "time"}
    if "refresh_every" in given:
        splitting["refresh_every"] = settings_of(Splitting)["refresh_every"].parse(
            given["refresh_every"]
        )
    log, past, _, known, superseded, horizon = read_later(run, events, reading, given)
    since = parse_time(str(given["test_from"])) if given.get("test_from") else -np.inf
    seconds = log.nanoseconds // 10**9
    asked, learned = seconds >= since, blocks.compress(past.parts == TRAIN, past.seconds)
    remedy = (
        f"It learned events up to {iso(busy_until(learned) * 10**9)}. Give only later ones, or "
        "name their start with the setting test_from."
    )
    if (strays := int(known[asked].sum())) > _STRAYS * asked.sum():
        raise InputError(
            f"{log.source}: {run.folder} has trained on {strays:,} of these {asked.sum():,} "
            f"events, which would flatter it. {remedy}"
        )
    if asked.any() and np.median(seconds[asked]) < horizon:
        raise InputError(
            f"{log.source}: Most of these events are earlier than some that {run.folder} has "
            f"trained on, so it has seen their future. {remedy}"
        )
    if strays:
        _logger.info(f"Left out {strays:,} events that the run has trained on.")

    # A catalogue that has been refreshed with these events would tell their future.
    model = run.trained_model if (past.parts[superseded] == REFRESHED).any() else run.model
    schema = schema_of(model)
    grown, timeline = timeline_extending.extended(
        past, run.kept.schema, log, np.flatnonzero(~known), superseded
    )
    timeline = timeline_extending.tested_from(timeline, max(since, horizon))
    data = Split(schema, timeline.known_to(schema, grown), run.kept.settings.updated(splitting))
    if not len(data.rows(TEST)):
        raise InputError(f"{log.source}: There is no event to predict. Give a longer log.")
    return Backtest(model, data, grown, timeline, strays)
