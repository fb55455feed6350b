from typing import Any

import keras

from keras_interest import layers
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers.activation_unit import Score
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import Dimensions


@searches(
    attention_score=["mlp", "bilinear", "dot"],
    attention_softmax=[True, False],
    attention_units=[(36,), (80, 40)],
    **HEAD_SPACE,
)
def DIN(
    schema: Schema,
    *,
    attention_score: Score = "mlp",
    attention_softmax: bool = True,
    attention_units: Dimensions = (80, 40),
    attention_activation: Activation = "relu",
    category_bias: bool = False,
    **shared: Any,
) -> keras.Model:
    """Deep Interest Network: each candidate weighs the history in its own way.

    Args:
        schema: The features.
        attention_score: The score function of the `ActivationUnit`.
        attention_softmax: Whether the weights sum to 1, as in the authors' code, or are left as
            they are, as in the paper.
        attention_units: Hidden dimensions of the attention's MLP.
        attention_activation: That MLP's activation. The paper's is `"dice"`, which is slower.
        category_bias: Whether a candidate attends more to events of a like category.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Zhou et al., 2018: https://arxiv.org/abs/1706.06978
    """
    x = Wiring(schema, **shared)
    unit = layers.ActivationUnit(
        attention_score, attention_softmax, attention_units, attention_activation
    )
    bias = x.bias_by_category(x.candidate_ids) if category_bias else x.history.bias
    interest, weights = x.attend(unit, x.history.vectors, x.history.mask, bias)
    return x.model(interest, attention=weights, relative=attention_softmax, name="din")
