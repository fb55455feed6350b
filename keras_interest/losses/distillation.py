from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Tensor, check_positive, or_zero, serializable
from keras_interest.losses._checks import paired
from keras_interest.losses._slate import SlateLoss
from keras_interest.losses.log_loss import LogLoss
from keras_interest.schema.inputs import TEACHER_LOGITS


@serializable
class Distillation(SlateLoss):
    """Mixes a loss on the labels with one on a teacher's logits `t`.

        L = (1 − w)·loss(y, s) + w·T²·KL(softmax(t/T) ‖ softmax(s/T))

    With `LogLoss`, each candidate's sigmoid takes the softmax's place, and the row's mean counts.
    `y_true` is `(B, C, 2)`: each label beside the teacher's logit.

    Args:
        loss: The loss on the labels.
        weight: `w`, the teacher's share of the loss.
        temperature: `T`. A higher one heeds the teacher's low scores more.

    Examples:
        >>> from keras_interest.losses import SampledSoftmax
        >>> y_true = np.array([[[1.0, 3.0], [0.0, 1.0]]])
        >>> loss = Distillation(SampledSoftmax(), weight=1.0)
        >>> abs(round(float(loss(y_true, np.array([[2.0, 0.0]]))), 3))
        0.0

    References:
        Hinton et al., 2015: https://arxiv.org/abs/1503.02531
    """

    _reads = TEACHER_LOGITS

    def __init__(
        self, loss: keras.losses.Loss, weight: float = 0.5, temperature: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_positive(temperature=temperature)
        if not 0 <= weight <= 1:
            raise ValueError(f"`weight` must be in [0, 1]. Received: weight={weight}")
        self.loss = loss
        self.weight = weight
        self.temperature = temperature

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        labels, taught = paired(self, y_true, "the teacher's logit")
        real = labels >= 0
        theirs, ours = (self._log_shares(x / self.temperature, real) for x in (taught, y_pred))
        divergence = ops.sum(or_zero(real, ops.sum(ops.exp(theirs) * (theirs - ours), -1)), -1)
        if isinstance(self.loss, LogLoss):
            divergence /= ops.maximum(ops.sum(ops.cast(real, divergence.dtype), axis=-1), 1)
        soft = self.temperature**2 * divergence
        return (1 - self.weight) * self.loss.call(labels, y_pred) + self.weight * soft

    def _log_shares(self, logits: Tensor, real: Tensor) -> Tensor:
        """Return the log-probabilities `(B, C, outcomes)` that the logits stand for."""
        if isinstance(self.loss, LogLoss):
            return -ops.softplus(ops.stack([-logits, logits], axis=-1))
        return ops.expand_dims(ops.log_softmax(ops.where(real, logits, -1e30)), -1)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "loss": keras.losses.serialize(self.loss),
            "weight": self.weight,
            "temperature": self.temperature,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Distillation":
        return cls(**config | {"loss": keras.losses.deserialize(config["loss"])})
