from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    serializable,
)
from keras_interest.layers._selection import indices_of, latest, trimmed


@serializable
class LatestEvents(Layer):
    """Finds the indices of a history's latest `k` real events, for `TakeEvents`.

    They come oldest first, after a −1 for each that is missing.

    Args:
        k: Number of events to find.
        trim: Whether a history of fewer than `k` places gives only as many, which saves work.

    Examples:
        >>> indices = LatestEvents(3)(np.array([[True, False, True, False]]))
        >>> keras.ops.convert_to_numpy(indices).tolist()
        [[-1, 0, 2]]
    """

    def __init__(self, k: int, trim: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(k=k)
        self.k = k
        self.trim = trim

    def build(self, real_shape: Shape) -> None:
        check_rank("real", real_shape, "(B, T)")

    def call(self, real: Tensor) -> Tensor:
        """Map a history's mask `(B, T)` to indices `(B, k)`."""
        found = latest(indices_of(ops.cast(real, "bool")), self.k)
        return trimmed(found, ops.shape(real)[1]) if self.trim else found

    def compute_output_spec(self, real: Tensor) -> Tensor:
        return keras.KerasTensor((real.shape[0], None if self.trim else self.k), "int32")
