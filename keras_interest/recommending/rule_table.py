"""Lays out the items' columns as the arrays that business rules are checked against."""

from typing import NamedTuple

import numpy as np

from keras_interest.layers._common import Tensor
from keras_interest.schema.features import FIRST_ID, PADDING, Feature, Numeric, Vocabulary
from keras_interest.schema.schema import Schema


class RuleTable(NamedTuple):
    """The values of `N` item indices in `F` columns. A pair is one value of one column.

    Columns and values are numbered by their vocabularies, and the `P` pairs from 1.

    Attributes:
        cells: `(N, W)`: each item's pairs, and 0 for a missing value.
        numbers: `(N, F)`: its number in each column, or NaN.
        pairs: `(V, F)`: the pair of each value in each column, or 0 if there is none.
        columns: `(P,)`: each pair's column.
        places: `(W, F)`: 1 where a place in `cells` is that column's.
        kinds: `(F, 2)`: 1 if the column has pairs, and 1 if it holds only numbers.
    """

    cells: Tensor
    numbers: Tensor
    pairs: Tensor
    columns: Tensor
    places: Tensor
    kinds: Tensor


def rule_table(schema: Schema, spare: int = 0) -> tuple[Vocabulary, RuleTable]:
    """Return the vocabulary of all columns' values, and the table, with `spare` empty items."""
    found = [_read(feature, cells) for feature, cells in schema.rule_columns.values()]
    values = Vocabulary(dict.fromkeys(text for each in found for text in each.texts or ()))
    width, rows = FIRST_ID + len(found), slice(FIRST_ID, schema.items.size)
    numbers = np.full((schema.items.size + spare, width), np.nan, np.float32)
    pairs, kinds = np.zeros((values.size, width), np.int64), np.zeros((width, 2), np.float32)
    cells, columns, places = [np.zeros((len(schema.items), 1), np.int64)], [PADDING], [PADDING]
    for column, (texts, indices, own) in enumerate(found, FIRST_ID):
        kinds[column] = texts is not None, own is not None
        if own is not None:
            numbers[rows, column] = own
        if texts is not None:
            pairs[values.encode(texts), column] = len(columns) + np.arange(len(texts))
            cells.append(np.where(indices >= 0, len(columns) + indices, PADDING))
            columns += [column] * len(texts)
            places += [column] * indices.shape[1]
    # TensorFlow keeps int32 variables off a GPU.
    dtype = np.int16 if len(columns) <= np.iinfo(np.int16).max else np.int64
    joined = np.pad(np.hstack(cells), [(FIRST_ID, spare), (0, 0)]).astype(dtype)
    one_hot = np.eye(width, dtype=np.float32)[places]
    return values, RuleTable(joined, numbers, pairs, np.array(columns, np.int64), one_hot, kinds)


class _Column(NamedTuple):
    """A column's distinct values, each item's places among them, and each item's number."""

    texts: list[str] | None
    indices: np.ndarray
    numbers: np.ndarray | None


def _read(feature: Feature, cells: np.ndarray) -> _Column:
    """Read whole numbers as values too, and values that are mostly numbers as numbers too."""
    if isinstance(feature, Numeric):
        distinct = np.unique(cells[np.isfinite(cells)])
        indices = np.where(np.isfinite(cells), distinct.searchsorted(cells), -1)[:, None]
        # Fractions, and numbers that float32 has rounded, can't be told to be equal.
        is_whole = np.all((distinct % 1 == 0) & (abs(distinct) <= 2**24))
        return _Column([str(int(x)) for x in distinct] if is_whole else None, indices, cells)
    texts = list(getattr(feature, "vocabulary", Vocabulary(())).values)
    indices = np.maximum(cells.reshape(len(cells), -1) - FIRST_ID, -1)
    if feature.shape:
        return _Column(texts, indices, None)
    numbers = np.array([*map(_number, texts), np.nan], np.float32)[indices[:, 0]]
    # One "discontinued" in today's table mustn't fail every request that has `stock>0`.
    is_mostly = 2 * np.isfinite(numbers).sum() >= np.count_nonzero(indices >= 0)
    return _Column(texts, indices, numbers if is_mostly else None)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
