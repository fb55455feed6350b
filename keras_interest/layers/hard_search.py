from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    PADDING,
    UNKNOWN,
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    serializable,
)
from keras_interest.layers._selection import indices_of, latest, trimmed


@serializable
class HardSearch(MaskConsumingLayer):
    """Finds, for each candidate, the indices of the latest `k` events that share a key with it.

        places_c = the k highest t with keys(e_t) ∩ keys(q_c) ≠ ∅

    A key is an id, such as a category's. Padding (0) and unknown (1) match nothing. The indices
    come oldest first, after a −1 for each that is missing, and are meant for `TakeEvents`.

    Args:
        k: How many events to find.
        input_dim: One more than the largest key. Needed where an item has several keys.
        trim: Whether a history of fewer than `k` places gives only as many, which saves work.

    Examples:
        >>> history, candidates = np.array([[2, 3, 2, 2]]), np.array([[2, 3, 4]])
        >>> keras.ops.convert_to_numpy(HardSearch(2)(history, candidates)).tolist()
        [[[2, 3], [-1, 1], [-1, -1]]]

    References:
        Pi et al., 2020: https://arxiv.org/abs/2006.05639
    """

    def __init__(
        self, k: int = 20, input_dim: int | None = None, trim: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        check_positive(k=k)
        self.k = k
        self.input_dim = input_dim
        self.trim = trim

    def build(self, history_shape: Shape, candidates_shape: Shape) -> None:
        check_rank("history", history_shape, "(B, T)", "(B, T, N)")
        several = len(history_shape) == 3
        check_rank("candidates", candidates_shape, "(B, C, N)" if several else "(B, C)")
        if several and self.input_dim is None:
            raise ValueError(
                "With several keys for each item, `input_dim` must be given. "
                f"Received: history.shape={history_shape}, input_dim=None"
            )

    def call(
        self, history: Tensor, candidates: Tensor, history_mask: Tensor | None = None
    ) -> Tensor:
        """Return indices `(B, C, k)`.

        Args:
            history: The events' keys, `(B, T)` or `(B, T, N)`.
            candidates: The candidates' keys, `(B, C)` or `(B, C, N)`.
            history_mask: `(B, T)`, false at padding.
        """
        history, candidates = ops.cast(history, "int32"), ops.cast(candidates, "int32")
        if len(history.shape) == 2:
            same = ops.equal(history[:, None, :], candidates[:, :, None])
            matches = ops.logical_and(same, (candidates > UNKNOWN)[:, :, None])
        else:
            matches = self._overlap(history, candidates)
        if history_mask is not None:
            matches = ops.logical_and(matches, ops.cast(history_mask, "bool")[:, None, :])
        found = latest(indices_of(matches), self.k)
        return trimmed(found, ops.shape(history)[1]) if self.trim else found

    def _overlap(self, history: Tensor, candidates: Tensor) -> Tensor:
        """Look each event's keys up in a table of which candidates have each key.

        That takes `N` steps for a pair of items, where comparing their keys would take `N²`. The
        table has a slot for each key of the row's history, and slot 0, left empty, for all others.
        """
        (rows, count, _), (_, events, keys) = ops.shape(candidates), ops.shape(history)
        smaller: Any = min if isinstance(events * keys, int) else ops.minimum  # JAX needs an int.
        width = smaller(events * keys + 1, self.input_dim)
        offsets = ops.arange(rows, dtype="int32")[:, None, None]

        def marks(where: Tensor, cells: Tensor, size: Tensor) -> Tensor:
            ones = ops.reshape(ops.cast(where, "float32"), (-1,))
            return ops.segment_sum(ones, ops.reshape(cells, (-1,)), num_segments=size)

        history, candidates = (
            ops.where(ops.logical_and(x > UNKNOWN, x < self.input_dim), x, PADDING)
            for x in (history, candidates)
        )
        starts = offsets * self.input_dim
        present = marks(history > PADDING, starts + history, rows * self.input_dim) > 0
        present = ops.reshape(ops.cast(present, "int32"), (rows, self.input_dim))
        slots = ops.reshape(ops.cumsum(present, axis=1) * present, (-1,))
        history, candidates = (ops.take(slots, starts + x, axis=0) for x in (history, candidates))

        columns = ops.arange(count, dtype="int32")[None, :, None]
        cells = (offsets * width + candidates) * count + columns
        table = marks(candidates > 0, cells, rows * width * count)
        table = ops.reshape(table, (rows * width, count))
        shared = sum(
            ops.take(table, slot, axis=0) for slot in ops.unstack(offsets * width + history, axis=2)
        )
        return ops.swapaxes(shared, 1, 2) > 0

    def compute_output_spec(
        self, history: Tensor, candidates: Tensor, history_mask: Tensor | None = None
    ) -> Tensor:
        return keras.KerasTensor((*candidates.shape[:2], None if self.trim else self.k), "int32")
