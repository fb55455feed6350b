from typing import Any

import keras


class Smoothed(keras.losses.Loss):
    """A loss that takes `label_smoothing`: the share `ε` of each label that is spread evenly."""

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= label_smoothing < 1:
            raise ValueError(
                f"`label_smoothing` must be in [0, 1). Received: label_smoothing={label_smoothing}"
            )
        self.label_smoothing = label_smoothing

    def smooth(self, given: Any, even: Any) -> Any:
        """Mix what the given labels yield with what even ones do."""
        return (1 - self.label_smoothing) * given + self.label_smoothing * even

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}
