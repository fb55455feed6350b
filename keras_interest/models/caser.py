from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.models.wiring import DOT_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import PositiveInt


@searches(window=[3, 5, 9], horizontal_filters=[4, 16, 64], vertical_filters=[1, 4, 8], **DOT_SPACE)
def Caser(
    schema: Schema,
    *,
    window: PositiveInt = 5,
    horizontal_filters: PositiveInt = 16,
    vertical_filters: PositiveInt = 4,
    **shared: Any,
) -> keras.Model:
    """Caser: convolutions over the latest events, beside the user's vector `u`.

        logit = qᵀW'[relu(W[o, õ] + b), u]

    Args:
        schema: The features.
        window: `L`, how many of the latest events the convolutions see.
        horizontal_filters: Filters of each height from 1 to `L`.
        vertical_filters: Weighted sums of the `L` events.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Tang and Wang, 2018: https://arxiv.org/abs/1809.07426
    """
    x = Wiring(schema, **shared)
    image = x.history.at(x.latest(window)).faded()
    patterns = layers.SequenceConvolution(horizontal_filters, vertical_filters)(image)
    short_term = keras.layers.Dense(x.embedding_dim, "relu")(patterns)
    both = ops.concatenate([short_term, x.user_or_mean()], axis=-1)
    return x.dot_model(keras.layers.Dense(x.embedding_dim, use_bias=False)(both), name="caser")
