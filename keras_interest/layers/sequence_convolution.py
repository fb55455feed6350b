from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    serializable,
)


@serializable
class SequenceConvolution(MaskConsumingLayer):
    """Caser's two convolutions over the `L` latest events, taken as an image `E` `(L, D)`.

        horizontal:  o_hk = max_i relu(⟨E[i : i + h], F_hk⟩ + b_hk), for each height h ≤ L
        vertical:    õ_k = Σ_l f_kl·E[l]

    `LatestEvents` and `TakeEvents` give such an image, with zeros before a short history.

    Args:
        horizontal_filters: Filters of each height.
        vertical_filters: Weighted sums of the events.

    Examples:
        >>> tuple(SequenceConvolution(16, 4)(np.ones((2, 5, 8))).shape)  # 5·16 + 4·8
        (2, 112)

    References:
        Tang and Wang, 2018: https://arxiv.org/abs/1809.07426
    """

    def __init__(
        self, horizontal_filters: int = 16, vertical_filters: int = 4, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_positive(horizontal_filters=horizontal_filters, vertical_filters=vertical_filters)
        self.horizontal_filters = horizontal_filters
        self.vertical_filters = vertical_filters

    def build(self, events_shape: Shape) -> None:
        check_rank("events", events_shape, "(B, L, D)")
        _, length, width = events_shape
        if length is None:
            raise ValueError(
                f"`events` must have a fixed length. Received: events.shape={events_shape}"
            )
        self.horizontal = [
            keras.layers.Dense(self.horizontal_filters, "relu", dtype=self.dtype_policy)
            for _ in range(length)
        ]
        for height, filters in enumerate(self.horizontal, 1):
            filters.build((None, None, height * width))
        shape = (length, self.vertical_filters)
        self.vertical = self.add_weight(shape, "glorot_uniform", name="vertical")

    def call(self, events: Tensor) -> Tensor:
        """Map `events` `(B, L, D)` to `[o, õ]`, `(B, L·horizontal + D·vertical)`."""
        _, length, width = events.shape
        maxima = []
        for height, filters in enumerate(self.horizontal, 1):
            # So few windows are faster side by side, in one product, than through a convolution.
            windows = [events[:, row : row + length - height + 1] for row in range(height)]
            maxima.append(ops.max(filters(ops.concatenate(windows, axis=-1)), axis=1))
        sums = ops.matmul(ops.swapaxes(events, 1, 2), self.vertical)
        sums = ops.reshape(sums, (-1, width * self.vertical_filters))
        return ops.concatenate([*maxima, sums], axis=-1)

    def compute_output_shape(self, events_shape: Shape) -> Shape:
        rows, length, width = events_shape
        return (rows, length * self.horizontal_filters + width * self.vertical_filters)
