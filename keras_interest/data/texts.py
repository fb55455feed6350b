"""Gathers a log's reviews by item and by user, and fits one vocabulary to all text."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_interest.data.columns import Column
from keras_interest.data.log import EventLog
from keras_interest.errors import InputError
from keras_interest.schema.features import Text
from keras_interest.settings.sections import Splitting

REVIEWS = "gathered_reviews"

_CHARACTERS_PER_TOKEN = 5
_ROUNDING = 16


def fit_texts(columns: Sequence[Column], splitting: Splitting) -> list[tuple[Text, np.ndarray]]:
    """Return a feature and its tokens for each column of text, no wider than they need to be."""
    if not columns:
        return []
    texts = (text for column in columns for text in column.values[np.unique(column.codes)])
    source = splitting.bert_vocabulary
    vocabulary = str(Path(source).absolute()) if isinstance(source, os.PathLike) else source
    shared = Text.learn(
        "",
        texts,
        splitting.description_tokens,
        vocabulary or splitting.vocabulary_size,
        _protected_terms(splitting),
    )
    fitted = []
    for column in columns:
        cut = splitting.review_tokens if column.name == REVIEWS else splitting.description_tokens
        feature = dataclasses.replace(shared, name=column.name, max_tokens=cut)
        tokens = column.encode(feature)
        longest = int(np.count_nonzero(tokens, axis=1).max())
        width = min(cut, (longest // _ROUNDING + 1) * _ROUNDING)
        fitted.append((dataclasses.replace(feature, max_tokens=width), tokens[:, :width].copy()))
    return fitted


def _protected_terms(splitting: Splitting) -> Sequence[str]:
    terms = splitting.protected_terms or ()
    if isinstance(terms, Sequence) and not isinstance(terms, str):
        return terms
    try:
        return Path(terms).expanduser().read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{terms}: The protected terms can't be read ({error}). Give a UTF-8 file with a "
            "term on each line."
        ) from error


def gather_reviews(
    log: EventLog, role: str, ids: Sequence[str], training: np.ndarray, tokens: int
) -> tuple[Column, np.ndarray]:
    """Join each item's or user's earliest reviews, and return them with the rows they came from.

    Those rows can't be targets any more, or a review would inform its own event's score. So an
    owner gives only as many as about fill `tokens`, and at most half of its events.

    Args:
        log: A log with reviews.
        role: `"item"` or `"user"`, the owners of the reviews.
        ids: The owners that the returned column has a row for.
        training: The rows of the training split, the only ones that are read.
        tokens: Where the joined text will be cut.
    """
    assert log.reviews is not None
    owners, owner_ids = (log.items, log.item_ids) if role == "item" else (log.users, log.user_ids)
    texts, codes = log.reviews.values, log.reviews.codes
    lengths = np.fromiter(map(len, texts), np.int64)[codes]
    rows = training[lengths[training] > 0]
    rows = rows[np.lexsort((log.nanoseconds[rows], owners[rows]))]
    firsts = np.searchsorted(owners[rows], owners[rows])
    before = np.cumsum(lengths[rows]) - lengths[rows]
    has_room = before - before[firsts] < tokens * _CHARACTERS_PER_TOKEN
    spared = np.arange(len(rows)) - firsts < np.bincount(owners[training])[owners[rows]] // 2
    rows = rows[has_room & spared]
    gathered: dict[str, list[str]] = {}
    for owner, text in zip(owner_ids[owners[rows]], texts[codes[rows]], strict=True):
        gathered.setdefault(owner, []).append(text)
    cells = np.array([" ".join(gathered.get(id_, ())) for id_ in ids], object)
    return Column(REVIEWS, "text", cells, np.arange(len(ids))), rows
