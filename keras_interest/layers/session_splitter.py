from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    later_events,
    serializable,
)
from keras_interest.layers._selection import NOWHERE, indices_of, latest, pad_front, take


@serializable
class SessionSplitter(MaskConsumingLayer):
    """Finds the indices of the latest sessions' latest events, for `TakeEvents`.

        a session starts at t where |age_t − age_{t−1}| > gap

    Events keep the order that they are given in, whatever their ages. The latest session comes
    last, as does the latest event in each, and −1 fills the indices before them.

    Args:
        gap: The longest pause within a session, in the unit of the ages.
        max_sessions: `S`, the number of sessions to keep.
        session_length: `L`, the number of events to keep of each.

    Examples:
        >>> seconds = np.array([[9000.0, 8900.0, 60.0]])
        >>> indices = SessionSplitter(max_sessions=3, session_length=2)(seconds)
        >>> keras.ops.convert_to_numpy(indices).tolist()
        [[[-1, -1], [0, 1], [-1, 2]]]

    References:
        Feng et al., 2019: https://arxiv.org/abs/1905.06482
    """

    def __init__(
        self, gap: float = 1800.0, max_sessions: int = 5, session_length: int = 10, **kwargs: Any
    ) -> None:
        # Ages don't fit in half precision.
        super().__init__(autocast=False, **kwargs)
        check_positive(gap=gap, max_sessions=max_sessions, session_length=session_length)
        self.gap = gap
        self.max_sessions = max_sessions
        self.session_length = session_length

    def build(self, ages_shape: Shape) -> None:
        check_rank("ages", ages_shape, "(B, T)")

    def call(self, ages: Tensor, mask: Tensor | None = None) -> Tensor:
        """Map `ages` `(B, T)`, with `mask` `(B, T)`, to indices `(B, S, L)`."""
        real = ops.ones_like(ages, "bool") if mask is None else ops.cast(mask, "bool")
        # Sorting moves the padding to the front, so that real events are neighbours.
        indices = ops.sort(pad_front(indices_of(real), 1), axis=1)
        ages = take(ops.cast(ages, "float32"), indices)
        pauses = ops.abs(ages - ops.concatenate([ages[:, :1], ages[:, :-1]], axis=1))
        later_sessions = later_events(pauses > self.gap)

        wanted = ops.arange(self.max_sessions - 1, -1, -1, dtype="int32")
        members = ops.equal(later_sessions[:, None, :], wanted[None, :, None])
        return latest(ops.where(members, indices[:, None, :], NOWHERE), self.session_length)

    def compute_output_spec(self, ages: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor((ages.shape[0], self.max_sessions, self.session_length), "int32")
