from typing import Any

from keras_interest.layers._common import Tensor, check_rate
from keras_interest.losses._slate import SlateLoss


class Smoothed(SlateLoss):
    """A loss that takes `label_smoothing`: the share `ε` of each label that is spread evenly."""

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_rate(label_smoothing=label_smoothing)
        self.label_smoothing = label_smoothing

    def smooth(self, given: Tensor, even: Tensor) -> Tensor:
        """Return `(1 − ε)·given + ε·even`, where `even` is the value under uniform labels."""
        return (1 - self.label_smoothing) * given + self.label_smoothing * even

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}
