"""Turns a model's logits into the scores that are served, in Python and in a graph alike."""

import math
from collections.abc import Mapping, Sequence

from keras import ops

from keras_interest.errors import InputError
from keras_interest.layers._common import Tensor
from keras_interest.schema.tasks import Task, by_task

# A weight for each task's name.
Blend = Mapping[str, float]

_LINKS = {"identity": ops.convert_to_tensor, "sigmoid": ops.sigmoid}


def main_logits(logits: Tensor) -> Tensor:
    """Return the main task's logits `(B, C)` from a model's output."""
    return logits[..., 0] if len(logits.shape) == 3 else logits


def scores_of(task: Task, logits: Tensor) -> Tensor:
    """Turn one task's logits into scores: probabilities for a label, and otherwise themselves."""
    return _LINKS[task.link](logits)


def outputs_of(
    tasks: Sequence[Task], logits: Tensor, blend: Blend | None = None
) -> dict[str, Tensor]:
    """Return the scores `(B, C)` for each of `output_names`."""
    outputs = {"scores": scores_of(tasks[0], main_logits(logits))}
    for number, task in enumerate(tasks if len(tasks) > 1 else ()):
        own = outputs[task.name] = scores_of(task, logits[..., number])
        if task.given:
            outputs |= {task.name: outputs[task.given] * own, task.conditional_name: own}
    if blend:
        outputs["blend"] = sum(weight * outputs[name] for name, weight in blend.items())
    return outputs


def ranked_by(tasks: Sequence[Task], logits: Tensor, blend: Blend | None) -> Tensor:
    """Return what orders recommendations. That is the logit, since large probabilities tie."""
    return outputs_of(tasks, logits, blend)["blend"] if blend else main_logits(logits)


def ranked_scores(tasks: Sequence[Task], values: Tensor, blend: Blend | None) -> Tensor:
    """Return the scores to show for some of the values of `ranked_by`."""
    return ops.convert_to_tensor(values) if blend else scores_of(tasks[0], values)


def checked_blend(tasks: Sequence[Task], given: Mapping[str, object] | None) -> Blend | None:
    """Check a user's label weights, and return them by the tasks' names."""
    if not given:
        return None
    if len(tasks) == 1:
        raise InputError("A blend needs a model of several labels, as with label_column=a,b.")
    try:
        weights = {name: float(str(weight)) for name, weight in given.items()}
    except ValueError:
        weights = {}
    if not (any(weights.values()) and all(map(math.isfinite, weights.values()))):
        raise InputError(f"A blend has a number for each label, and not only 0. It is {given}.")
    return by_task(tasks, weights, "The blend")
