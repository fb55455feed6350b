from typing import Any

import keras
from keras import ops

from keras_interest._private import mask_of
from keras_interest.layers._common import Tensor


class SlateLoss(keras.losses.Loss):
    """The base class of losses over each row's candidates. A masked candidate counts as padding."""

    # The name of a batch's values that the loss needs besides the labels.
    _reads: str | None = None

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> Tensor:
        # Keras would apply a mask of the candidates to the rows' losses.
        if (mask := mask_of(y_pred)) is not None:
            y_true, y_pred = ops.cast(y_true, self.dtype), ops.reshape(y_pred, ops.shape(y_pred))
            mask = ops.reshape(mask, ops.shape(y_pred))
            y_true = ops.where(mask if len(y_true.shape) < 3 else mask[..., None], y_true, -1.0)
        return self.weighted(y_true, y_pred, sample_weight)

    def weighted(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any) -> Tensor:
        """Return the reduced loss. By default a sample weight applies to a whole row."""
        shape: Any = () if sample_weight is None else ops.convert_to_tensor(sample_weight).shape
        if len(shape) > 1 and shape[1] not in (1, None):
            raise ValueError(
                f"`{type(self).__name__}` is a loss of a whole row, so it takes one weight for "
                "each, `(B,)`. To weigh candidates or classes, use `keras_interest.losses.LogLoss`."
                f" Received: sample_weight.shape={tuple(shape)}"
            )
        return super().__call__(y_true, y_pred, sample_weight)


def read_by(loss: Any) -> str | None:
    """Return the name of the batch's values that the loss needs besides the labels, or None."""
    return loss._reads if isinstance(loss, SlateLoss) else None


def y_true_for(loss: Any, inputs: Any, labels: Tensor) -> Tensor:
    """Stack the labels with the values that the loss reads, since Keras passes it one tensor."""
    if (name := read_by(loss)) is None or not isinstance(inputs, dict) or name not in inputs:
        return labels
    return ops.stack([labels, inputs[name] + ops.zeros_like(labels)], axis=-1)
