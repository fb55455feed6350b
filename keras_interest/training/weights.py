"""The callbacks that decide which weights an epoch ends with, and which ones training does."""

import math
from typing import Any, Literal

import keras
from keras import ops

from keras_interest.optimizers.row_sparse import RowSparse
from keras_interest.training.devices import on_host


class SettleRows(keras.callbacks.Callback):
    """Ends each epoch with every row of a large table as decayed and averaged as the others."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if isinstance(self.model.optimizer, RowSparse):
            self.model.optimizer.settle()


class SwapInAverage(keras.callbacks.Callback):
    """Puts the optimizer's moving average in the model between epochs, and after the last one.

    Keras's `SwapEMAWeights` moves weights through NumPy, which can't read other processes' shards.
    """

    def on_train_begin(self, logs: Any = None) -> None:
        self._swapped = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._swapped:
            self._swap()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch == self.params["epochs"] - 1:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        else:
            self._swap()

    def _swap(self) -> None:
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        averages = optimizer._model_variables_moving_average
        for weight, average in zip(self.model.trainable_weights, averages, strict=True):
            latest = ops.copy(weight)
            weight.assign(ops.copy(average))
            average.assign(latest)
        self._swapped = not self._swapped


class KeepBest(keras.callbacks.Callback):
    """Ends training with the weights of the epoch whose logs were best; of equal ones, the first.

    Attributes:
        epoch: That epoch, from 0.
    """

    def __init__(self, metric: str, direction: Literal["min", "max"]) -> None:
        super().__init__()
        self.epoch = 0
        self._metric, self._sign = metric, 1 if direction == "max" else -1
        self._best = -math.inf
        self._weights: list[Any] | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (score := self._sign * logs[self._metric]) > self._best:
            self.epoch, self._best = epoch, score
            self._weights = list(map(on_host, self.model.weights))

    def on_train_end(self, logs: Any = None) -> None:
        if self._weights is not None:
            self.model.set_weights(self._weights)
