"""The forward pass that trains a retriever and a ranker together."""

from collections.abc import Mapping
from typing import NamedTuple

import keras
from keras import ops

from keras_interest.layers._common import PADDING, Tensor, of_each_row, or_zero, pad
from keras_interest.losses.corrected_softmax import log_q_corrected
from keras_interest.schema.inputs import ALLOWED, EXPECTED_COUNTS, OWN_COLUMNS, QUANTILES

Tensors = Mapping[str, Tensor]

# A draw first finds a block of this many columns, which spares it a running sum over all of them.
_BLOCK = 64


class BothStages(NamedTuple):
    """The retriever's logits `(B, C)`, and the ranker's `(B, 1 + N)` with their labels."""

    retriever: Tensor
    ranker: Tensor
    labels: Tensor


class JointPass:
    """The retriever scores a batch's shared candidates, and the ranker a few drawn from those.

    The draws follow the retriever's softmax, so they are hard negatives. With the logQ correction,
    the ranker's softmax over them estimates the one over all candidates.

    Args:
        inputs: The symbolic inputs of both models.
        logits: The symbolic logits of the `"retriever"` and of the `"ranker"`.
        encodings: Symbolic tensors that both read, which are then computed once. The candidates'
            vectors are called `"shared-candidates"`.
    """

    def __init__(self, inputs: Tensors, logits: Tensors, encodings: Tensors) -> None:
        self._dtypes = {name: x.dtype for name, x in inputs.items()}
        self._retrieve = keras.Function(inputs, [logits["retriever"], encodings])
        self._rank = keras.Function([inputs, encodings], logits["ranker"])

    def __call__(self, batch: Tensors) -> BothStages:
        inputs = {name: ops.cast(batch[name], dtype) for name, dtype in self._dtypes.items()}
        shared, quantiles = inputs["candidates"], batch[QUANTILES]
        retrieved, encodings = self._retrieve(inputs)
        in_batch = batch.get(EXPECTED_COUNTS, ops.ones_like(shared, "float32"))
        drawn, shares = draw(log_q_corrected(retrieved, in_batch, True), batch[ALLOWED], quantiles)

        columns = ops.concatenate([batch[OWN_COLUMNS], drawn], axis=1)
        # A row that has no negative, as one that fills up a device's share, is padding to Dice.
        is_real = ops.any(shares > 0, axis=1, keepdims=True)
        inputs["candidates"] = ops.where(is_real, _at(shared, columns), PADDING)
        if encodings:
            encodings["shared-candidates"] = _at(encodings["shared-candidates"], columns)
        ranked = ops.cast(self._rank([inputs, encodings]), "float32")

        own_first = [(0, 0), (1, 0)]
        labels = pad(ops.cast(shares > 0, "float32") - 1, own_first, 1)
        expected = ops.cast(ops.shape(quantiles)[1], "float32") * shares * _at(in_batch, drawn)
        ranked = log_q_corrected(ranked, pad(expected, own_first), ops.equal(labels, 0))
        return BothStages(retrieved, ranked, labels)


def _at(shared: Tensor, columns: Tensor) -> Tensor:
    """Give each row its own `columns` of the one row `(1, C, ...)` that all of them share."""
    return ops.take(ops.squeeze(shared, 0), columns, axis=0)


def draw(logits: Tensor, allowed: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the columns `(B, N)` at these quantiles of each row's softmax, and their shares.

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
