"""The stack of Transformer blocks that SASRec and the user tower share."""

from keras_interest import layers
from keras_interest.layers._common import Tensor
from keras_interest.models.parts.wiring import Wiring


def attend_to_past(
    x: Wiring, blocks: int, heads: int, block_dim: int | None, dropout: float, category_bias: bool
) -> tuple[Tensor, Tensor]:
    """The latest event's state `(B, D)` after causal blocks, and its last attention `(B, T)`."""
    history, states = x.history, x.history.vectors
    bias = x.bias_by_category(history.ids) if category_bias else history.bias
    for _ in range(blocks):
        block = layers.TransformerBlock(
            heads, block_dim or x.embedding_dim, dropout, "relu", normalize_first=True
        )
        states, weights = block(
            states,
            mask=history.mask,
            attention_bias=bias,
            use_causal_mask=True,
            return_attention_scores=True,
        )
    return history.last(states), history.last(weights)
