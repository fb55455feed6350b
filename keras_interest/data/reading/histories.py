"""Reads a column that holds each row's ready-made history."""

import dataclasses

import numpy as np

from keras_interest.data.log import EventLog, ReadyHistories
from keras_interest.data.reading.files.tables import Derived, Table
from keras_interest.data.reading.rows import Rows
from keras_interest.data.reading.values.ids import read_ids
from keras_interest.data.reading.values.lists import as_lists
from keras_interest.data.reading.values.patterns import FEW

_PADDING = ("0", "-1", "pad", "[pad]", "<pad>")


def read_histories(
    table: Table, column: str, rows: np.ndarray, item_ids: np.ndarray
) -> tuple[np.ndarray, ReadyHistories]:
    """Return the sorted `item_ids` plus the histories' other items, and these rows' histories."""
    lists = as_lists(table, column, item_ids[:1000])
    cells, codes = table.coded(table.ref(column))
    # `coded` has left each distinct cell in a table, with its number.
    table.database.execute(
        f"CREATE OR REPLACE TABLE histories AS SELECT {lists} AS ids "
        f"FROM (SELECT nullif(value, '') AS {table.ref(column)}, code FROM codes) ORDER BY code"
    )
    lengths = table.database.execute("SELECT len(ids) AS n FROM histories").fetchnumpy()["n"]
    owners = np.repeat(np.arange(len(cells)), lengths)
    ids, events = np.array([""], object), np.zeros(0, int)
    if len(owners):
        listed = Derived(table, "SELECT unnest(ids), 0 AS origin FROM histories", [column])
        listed.load([column])
        ids, events = read_ids(listed, column)
    if len(set(lengths) - {0}) == 1:
        ids = _without_padding(ids, events.reshape(-1, lengths.max()))
    kept = (ids != "")[events] & np.isin(owners, codes[rows])
    every = np.unique(np.concatenate([item_ids, ids[np.unique(events[kept])]]))
    offsets = np.r_[0, np.cumsum(np.bincount(owners[kept], minlength=len(cells)))]
    items = np.searchsorted(every, ids).astype(np.int32)[events[kept]]
    return every, ReadyHistories(codes[rows], offsets, items)


def _without_padding(ids: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """Return the ids, with `""` in place of an id that pads these lists to one length."""
    ends = np.r_[lists[:, :2], lists[:, -2:]]
    doubled = ids[np.unique(ends[ends[:, 0] == ends[:, -1], 0])] if ends.shape[1] > 1 else []
    return np.where(np.isin(ids, [id_ for id_ in doubled if id_.lower() in _PADDING]), "", ids)


def with_ready_histories(log: EventLog, rows: Rows) -> EventLog:
    """Return the log with its history column, if it has one, and with those histories' items."""
    if not (column := rows.roles.get("history")):
        return log
    item_ids, histories = read_histories(rows.table, column, rows.numbers[rows.kept], log.item_ids)
    items = np.searchsorted(item_ids, log.item_ids).astype(np.int32)[log.items]

    # A user's whole sequence would end with the item to be predicted.
    starts, ends = (histories.offsets[histories.codes[log.labels] + n] for n in (0, 1))
    filled = ends > starts
    own = histories.items[ends[filled] - 1] == items[log.labels][filled]
    if len(own) >= FEW and own.mean() > 0.9:
        raise rows.table.error(
            f"Nearly every history in column {column!r} ends with its row's own item, which gives "
            "the answer away. List only earlier items."
        )
    return dataclasses.replace(log, item_ids=item_ids, items=items, histories=histories)
