"""Operations on each row's list of item indices. Only `largest` passes over a catalogue."""

import keras
from keras import ops

from keras_interest.layers._common import Tensor, of_each_row, or_zero, pad
from keras_interest.layers._table import distinct
from keras_interest.schema.features import FIRST_ID

_BLOCK = 256


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return `ops.top_k` of `scores` `(B, N)` that are 0 or more.

    Those lie in the `k` blocks with the highest maxima, which are much quicker to find.
    """
    size = scores.shape[1]
    if size < 4 * k * _BLOCK:
        return ops.top_k(pad(scores, [(0, 0), (0, max(k - size, 0))]), k)
    padded = pad(scores, [(0, 0), (0, -size % _BLOCK)])
    blocks = ops.reshape(padded, (-1, -(-size // _BLOCK), _BLOCK))
    chosen = ops.cast(ops.top_k(ops.max(blocks, axis=2), k)[1], "float32")
    chosen = ops.cast(-ops.top_k(-chosen, k)[0], "int32")  # In order, so that ties keep theirs.
    best, places = ops.top_k(ops.reshape(of_each_row(blocks, chosen), (-1, k * _BLOCK)), k)
    places = ops.cast(places, "int32")
    return best, of_each_row(chosen, places // _BLOCK) * _BLOCK + places % _BLOCK


def latest_first(history: Tensor, count: int) -> Tensor:
    """Return each row's latest `count` events `(B, count)`, the latest first, then padding."""
    return compacted(pad(history, [(0, 0), (count, 0)]), count, reverse=True)


def compacted(items: Tensor, count: Tensor, reverse: bool = False) -> Tensor:
    """Return each row's first `count` entries that aren't padding, or in reverse its last ones."""
    places = ops.cast(ops.arange(ops.shape(items)[1], dtype="int32") + 1, "float32")
    order = or_zero(items > 0, places if reverse else ops.flip(places, 0))
    return of_each_row(items, ops.top_k(order, count)[1])


def sums_by_item(items: Tensor, values: Tensor, asked: Tensor, size: int) -> Tensor:
    """Add up each row's `values` `(B, L, F)` by their `items` `(B, L)`.

    Returns:
        The sums `(B, C, F)` of the `asked` items `(B, C)`. Those of an unknown item are 0.
    """
    numbers, length = _numbered(ops.concatenate([items, asked], 1), size), ops.shape(items)[1]
    sums = ops.segment_sum(
        ops.reshape(values, (-1, values.shape[-1])),
        ops.reshape(numbers[:, :length], (-1,)),
        _entries(numbers),
    )
    return or_zero((asked >= FIRST_ID)[..., None], ops.take(sums, numbers[:, length:], axis=0))


def best_by_sum(items: Tensor, values: Tensor, k: int, size: int, allowed: Tensor | None) -> Tensor:
    """Return each row's `k` distinct `items` whose positive `values` `(B, L)` add up to most."""
    items, values = pad(items, [(0, 0), (0, k)]), pad(values, [(0, 0), (0, k)])
    numbers = _numbered(items, size)
    sums = ops.segment_sum(*(ops.reshape(x, (-1,)) for x in (values, numbers)), _entries(numbers))
    kept = ops.logical_and(_is_first(numbers), items >= FIRST_ID)
    if allowed is not None:
        kept = ops.logical_and(kept, of_each_row(allowed, items))
    best, places = ops.top_k(or_zero(kept, ops.take(sums, numbers, axis=0)), k)
    return or_zero(best > 0, of_each_row(items, places))


def first_distinct(items: Tensor, count: Tensor, size: int) -> Tensor:
    """Return each row's first `count` distinct items. Padding fills a row that has fewer."""
    return compacted(or_zero(_is_first(_numbered(items, size)), items), count)


def _numbered(items: Tensor, size: int) -> Tensor:
    """Give each entry a number that only the same item in the same row shares."""
    rows, dtype = ops.shape(items)[0], "int32" if keras.config.backend() == "jax" else "int64"
    if dtype == "int32" and rows * size >= 2**31:
        raise ValueError(
            f"On JAX, a signal of {size:,} items takes at most {2**31 // size:,} rows at a time. "
            f"Received: {rows:,} rows"
        )
    keys = ops.cast(items, dtype) + ops.arange(rows, dtype=dtype)[:, None] * size
    return ops.cast(distinct(keys, 2**31 - 1)[1], "int32")


def _entries(numbers: Tensor) -> Tensor:
    return ops.shape(numbers)[0] * ops.shape(numbers)[1]


def _is_first(numbers: Tensor) -> Tensor:
    flat = ops.reshape(numbers, (-1,))
    places = -ops.cast(ops.arange(ops.shape(numbers)[1], dtype="int32"), "float32")
    places = ops.broadcast_to(places, ops.shape(numbers))
    firsts = ops.segment_max(ops.reshape(places, (-1,)), flat, _entries(numbers))
    return ops.equal(ops.take(firsts, numbers, axis=0), places)
