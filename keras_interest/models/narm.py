from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.models.wiring import DOT_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import PositiveInt


@searches(gru_units=[64, 128, 256], attention_softmax=[True, False], **DOT_SPACE)
def NARM(
    schema: Schema, *, gru_units: PositiveInt = 128, attention_softmax: bool = True, **shared: Any
) -> keras.Model:
    """Neural Attentive Recommendation Machine: a GRU's last state attends to all its states.

        logit = qᵀB[h_T, Σ_t a(h_t, h_T)·h_t]

    Args:
        schema: The features.
        gru_units: Dimension of the state, and of the additive attention.
        attention_softmax: Whether the weights sum to 1, or are left as they are.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Li et al., 2017: https://arxiv.org/abs/1711.04725
    """
    x = Wiring(schema, **shared)
    history = x.history
    states = layers.InterestExtractor(gru_units)(history.vectors, mask=history.mask)
    last = history.last(states)
    purpose, weights = layers.ActivationUnit("additive", attention_softmax, (gru_units,))(
        states, last, history.mask, attention_bias=history.bias, return_attention_scores=True
    )
    bilinear = keras.layers.Dense(x.embedding_dim, use_bias=False)
    interest = bilinear(ops.concatenate([last, purpose], axis=-1))
    return x.dot_model(interest, attention=weights, relative=attention_softmax, name="narm")
