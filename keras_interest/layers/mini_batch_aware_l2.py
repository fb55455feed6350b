from typing import Any, Literal

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_interest.layers._common import Layer, Shape, Tensor, check_choice, pad, serializable

Counting = Literal["once", "each"]


@serializable
class MiniBatchAwareL2(Layer):
    """An L2 penalty on the embedding rows that a batch uses, lighter for common ids.

        L = (λ/2)·Σ_{j in batch} c_j·‖w_j‖² / n_j

    The layer returns the rows as they are, and in training adds `L` to the model's loss. It reads
    the looked-up rows, not the table, so it suits any table and costs the same for any size.

    Args:
        counts: `n_j`, each id's count in the training set. An id with a count of 0, such as
            padding, or outside `counts`, is not penalised.
        strength: `λ`, the penalty's weight.
        counting: With `"once"`, `c_j` is 1, as in the paper. With `"each"`, it is the number of
            times that the batch has the id.

    Examples:
        >>> ids, rows = np.array([[2, 2, 0]]), np.ones((1, 3, 4))
        >>> layer = MiniBatchAwareL2(counts=[0, 0, 8], strength=1.0)
        >>> rows = layer(rows, ids, training=True)
        >>> float(layer.losses[0])
        0.25

    References:
        Zhou et al., 2018: https://arxiv.org/abs/1706.06978
    """

    def __init__(
        self, counts: ArrayLike, strength: float = 0.01, counting: Counting = "once", **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        check_choice("counting", counting, Counting)
        counts = np.asarray(counts, np.float32)
        if counts.ndim != 1 or not counts.size or not (counts >= 0).all():
            raise ValueError(f"`counts` must list a count for each id. Received: counts={counts}")
        self.strength = strength
        self.counting = counting
        self.counts = self.add_weight(
            counts.shape, "zeros", "float32", trainable=False, name="counts"
        )
        self.counts.assign(counts)
        self.supports_masking = True

    def build(self, rows_shape: Shape, ids_shape: Shape) -> None:
        if len(rows_shape) != len(ids_shape) + 1:
            raise ValueError(
                "`rows` must hold a vector for each id. "
                f"Received: rows.shape={rows_shape}, ids.shape={ids_shape}"
            )

    def call(self, rows: Tensor, ids: Tensor, training: bool | None = None) -> Tensor:
        """Return `rows` `(..., D)`, the table's rows for `ids` `(...)`."""
        if training:
            ids = ops.reshape(ops.cast(ids, "int32"), (-1,))
            squares = ops.reshape(ops.sum(ops.square(ops.cast(rows, "float32")), axis=-1), (-1,))
            counted = ops.logical_and(ids >= 0, ids < self.counts.shape[0])
            if self.counting == "once":
                counted = ops.logical_and(counted, _first_of_each(ids))
            counts = ops.take(self.counts, ops.where(counted, ids, 0), axis=0)
            counted = ops.logical_and(counted, counts > 0)
            shares = ops.cast(counted, "float32") / ops.where(counted, counts, 1.0)
            self.add_loss(self.strength / 2 * ops.sum(shares * squares))
        return rows

    def compute_output_spec(
        self, rows: Tensor, ids: Tensor, training: bool | None = None
    ) -> Tensor:
        return keras.KerasTensor(rows.shape, rows.dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"counts": ops.convert_to_numpy(self.counts)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MiniBatchAwareL2":
        counts = config["counts"]
        if isinstance(counts, dict):
            counts = keras.saving.deserialize_keras_object(counts)
        return cls(**config | {"counts": counts})


def _first_of_each(ids: Tensor) -> Tensor:
    """Mark one occurrence of each distinct id. Unlike `unique`, this has a shape that XLA knows."""
    order = ops.argsort(ids)
    ordered = ops.take(ids, order)
    fresh = ops.not_equal(ordered, pad(ordered, [(1, 0)], -1)[:-1])
    return ops.take(fresh, ops.argsort(order))
