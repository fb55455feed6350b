"""Selects events by their indices in the history. An index of −1 is padding."""

from keras import ops

from keras_interest.layers._common import Tensor, pad

NOWHERE = -1


def indices_of(chosen: Tensor) -> Tensor:
    """For `chosen` `(..., T)`, each chosen event's place, and `NOWHERE` for the others."""
    return ops.where(chosen, ops.arange(ops.shape(chosen)[-1], dtype="int32"), NOWHERE)


def previous_places(real: Tensor) -> Tensor:
    """For a mask `(B, T)`, the place of the real event before each real one."""
    rows, length = ops.shape(real)
    counts = ops.cumsum(ops.cast(real, "int32"), axis=1)
    # Each row's real indices, moved together. In float32, which every device can sum by segment.
    slots = flat_indices(ops.where(real, counts - 1, NOWHERE), length)
    indices = ops.reshape(ops.cast(indices_of(real), "float32"), (-1,))
    packed = ops.segment_sum(indices, ops.reshape(slots, (-1,)), rows * (length + 1))
    found = ops.cast(ops.take(packed, ops.maximum(slots - 1, 0), axis=0), "int32")
    return ops.where(ops.logical_and(real, counts > 1), found, NOWHERE)


def pad_front(indices: Tensor, count: int) -> Tensor:
    """Put `count` empty positions before the others."""
    widths = [(0, 0)] * (len(indices.shape) - 1) + [(count, 0)]
    return pad(indices, widths, NOWHERE)


def latest(indices: Tensor, count: int) -> Tensor:
    """The highest `count` of `indices` `(..., T)`, oldest first, with any padding before them."""
    return ops.flip(ops.top_k(pad_front(indices, count), count)[0], axis=-1)


def trimmed(selected: Tensor, length: Tensor) -> Tensor:
    """A result of `latest`, less the first places, which a history of this length can't fill."""
    return selected[..., -length:]


def flat_indices(indices: Tensor, length: Tensor) -> Tensor:
    """Indices into a batch of histories laid end to end, each after one place for padding."""
    starts = ops.arange(ops.shape(indices)[0], dtype="int32") * (length + 1) + 1
    return indices + ops.reshape(starts, (-1,) + (1,) * (len(indices.shape) - 1))


def take(values: Tensor, indices: Tensor) -> Tensor:
    """`values` `(B, T, ...)` at `indices` `(B, ...)`. Padding gives zeros."""
    batch, length, *rest = ops.shape(values)
    padded = pad(values, [(0, 0), (1, 0)] + [(0, 0)] * len(rest))
    flat = ops.reshape(padded, (batch * (length + 1), *rest))
    return ops.take(flat, flat_indices(indices, length), axis=0)
