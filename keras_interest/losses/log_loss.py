from keras import ops

from keras_interest.layers._common import Tensor, serializable
from keras_interest.losses._smoothing import Smoothed


@serializable
class LogLoss(Smoothed):
    """Binary cross-entropy on logits, averaged over each row's real candidates.

        L = −mean_c [y_c·log σ(s_c) + (1 − y_c)·log(1 − σ(s_c))]

    Args:
        label_smoothing: `ε`, which turns `y` into `(1 − ε)·y + ε/2`.

    Examples:
        >>> round(float(LogLoss()(np.array([[1.0, 0.0, -1.0]]), np.array([[0.0, 0.0, 9.0]]))), 3)
        0.693
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if len(y_true.shape) < len(y_pred.shape):
            y_true = ops.expand_dims(y_true, -1)
        real = ops.cast(y_true >= 0, y_pred.dtype)
        losses = real * (ops.softplus(y_pred) - self.smooth(y_true, 0.5) * y_pred)
        return ops.sum(losses, axis=-1) / ops.maximum(ops.sum(real, axis=-1), 1)
