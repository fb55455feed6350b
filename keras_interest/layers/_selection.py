"""Selects events by their indices in the history. An index of −1 is padding."""

from keras import ops

from keras_interest.layers._common import Tensor, pad

NOWHERE = -1


def indices_of(chosen: Tensor) -> Tensor:
    """Return the index of each event that is `chosen` `(..., T)`, and `NOWHERE` for the others."""
    return ops.where(chosen, ops.arange(ops.shape(chosen)[-1], dtype="int32"), NOWHERE)


def previous_places(real: Tensor) -> Tensor:
    """Return the index of the real event before each real one of a mask `(B, T)`, or `NOWHERE`."""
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
    """Return the highest `count` of `indices` `(..., T)`, in rising order after any padding."""
    return ops.flip(ops.top_k(pad_front(indices, count), count)[0], axis=-1)


def trimmed(selected: Tensor, length: Tensor) -> Tensor:
    """Drop the first positions of a result of `latest`, which so short a history can't fill."""
    return selected[..., -length:]


def flat_indices(indices: Tensor, length: Tensor) -> Tensor:
    """Shift indices to point into the batch's histories laid end to end, each after one spare."""
    starts = ops.arange(ops.shape(indices)[0], dtype="int32") * (length + 1) + 1
    return indices + ops.reshape(starts, (-1,) + (1,) * (len(indices.shape) - 1))


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Gather `values` `(B, T, ...)` at `indices` `(B, ...)`. Padding gives zeros."""
    batch, length, *rest = ops.shape(values)
    padded = pad(values, [(0, 0), (1, 0)] + [(0, 0)] * len(rest))
    flat = ops.reshape(padded, (batch * (length + 1), *rest))
    return ops.take(flat, flat_indices(indices, length), axis=0)
