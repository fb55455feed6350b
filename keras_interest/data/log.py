"""Holds an event log in flat arrays, with every event once."""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.columns import Column

LogKind = Literal["events", "ratings", "sessions", "impressions"]

# In nanoseconds, the unit of a log's times.
SECOND = 10**9
DAY = 86_400 * SECOND
# Smaller times count steps, in a unit that nothing tells.
YEAR_1973 = 10**8 * SECOND

_BY_EVENT: tuple[str, ...] = ("users", "items", "nanoseconds", "labels", "repeats", "impressions")
_BY_EVENT += ("outcomes", "weights", "positions", "history_lengths")
_HEADINGS = {"Columns": "columns", "Item table": "item_columns", "User table": "user_columns"}


class Dropped(dict[str, int]):
    """The number of rows that were left out, by reason. `examples` describes the first of each."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}

    def add(self, reason: str, count: int, example: str) -> None:
        """Count more rows that were left out for a reason."""
        if count:
            self[reason] = self.get(reason, 0) + int(count)
            self.examples.setdefault(reason, example)

    def listed(self) -> str:
        """Return the counts for a message."""
        return "; ".join(f"{reason}: {count:,}" for reason, count in self.items())


@dataclasses.dataclass(frozen=True)
class SideTable:
    """An item or user table.

    Attributes:
        ids: The id in each row.
        columns: Its features. Each has an extra last row that is missing.
        roles: What each of the table's columns is used for.
        warnings: What looked wrong as it was read, as sentences.
        titles: A name to show for each row, if the table has any.
        texts: Each row's title and other free text, joined, if the table has any.
        for_rules: The columns that the setting `rule_columns` names, laid out as the features are.
    """

    ids: np.ndarray
    columns: list[Column]
    roles: ColumnRoles
    warnings: list[str]
    titles: np.ndarray | None = None
    texts: np.ndarray | None = None
    for_rules: Sequence[Column] = ()

    def by_id(self, cells: np.ndarray | None) -> dict[str, str]:
        """Return each of the table's `titles` or `texts` by its row's id."""
        return {} if cells is None else dict(zip(self.ids, cells, strict=True))

    def rows_of(self, ids: Any) -> np.ndarray:
        """Return the row of each id, or −1 where the table lacks it."""
        rows = {id_: row for row, id_ in enumerate(self.ids)}
        return np.array([rows.get(id_, -1) for id_ in ids], np.int64)

    def without(self, name: str, reason: str) -> "SideTable":
        """Return the table without one of its features, which is ignored for this reason."""
        columns = [column for column in self.columns if column.name != name]
        kinds, ignored = {c.name: c.kind for c in columns}, self.roles.ignored | {name: reason}
        roles = dataclasses.replace(self.roles, kinds=kinds, ignored=ignored)
        return dataclasses.replace(self, columns=columns, roles=roles)


@dataclasses.dataclass(frozen=True)
class ReadyHistories:
    """The histories that a log's rows came with, in a column. Rows may share one.

    Attributes:
        codes: The number of each row's history.
        offsets: History `h` is `items[offsets[h] : offsets[h + 1]]`.
        items: Indices in the log's `item_ids`, oldest first.
    """

    codes: np.ndarray
    offsets: np.ndarray
    items: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class EventLog:
    """Events sorted by user and time. `read_events` makes one, and `split` takes it.

    In a log of anonymous sessions, each session stands for a user.

    Attributes:
        source: The file's name.
        kind: Which of the four kinds of log this is.
        user_ids: The distinct users.
        item_ids: The distinct items.
        users: Each event's index in `user_ids`.
        items: Each event's index in `item_ids`.
        nanoseconds: Each event's Unix time, exactly; or its place in the file if not `has_times`.
        labels: Whether each event was clicked, liked, or of a type to predict. By default true.
        repeats: Whether each event may be a copy of an earlier one, and so isn't predicted.
        impressions: A number for each event's impression or order, where a column gives one.
        event_columns: Features of past events.
        context_columns: Features of the request.
        item_table: The item table, if one was given.
        user_table: The user table, if one was given.
        roles: What each of the log's columns is used for.
        dropped: The number of rows left out, by reason.
        warnings: What was guessed, and what looks wrong, as sentences.
        reviews: Each event's review, if a column was named.
        item_vectors: A table for each file of vectors, by the name of the setting that gave it.
        day_first: Whether dates such as 13/01/2024 had the day first, or None if none showed it.
        candidate_columns: Features of each shown item in its request.
        outcomes: All labels `(N, K)`, if there are several: 1, 0, or −1 where one is missing.
        weights: Each event's weight, where a column gives one.
        positions: The slot that each item was shown in, where a column gives one; NaN is missing.
        negatives_kept: The share of the main label's negatives that the log has.
        histories: The ready-made histories, where a column gives them.
        history_lengths: After `with_history_rows`, the length of each logged row's history. A row
            that was made from a history holds its place in it instead, from −1 down.
        request_gap: A user's rows that are fewer seconds apart are one request.
        min_events: How many events a user, and an item, must have.
        unfiltered: The log with its rare users and items, where they were left out of this one.
        periods: When validation and test begin, where that was settled before rows were left out.
    """

    source: str
    kind: LogKind
    user_ids: np.ndarray
    item_ids: np.ndarray
    users: np.ndarray
    items: np.ndarray
    nanoseconds: np.ndarray
    labels: np.ndarray
    repeats: np.ndarray
    roles: ColumnRoles
    dropped: Dropped
    warnings: list[str]
    impressions: np.ndarray | None = None
    event_columns: list[Column] = dataclasses.field(default_factory=list)
    context_columns: list[Column] = dataclasses.field(default_factory=list)
    item_table: SideTable | None = None
    user_table: SideTable | None = None
    reviews: Column | None = None
    item_vectors: dict[str, SideTable] = dataclasses.field(default_factory=dict)
    day_first: bool | None = None
    candidate_columns: list[Column] = dataclasses.field(default_factory=list)
    outcomes: np.ndarray | None = None
    weights: np.ndarray | None = None
    positions: np.ndarray | None = None
    negatives_kept: float = 1.0
    histories: ReadyHistories | None = None
    history_lengths: np.ndarray | None = None
    request_gap: float = 0.0
    min_events: tuple[int, int] = (1, 1)
    unfiltered: "EventLog | None" = None
    periods: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"EventLog({self.summary()})"

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """Each user's first row: user `u` has the rows from `offsets[u]` to `offsets[u + 1]`."""
        return np.r_[0, np.cumsum(blocks.counts(self.users, len(self.user_ids)))]

    def of_rows(self, rows: np.ndarray | slice) -> "EventLog":
        """Return a log of only these events, with ids numbered as before and no `histories`."""
        take: Any = operator.getitem if isinstance(rows, slice) else blocks.take
        taken = {n: take(v, rows) for n in _BY_EVENT if (v := getattr(self, n)) is not None}
        for group in ("event_columns", "context_columns", "candidate_columns"):
            taken[group] = [column.take(rows) for column in getattr(self, group)]
        reviews = self.reviews and self.reviews.take(rows)
        return dataclasses.replace(self, **taken, reviews=reviews, histories=None)

    def by_block(self) -> Iterator[tuple[int, "EventLog"]]:
        """Yield the first row and the events of each block of whole users."""
        return ((span.start, self.of_rows(span)) for span in blocks.whole_spans(self.offsets))

    def first_block(self) -> "EventLog":
        """Return all the events of the first block of users, as a sample to judge the log by."""
        return next(self.by_block())[1]

    @property
    def times(self) -> np.ndarray:
        """Each event's Unix time in seconds, or its place in the file if not `has_times`."""
        whole, rest = np.divmod(self.nanoseconds, 10**9 if self.has_times else 1)
        return whole + rest / 1e9

    @property
    def has_times(self) -> bool:
        """Whether the log has a time column."""
        return "time" in self.roles.column_of

    def label_columns(self) -> dict[str, np.ndarray]:
        """Return each label's values by its column, the main one first: 1, 0, or −1 if missing."""
        columns = [self.labels.view(np.int8)] if self.outcomes is None else list(self.outcomes.T)
        return dict(zip(self.roles.labels, columns, strict=False))

    @property
    def logged(self) -> np.ndarray:
        """Whether each row is one of the file's, and not an event of a ready-made history."""
        lengths = self.history_lengths
        return np.broadcast_to(True, len(self)) if lengths is None else lengths >= 0

    def summary(self) -> dict[str, Any]:
        """Return what was read as plain values: counts, each column's use, and dropped rows."""
        vectors = {
            name: f"{len(table.ids):,} vectors of {table.columns[0].values.shape[1]} numbers"
            for name, table in self.item_vectors.items()
        }
        phrases = {table: roles.describe() for table, roles in self._column_roles().items()}
        return {
            "source": self.source,
            "kind": self.kind,
            "events": len(self),
            "users": len(self.user_ids),
            "items": int(np.count_nonzero(blocks.counts(self.items, len(self.item_ids)))),
            "positives": {name: int(np.sum(v > 0)) for name, v in self.label_columns().items()},
            "first_time": iso(self.nanoseconds.min()) if self.has_times else None,
            "last_time": iso(self.nanoseconds.max()) if self.has_times else None,
            "day_first": self.day_first,
            "request_gap": self.request_gap,
            "columns": phrases["log"],
            "item_columns": phrases["item"] | vectors,
            "user_columns": phrases["user"],
            "dropped": dict(self.dropped),
            "dropped_examples": self.dropped.examples,
            "warnings": self.warnings,
        }

    def record(self) -> dict[str, Any]:
        """Return what a run and the cache keep of the log: its summary and its `column_roles`."""
        roles = {table: dataclasses.asdict(each) for table, each in self._column_roles().items()}
        return self.summary() | {"column_roles": roles}

    def _column_roles(self) -> dict[str, ColumnRoles]:
        tables = {"log": self, "item": self.item_table, "user": self.user_table}
        return {name: ColumnRoles() if t is None else t.roles for name, t in tables.items()}

    def describe(self) -> str:
        """Return the summary as lines of text, as `keras-interest inspect` prints it."""
        summary, actor = self.summary(), self.roles.actor
        lines = [
            f"{self.source}: a log of {self.kind}",
            f"  {len(self):,} events, {summary['users']:,} {actor}s, {summary['items']:,} items",
            f"  From {summary['first_time']} to {summary['last_time']}"
            if self.has_times
            else "  No time column, so events are in file order. Name one with time_column",
        ]
        if self.request_gap:
            close = f"under {self.request_gap:g} s apart" if self.has_times else "that are adjacent"
            lines += [f"  A {actor}'s rows {close} are one request"]
        lines += [
            f"  {count:,} positives in {name}" for name, count in summary["positives"].items()
        ]
        if others := len(self.item_ids) - summary["items"]:
            lines += [f"  {others:,} more items in histories"]
        for heading, key in _HEADINGS.items():
            width = max(map(len, summary[key]), default=0)
            lines += [heading] if summary[key] else []
            lines += [f"  {column:{width}}  {role}" for column, role in summary[key].items()]
        for reason, count in self.dropped.items():
            rows = "1 row" if count == 1 else f"{count:,} rows"
            lines += [f"Dropped {rows}: {reason}, such as {self.dropped.examples[reason]}"]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    def titles(self) -> dict[str, str]:
        """Return each item's title by its id, where the item table has titles."""
        titles = self.item_table.by_id(self.item_table.titles) if self.item_table else {}
        return {id_: title for id_, title in titles.items() if title}

    def texts(self) -> dict[str, str]:
        """Return each item's text by its id, where the item table has any."""
        return self.item_table.by_id(self.item_table.texts) if self.item_table else {}


def iso(nanoseconds: int) -> str:
    """Return a Unix time in nanoseconds as ISO 8601 text."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(nanoseconds) // 1000)
    return moment.isoformat().replace("+00:00", "Z")
