"""Reads a run's histories: to serve them in this process, or to write them to another store."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.data import table_writing
from keras_interest.data.table_writing import check_output, write_table
from keras_interest.errors import InputError
from keras_interest.progress import progress, shows_progress
from keras_interest.runs.run import Run
from keras_interest.schema.features import (
    FIRST_ID,
    Categorical,
    Feature,
    HashedVocabulary,
    MultiValued,
)
from keras_interest.schema.inputs import event_input
from keras_interest.schema.normalisation import SEPARATOR
from keras_interest.serving.client.histories import TIME, Event, RedisHistories, Stored
from keras_interest.serving.client.padding import NO_VALUE

# The default bound. It is as many events as any signal reads.
MAX_EVENTS = 2048


class RunHistories:
    """A history store in this process, which starts with a run's own histories.

    It needs no server. What it records is lost when the process ends, and the run stays as it is.

    Args:
        run: The run, or its folder.
        max_events: How many of each user's latest events are kept. By default 2,048, or the run's
            `max_history` if that is more.

    Attributes:
        max_events: That number.
    """

    def __init__(self, run: Run | str | os.PathLike[str], max_events: int | None = None) -> None:
        if not isinstance(run, Run | str | os.PathLike):
            raise InputError(f"Histories come from a run or its folder, not from {run!r:.80}.")
        data = (run if isinstance(run, Run) else Run(run)).kept
        self._schema, self._timeline = schema, timeline = data.schema, data.timeline
        self.max_events = max(MAX_EVENTS, schema.max_history) if max_events is None else max_events
        if self.max_events < 1:
            raise InputError(f"max_events must be 1 or more, not {max_events}.")
        for feature in (*schema.event_inputs.values(), *schema.user_features):
            if isinstance(getattr(feature, "vocabulary", None), HashedVocabulary):
                raise InputError(
                    f"The run holds only hashes of {feature.name}, so it can't give that feature's "
                    "values to a history store. Train it without hashing that feature."
                )
        self._numbers = {id_: number for number, id_ in enumerate(timeline.user_ids)}
        self._ids = np.array(["", NO_VALUE, *schema.items.values, *timeline.later_ids], object)
        self._changed, self._lock = dict[str, Stored](), threading.Lock()

    def read(self, user: str) -> Stored:
        """Return the user's events and profile, which are empty for a new user."""
        if user in self._changed or user not in self._numbers:
            return self._changed.get(user, Stored([], {}))
        schema, timeline, users = self._schema, self._timeline, np.array([self._numbers[user]])
        (start,), (end,) = timeline.spans_until(schema, users)
        rows = timeline.history_rows[max(start, end - self.max_events) : end]
        columns = {"history": self._ids[timeline.own_items[rows]].tolist()}
        columns |= {TIME: timeline.seconds[rows].tolist()} if schema.has_ages else {}
        for name, feature in schema.event_inputs.items():
            columns[name] = _raw(feature, timeline.features[name][rows])
        for name in (event_input(label.name) for label in schema.history_labels):
            columns[name] = [value if value in (0, 1) else None for value in columns[name]]
        events = [
            dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)
        ]
        profile = {
            f.name: _raw(f, timeline.features[f.name][users])[0] for f in schema.user_features
        }
        return Stored(events, profile)

    def append(self, user: str, event: Event) -> None:
        """Add an event, and drop the user's oldest one if there are too many."""
        with self._lock:
            events, profile = self.read(user)
            self._changed[user] = Stored([*events, event][-self.max_events :], profile)

    def delete(self, user: str) -> None:
        """Hide the user's events and profile. They stay in the run's folder."""
        with self._lock:
            self._changed[user] = Stored([], {})


@shows_progress
def write_histories(
    run: Run,
    to: str | os.PathLike[str] | RedisHistories,
    *,
    max_events: int | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> None:
    """Fill a history store on Redis with a run's histories and profiles, or write them to a file.

    A fill is safe while clients are running. It keeps the events that they recorded after the
    run's, and leaves out the users that they deleted.

    Args:
        run: A trained or refreshed run.
        to: A `RedisHistories` or its address; or a `.parquet` file. That gets a row for each event,
            oldest first, with the `user`, a request's fields for the event, and the profile.
        max_events: As for `RunHistories`. The store keeps to this bound from then on.
        overwrite: Whether the file may be replaced.
        verbose: Whether to show progress.
    """
    if isinstance(to, str) and "://" in to:
        to = RedisHistories(to)
    if not isinstance(to, RedisHistories):
        check_output(Path(to), overwrite, [run.folder])
    schema, timeline, own = run.kept.schema, run.kept.timeline, RunHistories(run, max_events)

    def users() -> Iterator[tuple[str, Stored]]:
        with progress.bar("Writing histories", len(timeline.user_ids)) as show:
            for done, user in enumerate(timeline.user_ids, 1):
                yield user, own.read(user)
                show(done)

    if isinstance(to, RedisHistories):
        to.fill(users(), own.max_events)
        return
    if Path(to).suffix.lower() != ".parquet":
        raise InputError(f"{to}: Give a file name that ends in .parquet, or a Redis address.")
    features = schema.event_inputs | {feature.name: feature for feature in schema.user_features}
    types = {"numeric": table_writing.NUMBER, "vector": table_writing.VECTOR}
    columns = dict.fromkeys(["user", "history"], table_writing.TEXT)
    columns |= {TIME: table_writing.LONG} if schema.has_ages else {}
    columns |= {name: types.get(f.kind, table_writing.TEXT) for name, f in features.items()}
    rows = (
        [user, *e.values(), *profile.values()]
        for user, (events, profile) in users()
        for e in events
    )
    write_table(Path(to), columns, rows)


def _raw(feature: Feature, cells: np.ndarray) -> list[Any]:
    """Return values that a request can carry, and that the feature encodes as these cells."""
    if not isinstance(feature, Categorical | MultiValued):
        return cells.tolist()
    values = feature.vocabulary.values

    def text(index: int) -> str:
        return values[index - FIRST_ID] if index >= FIRST_ID else NO_VALUE

    lists = cells.reshape(len(cells), *(feature.shape or [1])).tolist()
    return [SEPARATOR.join(map(text, filter(None, indices))) for indices in lists]
