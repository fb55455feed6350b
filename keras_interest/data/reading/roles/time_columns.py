"""Finds the columns that say when each event happened."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import DAY
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, names_a_code, plain, usual_columns, words
from keras_interest.data.reading.values.patterns import (
    CLOCK,
    follows,
    looks_like_dates,
    looks_like_times,
    mostly,
)
from keras_interest.data.reading.values.times import NO_TIME, read_times
from keras_interest.schema.normalisation import PACKED_DATE

_REMEDY = "Name it with the setting time_column, or leave that empty to keep the file's order."
_CLOCK_WORDS = {"time", "hour", "hr", "clock"}
_STEP_WORDS = {"t", "ts", "time", "step", "timestep", "seq", "sequence", "order", "elapsed"}
_STEP_WORDS |= {"date", "year", "month", "week", "day", "hour"}
_UNITS = {"minute", "seconds", "ms"}
_FILLERS = {"event", "action", "of", "no", "nr", "num", "number", "index", "idx", "in", "session"}
# A database adds such a time to each row that it stores.
_STORED = {"loaded", "updated", "modified", "ingested", "inserted", "processed", "etl", "load"}
_SHORT_DATE = PACKED_DATE.removeprefix("(19|20)")
_DAY = r"(?!.*[-/.]\d+[ T]0?[1-9])[^:]*([ T]00:00[:.0]*(Z| UTC|[-+][\d:]+)?)?"


class TimeColumns:
    """Finds the time column: candidates by a sample of rows, then the one by all its values.

    Attributes:
        candidates: The columns to load before `choose`.
    """

    def __init__(self, table: Table, free: Sequence[str], features: Sequence[str]) -> None:
        self._table, sample = table, table.sample
        self._clocks = [c for c in free if _holds_clocks(c, sample[c])]
        self._named = [c for c in usual_columns(free, "time") if c not in self._clocks]
        others = [
            c for c in free if c not in (*self._named, *features) and _may_be_time(c, sample[c])
        ]
        self._fitting = [c for c in (*self._named, *others) if looks_like_times(sample[c])]
        if kept := [c for c in self._fitting if not _STORED.intersection(words(c))]:
            self._fitting = kept
        # `created_at` is as often the row's time as the event's, so it settles nothing.
        self._sure = [c for c in self._named if plain(c) != "createdat"]
        if set(self._sure) & set(self._fitting) and not _are_days(sample[self._fitting[0]]):
            self._fitting = [column for column in self._fitting if column in self._named]
        unused = [] if self._named else [c for c in free if c not in (*features, *self._clocks)]
        self._counters = [column for column in unused if _counts(column, sample[column])]
        self.candidates = [*self._named[:1], *self._fitting, *self._clocks, *self._counters]

    def choose(self, ids: Mapping[str, str]) -> str | None:
        """Return the time column, or None. `ids` has the columns of the item and of who acted."""
        table, named = self._table, self._named
        owners = [column for role, column in ids.items() if role != "session"]

        @functools.cache
        def codes(column: str) -> np.ndarray:
            return table.codes(table.ref(column))[: blocks.ROWS]

        def describes_events(column: str) -> bool:
            """Return False for a date that each user or item has one of, such as a sign-up."""
            return not any(follows(codes(column), codes(owner)) for owner in owners)

        fitting = self._fitting
        if fitting != named[:1]:
            fitting = list(filter(describes_events, fitting)) or [c for c in named if c in fitting]
        if not fitting:
            actors = ids.get("user") or ids["session"]
            doubted = (c for c in self._counters if not _follows_the_file(table, c, actors))
            if counters := list(filter(describes_events, doubted)):
                raise table.error(
                    f"The values of {listed(counters)} could be the time. {_REMEDY} A packed date "
                    "needs a time_format, such as %y%m%d%H, and one in parts must be joined first."
                )
            return next(iter(named or usual_columns(self._clocks, "time")), None)
        if named and not set(named) & set(self._fitting):
            raise table.error(
                f"The columns {listed([named[0], *fitting])} could each be the time. {_REMEDY}"
            )
        return fitting[0] if len(fitting) == 1 else self._finest(fitting)

    def offset(self, time: str) -> str | None:
        """Return the column of the time of day if `time` gives only the day, or else None."""
        table = self._table
        if not _are_days(table.sample[time]):
            return None
        clocks = [c for c in self._clocks if mostly(CLOCK, table.sample[c])] or self._clocks
        numbers = [c for c in self._named if c not in (time, *self._fitting)]
        if len(clocks) > 1 or (numbers and not clocks):
            raise table.error(
                f"The values of {listed(clocks or numbers)} could be the time of day. Name one, "
                "written as 22:13:20 or in milliseconds, with the setting offset_column; or leave "
                "that empty."
            )
        return next(iter(clocks), None)

    def _finest(self, columns: list[str]) -> str:
        """Return the finest of several columns that agree, such as a date and its Unix time."""
        table, named = self._table, columns[0] in self._sure
        # A column that is often empty, such as the time of a purchase, isn't every event's.
        filled = [c for c in columns if table.one(f"count({table.ref(c)}) > 0.95 * count(*)")[0]]
        table.require([column for column in columns if column in self._named])
        first, *others = filled or columns
        times, agreeing = blocks.thinned(read_times(table, first)), [first]
        for column in others:
            own = blocks.thinned(read_times(table, column))
            both = (own != NO_TIME) & (times != NO_TIME)
            # A date may be a local one.
            if np.mean(np.abs(own[both] - times[both]) < 2 * DAY) > 0.95:
                agreeing.append(column)
            elif not named or column in self._named:
                raise table.error(
                    f"The columns {listed([first, column])} could each be the time. {_REMEDY}"
                )
        fine = [c for c in agreeing if not _are_days(table.sample[c])]
        # The time at which a row was stored is near its event's, and may give another order.
        if len(fine) > 1 and fine[0] not in self._named:
            raise table.error(f"The columns {listed(fine)} could each be the time. {_REMEDY}")
        return (fine or agreeing)[0]


def _follows_the_file(table: Table, column: str, actors: str) -> bool:
    """Return whether the column counts steps that only repeat the order of each user's rows."""
    step = f"TRY_CAST({table.ref(column)} AS DOUBLE)"
    falls = f"{step} < lag({step}) OVER (PARTITION BY {table.ref(actors)} ORDER BY rowid)"
    query = f"SELECT avg(falls::INTEGER) FROM (SELECT {falls} AS falls FROM {table.sql})"
    share = table.query(query)[0][0] or 0
    return share <= 0.05 and not mostly(_SHORT_DATE, table.sample[column])


def _may_be_time(column: str, cells: Sequence[str]) -> bool:
    """Return False for a column named like an id, unless its values are clearly dates."""
    return not names_a_code(column) or looks_like_dates(cells) or mostly(PACKED_DATE, cells)


def _are_days(cells: Sequence[str]) -> bool:
    """Return whether the times have no time of day, or only midnight."""
    if looks_like_dates(cells):
        return mostly(_DAY, cells)
    days = [c.isdecimal() and (len(c) == 8 or int(c) % 86_400 == 0) for c in cells if c]
    return sum(days) > 0.9 * len(days)


def _holds_clocks(column: str, cells: Sequence[str]) -> bool:
    found = set(words(column)) - _FILLERS - {"day", "local", "utc"}
    if found in ({"hour"}, {"hr"}) and mostly(r"[01]?\d|2[0-3]", cells):
        return True
    timely = usual_columns([column], "time") or (found and found <= _CLOCK_WORDS)
    return bool(timely) and mostly(CLOCK, cells)


def _counts(column: str, cells: Sequence[str]) -> bool:
    """Return whether the column numbers steps or days, by its name or as dates like `230506`."""
    found = set(words(column)) - _FILLERS
    cyclic = "of" in words(column) or found in ({"day", "week"}, {"day", "hour"})
    named = found <= _STEP_WORDS | _UNITS and found & _STEP_WORDS
    packed = not names_a_code(column) and mostly(_SHORT_DATE, cells)
    return packed or (bool(named) and not cyclic and mostly(r"-?\d+(\.\d+)?", cells))
