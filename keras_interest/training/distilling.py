"""Batches that carry a teacher's scores."""

import threading

import numpy as np

from keras_interest.data.batching.batches import Batch, Batches
from keras_interest.data.batching.views import BatchesView
from keras_interest.evaluation.pairing import PairedRun
from keras_interest.models.composed.tracing import predicted
from keras_interest.schema.inputs import TEACHER_LOGITS
from keras_interest.schema.requests import candidate_inputs
from keras_interest.training.devices import spread_over


class DistillationBatches(BatchesView):
    """The same batches, with the teacher's logit for each candidate.

    Negatives are new in each epoch, so the teacher scores each batch as it is cut.
    """

    def __init__(self, batches: Batches, teacher: PairedRun) -> None:
        super().__init__(batches)
        self._teacher = teacher
        self._lock = threading.Lock()  # A Keras model predicts for one thread at a time.

    def cut(self, index: int, indices: np.ndarray | slice = slice(None)) -> Batch:
        teacher = self._teacher
        # The lock also keeps the epoch, and so the rows, from changing between these lines.
        with self._lock, spread_over(None):
            inputs, *rest = super().cut(index, indices)
            given = teacher.inputs(self.rows_in(index)[indices])
            if self.schema.task.implicit:
                given |= candidate_inputs(teacher.schema, teacher.indices[inputs["candidates"]])
            logits = predicted(teacher.model, {n: given[n] for n in teacher.model.input})
        return inputs | {TEACHER_LOGITS: np.asarray(logits, np.float32)}, *rest

    def on_epoch_end(self) -> None:
        with self._lock:
            super().on_epoch_end()
