"""Draws hard negatives from a retriever's softmax, inside the training step."""

from keras import ops

from keras_interest.layers._common import Tensor, or_zero, pad

# A draw first finds a block of this many columns, which spares it a running sum over all of them.
_BLOCK = 64


def draw(logits: Tensor, allowed: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the columns `(B, N)` at these quantiles of each row's softmax, and their probabilities.

    Args:
        logits: `(B, C)`.
        allowed: `(B, C)`. The softmax is over these columns. A row without any gets probability 0.
        quantiles: `(B, N)`, each in `(0, 1)`.
    """
    rows, columns = ops.shape(logits)
    shares = ops.softmax(ops.where(allowed, ops.stop_gradient(logits), -1e30))
    blocks = ops.reshape(pad(shares, [(0, 0), (0, -columns % _BLOCK)]), (rows, -1, _BLOCK))
    block, quantiles = _reached(ops.sum(blocks, axis=-1)[:, None], quantiles)
    within, _ = _reached(of_each_row(blocks, block), quantiles)
    drawn = block * _BLOCK + within
    return drawn, or_zero(of_each_row(allowed, drawn), of_each_row(shares, drawn))


def _reached(shares: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Find which of the shares `(B, 1 or N, K)` each quantile falls in, and where within it."""
    totals = ops.cumsum(shares, axis=-1)
    mark = ops.expand_dims(quantiles, -1) * totals[..., -1:]
    passed = totals < mark
    start = ops.max(or_zero(passed, totals), axis=-1)
    end = ops.min(ops.where(passed, totals[..., -1:], totals), axis=-1)
    within = ops.clip(ops.divide_no_nan(mark[..., 0] - start, end - start), 1e-6, 1)
    return ops.sum(ops.cast(passed, "int32"), axis=-1), within


def of_each_row(values: Tensor, columns: Tensor) -> Tensor:
    """Return each row's own `columns` `(B, N)` of `values` `(B, C, ...)`."""
    rows, count, *rest = ops.shape(values)
    starts = ops.arange(rows, dtype="int32")[:, None] * count
    return ops.take(ops.reshape(values, (rows * count, *rest)), starts + columns, axis=0)
