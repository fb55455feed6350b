"""Reads the log's own feature columns, and refuses those that a live request couldn't carry."""

import dataclasses
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from keras_interest.data.columns import Column
from keras_interest.data.log import EventLog
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.leaks import follows_from_label, follows_the_item, gives_label_away
from keras_interest.data.reading.names import plain
from keras_interest.data.reading.rows import Rows
from keras_interest.data.reading.values.features import infer_kind, read_column
from keras_interest.errors import InputError
from keras_interest.settings.types import Kind

_GROUPS = ("event", "context", "candidate")
# Without impression ids, two requests of one user may share an instant by chance.
_BY_CHANCE, _FEW_INSTANTS = 0.05, 2
# Where slates are under this share of the instants, chance explains more of them.
_RARE_SLATES, _BY_CHANCE_IF_RARE = 0.05, 0.25
# A rare response may be too loosely tied to the label for any test to show it.
_RESPONSE = re.compile(
    r"(is|has|was|did)?(like|dislike|hate|follow|comment|forward|share|favou?rite|click|purchase"
    r"|buy|bought|convert|conversion|add(ed)?tocart|longview|finish|profileenter)(e?d)?(flag)?"
    r"|(dwell|(profile|comment)?stay|(play|watch|read|view)(ed)?(?=[^s]|se)|timespent|scrolldepth)"
    r"(time|duration|ratio|percent)?(ms|s|secs?|seconds)?"
)


def feature_columns(table: Table) -> dict[str, list[str]]:
    """Return the columns that the settings name as features of each group, and as the review."""
    named = {group: getattr(table.reading, f"{group}_features") for group in _GROUPS}
    named["review"] = [table.reading.review_column or ""]
    return {group: table.named_columns(names) for group, names in named.items()}


def with_features(log: EventLog, rows: Rows) -> EventLog:
    """Return the log with its `feature_columns`. An event's type, if used, is a feature too."""
    table, reading, groups = rows.table, rows.table.reading, feature_columns(rows.table)
    review = next(iter(groups.pop("review")), None)
    typed = [rows.roles["type"]] if reading.target_events else []
    groups["event"] = list(dict.fromkeys(typed + groups["event"]))
    chosen = {**dict.fromkeys(typed, "categorical"), **(reading.feature_kinds or {})}
    kinds = {c: _kind_of(table, c, chosen.get(c)) for names in groups.values() for c in names}
    columns = {name: rows.of_kept(read_column(table, name, kind)) for name, kind in kinds.items()}
    return dataclasses.replace(
        log,
        event_columns=[columns[name] for name in groups["event"]],
        context_columns=[columns[name] for name in groups["context"]],
        candidate_columns=[columns[name] for name in groups["candidate"]],
        reviews=rows.of_kept(read_column(table, review, "text")) if review else None,
        roles=dataclasses.replace(log.roles, kinds=kinds, groups=groups, review=review),
    )


def _kind_of(table: Table, column: str, chosen: Any) -> Kind:
    """Return the kind that the user chose, or else the one that the column's values suggest."""
    if chosen == "text":
        raise table.error(
            f"The column {column!r} can't be a text feature, since a request can't carry text. "
            "Give it as the setting review_column."
        )
    kind = chosen or infer_kind(table, column)
    if kind is None or kind == "text":
        raise table.error(
            f"The column {column!r} can't be a feature: it is {'free text' if kind else 'empty'}. "
            "Leave it out, or give its kind with the setting feature_kinds. Reviews go in the "
            "setting review_column."
        )
    return kind


def refuse_varying_contexts(log: EventLog) -> None:
    """Raise if a context feature differs between the rows of an impression."""
    if log.kind != "impressions" or not log.context_columns:
        return
    shown = log.nanoseconds if log.impressions is None else log.impressions
    order = np.lexsort((shown, log.users))
    together = (np.diff(shown[order]) == 0) & (np.diff(log.users[order]) == 0)
    impressions = np.cumsum(~together)
    slates = len(np.unique(impressions[together]))
    share = _BY_CHANCE_IF_RARE if slates < _RARE_SLATES * np.sum(~together) else _BY_CHANCE
    allowed = max(share * slates, _FEW_INSTANTS) if log.impressions is None else 0
    for column in log.context_columns:
        values = column.codes[order]
        if column.kind in ("numeric", "vector"):
            values = np.nan_to_num(column.values[values], nan=-np.inf)
        differs = (values[1:] != values[:-1]).reshape(len(together), -1).any(axis=1)
        if (varying := len(np.unique(impressions[together & differs]))) > allowed:
            raise InputError(
                f"{log.source}: The column {column.name!r} varies within {varying:,} of {slates:,} "
                "impressions, and a request has one value of a context feature. Move it to "
                "candidate_features, or to position_column if it is the slot. Without "
                "impression_column, a user's rows of one time are an impression."
            )


def refuse_outcomes(log: EventLog, known: Collection[str]) -> None:
    """Raise if a request's feature, or the position, is known only once the user has responded."""
    for column in (*log.context_columns, *log.candidate_columns):
        doubted = column.kind != "vector" and plain(column.name) not in map(plain, known)
        if doubted and (cause := _why_an_outcome(log, column)):
            raise InputError(
                f"{log.source}: The column {column.name!r} {cause}, so it is an outcome, which no "
                "request knows. Move it to event_features, or make it a label. If it really is "
                "known beforehand, name it in known_features too."
            )
    if log.positions is not None:
        slots = Column(
            log.roles.column_of["position"], "numeric", log.positions, np.arange(len(log))
        )
        if cause := _label_given_away(log, slots, strict=False):
            raise InputError(
                f"{log.source}: The column {slots.name!r} {cause}, so it is an outcome. Give every "
                "shown row its slot, or leave position_column out."
            )


def _why_an_outcome(log: EventLog, column: Column) -> str | None:
    if log.kind != "impressions" and follows_the_item(column, log.items):
        return "has one value for each item, and gives away which is next"
    named = "is named like a user's response" if _RESPONSE.fullmatch(plain(column.name)) else None
    return _label_given_away(log, column, strict=True) or named


def _label_given_away(log: EventLog, column: Column, strict: bool) -> str | None:
    for name, labels in log.label_columns().items():
        given = column.take(np.flatnonzero(labels >= 0)), labels[labels >= 0] > 0, strict
        if gives_label_away(*given) or follows_from_label(*given):
            return f"gives the label {name!r} away"
    return None
