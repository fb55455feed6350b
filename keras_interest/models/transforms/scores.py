"""Turns a model's logits into the scores that are served."""

from keras import ops

from keras_interest.layers._common import Tensor
from keras_interest.schema.tasks import Task

_LINKS = {"identity": ops.convert_to_tensor, "sigmoid": ops.sigmoid}


def scores_of(task: Task, logits: Tensor) -> Tensor:
    """The logits through the task's link, in Python and in an exported graph alike."""
    return _LINKS[task.link](logits)
