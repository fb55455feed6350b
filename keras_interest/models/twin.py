from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.layers._common import Tensor, later_events
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers.activation_unit import Score
from keras_interest.models.parts.attention import SpreadAttention
from keras_interest.models.parts.feature_encoding import feature_encoder
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import Dimensions, PositiveInt

# Each feature ends as one number for each head, so a few channels are enough.
_FEATURE_DIM = 8


@searches(search_events=[20, 50, 100], recent_events=[10, 20, 50], heads=[2, 4], **HEAD_SPACE)
def TWIN(
    schema: Schema,
    *,
    search_events: PositiveInt = 100,
    recent_events: PositiveInt = 50,
    heads: PositiveInt = 4,
    attention_score: Score = "mlp",
    attention_units: Dimensions = (80, 40),
    attention_activation: Activation = "dice",
    **shared: Any,
) -> keras.Model:
    """Two-stage Interest Network: searches a long history by the attention's own scores.

    Args:
        schema: The features. Its `max_history` is how far back the search reaches.
        search_events: How many of the best-scoring events each candidate attends to.
        recent_events: How many of the latest events the second branch sees.
        heads: Heads of the search and its attention.
        attention_score: The score function of the second branch's `ActivationUnit`.
        attention_units: Hidden dimensions of its MLP, where the score has one.
        attention_activation: That MLP's activation.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Chang et al., 2023: https://arxiv.org/abs/2302.02352
    """
    x = Wiring(schema, **shared)
    history = x.history
    lasting, first = layers.TWINAttention(search_events, heads)(
        history.items,
        x.candidates,
        _own_features(x),
        history.vectors,
        history_mask=history.mask,
        attention_bias=history.bias,
        return_attention_scores=True,
    )

    latest = x.latest(min(recent_events, schema.max_history), trim=True)
    recent = history.at(latest)
    unit = layers.ActivationUnit(attention_score, True, attention_units, attention_activation)
    current, second = x.attend(unit, recent.vectors, recent.mask, recent.bias)

    second = SpreadAttention()(second, ops.expand_dims(latest, (1, 3)), history.ids)
    return x.model(lasting, current, attention=(first + second) / 2, name="twin")


def _own_features(x: Wiring) -> Tensor:
    """Embed each event's recency, any age, and its features one by one, as `(B, T, M, F)`."""
    schema = x.schema
    recency = ops.minimum(later_events(x.history.mask), schema.max_history - 1)
    features = [keras.layers.Embedding(schema.max_history, _FEATURE_DIM)(recency)]
    if schema.has_ages:
        features.append(layers.AgeEmbedding(_FEATURE_DIM)(x.ages()))
    for name in schema.event_inputs:
        encoder = feature_encoder(schema.inputs[name].feature, _FEATURE_DIM, 0.0)
        features.append(encoder(x.inputs[name]))
    return ops.stack(features, axis=2)
