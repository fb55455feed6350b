from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    PADDING,
    UNKNOWN,
    Layer,
    Shape,
    Tensor,
    check_rate,
    serializable,
    zero_padding,
)
from keras_interest.layers._table import Table
from keras_interest.layers.masked_pooling import MaskedPooling
from keras_interest.layers.mini_batch_aware_l2 import MiniBatchAwareL2


@serializable
class IdEmbedding(Layer):
    """An embedding for which padding and unknown ids are ordinary inputs.

    Id 0 gives zeros. Id 1, and any id outside the table, gives the unknown row. That row is
    trained by sending a few known ids to it at random.

    Args:
        input_dim: Rows of the table, those of ids 0 and 1 included.
        output_dim: Dimension of a row.
        unknown_rate: Share of ids that training replaces with the unknown id.
        pool: Whether the last axis lists the ids of one multi-valued feature, to be averaged.
        seed: Seed of the replacement.
        regularizer: A `MiniBatchAwareL2` for the rows of each call.
        mask_zero: Whether the result carries a Keras mask, which is false at padding.

    Examples:
        >>> tags = np.array([[2, 5, 0], [3, 0, 0]])
        >>> tuple(IdEmbedding(10, 8, pool=True)(tags).shape)
        (2, 8)
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        unknown_rate: float = 0.02,
        pool: bool = False,
        seed: int | None = None,
        regularizer: MiniBatchAwareL2 | None = None,
        mask_zero: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        if input_dim < 2:
            raise ValueError(f"`input_dim` must be at least 2. Received: input_dim={input_dim}")
        check_rate(unknown_rate=unknown_rate)
        self.input_dim = input_dim
        self.output_dim = output_dim
        self.unknown_rate = unknown_rate
        self.pool = pool
        self.seed = seed
        self.regularizer = regularizer
        self.mask_zero = mask_zero
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.table = Table(input_dim, output_dim, self.variable_dtype)
        self.mean = MaskedPooling("mean", dtype=self.dtype_policy) if pool else None

    def build(self, ids_shape: Shape) -> None:
        self.table.build(ids_shape)
        if self.regularizer is not None:
            self.regularizer.build((*ids_shape, self.output_dim), ids_shape)

    def call(self, ids: Tensor, training: bool | None = None) -> Tensor:
        """Map `ids` `(...)`, or `(..., N)` with `pool`, to `(..., output_dim)`."""
        ids = ops.cast(ids, "int32")
        real = ops.not_equal(ids, PADDING)
        known = ops.logical_and(ids >= 0, ids < self.input_dim)
        if training and self.unknown_rate:
            draw = keras.random.uniform(ops.shape(ids), dtype="float32", seed=self.seed_generator)
            known = ops.logical_and(known, draw >= self.unknown_rate)
        ids = ops.where(known, ids, UNKNOWN)
        rows = ops.cast(self.table(ids), self.compute_dtype)
        if self.regularizer is not None:
            rows = self.regularizer(rows, ids, training=training)
        return zero_padding(rows, real) if self.mean is None else self.mean(rows, mask=real)

    def compute_mask(self, ids: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        if not self.mask_zero:
            return None
        real = ops.not_equal(ids, PADDING)
        return ops.any(real, axis=-1) if self.pool else real

    def compute_output_shape(self, ids_shape: Shape) -> Shape:
        return (*(ids_shape[:-1] if self.pool else ids_shape), self.output_dim)

    def get_config(self) -> dict[str, Any]:
        regularizer = keras.saving.serialize_keras_object(self.regularizer)
        return super().get_config() | {"regularizer": regularizer}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "IdEmbedding":
        regularizer = keras.saving.deserialize_keras_object(config.get("regularizer"))
        # A layer that was saved in format 1 made no mask.
        return cls(**{"mask_zero": False, **config, "regularizer": regularizer})
