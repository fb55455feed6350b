from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    Layer,
    MaskConsumingLayer,
    Shape,
    Tensor,
    at_least_one_step,
    check_rank,
    pad,
    resolve_mask,
    serializable,
    zero_padding,
)

_SHARPNESS = 10.0


@serializable
class LogicNetwork(MaskConsumingLayer):
    """Scores a candidate `q` by how true it makes an expression of the history.

        logit = 10·cos((e_1 ∨ … ∨ e_n) ∧ q, TRUE)

    NOT, AND and OR are two-layer MLPs, TRUE is a fixed random vector, and FALSE is `¬TRUE`. A
    disliked event enters as `¬e`. An empty history stands for TRUE.

    In training it adds two penalties, each a mean over the real events `w` and the history's
    whole clause. One is `‖w‖²`. The other sums, with `sim = σ(10·cos)`, `sim(¬w, w)` and
    `1 − sim` of both sides of each of these laws:

        ¬¬w = w
        w ∧ TRUE = w     w ∧ FALSE = FALSE    w ∧ w = w    w ∧ ¬w = FALSE
        w ∨ FALSE = w    w ∨ TRUE = TRUE      w ∨ w = w    w ∨ ¬w = TRUE

    Args:
        logic_weight: Weight of the laws' penalty.
        length_weight: Weight of the length's.

    Examples:
        >>> history, candidates = np.ones((2, 7, 8)), np.ones((2, 5, 8))
        >>> tuple(LogicNetwork()(history, candidates).shape)
        (2, 5)

    References:
        Shi et al., 2020: https://arxiv.org/abs/2008.09514
    """

    def __init__(
        self, logic_weight: float = 0.01, length_weight: float = 1e-4, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.logic_weight = logic_weight
        self.length_weight = length_weight

    def build(self, history_shape: Shape) -> None:
        check_rank("history", history_shape, "(B, T, D)")
        width = history_shape[-1]
        self.true = self.add_weight((width,), "random_normal", trainable=False, name="true")
        self.not_, self.and_ = (_Operator(width, n, dtype=self.dtype_policy) for n in (1, 2))
        self.fold = keras.layers.RNN(
            _OrCell(width, dtype=self.dtype_policy), dtype=self.dtype_policy
        )
        self.fold.build((None, None, width + 1))

    def call(
        self,
        history: Tensor,
        candidates: Tensor,
        history_mask: Tensor | None = None,
        liked: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Return logits `(B, C)`.

        Args:
            history: `(B, T, D)`.
            candidates: `(B, C, D)`.
            history_mask: `(B, T)`, false at padding.
            liked: `(B, T)`, false at a disliked event. By default every event is liked.
            training: The penalties are added in training only.
        """
        real = resolve_mask(history, history_mask)
        history = terms = zero_padding(history, real)
        if liked is not None:
            terms = ops.where(ops.cast(liked, "bool")[..., None], history, self.not_([history]))
        # Each event travels with its number among the real ones; padding has 0.
        flags = ops.cast(real, "int32")
        numbers = ops.minimum(ops.cumsum(flags, axis=1), 2) * flags
        steps = ops.concatenate([terms, ops.cast(numbers, terms.dtype)[..., None]], axis=-1)
        start = ops.zeros_like(ops.sum(history, axis=1)) + self.true
        clause = self.fold(at_least_one_step(steps), initial_state=start)[:, None]
        if training:
            counted = pad(ops.cast(real, "float32"), [(0, 0), (0, 1)], 1)
            penalties = self._penalties(ops.concatenate([history, clause], axis=1))
            self.add_loss(ops.sum(counted * penalties) / ops.sum(counted))
        return ops.cast(_truth(self.and_([clause, candidates]), self.true), self.compute_dtype)

    def _penalties(self, w: Tensor) -> Tensor:
        """Return the weighted sum of both penalties for each vector of `w` `(B, N, D)`."""
        true = ops.reshape(self.true, (1, 1, -1))
        false, not_w, and_, or_ = self.not_([true]), self.not_([w]), self.and_, self.fold.cell.or_
        laws = [
            (self.not_([not_w]), w),
            (and_([w, true]), w),
            (and_([w, false]), false),
            (and_([w, w]), w),
            (and_([w, not_w]), false),
            (or_([w, false]), w),
            (or_([w, true]), true),
            (or_([w, w]), w),
            (or_([w, not_w]), true),
        ]
        logic = ops.sigmoid(_truth(not_w, w)) + sum(ops.sigmoid(-_truth(*law)) for law in laws)
        length = ops.sum(ops.square(ops.cast(w, "float32")), axis=-1)
        return self.logic_weight * logic + self.length_weight * length

    def compute_output_spec(self, history: Tensor, candidates: Tensor, *_: Any, **__: Any) -> Any:
        return keras.KerasTensor(candidates.shape[:2], self.compute_dtype)


def _truth(a: Tensor, b: Tensor) -> Tensor:
    """Return `10·cos(a, b)` in float32, and 0 where either is zero."""
    a, b = ops.cast(a, "float32"), ops.cast(b, "float32")
    squares = ops.sum(ops.square(a), axis=-1) * ops.sum(ops.square(b), axis=-1)
    return _SHARPNESS * ops.sum(a * b, axis=-1) * ops.rsqrt(ops.maximum(squares, 1e-12))


class _Operator(Layer):
    """A logical operator, `relu([x_1, …]·W₁ + b)·W₂`. Its operands broadcast once projected."""

    def __init__(self, width: int, operands: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_weight((operands * width, width), "he_uniform", name="kernel")
        self.bias = self.add_weight((width,), "zeros", name="bias")
        self.output_kernel = self.add_weight((width, width), "glorot_uniform", name="output_kernel")
        self.built = True

    def call(self, operands: Sequence[Tensor]) -> Tensor:
        kernels = ops.split(self.kernel, len(operands))
        hidden = sum(map(ops.matmul, operands, kernels), self.bias)
        return ops.matmul(ops.relu(hidden), self.output_kernel)


class _OrCell(Layer):
    """Joins `[event, number]` to the clause. The first event starts it, and padding is skipped."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.state_size = width
        self.or_ = _Operator(width, 2, dtype=self.dtype_policy)
        self.built = True

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        event, number = inputs[:, :-1], inputs[:, -1:]
        joined = ops.where(number > 1, self.or_([states[0], event]), event)
        clause = ops.where(number > 0, joined, states[0])
        return clause, [clause]
