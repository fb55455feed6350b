"""Finds the items that are most like another, by their vectors and by the orders they share."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import Tensor
from keras_interest.layers._table import read_rows
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.parts.inspecting import blank_in
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.rules import marks
from keras_interest.recommending.searching import as_lists, highest, reranked, without
from keras_interest.recommending.two_stage import Ranking
from keras_interest.recommending.vectors import item_vectors
from keras_interest.schema.schema import Schema
from keras_interest.signals import BoughtTogether

_WEIGHT = 2.0
_SCORES_AT_ONCE = 8_000_000


def together_in(model: keras.Model) -> BoughtTogether | None:
    """Return the model's counts of items that are bought together, or None if it has none."""
    signals = mixing.signals if (mixing := mixing_of(model)) else ()
    return next((signal for signal in signals if isinstance(signal, BoughtTogether)), None)


def directions(vectors: Tensor, is_described: Tensor) -> Tensor:
    """Scale vectors `(N, D)` to length 1; or to 0 for the items that the model can't tell apart."""
    lengths = ops.sqrt(ops.sum(vectors * vectors, axis=1, keepdims=True))
    return vectors * (is_described[:, None] / ops.maximum(lengths, 1e-12))


def similarities(
    items: Tensor, own: Tensor, others: Tensor, start: Tensor, together: BoughtTogether | None
) -> Tensor:
    """Return how like each of the `items` `(B,)` the items from index `start` on are, `(B, N)`.

        cos(a, b) + 2·log(1 + C[a, b])

    `own` and `others` are their `directions`, and `C` holds the counts of `together`.
    """
    cosines = ops.matmul(own, ops.transpose(others))
    if together is None:
        return cosines
    partners = ops.cast(read_rows(together.items, items), "int32")
    counts = ops.log1p(read_rows(together.values, items)[..., 0])
    return cosines + _WEIGHT * marks(partners - start, ops.shape(others)[0], counts)


def most_similar(
    model: keras.Model, schema: Schema, items: np.ndarray, k: int, filters: Filters
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the best `k` other items, and their scores, for each of these item indices."""
    pool, size = filters.items, schema.items.size
    if not len(pool):
        yield from [(pool, np.zeros(0))] * len(items)
        return
    is_described = (~blank_in(model, schema)).astype("float32")
    given = item_vectors(model, np.arange(size, dtype=np.int32)), is_described
    every, step = directions(*map(ops.convert_to_tensor, given)), max(1, _SCORES_AT_ONCE // size)
    for some in (items[start : start + step] for start in range(0, len(items), step)):
        own = ops.take(every, some, axis=0)
        found = similarities(ops.convert_to_tensor(some), own, every, 0, together_in(model))
        scores = np.where(some[:, None] == pool, -np.inf, ops.convert_to_numpy(found)[:, pool])

        def best(barred: np.ndarray | None, count: int, scores: np.ndarray = scores) -> Ranking:
            return reranked(highest(without(barred, scores, pool), pool, count), None, count, 0)

        yield from as_lists(filters.ranking(best, len(some), min(k, len(pool))))
