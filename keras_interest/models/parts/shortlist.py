"""A ranker's own shortlist: its branch, the blend of the two scores, and hard negatives."""

import dataclasses
from typing import Any

import keras
from keras import ops

from keras_interest.layers import LatestEvents, TransformerBlock
from keras_interest.layers._common import Layer, Shape, Tensor, or_zero, pad, serializable
from keras_interest.models.parts.history import History

# A CTR model's branch only imitates it, on the items that were shown, and so needs more room.
SHORTLIST, CTR_SHORTLIST = 100, 2000

# Adam moves the branch's own weights as far whatever this is. At full weight, the loss would also
# pull the shared tables away from what the ranker needs.
_IMITATION = 1e-3
# Of a longer history the branch reads only this many, which keeps it cheap.
_EVENTS = 50
# A draw first finds a block of this many columns, which spares it a running sum over all of them.
_BLOCK = 64


def branch_state(history: History, max_history: int, dropout: float) -> Tensor:
    """`(B, D)`: the latest event's, after one Transformer block in which only it is a query."""
    history = dataclasses.replace(history, vectors=BranchInput()(history.vectors))
    if max_history > _EVENTS:
        history = history.at(LatestEvents(_EVENTS, trim=True)(history.mask))
    block = TransformerBlock(2, history.vectors.shape[-1], dropout, "relu", normalize_first=True)
    latest = ops.expand_dims(history.last(history.vectors), 1)
    state = block(history.vectors, latest, mask=history.mask, attention_bias=history.bias)
    return ops.squeeze(state, 1)


@serializable
class BranchInput(Layer):
    """Stops the gradient of the branch's imitation at the history, which spares most of its cost.

    `through_both_stages`, where the branch learns from the log itself, goes around it.
    """

    def call(self, events: Tensor) -> Tensor:
        return ops.stop_gradient(events)

    def compute_mask(self, events: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def compute_output_shape(self, events_shape: Shape) -> Shape:
        return events_shape


@serializable
class ShortlistBlend(Layer):
    """Blends a ranker's logits with those of the dot-product branch that picks its candidates.

        logit = w·ranker + (1 − w)·branch

    `w` starts at 1, and gradients don't change it. In training the layer returns the ranker's
    logits, and adds a loss by which the branch imitates them, whatever the model is compiled with.

    Args:
        size: How many items the branch picks.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.size = size
        self.ranker_weight = self.add_weight((), "ones", trainable=False, name="ranker_weight")
        self.built = True

    def call(
        self, ranker: Tensor, branch: Tensor, real: Tensor, training: bool | None = None
    ) -> Tensor:
        """`ranker` is `(B, C)` or `(B, C, K)`; `branch`, for the main task, and `real` `(B, C)`."""
        several = len(ranker.shape) == 3
        main = ranker[..., 0] if several else ranker
        if training:
            self.add_loss(_IMITATION * _divergence(ops.stop_gradient(main), branch, real))
        if training or several:
            return ranker
        return self.ranker_weight * ranker + (1 - self.ranker_weight) * branch

    def compute_output_spec(
        self, ranker: Tensor, branch: Tensor, real: Tensor, training: bool | None = None
    ) -> Tensor:
        shape: Shape = ranker.shape
        return keras.KerasTensor(shape, "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size}


def _divergence(ranker: Tensor, branch: Tensor, real: Tensor) -> Tensor:
    """The mean KL divergence of the rows' softmaxes. A lone candidate has a rival of logit 0."""
    count = ops.sum(ops.cast(real, "float32"), axis=1, keepdims=True)
    real = ops.concatenate([ops.equal(count, 1), real], axis=1)
    theirs, ours = (
        ops.log_softmax(ops.where(real, pad(logits, [(0, 0), (1, 0)]), -1e30))
        for logits in (ranker, branch)
    )
    total = ops.sum(or_zero(real, ops.exp(theirs) * (theirs - ours)))
    return total / ops.maximum(ops.sum(ops.minimum(count, 1)), 1)


def draw(logits: Tensor, allowed: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """The columns `(B, N)` at these quantiles of each row's softmax, and their probabilities.

    Args:
        logits: `(B, C)`.
        allowed: `(B, C)`. The softmax is over these columns. A row without any gets probability 0.
        quantiles: `(B, N)`, each in `(0, 1)`.
    """
    rows, columns = ops.shape(logits)
    shares = ops.softmax(ops.where(allowed, ops.stop_gradient(logits), -1e30))
    blocks = ops.reshape(pad(shares, [(0, 0), (0, -columns % _BLOCK)]), (rows, -1, _BLOCK))
    block, quantiles = _reached(ops.sum(blocks, axis=-1)[:, None], quantiles)
    within, _ = _reached(_of_each_row(blocks, block), quantiles)
    drawn = block * _BLOCK + within
    return drawn, or_zero(_of_each_row(allowed, drawn), _of_each_row(shares, drawn))


def _reached(shares: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Which of the shares `(B, 1 or N, K)` each quantile falls in, and its quantile within that."""
    totals = ops.cumsum(shares, axis=-1)
    mark = ops.expand_dims(quantiles, -1) * totals[..., -1:]
    passed = totals < mark
    start = ops.max(or_zero(passed, totals), axis=-1)
    end = ops.min(ops.where(passed, totals[..., -1:], totals), axis=-1)
    within = ops.clip(ops.divide_no_nan(mark[..., 0] - start, end - start), 1e-6, 1)
    return ops.sum(ops.cast(passed, "int32"), axis=-1), within


def _of_each_row(values: Tensor, columns: Tensor) -> Tensor:
    rows, count, *rest = ops.shape(values)
    starts = ops.arange(rows, dtype="int32")[:, None] * count
    return ops.take(ops.reshape(values, (rows * count, *rest)), starts + columns, axis=0)
