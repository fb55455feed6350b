from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import UNKNOWN, Layer, Tensor, serializable


@serializable
class RandomNegatives(Layer):
    """In training, replaces each id with another one, drawn uniformly.

    It never draws padding (0), unknown (1) or the id that it replaces. At inference it returns
    its input, so a model that uses it asks nothing more of a request.

    Args:
        input_dim: One more than the largest id.
        seed: Seed of the draws.

    Examples:
        >>> int(RandomNegatives(4)(np.array([2]), training=True)[0])  # ids are 2 and 3
        3
    """

    def __init__(self, input_dim: int, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if input_dim < 4:
            raise ValueError(
                f"`input_dim` must leave two ids beyond 0 and 1. Received: input_dim={input_dim}"
            )
        self.input_dim = input_dim
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def call(self, ids: Tensor, training: bool | None = None) -> Tensor:
        """Map integer `ids` of any shape to the same shape."""
        ids = ops.cast(ids, "int32")
        if not training:
            return ids
        first = UNKNOWN + 1
        count = self.input_dim - first
        shift = keras.random.randint(ops.shape(ids), 1, count, seed=self.seed_generator)
        return first + ops.mod(ids - first + shift, count)

    def compute_output_spec(self, ids: Tensor, training: bool | None = None) -> Tensor:
        return keras.KerasTensor(ids.shape, "int32")
