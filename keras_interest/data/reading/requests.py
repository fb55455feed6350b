"""Reads rows to be scored: each has a user, an item, and perhaps a time and features."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.log import SECOND
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.histories import read_histories
from keras_interest.data.reading.later_logs import open_later_log
from keras_interest.data.reading.names import listed, plain, usual_columns
from keras_interest.data.reading.values.features import read_column
from keras_interest.data.reading.values.ids import read_ids
from keras_interest.data.reading.values.times import NO_TIME, read_moments
from keras_interest.settings.sections import Reading

_ROWS_AT_ONCE = 10_000


class Requests:
    """The rows of a table that is to be scored, in the table's order.

    Its columns are named as in the run's log, or have usual names.

    Attributes:
        users: The distinct ids, and each row's index among them; `items` likewise.
        seconds: Each row's Unix time, if the table has times.
        usable: Whether each row has an item, and a time where others do.
        contexts: The features of each row's request.
        candidates: The features of each row's item in that request.
        histories: If the run's log had ready-made histories, the item ids and each row's history.
    """

    def __init__(self, table: Table, earlier: ColumnRoles) -> None:
        self.table, reading = table, table.reading
        user, item = _load(table, earlier)
        self.users, self.items = read_ids(table, user), read_ids(table, item)
        item_ids, codes = self.items
        self.usable, self.seconds, self.histories = (item_ids != "")[codes], None, None
        if "time" in earlier.column_of and (time := _find(table, earlier, "time")):
            offset = earlier.column_of.get("offset")
            times = read_moments(table, time, offset and table.column(offset))
            self.seconds, self.usable = times // SECOND, self.usable & (times != NO_TIME)
        kinds = {plain(name): kind for name, kind in earlier.kinds.items()}
        self.contexts, self.candidates = (
            [read_column(table, c, kinds[plain(c)]) for c in table.named_columns(names)]
            for names in (reading.context_features, reading.candidate_features)
        )
        if history := earlier.column_of.get("history"):
            rows = np.arange(len(table))
            self.histories = read_histories(table, table.column(history), rows, item_ids)

    def cells(self) -> Iterator[tuple[Any, ...]]:
        """Yield each row's cells, as text."""
        table = self.table
        rows = table.database.execute(f"SELECT * EXCLUDE (swallowed) FROM {table.sql}")
        while some := rows.fetchmany(_ROWS_AT_ONCE):
            yield from some


@contextmanager
def read_requests(source: Source, earlier: ColumnRoles, reading: Reading) -> Iterator[Requests]:
    """Read rows to be scored, for a run whose log was read as `earlier` says."""
    with open_later_log(source, reading, earlier, earlier.column_of) as table:
        yield Requests(table, earlier)


def _load(table: Table, earlier: ColumnRoles) -> tuple[str, str]:
    """Load every row, after checking the columns. Return those of the user and of the item."""
    user, item = _find(table, earlier, earlier.actor), _find(table, earlier, "item")
    needed = [*table.reading.context_features, *table.reading.candidate_features]
    needed += filter(None, [earlier.column_of.get("history")])
    absent = [earlier.column_of[r] for r, c in ((earlier.actor, user), ("item", item)) if not c]
    absent += [name for name in needed if not table.find(name)]
    if absent or not (user and item):
        raise table.error(
            f"It lacks {listed(absent)}, which the run uses. It has {listed(table.columns)}."
        )
    table.require([user, item, *table.named_columns(needed)])
    table.load(table.columns)
    if "malformed line" in table.dropped:
        raise table.error(
            f"A line doesn't fit the columns: {table.dropped.examples['malformed line']}. "
            "Correct it, so that every row gets its score."
        )
    return user, item


def _find(table: Table, earlier: ColumnRoles, role: str) -> str | None:
    usual = usual_columns(table.columns, role)
    return table.find(earlier.column_of[role]) or next(iter(usual), None)
