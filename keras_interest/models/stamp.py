from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.models.wiring import DOT_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches


@searches(attention_softmax=[True, False], **DOT_SPACE)
def STAMP(schema: Schema, *, attention_softmax: bool = True, **shared: Any) -> keras.Model:
    """Short-Term Attention/Memory Priority model: the last item and the mean steer attention.

        m = Σ_t a(e_t, [e_T, mean])·e_t
        logit = qᵀ(tanh(W_s·m + b_s) ⊙ tanh(W_t·e_T + b_t))

    Args:
        schema: The features.
        attention_softmax: Whether the weights sum to 1, or are left as they are.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Liu et al., 2018: https://doi.org/10.1145/3219819.3219950
    """
    x = Wiring(schema, **shared)
    history, width = x.history, x.embedding_dim
    last = history.last(history.vectors)
    memory, weights = layers.ActivationUnit("additive", attention_softmax, (width,))(
        history.vectors,
        ops.concatenate([last, x.pooled()], axis=-1),
        history.mask,
        attention_bias=history.bias,
        return_attention_scores=True,
    )
    general, current = (keras.layers.Dense(width, "tanh")(part) for part in (memory, last))
    return x.dot_model(
        general * current, attention=weights, relative=attention_softmax, name="stamp"
    )
