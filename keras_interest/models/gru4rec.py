from typing import Any

import keras

from keras_interest import layers
from keras_interest.models.parts.input_encoder import Position
from keras_interest.models.wiring import DOT_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import PositiveInt


@searches(gru_units=[64, 128, 256], **DOT_SPACE)
def GRU4Rec(
    schema: Schema, *, gru_units: PositiveInt = 128, position: Position = "none", **shared: Any
) -> keras.Model:
    """GRU4Rec: a GRU's last state, mapped to the items' dimension, times the item.

    Args:
        schema: The features.
        gru_units: Dimension of the state.
        position: As for `InputEncoder`. With `"none"`, one pass over a history trains every event.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Hidasi et al., 2016: https://arxiv.org/abs/1511.06939
    """
    x = Wiring(schema, position=position, **shared)
    states = layers.InterestExtractor(gru_units)(x.history.faded(), mask=x.history.mask)
    interests = keras.layers.Dense(x.embedding_dim, use_bias=False)(states)
    return x.causal_model(interests, name="gru4rec")
