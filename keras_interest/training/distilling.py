"""Batches that carry a teacher's scores."""

import threading

import keras
import numpy as np

from keras_interest.data.batching.batches import Batch, Batches
from keras_interest.training.devices import spread_over
from keras_interest.training.pairing import Partner


class TaughtBatches(keras.utils.PyDataset):
    """The same batches, with the teacher's logit beside each label, for `losses.Distillation`.

    Negatives are new in each epoch, so the teacher scores each batch as it is cut.
    """

    def __init__(self, batches: Batches, teacher: Partner) -> None:
        super().__init__(workers=batches.workers)
        self._batches = batches
        self._teacher = teacher
        self._lock = threading.Lock()  # A Keras model predicts for one thread at a time.

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Batch:
        return self.cut(index)

    def rows_in(self, index: int) -> np.ndarray:
        """As in `Batches`."""
        return self._batches.rows_in(index)

    def cut(self, index: int, places: np.ndarray | slice = slice(None)) -> Batch:
        """As in `Batches`."""
        teacher = self._teacher
        # The lock also keeps the epoch, and so the rows, from changing between these lines.
        with self._lock, spread_over(None):
            inputs, labels, *weights = self._batches.cut(index, places)
            given = teacher.inputs(self.rows_in(index)[places])
            given["candidates"] = teacher.indices[inputs["candidates"]]
            logits = teacher.model.predict_on_batch({n: given[n] for n in teacher.model.input})
        return inputs, np.stack([labels, logits], axis=-1, dtype=np.float32), *weights

    def on_epoch_end(self) -> None:
        with self._lock:
            self._batches.on_epoch_end()
