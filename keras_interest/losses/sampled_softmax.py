from keras import ops

from keras_interest.layers._common import Tensor, serializable
from keras_interest.losses._checks import require_rivals
from keras_interest.losses._smoothing import Smoothed


@serializable
class SampledSoftmax(Smoothed):
    """Cross-entropy of a softmax over each row's real candidates.

        L = −log(exp(s_+) / Σ_c exp(s_c)), averaged over the row's positives

    It makes no sampling correction. With uniform negatives that is a constant; with others, the
    model learns to rank lower the items that are drawn more often.

    Args:
        label_smoothing: `ε`, the share of the target that is spread over the real candidates.

    Examples:
        >>> labels, logits = np.array([[1.0, 0.0, -1.0]]), np.array([[2.0, 2.0, 9.0]])
        >>> round(float(SampledSoftmax()(labels, logits)), 3)
        0.693
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        require_rivals(self, y_pred)
        real, positives = y_true >= 0, ops.maximum(y_true, 0)
        count = ops.sum(positives, axis=-1, keepdims=True)
        # A batch may have thousands of candidates, so each pass over them counts.
        targets = positives * (1 / ops.maximum(count, 1))
        if self.label_smoothing:
            even = _shares(ops.cast(real, y_pred.dtype)) * ops.max(positives, -1, keepdims=True)
            targets = self.smooth(targets, even)
        return -ops.sum(targets * ops.log_softmax(ops.where(real, y_pred, -1e30)), axis=-1)


def _shares(x: Tensor) -> Tensor:
    return x / ops.maximum(ops.sum(x, axis=-1, keepdims=True), 1)
