from typing import Any

from keras import ops

from keras_interest.layers._common import Tensor, check_positive, pad, serializable
from keras_interest.layers._heads import joined
from keras_interest.layers._selection import take
from keras_interest.layers.transformer_block import TransformerBlock


@serializable
class WindowTransformerBlock(TransformerBlock):
    """A `TransformerBlock` in which a position sees only `window` real ones on each side.

    The sequence is cut into pieces of that length, and each piece attends to itself and its two
    neighbours. So a head has `3·window·T` scores in place of `T²`.

    Args:
        *args: Positional arguments of `TransformerBlock`.
        window: How far a position sees. Padding doesn't count as distance.
        **kwargs: Keyword arguments of `TransformerBlock`.

    Examples:
        >>> tuple(WindowTransformerBlock(window=4)(np.ones((2, 50, 16))).shape)
        (2, 50, 16)

    References:
        Beltagy et al., 2020: https://arxiv.org/abs/2004.05150
    """

    def __init__(self, *args: Any, window: int = 64, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        check_positive(window=window)
        self.window = window

    def _check_call(self, candidates: Tensor | None, bias: Tensor | None, scores: bool) -> None:
        if candidates is not None or scores or (bias is not None and len(bias.shape) > 2):
            raise ValueError(
                "A `WindowTransformerBlock` never holds a score for every pair, so it takes no "
                "`candidates` or `return_attention_scores`, and only an `attention_bias` (B, T)."
            )

    def _attend(
        self, x: Tensor, real: Tensor, bias: Tensor | None, causal: bool
    ) -> tuple[Tensor, None]:
        rows, length = ops.shape(real)
        size, pieces = self.window, length // self.window + 1
        # `order` lists the real positions, then −1; `rank` is the way back.
        rank = ops.where(real, ops.cumsum(ops.cast(real, "int32"), axis=1) - 1, -1)
        slots = ops.arange(length, dtype="int32")
        order = ops.sort(ops.where(real, slots, length), axis=1)
        order = ops.where(order < length, order, -1)
        order = pad(order, [(0, 0), (size, (pieces + 1) * size - length)], -1)
        order = ops.reshape(order, (rows, pieces + 2, size))
        own = order[:, 1:-1]
        near = ops.concatenate([order[:, :-2], own, order[:, 2:]], axis=2)

        def in_pieces(values: Tensor, indices: Tensor) -> Tensor:
            shape = (rows * pieces, ops.shape(indices)[2], *values.shape[2:])
            return ops.reshape(take(values, indices), shape)

        queries = self._by_head(in_pieces(self.query(x), own))
        keys, values = (self._by_head(in_pieces(p(x), near)) for p in (self.key, self.value))
        ahead = ops.arange(-size, 2 * size) - ops.arange(size)[:, None]
        in_reach = ops.logical_and(ahead >= -size, ahead <= (0 if causal else size))
        visible = ops.logical_and(ops.reshape(near >= 0, (rows * pieces, 1, 1, 3 * size)), in_reach)
        if bias is not None:
            bias = in_pieces(bias, near)[:, None, None]
        attended = joined(ops.matmul(self._weights(queries, keys, visible, bias), values))
        return take(ops.reshape(attended, (rows, pieces * size, attended.shape[2])), rank), None
