"""Data sets that hand on another's batches, changed."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_interest.data.batching.batches import Batch
from keras_interest.schema.inputs import EXPECTED_COUNTS
from keras_interest.schema.schema import Schema


class BatchesView(keras.utils.PyDataset):
    """The batches of a `Batches`, or of another view. A subclass changes what `cut` returns."""

    def __init__(self, batches: Any) -> None:
        super().__init__(workers=batches.workers)
        self.batches = batches

    @property
    def schema(self) -> Schema:
        """The schema that encoded the inputs."""
        return self.batches.schema

    def rows_in(self, index: int) -> np.ndarray:
        """Return these rows of one batch."""
        return self.batches.rows_in(index)

    def cut(self, index: int, indices: np.ndarray | slice = slice(None)) -> Batch:
        """Return these rows of one batch."""
        return self.batches.cut(index, indices)

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Batch:
        return self.cut(index)

    def __iter__(self) -> Iterator[Batch]:
        return (self[index] for index in range(len(self)))

    def on_epoch_end(self) -> None:
        self.batches.on_epoch_end()


class ForStockKeras(BatchesView):
    """For a model that is no `Ranker`, whose loss gets nothing but `y_true` and the logits.

    That is then `(B, C, 2)`: each label beside the batch's value of this name.
    """

    def __init__(self, batches: Any, name: str) -> None:
        super().__init__(batches)
        self._name = name

    def cut(self, index: int, indices: np.ndarray | slice = slice(None)) -> Batch:
        inputs, labels, *weights = super().cut(index, indices)
        values = inputs.pop(self._name)
        if self._name == EXPECTED_COUNTS:  # An event's own item is there once, and not by chance.
            values = np.where(labels > 0, np.float32(1), values)
        return inputs, np.stack(np.broadcast_arrays(labels, values), -1), *weights
