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
    resolve_mask,
    serializable,
    zero_padding,
)


@serializable
class StructuredPooling(MaskConsumingLayer):
    """Pools a sequence with several rows of attention, which a penalty keeps apart.

        A = softmax(W₂·tanh(W₁·Hᵀ)),        y = flatten(A·H)

    Training adds the loss `penalty_weight·‖AAᵀ − I‖²`, averaged over the sequences that aren't
    empty. An empty sequence gives zeros.

    Args:
        hops: Rows of `A`.
        units: Rows of `W₁`.
        penalty_weight: The loss's weight.

    Examples:
        >>> tuple(StructuredPooling(hops=3)(np.ones((2, 7, 8))).shape)
        (2, 24)

    References:
        Lin et al., 2017: https://arxiv.org/abs/1703.03130
    """

    def __init__(
        self, hops: int = 4, units: int = 64, penalty_weight: float = 0.01, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_positive(hops=hops, units=units)
        self.hops = hops
        self.units = units
        self.penalty_weight = penalty_weight

    def build(self, sequence_shape: Shape) -> None:
        check_rank("sequence", sequence_shape, "(B, T, D)")
        self.kernel = self.add_weight((sequence_shape[-1], self.units), name="kernel")
        self.output_kernel = self.add_weight((self.units, self.hops), name="output_kernel")

    def call(
        self,
        sequence: Tensor,
        mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        """Map `sequence` `(B, T, D)` to `(B, hops·D)`; on request also `A`, `(B, hops, T)`."""
        real = resolve_mask(sequence, mask)
        sequence = zero_padding(sequence, real)
        scores = ops.matmul(ops.tanh(ops.matmul(sequence, self.kernel)), self.output_kernel)
        weights = masked_softmax(ops.swapaxes(scores, 1, 2), real[:, None])
        if training and self.penalty_weight:
            a, filled = ops.cast(weights, "float32"), ops.cast(ops.any(real, axis=1), "float32")
            excess = ops.matmul(a, ops.swapaxes(a, 1, 2)) - ops.eye(self.hops, dtype="float32")
            total = ops.sum(filled * ops.sum(ops.square(excess), axis=(1, 2)))
            self.add_loss(self.penalty_weight * total / ops.maximum(ops.sum(filled), 1))
        pooled = ops.reshape(ops.matmul(weights, sequence), (-1, self.hops * sequence.shape[-1]))
        return (pooled, weights) if return_attention_scores else pooled

    def compute_output_spec(
        self,
        sequence: Tensor,
        mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        rows, length, width = sequence.shape
        pooled = keras.KerasTensor((rows, self.hops * width), self.compute_dtype)
        weights = keras.KerasTensor((rows, self.hops, length), self.compute_dtype)
        return (pooled, weights) if return_attention_scores else pooled
