"""The last layer of a CTR model: it makes logits those of true probabilities, in the first slot."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import Layer, Shape, Tensor, serializable
from keras_interest.layers.esmm_head import joint_logits
from keras_interest.schema.tasks import Task

# A slot's term is one number that may be several logits large, and Adam moves each by its rate.
_SLOT_SCALE = 10.0


@serializable
class Calibration(Layer):
    """Maps each task's logit `z` to `slope·z + offset`, and knows how the log differs from that.

    Gradients change neither number, and both apply in training too. So a model that goes on
    training stays calibrated, instead of being corrected twice.

    Args:
        tasks: The schema's tasks.
        slots: How many positions items were shown in. Each but the first gets a term.

    Attributes:
        learns_slots: Whether gradients change the slots' terms. It isn't saved.
    """

    learns_slots = True

    def __init__(
        self, tasks: Sequence[Task | Mapping[str, Any]], slots: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.tasks = tuple(task if isinstance(task, Task) else Task(**task) for task in tasks)
        self.slots = slots
        size = (len(self.tasks),)
        self.slope = self.add_weight(size, "ones", trainable=False, name="slope")
        self.offset = self.add_weight(size, "zeros", trainable=False, name="offset")
        self.offset.assign(self._sampling_shift)
        # The last row is for a position that the log doesn't give.
        self.by_slot: Any = (
            self.add_weight((slots + 1, *size), "zeros", name="bias") if slots else None
        )
        self.built = True

    @property
    def is_plain(self) -> bool:
        """Whether the log shows the logits as they are."""
        (task, *others) = self.tasks
        return not (others or self.slots) and task.negatives_kept == task.weight == 1

    @property
    def _sampling_shift(self) -> np.ndarray:
        return np.array([math.log(task.negatives_kept) for task in self.tasks], np.float32)

    def call(self, logits: Tensor) -> Tensor:
        """Calibrate `logits`, which are `(B, C)`, or `(B, C, K)` for several tasks."""
        return logits * self.slope + self.offset

    def position_terms(self, slots: Tensor) -> Tensor:
        """Return what being shown in each slot, and not in the first, adds to each task's logit."""
        table = ops.convert_to_tensor(self.by_slot)
        table = table if self.learns_slots else 0 * table + ops.stop_gradient(table)
        terms = _SLOT_SCALE * self.slope * (table - table[:1])
        return ops.matmul(ops.one_hot(slots, self.slots + 1, dtype="float32"), terms)

    def assign_position_terms(self, terms: np.ndarray) -> None:
        """Make `position_terms` give these values `(slots + 1, K)`."""
        self.by_slot.assign(ops.convert_to_tensor(terms, "float32") / (_SLOT_SCALE * self.slope))

    def as_logged(self, logits: Tensor, slots: Tensor | None) -> Tensor:
        """Return logits `(B·K, C)` for the labels as logged: down-sampled, and in their slots."""
        logits = with_task_axis(logits)
        if self.slots and slots is not None:
            logits = logits + self.position_terms(slots)
        shift = ops.convert_to_tensor(self._sampling_shift)
        return _row_by_task(unconditional(self.tasks, logits) - shift)

    def loss_rows(self, labels: Tensor, weights: Any, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the labels and the weights that go with the logits of `as_logged`."""
        labels = with_task_axis(ops.reshape(ops.cast(labels, "float32"), ops.shape(logits)))
        main = labels[..., :1]
        columns = [
            ops.where(main < 1, main, own) if task.given else own
            for task, own in zip(self.tasks, ops.split(labels, len(self.tasks), -1), strict=True)
        ]
        # Only the main label's odds are sampled by a constant factor. The others are weighed.
        dropped = 1 / self.tasks[0].negatives_kept - 1
        thinned = 1 + dropped * ops.cast(ops.equal(main, 0), "float32")
        factors = [ops.ones_like(main), *[thinned / ops.mean(thinned)] * len(self.tasks[1:])]
        # The loss is a mean over the rows, and the tasks' losses add up.
        shares = ops.convert_to_tensor([len(self.tasks) * t.weight for t in self.tasks], "float32")
        factors = ops.concatenate(factors, axis=-1) * shares
        if weights is not None:
            weights = ops.cast(weights, "float32")
            factors = factors * ops.expand_dims(weights, tuple(range(len(weights.shape), 3)))
        return _row_by_task(ops.concatenate(columns, axis=-1)), _row_by_task(factors)

    def compute_output_shape(self, logits_shape: Shape) -> Shape:
        return logits_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"tasks": list(map(dataclasses.asdict, self.tasks))}


def unconditional(tasks: Sequence[Task], logits: Tensor) -> Tensor:
    """Replace each conditional logit among `(..., K)` with the logit of both outcomes."""
    if not any(task.given for task in tasks):
        return logits
    columns = ops.split(logits, len(tasks), axis=-1)
    pairs = zip(tasks, columns, strict=True)
    return ops.concatenate([joint_logits(columns[0], z) if t.given else z for t, z in pairs], -1)


def with_task_axis(values: Tensor) -> Tensor:
    """Give the values `(B, C)` of one task the shape `(B, C, K)` that several have."""
    return values if len(values.shape) == 3 else values[..., None]


def _row_by_task(values: Tensor) -> Tensor:
    return ops.reshape(ops.swapaxes(values, 1, 2), (-1, ops.shape(values)[1]))


def calibration_of(model: keras.Model) -> Calibration | None:
    """Return the model's own `Calibration`, or None if it has none."""
    return next((layer for layer in model.layers if isinstance(layer, Calibration)), None)
