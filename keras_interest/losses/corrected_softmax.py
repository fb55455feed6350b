from keras import ops

from keras_interest.layers._common import Tensor, serializable
from keras_interest.losses._checks import paired
from keras_interest.losses.sampled_softmax import SampledSoftmax
from keras_interest.schema.inputs import EXPECTED_COUNTS


@serializable
class CorrectedSoftmax(SampledSoftmax):
    """A `SampledSoftmax` with the logQ correction, for items that are drawn unequally often.

        L = SampledSoftmax(s_c − log Q_c)

    `Q_c` is the number of times that the candidate is expected in a slate. In-batch negatives need
    this, since they are drawn by popularity. `y_true` is `(B, C, 2)`: each label beside `Q_c`.

    Args:
        label_smoothing: The share of the target that is spread over the real candidates.

    Examples:
        >>> y_true = np.array([[[1.0, 1.0], [0.0, 3.0]]])
        >>> round(float(CorrectedSoftmax()(y_true, np.zeros((1, 2)))), 3)  # log(1 + 1/3)
        0.288

    References:
        Yi et al., 2019: https://doi.org/10.1145/3298689.3346996
    """

    _reads = EXPECTED_COUNTS

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        labels, expected = paired(self, y_true, "how often its candidate is expected")
        return super().call(labels, log_q_corrected(y_pred, expected, labels >= 0))


def log_q_corrected(logits: Tensor, expected: Tensor, sampled: Tensor) -> Tensor:
    """Subtract from each `sampled` candidate's logit the log of how often it is `expected`."""
    return logits - ops.cast(sampled, logits.dtype) * ops.log(ops.maximum(expected, 1e-30))
