"""The layers that keep a model's attention over the history, for `explain` to show."""

from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import PADDING, Layer, Tensor, later_events, serializable
from keras_interest.layers._selection import flat_indices


@serializable
class KeepAttention(Layer):
    """Returns the logits, and makes the attention part of the model for `attention_of` to find.

    Args:
        relative: Whether the weights are shares of a whole, as a softmax gives, or absolute.
    """

    def __init__(self, relative: bool = True, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.relative = relative

    def call(self, logits: Tensor, attention: Tensor) -> Tensor:
        """Return `logits` `(B, C)`, whatever `attention` `(B, C, T)` or `(B, T)` holds."""
        return logits

    def by_candidate(self) -> Tensor:
        """Return the symbolic attention as `(B, C, T)`, repeating weights that are `(B, T)`."""
        logits, attention = self.input
        if attention.ndim == 3:
            return attention
        # An automatic name could be one that a loaded model brought from another process.
        return RepeatAttention(name="attention-by-candidate")(attention, logits)

    def compute_output_spec(self, logits: Tensor, attention: Tensor) -> Tensor:
        return keras.KerasTensor(logits.shape, logits.dtype)


@serializable
class RepeatAttention(Layer):
    """Repeats attention `(B, T)` for the logits `(B, C, ...)`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)

    def call(self, attention: Tensor, logits: Tensor) -> Tensor:
        ones = ops.ones_like(logits, attention.dtype)
        return attention[:, None] * (ones[..., None] if len(ones.shape) == 2 else ones[..., :1])

    def compute_output_spec(self, attention: Tensor, logits: Tensor) -> Tensor:
        return keras.KerasTensor((*logits.shape[:2], attention.shape[1]), attention.dtype)


@serializable
class SpreadAttention(Layer):
    """Moves weights on selected events back to those events' indices in the history."""

    def call(self, weights: Tensor, indices: Tensor, history_ids: Tensor) -> Tensor:
        """Return `(B, C, T)`.

        Args:
            weights: `(B, C, K)`.
            indices: `(B, 1 or C, K, L)`. Each weight is shared evenly among its real indices.
            history_ids: `(B, T)`. Only its shape is read.
        """
        rows, candidates, _ = ops.shape(weights)
        length = ops.shape(history_ids)[1]
        real = ops.cast(indices >= 0, weights.dtype)
        shares = weights[..., None] * real / ops.maximum(ops.sum(real, -1, keepdims=True), 1)
        indices = indices + ops.zeros_like(shares, "int32")
        cells = flat_indices(ops.reshape(indices, (rows * candidates, -1)), length)
        spread = ops.segment_sum(
            ops.reshape(shares, (-1,)), ops.reshape(cells, (-1,)), rows * candidates * (length + 1)
        )
        return ops.reshape(spread, (rows, candidates, length + 1))[:, :, 1:]

    def compute_output_spec(self, weights: Tensor, indices: Tensor, history_ids: Tensor) -> Tensor:
        return keras.KerasTensor((*weights.shape[:2], history_ids.shape[1]), self.compute_dtype)


@serializable
class LatestEventAttention(Layer):
    """Lays the attention of a history's latest event over the whole history."""

    def call(self, weights: Tensor, read: Tensor, history_ids: Tensor) -> Tensor:
        """Map `weights` `(B, 1, K)` on the latest events, whose mask is `read`, to `(B, T)`."""
        real = ops.not_equal(history_ids, PADDING)
        recency = later_events(real)
        same = ops.cast(later_events(read)[:, :, None] == recency[:, None], weights.dtype)
        # The query is the latest event, so the share that it keeps for itself is that event's.
        own = (1 - ops.sum(weights, -1)) * ops.cast(recency == 0, weights.dtype)
        return (ops.matmul(weights, same)[:, 0] + own) * ops.cast(real, weights.dtype)

    def compute_output_spec(self, weights: Tensor, read: Tensor, history_ids: Tensor) -> Tensor:
        return keras.KerasTensor(history_ids.shape, self.compute_dtype)
