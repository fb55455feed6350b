"""Splits vectors among attention heads, and joins them again."""

from keras import ops

from keras_interest.layers._common import Tensor


def by_head(x: Tensor, heads: int) -> Tensor:
    """Map `(B, N, h·d)` to `(B, h, N, d)`."""
    return ops.swapaxes(ops.reshape(x, (*ops.shape(x)[:2], heads, x.shape[2] // heads)), 1, 2)


def joined(x: Tensor) -> Tensor:
    """Map `(B, h, N, d)` to `(B, N, h·d)`."""
    rows, heads, length, width = ops.shape(x)
    return ops.reshape(ops.swapaxes(x, 1, 2), (rows, length, heads * width))
