from typing import Any

import keras
import keras_rs

from keras_interest.layers._common import Tensor, serializable
from keras_interest.losses._checks import require_rivals
from keras_interest.losses._smoothing import Smoothed


@serializable
class Pairwise(Smoothed, keras_rs.losses.PairwiseLogisticLoss):
    """The pairwise logistic loss, also known as BPR, as KerasRS computes it.

        L = −Σ_{+, −} log σ(s_+ − s_−) / C

    Args:
        label_smoothing: `ε`: each pair counts as reversed with the weight `ε/2`.
        **kwargs: Arguments of KerasRS's loss, such as `temperature`.

    Examples:
        >>> round(float(Pairwise()(np.array([[1.0, 0.0]]), np.array([[2.0, 2.0]]))), 3)
        0.347

    References:
        Rendle et al., 2009: https://arxiv.org/abs/1205.2618
    """

    def weighted(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any) -> Tensor:
        """Return the reduced loss. Each candidate has a loss, so each may have a weight."""
        return keras.losses.Loss.__call__(self, y_true, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        require_rivals(self, y_pred)
        loss = super().call(y_true, y_pred)
        if not self.label_smoothing:
            return loss
        return self.smooth(loss, (loss + super().call(y_true, -y_pred)) / 2)
