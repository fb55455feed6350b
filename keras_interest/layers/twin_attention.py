import math
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    masked_softmax,
    or_zero,
    pad,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers._heads import by_head
from keras_interest.layers._selection import flat_indices, take


@serializable
class TWINAttention(MaskConsumingLayer):
    """Searches a long history for `k` events, and attends to them by the scores that found them.

        α_j = (h_j·W_h)·(q·W_q)/√d + Σ_m β_m·(c_jm·w_m), for each head
        y = concat_h(Σ_{j found} softmax(α)_j·v_j·W_v)·W_o

    `h_j` is an event's item vector, `c_jm` are its own features, such as its embedded age, and
    `d = D // heads`, or at least 1. The search visits each head's best event, then each one's
    second, and so on, until it has `k` distinct ones. Of equal scores, the later event ranks first.

    Keys and the features' term are computed once for all candidates. Values are gathered for the
    events found, and projected after their weighted sum.

    Args:
        k: How many events to find.
        heads: Number of attention heads.

    Examples:
        >>> history, candidates = np.ones((2, 1000, 16)), np.ones((2, 5, 16))
        >>> interest, weights = TWINAttention(20)(history, candidates, return_attention_scores=True)
        >>> tuple(interest.shape), int(keras.ops.count_nonzero(weights[0, 0]))
        ((2, 5, 16), 20)

    References:
        Chang et al., 2023: https://arxiv.org/abs/2302.02352
    """

    def __init__(self, k: int = 100, heads: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(k=k, heads=heads)
        self.k = k
        self.heads = heads

    def build(
        self,
        history_shape: Shape,
        candidates_shape: Shape,
        features_shape: Shape | None = None,
        values_shape: Shape | None = None,
    ) -> None:
        values_shape = values_shape or history_shape
        check_rank("history", history_shape, "(B, T, D)")
        check_rank("candidates", candidates_shape, "(B, C, D)")
        check_rank("values", values_shape, "(B, T, D)")
        width = history_shape[-1]
        self.head_dim = max(1, width // self.heads)
        inner = self.heads * self.head_dim

        def dense(input_width: int, units: int) -> keras.layers.Layer:
            # The softmax cancels a bias on the keys, and an empty history should give zeros.
            layer = keras.layers.Dense(units, use_bias=False, dtype=self.dtype_policy)
            layer.build((None, None, input_width))
            return layer

        self.query = dense(candidates_shape[-1], inner)
        self.key = dense(width, inner)
        self.merge = dense(inner, width)
        self.value_kernel = self.add_weight((values_shape[-1], inner), name="value_kernel")
        self.has_features = features_shape is not None
        if features_shape is not None:
            check_rank("features", features_shape, "(B, T, M, F)")
            count, size = features_shape[2:]
            self.feature_kernel = self.add_weight((count, size, self.heads), name="feature_kernel")
            self.feature_gains = self.add_weight((count, self.heads), "ones", name="feature_gains")

    def call(
        self,
        history: Tensor,
        candidates: Tensor,
        features: Tensor | None = None,
        values: Tensor | None = None,
        history_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
    ) -> Tensor:
        """Search and attend once for each candidate.

        Args:
            history: `h` `(B, T, D)`, oldest first.
            candidates: `q` `(B, C, D)`.
            features: `c` `(B, T, M, F)`: `M` embedded features. Give them in every call or none.
            values: `v` `(B, T, D)`. By default the history.
            history_mask: `(B, T)`, false at padding.
            attention_bias: `(B, T)` or `(B, C, T)`. It is added to `α`, so it steers the search.
            return_attention_scores: Whether to return the mean of the heads' weights too.

        Returns:
            The interest `(B, C, D)`, with zeros for an empty history. On request also the weights
                `(B, C, T)`, which are 0 but for the events found.
        """
        if self.has_features != (features is not None):
            raise ValueError(
                f"This layer was built {'with' if self.has_features else 'without'} `features`, "
                f"and every call must match. Received: {'no ' * self.has_features}features"
            )
        real = resolve_mask(history, history_mask)
        history = zero_padding(history, real)
        values = history if values is None else zero_padding(values, real)
        scores = self._scores(history, candidates, self._bias(real, features, attention_bias))
        rows, heads, count, slots = ops.shape(scores)

        found = _search(ops.stop_gradient(scores), self.k)
        # Padding is last in every ranking, so it is found only after all real events.
        events = ops.sum(ops.cast(real, "int32"), axis=1)[:, None, None, None]
        is_real = ops.arange(ops.shape(found)[2], dtype="int32") < events
        starts = ops.arange(rows * heads * count, dtype="int32") * slots
        starts = ops.swapaxes(ops.reshape(starts, (rows, heads, count, 1)), 1, 2)
        scores = ops.take(ops.reshape(scores, (-1,)), starts + found[:, :, None], axis=0)
        weights = masked_softmax(scores, is_real)

        places = slots - 2 - found  # Undoes `_latest_first`, whose added slot becomes −1.
        pooled = ops.matmul(ops.cast(weights, values.dtype), take(values, places))
        interest = self.merge(self._projected(pooled))
        if not return_attention_scores:
            return interest
        spread = _spread(ops.mean(weights, axis=2), places, slots - 1)
        return interest, ops.cast(spread, self.compute_dtype)

    def _bias(self, real: Tensor, features: Tensor | None, given: Tensor | None) -> Tensor:
        """Return `α` less its product, `(B, h or 1, C or 1, T + 1)`, and −1e30 at padding."""
        bias = ops.zeros_like(real, "float32")[:, None, None]
        if features is not None:
            size = features.shape[2] * features.shape[3]
            kernel = self.feature_kernel * ops.expand_dims(self.feature_gains, 1)
            flat = zero_padding(ops.reshape(features, (*ops.shape(real), size)), real)
            terms = ops.cast(ops.matmul(flat, ops.reshape(kernel, (size, self.heads))), "float32")
            bias = ops.expand_dims(ops.swapaxes(terms, 1, 2), 2)
        if given is not None:
            given = ops.expand_dims(given, 1) if len(given.shape) == 2 else given
            bias = bias + ops.expand_dims(or_zero(real[:, None], ops.cast(given, "float32")), 1)
        present = _latest_first(ops.cast(real, "float32"), 1)[:, None, None]
        return _latest_first(bias, 3) + (present - 1) * 1e30

    def _scores(self, history: Tensor, candidates: Tensor, bias: Tensor) -> Tensor:
        """Return `α` `(B, h, C, T + 1)` in float32, latest event first."""
        keys = by_head(_latest_first(self.key(history), 1), self.heads)
        queries = by_head(self.query(candidates) / math.sqrt(self.head_dim), self.heads)
        return ops.cast(ops.matmul(queries, ops.swapaxes(keys, 2, 3)), "float32") + bias

    def _projected(self, pooled: Tensor) -> Tensor:
        """Map each head's sum of values `(B, C, h, D)` through its `W_v`, to `(B, C, h·d)`."""
        rows, count, _, _ = ops.shape(pooled)
        width = self.value_kernel.shape[0]
        kernel = ops.swapaxes(ops.reshape(self.value_kernel, (width, self.heads, -1)), 0, 1)
        pooled = ops.swapaxes(ops.reshape(pooled, (rows * count, self.heads, width)), 0, 1)
        projected = ops.swapaxes(ops.matmul(pooled, kernel), 0, 1)
        return ops.reshape(projected, (rows, count, self.heads * self.head_dim))

    def compute_output_spec(
        self,
        history: Tensor,
        candidates: Tensor,
        features: Tensor | None = None,
        values: Tensor | None = None,
        history_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
    ) -> Tensor:
        _, length, width = history.shape
        interest = keras.KerasTensor((*candidates.shape[:2], width), self.compute_dtype)
        weights = keras.KerasTensor((*candidates.shape[:2], length), self.compute_dtype)
        return (interest, weights) if return_attention_scores else interest


def _latest_first(x: Tensor, axis: int) -> Tensor:
    """Reverse the events, as `top_k` prefers the first of equals, and add a slot, so `T > 0`."""
    widths = [(0, int(each == axis)) for each in range(len(x.shape))]
    return pad(ops.flip(x, axis=axis), widths)


def _search(scores: Tensor, k: int) -> Tensor:
    """Return the first `min(k, S)` distinct slots `(B, C, ·)` that `scores` `(B, h, C, S)` visit.

    One head's best `k` are distinct already, so no ranking is needed beyond those.
    """
    rows, heads, count, slots = ops.shape(scores)
    smaller: Any = min if isinstance(slots, int) else ops.minimum  # JAX needs an int.
    k, pairs = smaller(slots, k), rows * count
    rankings = ops.cast(ops.top_k(scores, k)[1], "int32")
    visits = ops.reshape(ops.transpose(rankings, (0, 2, 3, 1)), (pairs, k * heads))

    # Each slot records its earliest turn, which finds repeats without comparing visits in pairs.
    # In float32, which every device can reduce by segment.
    turns = ops.cast(ops.arange(k * heads, dtype="int32") + ops.zeros_like(visits), "float32")
    cells = flat_indices(visits, slots)
    earliest = ops.segment_min(_flat(turns), _flat(cells), pairs * (slots + 1))
    is_new = ops.cast(ops.equal(ops.take(earliest, cells, axis=0), turns), "int32")

    order = ops.cumsum(is_new, axis=1) * is_new
    order = order * ops.cast(order <= k, "int32") - 1
    shape = (rows, count, k * heads)
    found = _spread(ops.reshape(ops.cast(visits, "float32"), shape), ops.reshape(order, shape), k)
    return ops.cast(found, "int32")


def _spread(x: Tensor, places: Tensor, length: Tensor) -> Tensor:
    """Scatter `x` `(B, C, N)` to its `places` in `(B, C, length)`. A place of −1 is dropped."""
    rows, count, size = ops.shape(places)
    cells = flat_indices(ops.reshape(places, (rows * count, size)), length)
    spread = ops.segment_sum(_flat(x), _flat(cells), rows * count * (length + 1))
    return ops.reshape(spread, (rows, count, length + 1))[:, :, 1:]


def _flat(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1,))
