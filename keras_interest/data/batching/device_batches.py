"""Cuts each batch so that the devices of a `keras.distribution` get equal shares."""

from typing import Any

import keras
import numpy as np

from keras_interest.data.batching.batches import Batch


class DeviceBatches(keras.utils.PyDataset):
    """This process's share of each batch, for `fit` with `shuffle=False` in the distribution.

    Where a batch doesn't divide evenly, rows of padding fill it up. Sample weights keep its loss
    that of the real rows.

    Args:
        batches: `Batches`, or another data set that has their `cut` and `rows_in`.
    """

    def __init__(self, batches: Any) -> None:
        super().__init__()
        distribution = keras.distribution.distribution()
        if distribution is None or (
            distribution.num_processes > 1 and distribution.auto_shard_dataset
        ):
            raise ValueError(
                "`DeviceBatches` needs a distribution. Over several processes, that must have "
                "`auto_shard_dataset=False`."
            )
        self._batches = batches
        self._devices = distribution.num_model_replicas
        self._shares, self._own = distribution.num_data_shards, distribution.data_shard_id

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Batch:
        count = len(self._batches.rows_in(index))
        # A lone row would pass for candidates that all rows share.
        total = self._devices * max(2, -(-count // self._devices))
        indices = np.split(np.arange(total), self._shares)[self._own]
        inputs, labels, *given = self._batches.cut(index, np.minimum(indices, count - 1))
        real = indices < count
        for values in inputs.values():
            if len(values) == len(real):
                values[~real] = 0
        weights = (real * total / count).astype(np.float32)[:, None]
        return inputs, labels, weights * given[0] if given else weights

    def on_epoch_end(self) -> None:
        self._batches.on_epoch_end()
