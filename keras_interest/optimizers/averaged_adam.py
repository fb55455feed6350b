from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Tensor, serializable


@serializable
class AveragedAdam(keras.optimizers.Adam):
    """Adam, with a moving average of the weights whose span grows with training.

        average_t = m_t·average_{t−1} + (1 − m_t)·w_t, with m_t = t / (t + 4)

    The averaged steps are a fifth of all steps old, in the mean. So a short run isn't held back by
    its first steps, and a long one averages many. As with Keras's `use_ema`, `fit` ends with the
    average, and `keras.callbacks.SwapEMAWeights` validates it.

    Args:
        learning_rate: A number or a schedule, as for Adam.
        **kwargs: Arguments of `keras.optimizers.Adam`, except `use_ema` and `ema_momentum`.

    References:
        Shamir and Zhang, 2013: https://arxiv.org/abs/1212.1824
    """

    # The step that counts as `t = 0`, in training that goes on from another's state.
    _first_step = 0

    def __init__(self, learning_rate: Any = 0.001, **kwargs: Any) -> None:
        super().__init__(learning_rate, use_ema=True, **kwargs)

    @property
    def ema_momentum(self) -> Tensor:
        """`m_t`, which Keras reads at each step."""
        steps = ops.cast(self.iterations - self._first_step, "float32")
        return steps / (steps + 4)

    @ema_momentum.setter
    def ema_momentum(self, _: float) -> None:
        """Keras's constructor sets a constant, which isn't used."""

    def share_kept(self, start: Tensor, end: Tensor) -> Tensor:
        """Return the weight that the average of step `start` still has at step `end`: `Π m_t`."""
        start, end = start - self._first_step, end - self._first_step
        kept = start / ops.maximum(end, 1)
        for offset in (1, 2, 3):
            kept = kept * (start + offset) / (end + offset)
        return kept

    def finalize_variable_values(self, var_list: list[keras.Variable]) -> None:
        """Give each variable a copy of its average.

        Keras leaves the two sharing a buffer. On JAX, a prediction would then delete the average,
        and the model could no longer be saved with its optimizer.
        """
        super().finalize_variable_values(var_list)
        for variable in var_list:
            variable.assign(ops.copy(variable))

    def get_config(self) -> dict[str, Any]:
        return {
            k: v for k, v in super().get_config().items() if k not in ("use_ema", "ema_momentum")
        }
