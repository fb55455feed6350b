"""Finds the column that says which shown items were clicked."""

import re
from collections.abc import Mapping, Sequence

from keras_interest.data import blocks
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, usual_columns, words
from keras_interest.data.reading.values.ids import NO_ID
from keras_interest.data.reading.values.labels import FLAG
from keras_interest.data.reading.values.patterns import FEW, follows, mostly

_WORDS = {"y", "label", "labels", "target", "click", "clicks", "clicked", "clk"}
_FILLERS = {"is", "was", "has", "did", "flag", "true", "n", "num", "count"}
_SHOWN = re.compile("(?i)impression|imp|shown|exposure|exposed?|skip|skipped|no.?click")
_REMEDY = (
    "Name the label with the setting label_column, or leave that empty if every row is an event "
    "to learn from."
)


class LabelColumns:
    """Finds the label column: candidates by a sample of rows, then the one by all its values.

    Attributes:
        candidates: The columns to load before `choose`.
    """

    def __init__(self, table: Table, free: Sequence[str], features: Sequence[str]) -> None:
        self._table, sample = table, table.sample
        self._named = self.candidates = usual_columns(free, "label")
        # Rows that have stars are reviews, whatever flags stand beside them.
        rated = any(
            mostly(r"\d+([.,]\d+)?", sample[c]) and not mostly(FLAG, sample[c])
            for c in usual_columns(free, "rating")
        )
        if not self._named:
            unused = [c for c in free if c not in features and (not rated or _names_a_label(c))]
            self.candidates = [column for column in unused if _may_fit(column, sample[column])]

    def choose(self, owners: Sequence[str]) -> str | None:
        """Return the label column, or None. A flag that depends only on an id is no label."""
        table = self._table
        if self._named:
            flags = [c for c in self._named if mostly(FLAG, table.sample[c])] or self._named[:1]
            if len(flags) > 1:
                raise table.error(f"The columns {listed(flags)} could each be the label. {_REMEDY}")
            return flags[0]
        fitting = [column for column in self.candidates if self._fits(column, owners)]
        if not fitting:
            return None
        table.require(fitting[:1])
        if len(fitting) == 1 and _names_a_label(fitting[0]):
            return fitting[0]
        raise table.error(
            f"The values of {listed(fitting)} could be labels, and rows with a 0 would then be "
            f"items that were shown in vain. {_REMEDY}"
        )

    def _fits(self, column: str, owners: Sequence[str]) -> bool:
        """Return whether the column has two classes, and varies within each of the id columns."""
        table = self._table
        values, codes = table.coded(table.ref(column))
        codes = codes[: blocks.ROWS]
        # An empty cell, or a word such as NULL, may stand for either class, or for neither.
        flags = [value for value in values if value not in ("", *NO_ID)]
        if not all(_may_fit(column, [value]) for value in flags) or len(values) < 2:
            return False
        if len(codes) < FEW and not _names_a_label(column):
            return False
        return not any(
            follows(codes, table.codes(table.ref(owner))[: len(codes)]) for owner in owners
        )


def refuse_unlabelled_impressions(table: Table, roles: Mapping[str, str]) -> None:
    """Raise if a log without a label has rows of items that were merely shown."""
    if column := roles.get("type"):
        for shown in filter(_SHOWN.fullmatch, sorted(set(table.sample[column]))):
            raise table.error(
                f"Rows of the type {shown!r} in column {column!r} would count as events to "
                "predict. Name the types that do with the setting target_events, or leave "
                "type_column empty if all do."
            )
    if column := roles.get("impression"):
        rows, slates = table.one(f"count({table.ref(column)}), count(DISTINCT {table.ref(column)})")
        if rows >= max(FEW, 1.5 * slates):
            raise table.error(
                f"The column {column!r} groups rows into impressions, and no column says which "
                f"were clicked, as 1 or 0. {_REMEDY}"
            )


def _names_a_label(column: str) -> bool:
    found = set(words(column)) - _FILLERS
    return bool(found) and found <= _WORDS


def _may_fit(column: str, cells: Sequence[str]) -> bool:
    """Return whether the cells are flags, or counts of clicks."""
    cells = [cell for cell in cells if cell not in NO_ID]
    counted = _names_a_label(column) and "click" in column.lower()
    return mostly(FLAG, cells) or (counted and mostly(r"\d+", cells))
