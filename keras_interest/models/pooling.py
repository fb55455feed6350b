from typing import Any

import keras

from keras_interest.layers.masked_pooling import Mode
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches


@searches(pooling=["mean", "sum"], **HEAD_SPACE)
def Pooling(schema: Schema, *, pooling: Mode = "mean", **shared: Any) -> keras.Model:
    """The baseline: one interest vector for all candidates, the history's mean or sum.

    Args:
        schema: The features.
        pooling: `"mean"` or `"sum"`.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.
    """
    x = Wiring(schema, **shared)
    return x.model(x.pooled(pooling), name="pooling")
