"""Decides what a history holds, and makes rows of the histories that a log brings ready-made."""

import dataclasses

import numpy as np

from keras_interest.data.log import EventLog
from keras_interest.errors import InputError
from keras_interest.progress import get_logger
from keras_interest.settings.types import HistoryEvents

_logger = get_logger(__name__)

# Where one class weighs this much more than the other, it was down-sampled.
_UNEVEN = 1.2


def keeps_every_impression(log: EventLog, wanted: HistoryEvents | None) -> bool:
    """Return whether a CTR model's history holds all impressions, and not only the positives."""
    if log.kind != "impressions" or log.history_lengths is not None:
        if wanted == ("all" if log.kind == "impressions" else "positives") and not log.labels.all():
            raise InputError(
                f"{log.source}: The setting history_events={wanted} needs a label column, and "
                "histories that aren't ready-made. Leave it out."
            )
        return False
    cause = None if wanted == "positives" else _why_not_all(log.first_block())
    if cause and wanted:
        _logger.warning(f"{cause}, so with history_events=all, metrics and scores may be wrong.")
    elif cause:
        _logger.info(f"Note: histories hold the positives alone. {cause}.")
    return wanted == "all" or not (wanted or cause)


def _why_not_all(log: EventLog) -> str | None:
    weights = np.ones(len(log)) if log.weights is None else log.weights
    lighter, heavier = sorted(weights[rows].mean() for rows in (log.labels, ~log.labels))
    if log.negatives_kept < 1 or heavier > _UNEVEN * lighter:
        return "The log lacks impressions that a live history would have"
    if not log.has_times and log.impressions is None:
        return "Neither times nor impression ids tell one request's rows from another's"
    return None


def with_history_rows(log: EventLog, wanted: np.ndarray | None = None) -> EventLog:
    """Return the log with each ready-made history's events as rows, which are never predicted.

    They stand before the first of the rows that share them, and have its time. If only some rows
    are `wanted`, the others are left out.
    """
    if log.histories is None:
        return log
    rows = np.arange(len(log)) if wanted is None else wanted
    codes, offsets = log.histories.codes[rows], log.histories.offsets
    lengths = np.diff(offsets)[codes]
    changes = (np.diff(codes, prepend=-1) != 0) | (np.diff(log.users[rows], prepend=-1) != 0)
    sizes = 1 + lengths * changes
    owners = np.repeat(np.arange(len(rows)), sizes)
    places = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]
    source, added = rows[owners], places < sizes[owners] - 1
    items = log.items[source]
    items[added] = log.histories.items[offsets[codes[owners[added]]] + places[added]]

    return dataclasses.replace(
        log.of_rows(source),
        items=items,
        labels=log.labels[source] | added,
        repeats=log.repeats[source] | added,
        history_lengths=np.where(added, -1 - places, lengths[owners]).astype(np.int32),
    )
