"""The signal of items that are described alike: by the words of their text, or by vectors."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from keras_interest.layers._common import check_choice, serializable
from keras_interest.schema.features import FIRST_ID
from keras_interest.signals.events import Counter, Events, Tables
from keras_interest.signals.neighbours import Neighbours
from keras_interest.signals.pair_counting import strongest

By = Literal["text", "vectors"]
# Blocks of rows, each with the number of its first.
Cosines = Iterator[tuple[int, sparse.coo_array]]

# Chinese, Japanese and Thai have no spaces between words, so each two characters are a term.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
# These bound the time that a large catalogue takes, and the last bounds its memory.
_TERM_PRODUCTS, _VECTOR_PRODUCTS, _AT_ONCE = 300_000_000, 2_500_000_000, 4_000_000


@serializable
class SimilarItems(Neighbours):
    """Adds up a candidate's cosine similarities to the latest events.

        score(a) = Σ_r 0.6^r · cos(h_r, a)

    `h_r` is the event that `r` later ones follow, for `r` below 16. The features are this score,
    the last event's term alone, and the sum with 0.95 in place of 0.6. An item needs no events.

    Args:
        num_items: The number of item indices.
        neighbours: How many others each item keeps. Its similarity to the rest counts as 0. An
            item without events keeps a tenth of these places for items that the ranker has learned,
            since it borrows their embeddings.
        by: `"text"` compares TF-IDF vectors of the item table's text, with sublinear counts.
            `"vectors"` compares those of the setting `item_vectors`.
    """

    default_name, reason = "text", "similar to {}"

    def __init__(
        self, num_items: int, neighbours: int = 50, by: By = "text", **kwargs: Any
    ) -> None:
        check_choice("by", by, By)
        super().__init__(num_items, neighbours, **{"name": by} | kwargs)
        self.by = by

    def counter(self, events: Events) -> Counter:
        vectors, learned = events.item_table.get("item_vectors"), events.learned[FIRST_ID:] > 0
        if self.by == "text":
            return Counter(self._tables(_text_cosines(events.texts), learned))
        if vectors is None:
            return Counter()
        return Counter(self._tables(self._vector_cosines(vectors, learned), learned))

    @property
    def _lenders(self) -> int:
        return -(-self.neighbours // 10)

    def _tables(self, cosines: Cosines, learned: np.ndarray) -> Tables:
        """Keep each item's neighbours, given whether the ranker has `learned` each item."""
        items = np.zeros((self.num_items, self.neighbours), np.int32)
        values = np.zeros((*items.shape, 1), np.float32)
        for start, block in cosines:
            others = (block.row + start != block.col) & (block.data > 0)
            rows, columns, data = block.row[others], block.col[others], block.data[others]
            lending = np.flatnonzero(learned[columns] & ~learned[start + rows])
            priority = data.copy()
            priority[lending[strongest(rows[lending], data[lending], self._lenders)[0]]] += 1
            kept, ranks = strongest(rows, priority, self.neighbours)
            places = FIRST_ID + start + rows[kept], ranks
            items[places], values[places] = FIRST_ID + columns[kept], data[kept, None]
        return {"items": items, "values": values}

    def _vector_cosines(self, vectors: Any, learned: np.ndarray) -> Cosines:
        """In a large catalogue only the first items, which are the commonest, can be neighbours."""
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        offered = vectors[: _VECTOR_PRODUCTS // len(vectors)]
        step, lending = max(1, _AT_ONCE // len(offered)), np.flatnonzero(learned[: len(offered)])
        for start in range(0, len(vectors), step):
            cosines = vectors[start : start + step] @ offered.T
            kept = _largest(cosines, self.neighbours + 1)
            loans = np.ix_(~learned[start : start + step], lending)
            kept[loans] |= _largest(cosines[loans], self._lenders)
            yield start, sparse.coo_array(np.where(kept, cosines, 0))


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return whether each value is among its row's `count` largest."""
    if count >= values.shape[1]:
        return np.ones(values.shape, bool)
    return values >= np.partition(values, -count, axis=1)[:, -count, None]


def tf_idf(texts: Sequence[str]) -> sparse.csr_array:
    """Return a row of length 1 for each text, with `(1 + log count) · idf` for each term."""
    numbers: dict[str, int] = {}
    found = (_TERM.findall(unicodedata.normalize("NFKC", text).casefold()) for text in texts)
    terms = [[numbers.setdefault(a or b, len(numbers)) for a, b in pairs] for pairs in found]
    rows = np.repeat(np.arange(len(texts)), list(map(len, terms)))
    columns = np.fromiter((term for own in terms for term in own), np.int32, len(rows))
    shape = len(texts), max(len(numbers), 1)
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
    described = np.count_nonzero(np.diff(matrix.indptr))
    idf = 1 + np.log((1 + described) / (1 + np.bincount(matrix.indices)))
    matrix.data = (1 + np.log(matrix.data)) * idf[matrix.indices].astype(np.float32)
    matrix.data /= np.repeat(np.sqrt((matrix * matrix).sum(axis=1)), np.diff(matrix.indptr))
    return matrix


def _text_cosines(texts: Sequence[str]) -> Cosines:
    """In a large catalogue, a common term counts only for the items in which it weighs most."""
    matrix = tf_idf(texts)
    by_term = matrix.T.tocsr().tocoo()
    lengths, most = np.bincount(by_term.row), len(texts)
    while most > 8 and lengths @ np.minimum(lengths, most) > _TERM_PRODUCTS:
        most = most * 3 // 4
    kept, _ = strongest(by_term.row, by_term.data, most)
    places = by_term.row[kept], by_term.col[kept]
    offered = sparse.csr_array((by_term.data[kept], places), by_term.shape)
    step = max(1, _AT_ONCE * len(texts) // max(int(lengths @ np.minimum(lengths, most)), 1))
    for start in range(0, len(texts), step):
        yield start, (matrix[start : start + step] @ offered).tocoo()
