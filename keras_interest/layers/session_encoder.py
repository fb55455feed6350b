from typing import Any

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_rank,
    resolve_mask,
    serializable,
)
from keras_interest.layers._fast.filled_rows import on_filled_rows, shapes_may_vary
from keras_interest.layers.masked_pooling import MaskedPooling
from keras_interest.layers.transformer_block import TransformerBlock


@serializable
class SessionEncoder(Layer):
    """Sums each session up in one vector, with weights that all sessions share.

        I_k = mean_t TransformerBlock(Q_k)_t

    Attention and the mean run over a session's real events. An empty session gives zeros.

    Args:
        heads: Number of attention heads.
        hidden_dim: Dimension of the block's feed-forward layer. By default `4·D`.
        dropout: The block's dropout rate.

    Examples:
        >>> tuple(SessionEncoder()(np.ones((2, 5, 10, 8))).shape)
        (2, 5, 8)

    References:
        Feng et al., 2019: https://arxiv.org/abs/1905.06482
    """

    def __init__(
        self, heads: int = 8, hidden_dim: int | None = None, dropout: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.block = TransformerBlock(heads, hidden_dim, dropout, "relu", dtype=self.dtype_policy)
        self.mean = MaskedPooling("mean", dtype=self.dtype_policy)

    def build(self, sessions_shape: Shape) -> None:
        check_rank("sessions", sessions_shape, "(B, S, L, D)")
        self.block.build((None, *sessions_shape[2:]))

    def call(
        self, sessions: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Map `sessions` `(B, S, L, D)`, with `mask` `(B, S, L)`, to `(B, S, D)`."""
        rows, count, length, width = ops.shape(sessions)
        real = ops.reshape(resolve_mask(sessions, mask), (rows * count, length))
        events = ops.reshape(sessions, (rows * count, length, width))

        def summed_up(events: Tensor, real: Tensor) -> Tensor:
            return self.mean(self.block(events, mask=real, training=training), mask=real)

        skips = training and shapes_may_vary(events)
        interests = on_filled_rows(summed_up, events, real) if skips else summed_up(events, real)
        return ops.reshape(interests, (rows, count, width))

    def compute_mask(self, sessions: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return None if previous_mask is None else ops.any(previous_mask, axis=-1)

    def compute_output_shape(self, sessions_shape: Shape) -> Shape:
        return (*sessions_shape[:2], sessions_shape[3])

    def get_config(self) -> dict[str, Any]:
        names = "heads", "hidden_dim", "dropout"
        return super().get_config() | {name: getattr(self.block, name) for name in names}
