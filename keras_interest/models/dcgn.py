from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers.activation_unit import Score
from keras_interest.layers.bilinear_cross import Partners
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import Dimensions


@searches(attention_score=["bilinear", "dot", "mlp"], bidirectional=[False, True], **HEAD_SPACE)
def DCGN(
    schema: Schema,
    *,
    use_attention: bool = True,
    attention_score: Score = "bilinear",
    attention_units: Dimensions = (80, 40),
    attention_activation: Activation = "dice",
    bidirectional: bool = False,
    cross_partners: Partners = "history",
    open_gates: bool = True,
    head_activation: Activation = "relu",
    **shared: Any,
) -> keras.Model:
    """DCGN: gates the history by the user, and follows it with an attention-steered GRU.

    The article's equations were not available. These are rebuilt from its prose and parameter
    shapes, and from HGN, DIEN and FiBiNET, which it resembles.

    Args:
        schema: The features.
        use_attention: Whether attention steers the GRU. Without, it is a plain one.
        attention_score: The score function of the `ActivationUnit`.
        attention_units: Hidden dimensions of the attention's MLP, where the score has one.
        attention_activation: That MLP's activation.
        bidirectional: Whether a second GRU reads the history from its latest event.
        cross_partners: Whether a candidate is crossed with the `"history"`, or with the other
            `"candidates"`. With the second, a score depends on the slate.
        open_gates: Whether gated events are multiplied by 4. Both gates start at one half, and
            would otherwise shrink every event until attention can hardly tell them apart.
        head_activation: The head's activation.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        - Wang, Fan and Zhao: sequential recommendation with gated networks for dynamic interest.
        - Ma et al., 2019: https://arxiv.org/abs/1906.09217
    """
    x = Wiring(schema, head_activation=head_activation, **shared)
    history, mask, bias = x.history.vectors, x.history.mask, x.history.bias
    user = x.user_or_mean()
    gated = layers.GLUInterestExtractor(schema.max_history)(history, user, mask)
    gated = 4 * gated if open_gates else gated

    if use_attention:
        unit = layers.ActivationUnit(attention_score, True, attention_units, attention_activation)
        _, weights = x.attend(unit, gated, mask, bias)
    else:
        weights = ops.cast(mask, gated.dtype) if bias is None else ops.exp(bias)
    states = [layers.AUGRU(x.embedding_dim)(gated, weights, mask)]
    if bidirectional:
        backwards = ops.flip(gated, 1), ops.flip(weights, -1), ops.flip(mask, 1)
        states.append(layers.AUGRU(x.embedding_dim)(*backwards))

    cross = layers.BilinearCross(cross_partners)(x.candidates, history, x.candidate_mask, mask)
    return x.model(
        *states,
        products=[cross],
        features=[user] if x.user is None else [],
        attention=weights if use_attention else None,
        name="dcgn",
    )
