from typing import Any

import keras

from keras_interest import layers
from keras_interest.models.parts.input_encoder import Position
from keras_interest.models.wiring import DOT_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import PositiveInt, Rate


@searches(
    blocks=[1, 2, 4],
    heads=[1, 2, 4],
    block_dropout=Range(0.0, 0.5),
    **DOT_SPACE,
)
def HSTU(
    schema: Schema,
    *,
    position: Position = "none",
    blocks: PositiveInt = 2,
    heads: PositiveInt = 2,
    block_dropout: Rate = 0.2,
    **shared: Any,
) -> keras.Model:
    """HSTU: gated causal attention, biased by distance and time; the last state's cosine.

    Args:
        schema: The features. The blocks use the events' times where it has any.
        position: What `Wiring` adds to each event, besides the blocks' biases. By default `"none"`.
        blocks: Number of `HSTUBlock`s.
        heads: Attention heads of each.
        block_dropout: Their dropout rate.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Zhai et al., 2024: https://arxiv.org/abs/2402.17152
    """
    x = Wiring(schema, position=position, **shared)
    history, states = x.history, x.history.vectors
    ages = x.ages() if schema.has_ages else None
    for _ in range(blocks):
        states, weights = layers.HSTUBlock(heads, schema.max_history, block_dropout)(
            states,
            ages=ages,
            mask=history.mask,
            attention_bias=history.bias,
            return_attention_scores=True,
        )
    return x.causal_model(states, attention=history.last(weights), relative=False, name="hstu")
