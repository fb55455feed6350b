"""The callbacks that decide which weights an epoch ends with, and which ones training does."""

import math
from typing import Any, Literal

import keras
from keras import ops

from keras_interest._private import averages_of
from keras_interest.optimizers.row_sparse import RowSparse
from keras_interest.training.devices import on_host

_GAIN, _SHARE = 0.001, 0.02


class SettleRows(keras.callbacks.Callback):
    """Ends each epoch with every row of a large table as decayed and averaged as the others."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if isinstance(self.model.optimizer, RowSparse):
            self.model.optimizer.settle()


class SwapInAverage(keras.callbacks.Callback):
    """Puts the optimizer's moving average in the model between epochs, and after the last one.

    Keras's `SwapEMAWeights` moves weights through NumPy, which can't read other processes' shards.
    """

    def __init__(self, swapped: bool) -> None:
        super().__init__()
        self._swapped = swapped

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
        averages = averages_of(optimizer)
        for weight, average in zip(self.model.trainable_weights, averages, strict=True):
            latest = ops.copy(weight)
            weight.assign(ops.copy(average))
            average.assign(latest)
        self._swapped = not self._swapped


class EarlyStopping(keras.callbacks.Callback):
    """Stops when epochs no longer gain, and ends with the weights of the first best one.

    Attributes:
        scores: Each epoch's metric, with the sign that makes higher better.
        weights: Those of the best epoch.
    """

    def __init__(
        self, metric: str, direction: Literal["min", "max"], min_gain: float | None, patience: int
    ) -> None:
        super().__init__()
        self.scores: list[float] = []
        self.weights: list[Any] = []
        self._metric, self._sign = metric, 1 if direction == "max" else -1
        self._min_gain, self._patience = min_gain, patience

    @property
    def best(self) -> int:
        """The place of the best epoch in `scores`."""
        return self.scores.index(max(self.scores))

    @property
    def out_of_patience(self) -> bool:
        """Whether the latest epochs have gained too little."""
        to_beat, waited = -math.inf, 0
        for score in self.scores:
            to_beat, waited = (
                (score + self._least_gain(score), 0) if score > to_beat else (to_beat, waited + 1)
            )
        return waited >= self._patience

    def _least_gain(self, score: float) -> float:
        """Return the least gain that counts. For a small metric, it is a share of that."""
        return min(_GAIN, _SHARE * abs(score)) if self._min_gain is None else self._min_gain

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.scores.append(self._sign * logs[self._metric])
        if self.best == len(self.scores) - 1:
            self.weights = list(map(on_host, self.model.weights))
        self.model.stop_training |= self.out_of_patience

    def on_train_end(self, logs: Any = None) -> None:
        if self.weights:
            self.model.set_weights(self.weights)
