from typing import Any, Literal

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_choice,
    check_rank,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers.masked_pooling import MaskedPooling

Partners = Literal["history", "candidates"]


@serializable
class BilinearCross(Layer):
    """Crosses each candidate `v_j` with other items `v_k`.

        p_j = mean_k (v_j·W) ⊙ v_k = (v_j·W) ⊙ mean_k v_k

    `W` starts as the identity. A candidate without partners gives zeros.

    Args:
        partners: Whether `k` runs over the `"history"`, or over the row's other `"candidates"`.
            With the second, a candidate's result depends on which others it is scored with.

    Examples:
        >>> candidates, history = np.ones((2, 5, 8)), np.ones((2, 7, 8))
        >>> tuple(BilinearCross()(candidates, history).shape)
        (2, 5, 8)
        >>> tuple(BilinearCross("candidates")(candidates).shape)
        (2, 5, 8)

    References:
        Huang et al., 2019: https://arxiv.org/abs/1905.09433
    """

    def __init__(self, partners: Partners = "history", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("partners", partners, Partners)
        self.partners = partners
        self.mean = MaskedPooling("mean", dtype=self.dtype_policy)
        self.supports_masking = True

    def build(self, candidates_shape: Shape, history_shape: Shape | None = None) -> None:
        check_rank("candidates", candidates_shape, "(B, C, D)")
        width = partner_width = candidates_shape[-1]
        if self.partners == "history":
            if history_shape is None:
                raise ValueError("With partners='history', the call needs `history`.")
            check_rank("history", history_shape, "(B, T, D)")
            partner_width = history_shape[-1]
        self.kernel = self.add_weight((width, partner_width), "identity", name="kernel")

    def call(
        self,
        candidates: Tensor,
        history: Tensor | None = None,
        candidates_mask: Tensor | None = None,
        history_mask: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Return `(B, C, D)`.

        Args:
            candidates: `(B, C, D)`.
            history: `(B, T, D)`. Read only where the partners are the history.
            candidates_mask: `(B, C)`, false at padding.
            history_mask: `(B, T)`, false at padding.
            mask: Keras's name for `candidates_mask` in a call without a history.
        """
        real = resolve_mask(candidates, mask if candidates_mask is None else candidates_mask)
        candidates = zero_padding(candidates, real)
        if self.partners == "history":
            mean = self.mean(history, mask=history_mask)[:, None]
        else:
            others = ops.sum(ops.cast(real, "int32"), axis=1)[:, None, None] - 1
            total = ops.sum(candidates, axis=1, keepdims=True) - candidates
            mean = total / ops.cast(ops.maximum(others, 1), total.dtype)
        return ops.matmul(candidates, self.kernel) * mean

    def compute_output_shape(self, candidates_shape: Shape) -> Shape:
        return (*candidates_shape[:2], self.kernel.shape[1])
