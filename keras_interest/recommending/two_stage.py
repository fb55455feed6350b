"""Retrieve, then rerank. Bulk jobs and exports run this function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_interest.errors import InputError
from keras_interest.layers._common import PADDING, Tensor, of_each_row
from keras_interest.progress import get_logger
from keras_interest.settings.types import MAX_CANDIDATES

_logger = get_logger(__name__)

# The score of a rank that has no item. Unlike minus infinity, it is valid JSON.
NO_SCORE = float(np.finfo(np.float32).min)
# The default shortlist of a retriever that comes from another run.
RETRIEVED = 300


class Ranking(NamedTuple):
    """Each row's logits and items `(B, N)`, best first. A rank without an item has `NO_SCORE`."""

    logits: Tensor
    items: Tensor


def top_k(
    retrieve: Callable[[Tensor], Ranking],
    rerank: Callable[[Ranking], Tensor] | None,
    k: Tensor,
    shortlist: int,
) -> Ranking:
    """Return each row's best items. The ranks past its own `k`, or without an item, hold padding.

    Args:
        retrieve: Returns the first stage's best items for each row, as many as it is asked for.
        rerank: Returns the final logits `(B, N)` of those. With None, the first stage's are final.
        k: `(B,)`: how many items each row wants.
        shortlist: How many are reranked, or a row's `k` if that is more.
    """
    sizes = ops.maximum(k, shortlist)
    found = _first(retrieve(ops.max(sizes)), sizes)
    if rerank is None:
        return found
    logits = ops.where(found.items == PADDING, NO_SCORE, rerank(found))
    best = best_first(Ranking(logits, found.items))
    return _first(Ranking(*(x[:, : ops.max(k)] for x in best)), k)


def best_first(ranking: Ranking) -> Ranking:
    """Sort each row by its logits. Equal ones keep their order."""
    order = ops.argsort(-ranking.logits, axis=1)
    return Ranking(*(of_each_row(x, order) for x in ranking))


def _first(ranking: Ranking, counts: Tensor) -> Ranking:
    logits, items = map(ops.convert_to_tensor, ranking)
    ranks = ops.arange(ops.shape(logits)[1], dtype="int32")
    kept = ops.logical_and(logits > NO_SCORE, ranks < ops.expand_dims(counts, 1))
    return Ranking(ops.where(kept, logits, NO_SCORE), ops.where(kept, items, PADDING))


def warn_if_idle(shortlist: int | None, retriever: object) -> None:
    """Say so if a shortlist's size is given, and there is no retriever to pick one."""
    if shortlist and retriever is None:
        _logger.warning(
            "The shortlist has no effect, since this model has no retriever and scores every item. "
            "To give a ranker one, train it within `keras_interest.models.Recommender`."
        )


def check_shortlist(size: int | None) -> None:
    """Raise unless a shortlist can have this many items."""
    if size is not None and not 1 <= size <= MAX_CANDIDATES:
        raise InputError(f"A shortlist has 1 to {MAX_CANDIDATES:,} items, not {size}.")
