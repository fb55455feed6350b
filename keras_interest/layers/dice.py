from typing import Any

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_rate,
    in_process_only,
    on_tensorflow,
    resolve_mask,
    serializable,
    zero_padding,
)


@serializable
class Dice(Layer):
    """A PReLU whose turning point follows the data.

        p = σ((x − E[x]) / √(Var[x] + ε))
        f = p·x + (1 − p)·α·x

    `α` is learned for each channel, the last axis. Training takes `E` and `Var` from the
    unmasked positions of the batch; inference uses their moving averages.

    Args:
        momentum: Weight of the past in the moving averages. The first `1 / (1 − momentum)`
            batches are averaged evenly, so that a short run isn't biased to the initial values.
        epsilon: `ε` above.

    Examples:
        >>> x = np.array([[-1.0], [1.0]])
        >>> round(float(Dice()(x, training=True)[1, 0]), 3)  # 1·σ(1)
        0.731

    References:
        Zhou et al., 2018: https://arxiv.org/abs/1706.06978
    """

    def __init__(self, momentum: float = 0.99, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_rate(momentum=momentum)
        self.momentum = momentum
        self.epsilon = epsilon
        self.supports_masking = True

    def build(self, x_shape: Shape) -> None:
        channels = (x_shape[-1],)
        statistic = {"trainable": False, "autocast": False}
        self.alpha = self.add_weight(channels, "zeros", name="alpha", autocast=False)
        self.moving_mean = self.add_weight(channels, "zeros", name="moving_mean", **statistic)
        self.moving_variance = self.add_weight(
            channels, "ones", name="moving_variance", **statistic
        )
        self.batches_seen = self.add_weight((), "zeros", name="batches_seen", **statistic)

    def call(self, x: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        """Map `x` `(..., D)`, with `mask` `(...)`, to the same shape."""
        # Half precision holds neither the variance nor epsilon.
        x = ops.cast(x, self.variable_dtype)
        if training and self.trainable:
            y = self._by_batch(x, resolve_mask(x, mask))
        elif on_tensorflow(x) and in_process_only.get():
            from keras_interest.layers._fast.fused_rows import fused_over_rows

            y = fused_over_rows(self._by_averages, x)
        else:
            y = self._by_averages(x)
        return ops.cast(y, self.compute_dtype)

    def _gated(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        p = ops.sigmoid(ops.subtract(x, mean) * ops.rsqrt(variance + self.epsilon))
        return x * (self.alpha + (1 - self.alpha) * p)

    def _by_averages(self, x: Tensor) -> Tensor:
        return self._gated(x, self.moving_mean, self.moving_variance)

    def _by_batch(self, x: Tensor, real: Tensor) -> Tensor:
        """Gate by the batch's moments, and move the averages towards them."""
        rows = ops.reshape(x, (-1, x.shape[-1]))
        real = ops.reshape(real, (-1,))
        count = ops.sum(ops.cast(real, x.dtype))
        shares = ops.cast(real, x.dtype) / ops.maximum(count, 1)
        # A product masks and sums in one pass over what is the model's largest tensor.
        rows = zero_padding(rows, real)
        mean = ops.matmul(shares[None], rows)[0]
        variance = ops.matmul(shares[None], ops.square(rows - mean))[0]
        y = self._gated(rows, mean, variance)

        # A batch that is all padding has no statistics, and leaves the averages alone.
        counted = ops.cast(count > 0, self.variable_dtype)
        rate = counted * ops.maximum(1 - self.momentum, 1 / (self.batches_seen + 1))
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving + rate * (ops.stop_gradient(value) - moving))
        self.batches_seen.assign(self.batches_seen + counted)
        return ops.reshape(y, ops.shape(x))

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape
