from typing import Any, Literal

import keras
from keras import ops

from keras_interest import layers
from keras_interest.layers._common import Tensor, check_choice, later_events
from keras_interest.models.parts.input_encoder import Position
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import PositiveInt, Rate

ReadOut = Literal["candidate", "flatten"]


@searches(blocks=[1, 2], heads=[2, 4, 8], block_dropout=Range(0.0, 0.4), **HEAD_SPACE)
def BST(
    schema: Schema,
    *,
    position: Position | None = None,
    position_dim: PositiveInt = 16,
    blocks: PositiveInt = 1,
    heads: PositiveInt = 8,
    block_dim: PositiveInt | None = None,
    block_dropout: Rate = 0.1,
    read_out: ReadOut = "candidate",
    pooled_history: bool = True,
    normalize_first: bool = True,
    **shared: Any,
) -> keras.Model:
    """Behavior Sequence Transformer: each candidate is the last position of the history.

    The history never attends to a candidate, so it is encoded once for all of them.

    Args:
        schema: The features.
        position: `"time"`, `"recency"` or `"none"`. By default `"time"` where there are times.
        position_dim: Dimension of the position's embedding, which is concatenated.
        blocks: Number of Transformer blocks.
        heads: Attention heads of each.
        block_dim: Dimension of each one's feed-forward layer. By default four times its input's.
        block_dropout: Their dropout rate.
        read_out: Whether the head sees the last block's output at the `"candidate"`, or with
            `"flatten"` at all positions.
        pooled_history: Whether the head also sees the history's mean.
        normalize_first: Whether a block normalises before each branch, or as in the paper after
            it. In the paper's form, attention can stay uniform for many epochs.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Chen et al., 2019: https://arxiv.org/abs/1905.06874
    """
    check_choice("read_out", read_out, ReadOut)
    x = Wiring(schema, position="none", **shared)
    position = position or ("time" if schema.has_ages else "recency")
    history, candidates = _with_positions(x, position, position_dim)

    given = {"mask": x.history.mask, "attention_bias": x.history.bias}
    for _ in range(blocks):
        block = layers.TransformerBlock(
            heads, block_dim, block_dropout, normalize_first=normalize_first
        )
        candidates, attention = block(history, candidates, return_attention_scores=True, **given)
        history = block(history, **given)

    features = []
    if read_out == "flatten":
        aligned, _ = layers.TakeEvents()(history, x.latest(schema.max_history))
        features.append(keras.layers.Flatten()(aligned))
    interest = keras.layers.Dense(x.embedding_dim)(candidates)
    pooled = [x.pooled()] if pooled_history else []
    return x.model(interest, *pooled, features=features, attention=attention, name="bst")


def _with_positions(x: Wiring, position: Position, width: int) -> tuple[Tensor, Tensor]:
    """Join an embedded distance from the request to the history and to the candidates."""
    check_choice("position", position, Position)
    if position == "none":
        return x.history.vectors, x.candidates
    if position == "time":
        embed, distances = layers.AgeEmbedding(width), x.ages("BST with position=time")
    else:
        embed = keras.layers.Embedding(x.schema.max_history + 1, width)
        distances = ops.minimum(later_events(x.history.mask) + 1, x.schema.max_history)
    now = ops.zeros_like(x.candidate_ids, distances.dtype)
    return (
        ops.concatenate([x.history.vectors, embed(distances)], axis=-1),
        ops.concatenate([x.candidates, embed(now)], axis=-1),
    )
