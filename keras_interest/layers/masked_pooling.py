from typing import Any, Literal

from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_choice,
    masked_softmax,
    or_zero,
    resolve_mask,
    serializable,
    zero_padding,
)

Mode = Literal["mean", "sum"]


@serializable
class MaskedPooling(MaskConsumingLayer):
    """The sum or mean of a sequence's unmasked vectors. An empty sequence gives zeros.

        v = Σ_t m_t·e_t        or        v = Σ_t m_t·e_t / max(Σ_t m_t, 1)

    An `attention_bias` `b` multiplies each `m_t` by `exp(b_t)`; the mean's weights still sum to 1.

    Args:
        mode: `"mean"` or `"sum"`.

    Examples:
        >>> x, mask = np.array([[[1.0], [3.0], [99.0]]]), np.array([[True, True, False]])
        >>> float(MaskedPooling("mean")(x, mask=mask)[0, 0])
        2.0
    """

    def __init__(self, mode: Mode = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("mode", mode, Mode)
        self.mode = mode
        self.built = True  # It has no weights, so a layer that holds it needn't build it.

    def call(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        x_mask: Tensor | None = None,
    ) -> Tensor:
        """Map `x` `(..., T, D)` to `(..., D)`.

        Args:
            x: The sequence.
            mask: `(..., T)`, false at padding.
            attention_bias: `(..., T)`.
            x_mask: Keras's name for `mask` in a call with a bias.
        """
        mask = x_mask if mask is None else mask
        if attention_bias is not None:
            real = resolve_mask(x, mask)
            bias = or_zero(real, attention_bias)
            weights = ops.exp(bias) if self.mode == "sum" else masked_softmax(bias, real)
            return ops.sum(weights[..., None] * zero_padding(x, real), axis=-2)
        total = ops.sum(zero_padding(x, mask), axis=-2)
        if self.mode == "sum":
            return total
        count = ops.sum(ops.cast(resolve_mask(x, mask), "int32"), axis=-1, keepdims=True)
        return total / ops.cast(ops.maximum(count, 1), total.dtype)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (*x_shape[:-2], x_shape[-1])
