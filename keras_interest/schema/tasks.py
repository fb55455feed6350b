"""Describes what a model learns to predict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from keras_interest.errors import InputError

Link = Literal["identity", "sigmoid"]


@dataclass(frozen=True)
class Task:
    """One thing to predict, and how its logit becomes the score that is served.

    Args:
        name: The task's name, such as `"click"`.
        label: The log's column that says whether a shown item had this outcome, as for a CTR
            model. Without one, the feedback is implicit: each event is a positive, and negatives
            are sampled.
        weight: Multiplies the task's loss.
        link: `"identity"` serves the logit itself, and `"sigmoid"` a probability.
        given: The main task's name, where this one's logit is conditional on that outcome, as in
            ESMM. Its score is then the probability of both.
        negatives_kept: For the main task, the share of its negatives that the log kept.

    Examples:
        >>> Task("click", label="is_click", link="sigmoid").implicit
        False
    """

    name: str
    label: str | None = None
    weight: float = 1.0
    link: Link = "identity"
    given: str | None = None
    negatives_kept: float = 1.0

    def __post_init__(self) -> None:
        if self.link not in get_args(Link):
            raise ValueError(f"`link` must be one of {get_args(Link)}. Received: {self.link!r}")
        if not self.weight > 0:
            raise ValueError(f"`weight` must be positive. Received: {self.weight}")
        if not 0 < self.negatives_kept <= 1:
            raise ValueError(f"`negatives_kept` must be in (0, 1]. Received: {self.negatives_kept}")

    @property
    def implicit(self) -> bool:
        """Whether the log holds positives only."""
        return self.label is None

    @property
    def conditional_name(self) -> str:
        """The name of the output that holds this task's probability, given the main outcome."""
        return f"{self.name}_given_{self.given}"


NEXT_ITEM = Task("next_item")

# The outputs of an export that aren't a task's.
OTHER_OUTPUTS = ("scores", "items", "attention", "vectors", "blend")


def ctr_task(label: str) -> Task:
    """Return the task of predicting the probability of this label column."""
    return Task(label, label, link="sigmoid")


def by_task(tasks: Sequence[Task], numbers: Mapping[str, float], what: str) -> dict[str, float]:
    """Key a user's numbers by task name. The user may have named a task by its label column."""
    names = {key: task.name for task in tasks for key in (task.label, task.name)}
    for key in numbers.keys() - names.keys():
        labels = ", ".join(task.name for task in tasks if not task.implicit) or "none"
        raise InputError(f"{what} names {key!r}, which is no label. The labels are: {labels}.")
    return {names[key]: number for key, number in numbers.items()}


def output_names(tasks: Sequence[Task], blended: bool = False) -> list[str]:
    """Return the names of the scores that are served for each candidate."""
    own = [task.name for task in tasks] * (len(tasks) > 1)
    return ["scores", *own, *(t.conditional_name for t in tasks if t.given), *["blend"] * blended]
