import keras
from keras import ops

from keras_interest.layers._common import MaskConsumingLayer, Tensor, serializable
from keras_interest.layers._selection import take


@serializable
class TakeEvents(MaskConsumingLayer):
    """Gathers the events that `SessionSplitter`, `HardSearch` or `LatestEvents` selected.

        y[b, …] = x[b, places[b, …]], and zeros where the place is −1

    Examples:
        >>> history, places = np.ones((2, 7, 8)), np.array([[-1, 0, 6], [2, 3, 4]])
        >>> events, mask = TakeEvents()(history, places)
        >>> tuple(events.shape), tuple(mask.shape)
        ((2, 3, 8), (2, 3))
    """

    def call(self, history: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the events, shaped as `places` and then as one event, and their mask.

        Args:
            history: `(B, T, ...)`: vectors, ids, or anything else that each event has.
            places: Integers `(B, ...)`.
        """
        places = ops.cast(places, "int32")
        return take(history, places), places >= 0

    def compute_output_spec(self, history: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        dtype = self.compute_dtype if keras.backend.is_float_dtype(history.dtype) else history.dtype
        return (
            keras.KerasTensor((*places.shape, *history.shape[2:]), dtype),
            keras.KerasTensor(places.shape, "bool"),
        )
