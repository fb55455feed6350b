"""Keeps a model's attention over the history in its graph, and shows it."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import Layer, Tensor, serializable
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
        """The symbolic attention `(B, C, T)`. Weights `(B, T)` are the same for each candidate."""
        logits, attention = self.input
        if attention.ndim == 3:
            return attention
        # An automatic name could be one that a loaded model brought from another process.
        return RepeatAttention(name="attention-by-candidate")(attention, logits)

    def compute_output_spec(self, logits: Tensor, attention: Tensor) -> Tensor:
        return keras.KerasTensor(logits.shape, logits.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "relative": self.relative}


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
class AttentionModel(keras.Model):
    """Returns attention. Where a data set's batches differ in length, `predict` pads with zeros."""

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        if not isinstance(x, keras.utils.PyDataset):
            return super().predict(x, *args, **kwargs)
        batches = (keras.utils.unpack_x_y_sample_weight(x[n])[0] for n in range(len(x)))
        parts = [self.predict_on_batch({name: b[name] for name in self.input}) for b in batches]
        _, candidates, events = np.max([part.shape for part in parts], axis=0)
        widths = ([(0, 0), (0, candidates - p.shape[1]), (0, events - p.shape[2])] for p in parts)
        return np.concatenate(list(map(np.pad, parts, widths)))


def kept_attention(model: keras.Model) -> KeepAttention | None:
    """The layer that holds the model's attention, if it has any."""
    return next((layer for layer in model.layers if isinstance(layer, KeepAttention)), None)


def attention_of(model: keras.Model) -> keras.Model:
    """A model with the same inputs and weights, that returns attention `(B, C, T)`.

    Raises:
        ValueError: When the model has no attention over the history.
    """
    layer = kept_attention(model)
    if layer is None:
        raise ValueError(f"The model {model.name!r} has no attention over the history.")
    return AttentionModel(model.input, layer.by_candidate())
