from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Tensor, serializable


@serializable
class AUC(keras.metrics.AUC):
    """Keras's AUC, for logits and for labels of which −1 is padding. `"AUC"` in `compile` is this.

    Args:
        **kwargs: Arguments of `keras.metrics.AUC`, such as `num_thresholds`.

    Examples:
        >>> float(AUC()(np.array([[1, 0, -1]]), np.array([[-2.0, -3.0, 9.0]])))
        1.0
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"name": "auc", **kwargs, "from_logits": True})

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        labels = ops.reshape(ops.cast(y_true, self.dtype), ops.shape(y_pred))
        weights = ops.cast(labels >= 0, self.dtype)
        if sample_weight is not None:
            given = ops.cast(sample_weight, self.dtype)
            weights *= given[:, None] if len(given.shape) < len(weights.shape) else given
        super().update_state(ops.maximum(labels, 0), y_pred, weights)
