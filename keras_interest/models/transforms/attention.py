"""A model's attention over the history, as a model of its own."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest.layers._common import Tensor, serializable
from keras_interest.models.composed.ensemble import MeanOfMembers
from keras_interest.models.composed.recommender import Recommender
from keras_interest.models.parts.attention import KeepAttention


class Attention(NamedTuple):
    """Symbolic weights `(B, C, T)` on the history, and whether they are shares of a whole."""

    weights: Tensor
    relative: bool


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


def attention_of(model: keras.Model) -> keras.Model:
    """Return a model with the same inputs and weights, whose output is the attention `(B, C, T)`.

    A `Recommender` shows its ranker's attention. Where validation gave the ranker a weight of 0, it
    shows its retriever's, which is the same for every candidate. An ensemble shows the mean.

    Raises:
        ValueError: When the model has no attention over the history.
    """
    attention = scoring_attention(model)
    if attention is None:
        raise ValueError(f"The model {model.name!r} has no attention over the history.")
    return AttentionModel(model.input, attention.weights)


def scoring_attention(model: keras.Model) -> Attention | None:
    """Return the attention that the model's scores now depend on, or None if it shows none."""
    if isinstance(model, MeanOfMembers):
        return _mean_attention(model, model.members)
    if isinstance(model, Recommender):
        own = scoring_attention(model.ranker)
        is_idle = model.mixer is not None and model.mixer.weight == 0
        return _mean_attention(model, [model.retriever]) if own and is_idle else own
    kept = next((layer for layer in model.layers if isinstance(layer, KeepAttention)), None)
    return kept and Attention(kept.by_candidate(), kept.relative)


def _mean_attention(whole: keras.Model, parts: list[keras.Model]) -> Attention | None:
    """Average over those of the parts that have attention, on the inputs of the whole model."""
    weights, relative = [], True
    for number, part in enumerate(parts):
        if found := scoring_attention(part):
            view = keras.Model(part.input, found.weights, name=f"attention-{number}")
            weights.append(view({name: whole.input[name] for name in part.input}))
            relative = relative and found.relative
    if len(weights) > 1:
        weights = [keras.layers.Average(name="mean-attention")(weights)]
    return Attention(weights[0], relative) if weights else None
