"""Reads rows to be scored: each has a user, an item, and perhaps a time and features."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from keras_interest.data.columns import Column
from keras_interest.data.log import ReadyHistories
from keras_interest.data.reading.files.database import connect
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.histories import read_histories
from keras_interest.data.reading.later import as_before, feature_kinds, role_columns
from keras_interest.data.reading.names import listed, plain, usual_columns
from keras_interest.data.reading.opening import open_log
from keras_interest.data.reading.roles.assigning import find_column
from keras_interest.data.reading.values.features import read_column
from keras_interest.data.reading.values.ids import read_ids
from keras_interest.data.reading.values.times import NO_TIME, SECOND, read_offsets, read_times
from keras_interest.settings.sections import Reading

_ROWS_AT_ONCE = 10_000


@dataclasses.dataclass(frozen=True)
class Requests:
    """Every row of a table, in its order.

    Attributes:
        users: The distinct ids, and each row's index among them; `items` likewise.
        seconds: Each row's Unix time, if the table has times.
        usable: Whether each row has an item, and a time where others do.
        contexts: The features of the request; `candidates` those of its item.
        histories: Where the run's log had them ready-made: the distinct ids, and each row's.
    """

    table: Table
    users: tuple[np.ndarray, np.ndarray]
    items: tuple[np.ndarray, np.ndarray]
    seconds: np.ndarray | None
    usable: np.ndarray
    contexts: list[Column]
    candidates: list[Column]
    histories: tuple[np.ndarray, ReadyHistories] | None

    def cells(self) -> Iterator[tuple[Any, ...]]:
        """Each row's text."""
        table = self.table
        rows = table.database.execute(f"SELECT * EXCLUDE (swallowed) FROM {table.sql}")
        while some := rows.fetchmany(_ROWS_AT_ONCE):
            yield from some


@contextmanager
def read_requests(source: Source, uses: Mapping[str, str], reading: Reading) -> Iterator[Requests]:
    """The rows. Their columns have the names that `uses` gives of a log's, or else usual ones."""
    earlier = role_columns(uses)
    with connect() as database:
        table, _ = open_log(database, source, as_before(reading, earlier), uses, [])

        def column_of(role: str) -> str | None:
            usual = usual_columns(table.columns, role)
            return table.find(earlier.get(role)) or next(iter(usual), None)

        actor = "user" if "user" in earlier else "session"
        user, item = column_of(actor), column_of("item")
        groups = [
            list(dict.fromkeys(names))
            for names in (reading.context_features, reading.candidate_features)
        ]
        needed = [*groups[0], *groups[1], *filter(None, [earlier.get("history")])]
        absent = [earlier[role] for role, found in ((actor, user), ("item", item)) if not found]
        absent += [name for name in needed if not table.find(name)]
        if absent or not (user and item):
            raise table.error(
                f"It lacks {listed(absent)}, which the run uses. It has {listed(table.columns)}."
            )
        table.require([user, item, *(find_column(table, name) for name in needed)])
        table.load(table.columns)
        if "malformed line" in table.dropped.counts:
            raise table.error(
                f"A line doesn't fit the columns: {table.dropped.examples['malformed line']}. "
                "Correct it, so that every row gets its score."
            )

        items, seconds = read_ids(table, item), None
        usable = (items[0] != "")[items[1]]
        if "time" in earlier and (time := column_of("time")):
            times = [read_times(table, time, reading.time_format, reading.day_first)]
            if "offset" in earlier:
                times.append(read_offsets(table, find_column(table, earlier["offset"])))
            usable &= (np.array(times) != NO_TIME).all(axis=0)
            seconds = np.sum(times, axis=0) // SECOND
        kinds = {plain(name): kind for name, kind in feature_kinds(uses).items()}
        contexts, candidates = (
            [read_column(table, find_column(table, name), kinds[plain(name)]) for name in names]
            for names in groups
        )
        histories = None
        if "history" in earlier:
            column, rows = find_column(table, earlier["history"]), np.arange(len(usable))
            histories = read_histories(table, column, rows, items[0])
        users = read_ids(table, user)
        yield Requests(table, users, items, seconds, usable, contexts, candidates, histories)
