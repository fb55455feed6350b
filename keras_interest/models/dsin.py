from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers.activation_unit import Score
from keras_interest.models.parts.attention import SpreadAttention
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import Dimensions, PositiveFloat, PositiveInt, Rate


@searches(
    session_gap=[600.0, 1800.0, 86400.0],
    max_sessions=[3, 5, 10],
    heads=[2, 4, 8],
    block_dropout=Range(0.0, 0.4),
    **HEAD_SPACE,
)
def DSIN(
    schema: Schema,
    *,
    session_gap: PositiveFloat = 1800.0,
    max_sessions: PositiveInt = 5,
    session_length: PositiveInt = 10,
    heads: PositiveInt = 8,
    block_dim: PositiveInt | None = None,
    block_dropout: Rate = 0.1,
    attention_score: Score = "bilinear",
    attention_units: Dimensions = (80, 40),
    attention_activation: Activation = "dice",
    **shared: Any,
) -> keras.Model:
    """Deep Session Interest Network: sums up each session, and attends to the sessions.

    Args:
        schema: The features. It must have times.
        session_gap: A pause of more seconds than this starts a session.
        max_sessions: How many of the latest sessions count.
        session_length: How many of each session's latest events count.
        heads: Heads of self-attention.
        block_dim: Dimension of the feed-forward layer. By default four times its input's.
        block_dropout: Dropout rate in a Transformer block.
        attention_score: The score function of both activation units.
        attention_units: Hidden dimensions of their MLP, where the score has one.
        attention_activation: That MLP's activation.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Feng et al., 2019: https://arxiv.org/abs/1905.06482
    """
    x = Wiring(schema, **shared)
    splitter = layers.SessionSplitter(session_gap, max_sessions, session_length)
    indices = splitter(x.ages("DSIN"), mask=x.history.mask)
    events = x.history.at(indices)

    encoder = layers.SessionEncoder(heads, block_dim, block_dropout)
    interests = encoder(layers.BiasEncoding()(events.vectors), mask=events.mask)
    mask = ops.any(events.mask, axis=-1)
    states = layers.InterestExtractor(x.embedding_dim, "lstm", True)(interests, mask=mask)

    # A session is as old as its latest event.
    bias = None if events.bias is None else events.bias[:, :, -1]
    options = attention_score, True, attention_units, attention_activation
    within, first = x.attend(layers.ActivationUnit(*options), interests, mask, bias)
    across, second = x.attend(layers.ActivationUnit(*options), states, mask, bias)
    attention = SpreadAttention()((first + second) / 2, ops.expand_dims(indices, 1), x.history.ids)
    return x.model(within, across, attention=attention, name="dsin")
