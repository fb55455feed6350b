import itertools
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    serializable,
)


@serializable
class AttentionalFM(MaskConsumingLayer):
    """An attentional factorisation machine over the candidate and the request's fields `e_i`.

        logit = Σ_i w_iᵀe_i + pᵀ Σ_{i<j} a_ij·(e_i⊙e_j)
        a = softmax(hᵀrelu(W(e_i⊙e_j) + b))

    With one field there is one pair, which needs no attention.

    Args:
        units: Dimension of the attention's hidden layer.

    Examples:
        >>> fields, candidates = np.ones((2, 3, 8)), np.ones((2, 5, 8))
        >>> tuple(AttentionalFM()(fields, candidates).shape)
        (2, 5)

    References:
        Xiao et al., 2017: https://arxiv.org/abs/1708.04617
    """

    def __init__(self, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(units=units)
        self.units = units

    def build(self, fields_shape: Shape, candidates_shape: Shape) -> None:
        check_rank("fields", fields_shape, "(B, F, D)")
        check_rank("candidates", candidates_shape, "(B, C, D)")
        _, count, width = fields_shape
        self.linear = self.add_weight((count + 1, width), "zeros", name="linear")
        self.bias = self.add_weight((), "zeros", name="bias")
        # With `p` at 1, training starts from a plain factorisation machine.
        self.projection = self.add_weight((width,), "ones", name="projection")
        if count > 1:
            self.hidden = keras.layers.Dense(self.units, "relu", dtype=self.dtype_policy)
            self.hidden.build((None, None, None, width))
            self.output_kernel = self.add_weight(
                (self.units,), "glorot_uniform", name="output_kernel"
            )

    def call(self, fields: Tensor, candidates: Tensor) -> Tensor:
        """Map `fields` `(B, F, D)` and `candidates` `(B, C, D)` to logits `(B, C)`."""
        linear = ops.sum(fields * self.linear[1:], axis=(1, 2))[:, None] + self.bias
        linear = linear + ops.sum(candidates * self.linear[0], axis=-1)
        values, scores = self._pairs(fields[:, None] * candidates[:, :, None])
        if scores is None:
            return linear + values[..., 0]

        # Pairs within the request are computed once, and join each candidate's softmax.
        pairs = itertools.combinations(range(fields.shape[1]), 2)
        shared = self._pairs(ops.stack([fields[:, i] * fields[:, j] for i, j in pairs], 1)[:, None])
        values, scores = (
            ops.concatenate([own, common + ops.zeros_like(own[..., :1])], axis=-1)
            for own, common in zip((values, scores), shared, strict=True)
        )
        return linear + ops.sum(ops.softmax(scores) * values, axis=-1)

    def _pairs(self, products: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the values under `p` and the attention scores of products `(B, C, P, D)`."""
        values = ops.sum(products * self.projection, axis=-1)
        if not hasattr(self, "hidden"):
            return values, None
        return values, ops.sum(self.hidden(products) * self.output_kernel, axis=-1)

    def compute_output_shape(self, fields_shape: Shape, candidates_shape: Shape) -> Shape:
        return tuple(candidates_shape[:2])
