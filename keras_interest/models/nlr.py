from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.models.wiring import Wiring
from keras_interest.schema.inputs import event_input
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import NonNegativeFloat


@searches(logic_weight=Range(1e-4, 1.0, log=True), length_weight=Range(1e-6, 1e-2, log=True))
def NLR(
    schema: Schema,
    *,
    logic_weight: NonNegativeFloat = 0.01,
    length_weight: NonNegativeFloat = 1e-4,
    **shared: Any,
) -> keras.Model:
    """Neural Logic Reasoning: the history and the candidate form a logical expression.

    In a log of ratings, a disliked event is negated. In any other, every event is liked. The
    profile and the context are added to the candidate.

    Args:
        schema: The features.
        logic_weight: Weight of the penalty for breaking the laws of logic.
        length_weight: Weight of the penalty on the vectors' lengths.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Shi et al., 2020: https://arxiv.org/abs/2008.09514
    """
    x = Wiring(schema, **shared)
    flags = x.inputs.get(event_input("liked"))
    # A missing flag is NaN, and counts as liked.
    liked = None if flags is None else ops.logical_not(ops.equal(flags, 0))
    candidates = sum((field[:, None] for field in x.fields), x.candidates)
    logic = layers.LogicNetwork(logic_weight, length_weight)
    return x.ranker(logic(x.history.faded(), candidates, x.history.mask, liked), name="nlr")
