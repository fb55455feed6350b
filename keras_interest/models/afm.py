from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.models.wiring import Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import PositiveInt


@searches(pair_units=[8, 32, 64])
def AFM(schema: Schema, *, pair_units: PositiveInt = 32, **shared: Any) -> keras.Model:
    """Attentional Factorization Machine, with the history's mean as one field.

    The other fields are the candidate, the user's id, and each profile and context feature.

    Args:
        schema: The features.
        pair_units: Dimension of the attention over pairs of fields.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Xiao et al., 2017: https://arxiv.org/abs/1708.04617
    """
    x = Wiring(schema, **shared)
    fields = ops.stack([x.pooled(), *x.fields], axis=1)
    return x.ranker(layers.AttentionalFM(pair_units)(fields, x.candidates), name="afm")
