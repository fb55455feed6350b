import math
from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_choice,
    check_rank,
    masked_softmax,
    or_zero,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers._mlp_tail import Activation, MLPTail

Score = Literal["mlp", "dot", "scaled_dot", "additive", "bilinear"]


@serializable
class ActivationUnit(MaskConsumingLayer):
    """Sums a history, weighting each behaviour `e_t` by its relevance to a candidate `q`.

        v = Σ_t a(e_t, q)·e_t

    | `score` | `a(e, q)` |
    |---|---|
    | `"mlp"` | `MLP([e, q, e − q, e⊙q])` |
    | `"dot"` | `eᵀq` |
    | `"scaled_dot"` | `eᵀq / √D` |
    | `"additive"` | `uᵀtanh(W_q q + W_e e + b)` |
    | `"bilinear"` | `eᵀWq` |

    Padding gets weight 0, and an empty history gives a zero vector.

    Args:
        score: The score function. The last two allow `e` and `q` to differ in dimension.
        softmax: Whether the weights sum to 1 over the history. The DIN paper doesn't
            normalise them, so that the length of `v` carries the strength of the interest.
        units: Hidden dimensions of the MLP. The additive score uses the first.
        activation: The MLP's activation: `"dice"`, `"prelu"`, `"relu"`, `"sigmoid"` or `"swish"`.

    Examples:
        >>> history, candidates = np.ones((2, 7, 8)), np.ones((2, 5, 8))
        >>> unit = ActivationUnit()
        >>> interest, weights = unit(history, candidates, return_attention_scores=True)
        >>> tuple(interest.shape), tuple(weights.shape)
        ((2, 5, 8), (2, 5, 7))

    References:
        Zhou et al., 2018: https://arxiv.org/abs/1706.06978
    """

    def __init__(
        self,
        score: Score = "mlp",
        softmax: bool = False,
        units: Sequence[int] = (80, 40),
        activation: Activation = "dice",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("score", score, Score)
        self.score = score
        self.softmax = softmax
        self.units = tuple(units)
        self.activation = activation
        if score == "mlp":
            # A softmax cancels an output bias, which would then never train.
            self.tail = MLPTail(units, activation, output_bias=not softmax, dtype=self.dtype_policy)

    def build(self, history_shape: Shape, candidate_shape: Shape) -> None:
        check_rank("candidate", candidate_shape, "(B, D)", "(B, C, D)")
        own = ["(B, C, T, D)"] if len(candidate_shape) == 3 else []
        check_rank("history", history_shape, "(B, T, D)", *own)
        e, q = history_shape[-1], candidate_shape[-1]
        if self.score == "bilinear":
            self.kernel = self.add_weight((e, q), "glorot_uniform", name="kernel")
        elif self.score == "additive":
            self._add_first_layer(e + q)
            self.output_kernel = self.add_weight(
                (self.units[0], 1), "glorot_uniform", name="output_kernel"
            )
        elif e != q:
            raise ValueError(
                f"With score={self.score!r}, `history` and `candidate` must be equally wide. "
                f"Received: history.shape={history_shape}, candidate.shape={candidate_shape}"
            )
        elif self.score == "mlp":
            self._add_first_layer(4 * e)
            self.tail.build((None, self.units[0]))

    def _add_first_layer(self, input_width: int) -> None:
        self.kernel = self.add_weight((input_width, self.units[0]), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.units[0],), "zeros", name="bias")

    def call(
        self,
        history: Tensor,
        candidate: Tensor,
        history_mask: Tensor | None = None,
        candidate_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        """Attend to the history once for each candidate.

        Args:
            history: `(B, T, D)`, or `(B, C, T, D)` where each candidate has its own.
            candidate: `(B, D)` or `(B, C, D)`.
            history_mask: `(B, T)` or `(B, C, T)`, false at padding.
            candidate_mask: `(B,)` or `(B, C)`. Keeps padded candidates out of Dice's statistics.
            attention_bias: `(B, T)` or `(B, C, T)`. It is added to the scores before a softmax;
                without one, the weights are multiplied by its exponential.
            return_attention_scores: Whether to return the weights too.
            training: Whether Dice uses the batch's statistics.

        Returns:
            The interest `(B, D)` or `(B, C, D)`; on request also the weights `(B, T)` or
                `(B, C, T)`.
        """
        real_events = _by_candidate(resolve_mask(history, history_mask))
        real_candidates = resolve_mask(candidate, candidate_mask)
        history = zero_padding(history, history_mask)
        candidate = zero_padding(candidate, candidate_mask)
        single = len(candidate.shape) == 2
        if single:
            candidate, real_candidates = candidate[:, None], real_candidates[:, None]

        real_pairs = ops.logical_and(real_events, real_candidates[:, :, None])
        scores = self._scores(history, candidate, real_pairs, training)
        if attention_bias is not None:
            bias = or_zero(real_events, _by_candidate(ops.cast(attention_bias, scores.dtype)))
            scores = scores + bias if self.softmax else scores * ops.exp(bias)
        if self.softmax:
            weights = masked_softmax(scores, real_events)
        else:
            weights = or_zero(real_events, scores)
        if len(history.shape) == 3:
            interest = ops.matmul(weights, history)
        else:
            interest = ops.sum(weights[..., None] * history, axis=2)

        if single:
            interest, weights = interest[:, 0], weights[:, 0]
        return (interest, weights) if return_attention_scores else interest

    def _scores(self, e: Tensor, q: Tensor, mask: Tensor, training: bool | None) -> Tensor:
        """Score events against candidates `(B, C, D)`, giving `(B, C, T)`."""
        shared = len(e.shape) == 3
        # An index of None would cost a copy of the gradient on TensorFlow.
        e, by_event = ops.expand_dims(e, 1) if shared else e, ops.expand_dims(q, 2)
        if self.score == "mlp":
            # [e, q, e−q, e⊙q]·W = e(W_e + W_d) + q(W_q − W_d) + (e⊙q)W_p
            w_e, w_q, w_d, w_p = ops.split(self.kernel, 4)
            product = ops.matmul(e * by_event, w_p)
            hidden = self._pair_sum(e, w_e + w_d, q, w_q - w_d) + product
            return self.tail(hidden, mask=mask, training=training)
        if self.score == "additive":
            w_e, w_q = ops.split(self.kernel, [e.shape[-1]])
            hidden = ops.tanh(self._pair_sum(e, w_e, q, w_q))
            return ops.squeeze(ops.matmul(hidden, self.output_kernel), -1)
        if self.score == "bilinear":
            e = ops.matmul(e, self.kernel)
        elif self.score == "scaled_dot":
            e = e / math.sqrt(e.shape[-1])
        if shared:
            return ops.matmul(q, ops.swapaxes(ops.squeeze(e, 1), 1, 2))
        return ops.sum(e * by_event, axis=-1)

    def _pair_sum(self, e: Tensor, w_e: Tensor, q: Tensor, w_q: Tensor) -> Tensor:
        """Return `eW_e + qW_q + b` for every pair, projecting each event and candidate once."""
        return ops.matmul(e, w_e) + ops.expand_dims(ops.matmul(q, w_q) + self.bias, 2)

    def compute_output_spec(
        self,
        history: Tensor,
        candidate: Tensor,
        history_mask: Tensor | None = None,
        candidate_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        length, width = history.shape[-2:]
        interest = keras.KerasTensor((*candidate.shape[:-1], width), self.compute_dtype)
        weights = keras.KerasTensor((*candidate.shape[:-1], length), self.compute_dtype)
        return (interest, weights) if return_attention_scores else interest


def _by_candidate(x: Tensor) -> Tensor:
    """Give `(B, T)` an axis for the candidates, which `(B, C, T)` has."""
    return x[:, None] if len(x.shape) == 2 else x
