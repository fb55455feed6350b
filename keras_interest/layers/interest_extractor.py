from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    Shape,
    Tensor,
    check_rank,
    resolve_mask,
    serializable,
    zero_padding,
)


@serializable
class InterestExtractor(keras.layers.Layer):
    """DIEN's first GRU, which gives a state for each event.

        h_t = GRU(e_t, h_{t−1})

    It is `keras.layers.GRU` set up for histories: padding may stand anywhere, a history may be
    empty, the mask is passed on, and an export holds no op that needs cuDNN.

    Args:
        units: Width of the state.

    Example:

    >>> tuple(InterestExtractor(4)(np.ones((2, 7, 8))).shape)
    (2, 7, 4)

    References:
        Zhou et al., 2019: https://arxiv.org/abs/1809.03672
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.gru = keras.layers.GRU(
            units, return_sequences=True, use_cudnn=False, dtype=self.dtype_policy
        )
        # Keras's recurrent layers honour a mask, but warn that they don't unless told so.
        self.gru.supports_masking = self.supports_masking = True

    def build(self, history_shape: Shape) -> None:
        check_rank("history", history_shape, "(B, T, D)")
        self.gru.build(history_shape)

    def call(self, history: Tensor, mask: Tensor | None = None) -> Tensor:
        """Map `history` `(B, T, D)`, with `mask` `(B, T)`, to `(B, T, units)`."""
        if history.shape[1] == 0:
            return ops.zeros((ops.shape(history)[0], 0, self.units), self.compute_dtype)
        return self.gru(zero_padding(history, mask), mask=resolve_mask(history, mask))

    def compute_output_shape(self, history_shape: Shape) -> Shape:
        return (*history_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}
