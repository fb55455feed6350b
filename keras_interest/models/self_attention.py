"""The stack of Transformer blocks that SASRec and the user tower share."""

from keras import ops

from keras_interest import layers
from keras_interest.layers._common import Tensor
from keras_interest.models.wiring import Wiring


def attend_to_past(
    x: Wiring,
    blocks: int,
    heads: int,
    block_dim: int | None,
    dropout: float,
    category_bias: bool,
    by_distance: bool,
) -> tuple[Tensor, Tensor]:
    """Run causal blocks. Returns the states `(B, T, D)`, and the latest one's attention."""
    history, states = x.history, x.history.vectors
    bias = x.bias_by_category(history.ids) if category_bias else history.bias
    if bias is not None:
        bias = ops.expand_dims(bias, 1 if bias.ndim == 3 else (1, 2))
    if by_distance:
        distances = layers.DistanceBias(heads, x.schema.max_history)(history.mask)
        bias = distances if bias is None else bias + distances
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
    return states, history.last(weights)
