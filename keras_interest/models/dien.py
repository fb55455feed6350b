from typing import Any

import keras

from keras_interest import layers
from keras_interest.layers._common import Tensor
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers.activation_unit import Score
from keras_interest.layers.augru_cell import Variant
from keras_interest.layers.auxiliary_loss import AuxiliaryScore
from keras_interest.models.parts.history import History
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import Dimensions, NonNegativeFloat


@searches(
    attention_score=["bilinear", "dot", "mlp"],
    gru_variant=["augru", "agru"],
    auxiliary_weight=Range(0.01, 1.0, log=True),
    **HEAD_SPACE,
)
def DIEN(
    schema: Schema,
    *,
    attention_score: Score = "bilinear",
    attention_units: Dimensions = (80, 40),
    attention_activation: Activation = "dice",
    gru_variant: Variant = "augru",
    auxiliary_weight: NonNegativeFloat = 0.1,
    auxiliary_score: AuxiliaryScore = "dot",
    pooled_history: bool = True,
    **shared: Any,
) -> keras.Model:
    """Deep Interest Evolution Network: follows how the interest in each candidate evolves.

    Args:
        schema: The features.
        attention_score: `"bilinear"`, as in the paper, `"mlp"`, as in the authors' code, or
            another score of the `ActivationUnit`.
        attention_units: Hidden dimensions of the attention's MLP, where the score has one.
        attention_activation: That MLP's activation.
        gru_variant: How attention steers the second GRU: `"augru"`, `"agru"` or `"aigru"`.
        auxiliary_weight: Weight of the `AuxiliaryLoss`; 0 leaves it out.
        auxiliary_score: That loss's score, `"dot"` or `"mlp"`.
        pooled_history: Whether the head also sees the history's mean. The authors' code
            passes its sum.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Zhou et al., 2019: https://arxiv.org/abs/1809.03672
    """
    x = Wiring(schema, **shared)
    unit = layers.ActivationUnit(attention_score, True, attention_units, attention_activation)
    interest, weights = evolve(x, x.history, unit, auxiliary_weight, auxiliary_score, gru_variant)
    pooled = [x.pooled()] if pooled_history else []
    return x.model(interest, *pooled, attention=weights, name="dien")


def evolve(
    x: Wiring,
    history: History,
    unit: layers.ActivationUnit,
    auxiliary_weight: float,
    auxiliary_score: AuxiliaryScore = "dot",
    variant: Variant = "augru",
) -> tuple[Tensor, Tensor]:
    """Run DIEN's two GRUs. Returns each candidate's last state `(B, C, D)` and its attention."""
    states = layers.InterestExtractor(x.embedding_dim)(history.vectors, mask=history.mask)
    if auxiliary_weight:
        negatives = layers.RandomNegatives(x.item_encoder.ids.input_dim)(history.ids)
        states = layers.AuxiliaryLoss(auxiliary_weight, auxiliary_score)(
            states, history.items, x.item_encoder(negatives), history.mask
        )
    _, weights = x.attend(unit, states, history.mask, history.bias)
    return layers.AUGRU(x.embedding_dim, variant)(states, weights, history.mask), weights
