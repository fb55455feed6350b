"""Keeps a model's attention over the history in its graph, and shows it."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_interest.layers import TransformerBlock
from keras_interest.layers._common import PADDING, Layer, Tensor, later_events, serializable
from keras_interest.layers._selection import flat_indices
from keras_interest.models.parts.shortlist import ShortlistBlend
from keras_interest.models.parts.walking import call_of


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
class ShortlistAttention(Layer):
    """Runs a shortlist's block again for its attention, and lays that over the whole history.

    Args:
        block: The shortlist's own. In a graph, Keras can't call it again with more outputs.
    """

    def __init__(self, block: TransformerBlock, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": block.dtype_policy})
        self.block = block
        self.built = True

    def call(
        self, events: Tensor, latest: Tensor, read: Tensor, bias: Tensor | None, history_ids: Tensor
    ) -> Tensor:
        """Return `(B, T)`, from the block's arguments, which may hold only the latest events."""
        _, weights = self.block(
            events, latest, mask=read, attention_bias=bias, return_attention_scores=True
        )
        real = ops.not_equal(history_ids, PADDING)
        recency = later_events(real)
        same = ops.cast(later_events(read)[:, :, None] == recency[:, None], weights.dtype)
        # The query is the latest event, so the share that it keeps for itself is that event's.
        own = (1 - ops.sum(weights, -1)) * ops.cast(recency == 0, weights.dtype)
        return (ops.matmul(weights, same)[:, 0] + own) * ops.cast(real, weights.dtype)

    def compute_output_spec(
        self, events: Tensor, latest: Tensor, read: Tensor, bias: Tensor | None, history_ids: Tensor
    ) -> Tensor:
        return keras.KerasTensor(history_ids.shape, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "block": keras.saving.serialize_keras_object(self.block)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ShortlistAttention":
        return cls(**config | {"block": keras.saving.deserialize_keras_object(config["block"])})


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


class Attention(NamedTuple):
    """Symbolic weights `(B, C, T)` on the history, and whether they are shares of a whole."""

    weights: Tensor
    relative: bool


def scoring_attention(model: keras.Model) -> Attention | None:
    """Return the attention that the model's scores now depend on, or None if it shows none."""
    if (kept := kept_attention(model)) is None:
        return None
    if not _has_idle_ranker(model):
        return Attention(kept.by_candidate(), kept.relative)
    if blend := call_of(model, ShortlistBlend):
        logits = blend.input_tensors[1]
        node = call_of(keras.Model(model.input, logits), TransformerBlock)
        read, bias = (node.arguments.kwargs[name] for name in ("mask", "attention_bias"))
        layer = ShortlistAttention(node.operation, name="shortlist-attention")
        weights = layer(*node.arguments.args, read, bias, model.input["history"])
        return Attention(RepeatAttention(name="attention-by-candidate")(weights, logits), True)
    # An ensemble's saved mean is of its members' rankers, so it is taken anew.
    parts, relative = [], True
    for member in _members(model):
        if found := scoring_attention(member):
            view = keras.Model(member.input, found.weights, name=f"attention-{member.name}")
            parts.append(view({name: model.input[name] for name in member.input}))
            relative = relative and found.relative
    mean = keras.layers.Average(name="scoring-attention")(parts) if len(parts) > 1 else parts[0]
    return Attention(mean, relative)


def _members(model: keras.Model) -> list[keras.Model]:
    return [layer for layer in model.layers if isinstance(layer, keras.Model)]


def _has_idle_ranker(model: keras.Model) -> bool:
    """Whether the ranker that holds the attention, or an ensemble's member, has a weight of 0."""
    if blend := call_of(model, ShortlistBlend):
        return not ops.convert_to_numpy(blend.operation.ranker_weight)
    return any(kept_attention(member) and _has_idle_ranker(member) for member in _members(model))


def attention_of(model: keras.Model) -> keras.Model:
    """A model with the same inputs and weights, that returns attention `(B, C, T)`.

    Where training gave the ranker a weight of 0, the score is its shortlist's alone. The attention
    is then the shortlist's too, which is the same for every candidate.

    Raises:
        ValueError: When the model has no attention over the history.
    """
    attention = scoring_attention(model)
    if attention is None:
        raise ValueError(f"The model {model.name!r} has no attention over the history.")
    return AttentionModel(model.input, attention.weights)
