"""The layer that lets one pass of a causal model predict after every event."""

from typing import Any

from keras import ops

from keras_interest._private import accept_from_outer_calls
from keras_interest.layers._common import MaskConsumingLayer, Shape, Tensor, serializable
from keras_interest.layers._selection import indices_of, latest, take


@serializable
class LatestState(MaskConsumingLayer):
    """Of causal states `(B, T, D)`, returns the latest event's, or zeros for an empty history.

    In training, several samples share one history. The model's call then hands down their `places`
    `(N,)` among all histories laid end to end, and the layer returns those states, `(N, D)`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        accept_from_outer_calls(self, "places")

    def call(self, states: Tensor, real: Tensor, places: Tensor | None = None) -> Tensor:
        if places is None:
            return take(states, latest(indices_of(real), 1))[:, 0]
        end_to_end = ops.reshape(states, (1, -1, states.shape[-1]))
        return take(end_to_end, ops.reshape(places, (1, -1)))[0]

    def compute_output_shape(self, states_shape: Shape, real_shape: Shape) -> Shape:
        return (states_shape[0], states_shape[2])
