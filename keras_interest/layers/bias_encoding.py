from typing import Any

from keras_interest.layers._common import Layer, Shape, Tensor, check_rank, serializable


@serializable
class BiasEncoding(Layer):
    """Adds a learned number for the session, one for the place in it, and one for the channel.

        y[k, t, c] = x[k, t, c] + w_session[k] + w_position[t] + w_channel[c]

    Examples:
        >>> tuple(BiasEncoding()(np.ones((2, 5, 10, 8))).shape)
        (2, 5, 10, 8)

    References:
        Feng et al., 2019: https://arxiv.org/abs/1905.06482
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def build(self, sessions_shape: Shape) -> None:
        check_rank("sessions", sessions_shape, "(B, S, L, D)")
        _, sessions, length, width = sessions_shape
        if sessions is None or length is None:
            raise ValueError(
                "`sessions` must have a fixed number of sessions, of a fixed length. "
                f"Received: sessions.shape={tuple(sessions_shape)}"
            )
        self.session_bias = self.add_weight((sessions, 1, 1), "zeros", name="session_bias")
        self.position_bias = self.add_weight((length, 1), "zeros", name="position_bias")
        self.channel_bias = self.add_weight((width,), "zeros", name="channel_bias")

    def call(self, sessions: Tensor) -> Tensor:
        """Map `sessions` `(B, S, L, D)` to the same shape."""
        return sessions + (self.session_bias + self.position_bias + self.channel_bias)

    def compute_output_shape(self, sessions_shape: Shape) -> Shape:
        return sessions_shape
