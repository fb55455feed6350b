from typing import Any, Literal

import keras
from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    at_least_one_step,
    check_choice,
    check_rank,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers._fast.recurrence import fused_states, recurrence_of, uses_triton

Cell = Literal["gru", "lstm"]


@serializable
class InterestExtractor(Layer):
    """A recurrent layer that gives a state for each event: DIEN's first GRU, or DSIN's Bi-LSTM.

        h_t = GRU(e_t, h_{t−1})

    It is Keras's GRU or LSTM set up for histories: padding may stand anywhere, a history may be
    empty, the mask is passed on, and an export holds no op that needs cuDNN.

    Args:
        units: Dimension of the state.
        cell: `"gru"` or `"lstm"`.
        bidirectional: Whether to add the states of a second layer that runs from the latest event.

    Examples:
        >>> tuple(InterestExtractor(4)(np.ones((2, 7, 8))).shape)
        (2, 7, 4)

    References:
        Zhou et al., 2019: https://arxiv.org/abs/1809.03672
    """

    def __init__(
        self, units: int, cell: Cell = "gru", bidirectional: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_choice("cell", cell, Cell)
        self.units = units
        self.cell_name = cell
        self.bidirectional = bidirectional
        kind = keras.layers.GRU if cell == "gru" else keras.layers.LSTM
        self.directions = [
            kind(units, return_sequences=True, use_cudnn=False, dtype=self.dtype_policy)
            for _ in range(1 + bidirectional)
        ]
        # Keras's recurrent layers honour a mask, but warn that they don't unless told so.
        for layer in (self, *self.directions):
            layer.supports_masking = True

    def build(self, history_shape: Shape) -> None:
        check_rank("history", history_shape, "(B, T, D)")
        for layer in self.directions:
            layer.build(history_shape)

    def call(
        self, history: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Map `history` `(B, T, D)`, with `mask` `(B, T)`, to `(B, T, units)`."""
        length, real = ops.shape(history)[1], at_least_one_step(resolve_mask(history, mask))
        history = at_least_one_step(zero_padding(history, mask))
        states = self._run(self.directions[0], history, real)
        if self.bidirectional:
            backwards = self._run(self.directions[1], ops.flip(history, 1), ops.flip(real, 1))
            states = states + ops.flip(backwards, 1)
        return states[:, :length]

    def _run(self, layer: keras.layers.RNN, history: Tensor, real: Tensor) -> Tensor:
        if self.cell_name == "gru" and uses_triton(self.units, self.compute_dtype):
            projected = ops.matmul(history, layer.cell.kernel)
            return fused_states(recurrence_of(layer.cell, projected, real[:, None]))[:, 0]
        return layer(history, mask=real)

    def compute_output_shape(self, history_shape: Shape) -> Shape:
        return (*history_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"cell": self.cell_name}
