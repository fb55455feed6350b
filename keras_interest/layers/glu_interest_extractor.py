from typing import Any

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    later_events,
    resolve_mask,
    serializable,
    zero_padding,
)


@serializable
class GLUInterestExtractor(Layer):
    """Lets the user's vector `u` gate each event's channels, and then the whole event.

        F_t = e_t ⊙ σ(W₁e_t + W₂u + b)
        G_t = F_t·σ(w₃ᵀF_t + uᵀW₄[:, p_t])

    `p_t` is the number of real events after `t`, so padding can't move it. Padding gives zeros.

    Args:
        max_positions: Columns of `W₄`. Older events share the last one.

    Examples:
        >>> history, user = np.ones((2, 7, 8)), np.ones((2, 8))
        >>> tuple(GLUInterestExtractor()(history, user).shape)
        (2, 7, 8)

    References:
        Ma et al., 2019: https://arxiv.org/abs/1906.09217
    """

    def __init__(self, max_positions: int = 50, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(max_positions=max_positions)
        self.max_positions = max_positions
        self.supports_masking = True

    def build(self, history_shape: Shape, user_shape: Shape) -> None:
        check_rank("history", history_shape, "(B, T, D)")
        check_rank("user", user_shape, "(B, D)")
        e, u = history_shape[-1], user_shape[-1]
        self.event_kernel = self.add_weight((e, e), "glorot_uniform", name="event_kernel")
        self.user_kernel = self.add_weight((u, e), "glorot_uniform", name="user_kernel")
        self.bias = self.add_weight((e,), "zeros", name="bias")
        self.instance_kernel = self.add_weight((e, 1), "glorot_uniform", name="instance_kernel")
        self.position_kernel = self.add_weight(
            (u, self.max_positions), "glorot_uniform", name="position_kernel"
        )

    def call(self, history: Tensor, user: Tensor, history_mask: Tensor | None = None) -> Tensor:
        """Map `history` `(B, T, D)`, with `user` `(B, D)` and a mask `(B, T)`, to `(B, T, D)`."""
        real = resolve_mask(history, history_mask)
        history = zero_padding(history, real)
        from_user = ops.matmul(user, self.user_kernel) + self.bias
        gated = history * ops.sigmoid(ops.matmul(history, self.event_kernel) + from_user[:, None])

        positions = ops.minimum(later_events(real), self.max_positions - 1)
        columns = ops.take(ops.transpose(self.position_kernel), positions, axis=0)
        from_position = ops.sum(columns * user[:, None], axis=-1, keepdims=True)
        return gated * ops.sigmoid(ops.matmul(gated, self.instance_kernel) + from_position)

    def compute_output_shape(self, history_shape: Shape) -> Shape:
        return history_shape
