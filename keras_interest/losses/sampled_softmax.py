import keras
from keras import ops

from keras_interest.layers._common import Tensor, serializable
from keras_interest.losses._checks import require_rivals


@serializable
class SampledSoftmax(keras.losses.Loss):
    """Cross-entropy of a softmax over each row's real candidates.

        L = −log(exp(s_+) / Σ_c exp(s_c)), averaged over the row's positives

    It suits uniformly drawn negatives, for which the sampling correction is a constant.

    Example:

    >>> labels, logits = np.array([[1.0, 0.0, -1.0]]), np.array([[2.0, 2.0, 9.0]])
    >>> round(float(SampledSoftmax()(labels, logits)), 3)
    0.693
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        require_rivals(self, y_pred)
        log_p = ops.log_softmax(ops.where(y_true >= 0, y_pred, -1e30))
        positives = ops.maximum(y_true, 0)
        return -ops.sum(positives * log_p, axis=-1) / ops.maximum(ops.sum(positives, axis=-1), 1)
