"""A history as a builder sees it."""

import dataclasses

from keras import ops

from keras_interest import layers
from keras_interest.layers._common import Tensor


@dataclasses.dataclass(frozen=True)
class History:
    """Symbolic tensors that have a value for each event.

    Attributes:
        ids: `(B, T)`: the items' indices.
        vectors: `(B, T, D)`: items, event features and positions.
        items: `(B, T, D)`: the items alone.
        mask: `(B, T)`, false at padding.
        bias: `(B, T)`, for each layer's `attention_bias`; None without time decay.
    """

    ids: Tensor
    vectors: Tensor
    items: Tensor
    mask: Tensor
    bias: Tensor | None

    def at(self, places: Tensor) -> "History":
        """Select the events at these indices. The axes of `places` take the place of `(B, T)`."""

        def take(values: Tensor) -> Tensor:
            return None if values is None else layers.TakeEvents()(values, places)[0]

        ids, vectors, items, bias = map(take, (self.ids, self.vectors, self.items, self.bias))
        return History(ids, vectors, items, places >= 0, bias)

    def last(self, values: Tensor) -> Tensor:
        """Return the latest event's `(B, ...)` of `values` `(B, T, ...)`, or zeros without one."""
        return layers.TakeEvents()(values, layers.LatestEvents(1)(self.mask))[0][:, 0]

    def faded(self) -> Tensor:
        """Return the vectors scaled by any time decay, for layers without `attention_bias`."""
        if self.bias is None:
            return self.vectors
        return self.vectors * ops.expand_dims(ops.exp(self.bias), -1)
